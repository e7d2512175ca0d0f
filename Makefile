VERSION ?= $(shell sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)
IMAGE ?= rayshare:devel
# docker, podman or buildah, and further arguments for its build, such as --platform.
BUILDER ?= docker
IMAGE_FLAGS ?=
# Further arguments for its push, such as --tls-verify=false.
PUSH_FLAGS ?=
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
HISTORIES ?= 100000
# The benchmarks to run, such as ROW=WarmStep or ROW='Argo|Tekton', and how often if not as each sees fit.
ROW ?= .*
ROUNDS ?=
# Further arguments for `go test`, such as ARGS='-run TestRetry'.
ARGS ?=
PACKAGES ?= ./...
# The lab's versions: oldest, default or newest. Default: those of the lab that runs, or else default.
export STACK

# Docker sets this itself. Without it, buildah 1.28 looks for a Go image of the target's architecture.
BUILD_PLATFORM = --build-arg BUILDPLATFORM=linux/$(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))

# The compiler and the linters spend much of their time collecting garbage.
FAST_BUILD := GOGC=400
# Arguments: flags, packages. Vetting is left to `make lint`.
go_test = $(if $(2),go test -vet=off $(1) $(2) $(ARGS),true)

LAB := test/lab/lab
TOOLS := test/lab/tools
SCRIPTS := .ci/run $(LAB) $(TOOLS) test/lab/node test/lab/demo test/lab/ray test/lab/head-turn test/lab/stores manifests/render internal/node/install/installed/bin/ray internal/node/install/installed/bash_env $(wildcard test/lab/*.sh)
PYTHON := $(wildcard internal/node/install/installed/*.py)
BORROWERS_PYTHON := cmd/rayshare/internal/borrow/sitecustomize.py

# With E2E_CONTEXT, the tests run against that kubeconfig context and leave the lab alone.
ifdef E2E_CONTEXT
E2E := RAYSHARE_E2E_CONTEXT='$(E2E_CONTEXT)' CGO_ENABLED=0 go test
else
E2E := CGO_ENABLED=0 go test -exec '$(CURDIR)/$(LAB) exec'
E2E_NEEDS := lab-up
endif
E2E += -vet=off -tags e2e -count 1 -v ./test/e2e
BENCH = -timeout 3h -run '^$$' -bench '^Benchmark($(ROW))$$' -benchtime 1x $(ARGS)

.PHONY: help build image push push-all wheel dist generate test test-python lint e2e simulate soak bench demo lab-up lab-install lab-down

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

build: ## Build bin/rayshare
	CGO_ENABLED=0 go build -o bin/rayshare ./cmd/rayshare

image: ## Build the image named IMAGE
	$(BUILDER) build $(if $(filter docker,$(BUILDER)),,$(BUILD_PLATFORM)) $(IMAGE_FLAGS) --build-arg 'VERSION=$(VERSION)' --tag '$(IMAGE)' .

push: image ## Build it, and push it
	$(BUILDER) push $(PUSH_FLAGS) '$(IMAGE)'

push-all: ## Build it for amd64 and arm64 with buildah, and push both under the one name
	buildah manifest rm '$(IMAGE)' >/dev/null 2>&1 || true
	for arch in amd64 arm64; do \
	  buildah build $(BUILD_PLATFORM) $(IMAGE_FLAGS) --platform linux/$$arch --build-arg 'VERSION=$(VERSION)' --manifest '$(IMAGE)' . || exit; \
	done
	buildah manifest push $(PUSH_FLAGS) --all --rm '$(IMAGE)' 'docker://$(IMAGE)'

wheel: ## Build the Python package
	mkdir -p '$(DIST)'
	tools=$$($(TOOLS) python) && source=$$(mktemp -d) && trap 'rm -r "$$source"' EXIT && cp -r python/rayshare "$$source" && \
	sed 's/^version = .*/version = "$(VERSION)"/' python/pyproject.toml >"$$source/pyproject.toml" && \
	"$$tools/hera-python" -m flit_core.wheel --outdir '$(DIST)' "$$source"

dist: wheel ## Build that, the chart package, the plain YAML and the CLI's binaries, with checksums
	tools=$$($(TOOLS) helm) && "$$tools/helm" package manifests/chart --version '$(VERSION)' --app-version '$(VERSION)' --destination '$(DIST)'
	tar -czf '$(DIST)/rayshare-$(VERSION)-plain.tar.gz' -C manifests plain
	for platform in $(PLATFORMS); do \
	  CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -trimpath -ldflags '-s -w -X main.releaseVersion=$(VERSION)' \
	    -o '$(DIST)/rayshare-$(VERSION)-'"$${platform%/*}-$${platform#*/}" ./cmd/rayshare || exit; \
	done
	cd '$(DIST)' && sha256sum 'rayshare-$(VERSION)'[-.]* >SHA256SUMS

generate: ## Write the JSON Schemas, the references and the plain YAML
	go run ./executor/internal/docgen
	tools=$$($(TOOLS) test) && KUBEBUILDER_ASSETS="$$tools" CGO_ENABLED=0 go test -vet=off ./cmd/rayshare -run TestCommandsReference -update
	tools=$$($(TOOLS) helm) && PATH="$$tools:$$PATH" manifests/render manifests/plain

# The mover is tested without the race detector, for which its cloud SDKs would take minutes to compile again.
test: listed = $(shell go list $(PACKAGES))
test: ## Run the unit, property and API server tests
	@go list $(PACKAGES) >/dev/null
	$(if $(ARGS)$(filter-out ./...,$(PACKAGES)),,@$(MAKE) -s test-python)
	@tools=$$($(TOOLS) test) && export KUBEBUILDER_ASSETS="$$tools" $(FAST_BUILD) && \
	$(call go_test,-race -gcflags=all=-dwarf=false,$(filter-out %mover,$(listed))) && \
	export CGO_ENABLED=0 && $(call go_test,,$(filter %mover,$(listed)))

test-python: ## Run the Python package's tests alone
	tools=$$($(TOOLS) python) && cd python && "$$tools/hera-python" -B -m pytest -q -p no:cacheprovider

lint: ## Run the linters
	tools=$$($(TOOLS) lint) && export PATH="$$tools:$$PATH" CGO_ENABLED=0 $(FAST_BUILD) && \
	go vet -tags e2e ./... && \
	golangci-lint run && \
	ruff check --no-cache $(PYTHON) $(BORROWERS_PYTHON) python examples/hera && \
	mypy --strict --ignore-missing-imports --allow-subclassing-any --cache-dir /dev/null $(PYTHON) && \
	mypy --strict --cache-dir /dev/null --ignore-missing-imports $(BORROWERS_PYTHON) $(filter %/rayshare_imports.py,$(PYTHON)) && \
	mypy --strict --python-executable "$$tools/hera-python" --cache-dir /dev/null python/rayshare && \
	shellcheck --external-sources $(SCRIPTS) && \
	helm lint --quiet --strict manifests/chart --values test/lab/values.yaml
	go mod tidy -diff

e2e: $(E2E_NEEDS) ## Run the end-to-end tests
	$(E2E) -parallel 4 -timeout 1h -skip '^TestSoak' $(ARGS)

simulate: ## Run HISTORIES simulated histories of faults
	tools=$$($(TOOLS) test) && KUBEBUILDER_ASSETS="$$tools" CGO_ENABLED=0 \
	go test ./executor -count 1 -v -timeout 3h -run '^TestSimulation$$' -rapid.checks $(HISTORIES)

soak: simulate $(E2E_NEEDS) ## Run those, and the long end-to-end tests
	$(if $(E2E_CONTEXT),,$(TOOLS) soak && $(LAB) extras)
	$(E2E) -parallel 4 -timeout 5h -run '^TestSoak' $(ARGS)

bench: export RAYSHARE_BENCH_OUT = $(abspath $(DIST))/bench
bench: export RAYSHARE_BENCH_ROUNDS = $(ROUNDS)
bench: lab-up ## Measure all rows, or ROW, into DIST/bench
	$(LAB) baseline
	tools=$$($(TOOLS) test) && KUBEBUILDER_ASSETS="$$tools" CGO_ENABLED=0 go test -tags e2e -count 1 -v ./test/scale $(BENCH)
	$(E2E) $(BENCH)

demo: lab-up ## Show runs sharing a cluster, in the lab
	@$(LAB) exec test/lab/demo

lab-up: ## Start the lab, and install the current build
	@$(LAB) up

lab-install: ## Install the current build in the running lab
	@$(LAB) install

lab-down: ## Remove the lab
	@$(LAB) down
