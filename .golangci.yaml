version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errchkjson
    - errorlint
    - gocognit
    - gocritic
    - gosec
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      # Go's own rule for internal folders, and its ban on cycles, keep the other layers of docs/dev/architecture.md apart.
      rules:
        clients:
          files: ["${base-path}/internal/**", "${base-path}/sharing/**", "!$test"]
          deny:
            - {pkg: github.com/rayshare/rayshare/executor, desc: it is in a higher layer}
        engines:
          # convert rewrites Argo's own RayJob templates, and engines.go is where the engines are linked in.
          files: ["${base-path}/executor/**", "${base-path}/cmd/rayshare/**", "!**/convert/**", "!**/cmd/rayshare/engines.go", "!$test"]
          deny:
            - {pkg: github.com/rayshare/rayshare/argo, desc: ask executor/engine/registry}
            - {pkg: github.com/rayshare/rayshare/tekton, desc: ask executor/engine/registry}
            - {pkg: github.com/argoproj, desc: ask executor/engine/registry}
            - {pkg: github.com/tektoncd, desc: ask executor/engine/registry}
        mover:
          # The stores' SDKs would make the sidecar and the plain submitter larger.
          files: ["$all", "!**/argo/mover/*.go", "!**/cmd/rayshare-mover/*.go", "!$test"]
          deny:
            - {pkg: github.com/rayshare/rayshare/argo/mover, desc: only rayshare-mover has it}
            - {pkg: github.com/argoproj/argo-workflows/v3/workflow/artifacts, desc: only rayshare-mover has it}
    lll:
      line-length: 140
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      # Closing something that was only read cannot lose anything.
      exclude-functions:
        - (io.ReadCloser).Close
        - (io.Closer).Close
    gosec:
      # Reading the files and running the programs that the caller names is what a CLI and its tests do.
      excludes: [G204, G304, G702]
    testifylint:
      # Test helpers are also called from polling goroutines, where require must not end the test.
      disable: [require-error]
  exclusions:
    rules:
      # No browser reads what the tests' servers send.
      - {path: '_test\.go$|/raytest/', linters: [gosec], text: G705}
      # The YAML, Python and shell in a test's raw strings cannot be wrapped.
      - {path: '_test\.go$', linters: [lll], source: '`|^[^\t]'}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/rayshare/rayshare]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
