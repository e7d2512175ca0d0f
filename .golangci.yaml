version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/rayshare/rayshare]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
