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
    - gocritic
    - gosec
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
      # Imports point down the layers of docs/architecture.md. Each rule lists what of this module a layer may import.
      rules:
        lib:
          list-mode: lax
          files: ["**/internal/lib/**", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
        sharing:
          list-mode: lax
          files: ["**/sharing/*.go", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
        spec:
          list-mode: lax
          files: ["**/executor/spec/*.go", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
        vocabulary:
          list-mode: lax
          files: ["**/executor/api/*.go", "**/executor/config/*.go", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor/spec
        parts:
          list-mode: lax
          files: ["**/executor/internal/**", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor/spec
            - github.com/rayshare/rayshare/executor/api
            - github.com/rayshare/rayshare/executor/internal
        beside-the-executor:
          list-mode: lax
          files: ["**/executor/janitor/*.go", "**/executor/server/*.go", "**/executor/inspect/*.go", "**/executor/logs/*.go", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor/spec
            - github.com/rayshare/rayshare/executor/api
            - github.com/rayshare/rayshare/executor/internal
            - github.com/rayshare/rayshare/executor/config
            - github.com/rayshare/rayshare/executor/inspect
        executor:
          list-mode: lax
          files: ["**/executor/*.go", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor/
        registry:
          list-mode: lax
          files: ["**/internal/engines/*.go", "**/internal/engines/check/*.go", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor
            - github.com/rayshare/rayshare/internal/engines
        argo:
          list-mode: lax
          files: ["**/argo/**", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor
            - github.com/rayshare/rayshare/internal/engines
            - github.com/rayshare/rayshare/argo
        mover:
          list-mode: lax
          # The stores' SDKs would make the sidecar and the plain submitter larger.
          files: ["$all", "!**/argo/mover/*.go", "!**/cmd/rayshare-mover/*.go", "!$test"]
          deny:
            - {pkg: github.com/rayshare/rayshare/argo/mover, desc: only rayshare-mover has it}
            - {pkg: github.com/argoproj/argo-workflows/v3/workflow/artifacts, desc: only rayshare-mover has it}
        tekton:
          list-mode: lax
          files: ["**/tekton/**", "!$test"]
          deny: [{pkg: github.com/rayshare/rayshare, desc: it is in a higher layer}]
          allow:
            - github.com/rayshare/rayshare/internal/lib
            - github.com/rayshare/rayshare/sharing
            - github.com/rayshare/rayshare/executor
            - github.com/rayshare/rayshare/internal/engines
            - github.com/rayshare/rayshare/tekton
        applications:
          list-mode: lax
          # convert rewrites Argo's own RayJob templates, and engines.go is where the engines are linked in.
          files: ["**/cmd/rayshare/*.go", "**/internal/cli/*.go", "**/internal/controller/*.go", "**/internal/doctor/*.go", "**/internal/manifest/*.go",
            "**/internal/telemetry/*.go", "**/internal/usage/*.go", "!**/cmd/rayshare/engines.go", "!$test"]
          deny:
            - {pkg: github.com/rayshare/rayshare/argo, desc: ask internal/engines}
            - {pkg: github.com/rayshare/rayshare/tekton, desc: ask internal/engines}
            - {pkg: github.com/argoproj, desc: ask internal/engines}
            - {pkg: github.com/tektoncd, desc: ask internal/engines}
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
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/rayshare/rayshare]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
