version: "2"
run:
  build-tags: [e2e, kine, kube]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    misspell:
      # This is how k8s.io/apiserver spells its interface.
      ignore-rules: [creater]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
    depguard:
      rules:
        the-cache-knows-no-etcd:
          files: ["**/cacher/*.go", "**/view/*.go", "**/storage/*.go", "**/feature/*.go", "**/internal/engine/**", "**/internal/base/**", "!$test"]
          deny:
            - pkg: go.etcd.io
            - pkg: github.com/freshet-io/freshet/etcd3
            - pkg: github.com/freshet-io/freshet/internal/etcd
        the-store-knows-no-cache:
          files: ["**/etcd3/*.go", "**/internal/etcd/**", "**/internal/base/**", "!$test"]
          deny:
            - pkg: github.com/freshet-io/freshet/cacher
            - pkg: github.com/freshet-io/freshet/internal/engine
        commands-and-test-support-stand-above:
          files: ["$all", "!$test", "!**/cmd/**", "!**/freshettest/**", "!**/integration/**", "!**/internal/command/**", "!**/internal/testkit/**"]
          deny:
            - pkg: github.com/freshet-io/freshet/internal/command
            - pkg: github.com/freshet-io/freshet/internal/testkit
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/freshet-io/freshet]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
