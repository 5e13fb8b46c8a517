version: "2"
run:
  build-tags: [e2e, kine, kube, release]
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
      # Each layer may import, of this module, only what its rule allows. docs/architecture.md has the order.
      rules:
        contract:
          files: ["**/storage/*.go", "**/feature/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
        base:
          files: ["**/internal/base/**", "**/internal/kube/**", "**/internal/monitor/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/feature
            - github.com/freshet-io/freshet/internal/base
        delivery:
          files: ["**/internal/delivery/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/monitor
        object:
          files: ["**/internal/object/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/object
        object-needs-only-apimachinery:
          files: ["**/internal/object/**", "!$test"]
          deny:
            - pkg: k8s.io/apiserver
            - pkg: k8s.io/client-go
            - pkg: k8s.io/component-base
        informer:
          files: ["**/informer/**", "**/internal/packed/**", "**/controllercache/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/object
            - github.com/freshet-io/freshet/internal/kube/generated
            - github.com/freshet-io/freshet/internal/packed
            - github.com/freshet-io/freshet/informer
        cache-and-serve:
          files: ["**/internal/cache/**", "**/internal/serve/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/feature
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/kube$
            - github.com/freshet-io/freshet/internal/monitor
            - github.com/freshet-io/freshet/internal/object
            - github.com/freshet-io/freshet/internal/cache
        the-core-knows-no-feature:
          files: ["**/internal/cache/**", "**/internal/serve/**"]
          deny:
            - {pkg: github.com/freshet-io/freshet/view, desc: a view brings its own serve.SourceReader}
            - {pkg: github.com/freshet-io/freshet/internal/delivery, desc: cacher and view connect serve with the response filter}
            - {pkg: github.com/freshet-io/freshet/internal/shadow, desc: the shadow stands on snapshots and subscriptions}
        cacher-and-shadow:
          files: ["**/cacher/*.go", "**/internal/shadow/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/delivery
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/feature
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/kube$
            - github.com/freshet-io/freshet/internal/monitor
            - github.com/freshet-io/freshet/internal/object
            - github.com/freshet-io/freshet/internal/cache
            - github.com/freshet-io/freshet/internal/serve
        view-sources:
          files: ["**/view/internal/**", "!**/view/internal/access/**", "!**/view/internal/collector/**", "!**/view/internal/read/**", "!**/view/internal/write/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/feature
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/kube$
            - github.com/freshet-io/freshet/internal/monitor
            - github.com/freshet-io/freshet/internal/object
            - github.com/freshet-io/freshet/internal/cache
            - github.com/freshet-io/freshet/internal/serve
            - github.com/freshet-io/freshet/view/internal/source
            - github.com/freshet-io/freshet/view/internal/memstore
            - github.com/freshet-io/freshet/view/internal/managed
            - github.com/freshet-io/freshet/view/internal/metadata
        # Above the sources, each of these four may import only the ones before it.
        view-access:
          files: ["**/view/internal/access/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/view/internal/source
            - github.com/freshet-io/freshet/view/internal/join
        view-collector:
          files: ["**/view/internal/collector/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/view/internal/source
            - github.com/freshet-io/freshet/view/internal/memstore
            - github.com/freshet-io/freshet/view/internal/api
            - github.com/freshet-io/freshet/view/internal/join
            - github.com/freshet-io/freshet/view/internal/access
        view-read:
          files: ["**/view/internal/read/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/serve
            - github.com/freshet-io/freshet/internal/delivery
            - github.com/freshet-io/freshet/view/internal/source
            - github.com/freshet-io/freshet/view/internal/memstore
            - github.com/freshet-io/freshet/view/internal/join
            - github.com/freshet-io/freshet/view/internal/access
            - github.com/freshet-io/freshet/view/internal/collector
        view-write:
          files: ["**/view/internal/write/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/cache/index
            - github.com/freshet-io/freshet/view/internal/source
            - github.com/freshet-io/freshet/view/internal/memstore
            - github.com/freshet-io/freshet/view/internal/managed
            - github.com/freshet-io/freshet/view/internal/api
            - github.com/freshet-io/freshet/view/internal/join
            - github.com/freshet-io/freshet/view/internal/access
            - github.com/freshet-io/freshet/view/internal/collector
            - github.com/freshet-io/freshet/view/internal/read
        view:
          files: ["**/view/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/feature
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/kube$
            - github.com/freshet-io/freshet/internal/monitor
            - github.com/freshet-io/freshet/internal/object
            - github.com/freshet-io/freshet/internal/cache
            - github.com/freshet-io/freshet/internal/serve
            - github.com/freshet-io/freshet/view/internal
        etcd:
          files: ["**/etcd3/*.go", "**/internal/etcd/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/storage
            - github.com/freshet-io/freshet/feature
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/kube
            - github.com/freshet-io/freshet/internal/etcd
        wrap:
          files: ["**/internal/wrap/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/freshet-io/freshet}]
          allow:
            - github.com/freshet-io/freshet/cacher
            - github.com/freshet-io/freshet/etcd3
            - github.com/freshet-io/freshet/internal/base
            - github.com/freshet-io/freshet/internal/kube
            - github.com/freshet-io/freshet/internal/monitor
            - github.com/freshet-io/freshet/internal/object
            - github.com/freshet-io/freshet/internal/cache
            - github.com/freshet-io/freshet/internal/shadow
            - github.com/freshet-io/freshet/internal/delivery
        only-the-store-knows-etcd:
          files: ["**/cacher/*.go", "**/view/**", "**/storage/*.go", "**/feature/*.go", "**/internal/base/**", "**/internal/kube/*.go", "**/internal/monitor/**", "**/internal/object/**", "**/internal/cache/**", "**/internal/serve/**", "**/internal/shadow/**", "!$test"]
          deny:
            - pkg: go.etcd.io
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
