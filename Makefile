GOLANGCI_LINT := v2.15.0
X_EXP := v0.0.0-20260410095643-746e56fc9e2f
# kube138 needs this toolchain, and so does a linter that reads it. Go fetches it.
GO127 := GOTOOLCHAIN=go1.27.3
# A release's bytes depend on the toolchain. This one is no older than that of Kubernetes' own release.
GO_RELEASE := GOTOOLCHAIN=go1.26.12
DIST := dist
# A test's own vet finds only what lint does, and goes through every dependency again.
GO_TEST := go test -vet=off -timeout 30m
# Tests mostly wait for servers, so more of them run at once than there are cores.
OVERLAP := -p 3 -parallel 8
TOOLS := $(CURDIR)/.tools
LINTER := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT)-go1.27/golangci-lint
APIDIFF := $(TOOLS)/apidiff-$(X_EXP)-go1.27/apidiff

.PHONY: test race lint compat collector e2e kube138 kube kine alerts bench soak release release-test

# Needs only Go. The first run also builds four etcd servers.
# The slowest packages start first.
test:
	$(GO_TEST) $(OVERLAP) ./cacher ./...
	cd controllercache && $(GO_TEST) ./...
	cd integration && $(GO_TEST) $(OVERLAP) ./harm ./matrix ./joins ./...

# The race detector triples the CPU of these tests, so fewer run at once.
# Those whose heap it would distort are left out.
race:
	$(GO_TEST) -p 3 -parallel 4 -race ./...
	cd controllercache && $(GO_TEST) -race . -seeds 1
	cd integration && $(GO_TEST) -p 3 -parallel 4 -race ./matrix ./views ./...

lint: $(LINTER)
	go vet ./...
	$(LINTER) run
	cd controllercache && go vet ./... && $(LINTER) run
	cd integration && go vet -tags e2e,kine,kube,release ./... && $(LINTER) run
	cd integration/collector && go vet ./... && $(LINTER) run
	cd integration/controllers && go vet ./... && $(LINTER) run
	cd examples/reconciler && go vet ./... && $(LINTER) run
	cd examples/kube-apiserver && go vet ./... && $(LINTER) run
	cd release && go vet ./... && $(LINTER) run
	cd kube138 && $(GO127) go vet ./... && $(GO127) $(LINTER) run

$(LINTER):
	$(GO127) GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT)

# Needs git, and the commit that testdata/released-commit names.
compat: $(APIDIFF)
	scripts/check-api $(APIDIFF)
	$(GO_TEST) -run '^TestReleased' . ./cmd/freshet

$(APIDIFF):
	$(GO127) GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(X_EXP)

# Needs only Go. To repeat one history: make collector COLLECTOR='-seed N -seeds 1'
collector:
	cd integration/collector && $(GO_TEST) $(OVERLAP) -count=1 . $(COLLECTOR)

# Needs npm, and kubectl on PATH or named in KUBECTL.
e2e:
	cd integration/e2e && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	cd integration && $(GO_TEST) -race -count=1 -tags e2e ./e2e
	cd examples/reconciler && $(GO_TEST) -race ./...
	scripts/check-install

# These packages of the root module are tested with v0.38's types too.
DATA_TESTS := $(addprefix github.com/freshet-io/freshet/,informer internal/object/... internal/serve)

kube138:
	go build -o $(TOOLS)/peer ./internal/testkit/kube137/peer
	cd kube138 && FRESHET_PEER=$(TOOLS)/peer $(GO127) $(GO_TEST) $(OVERLAP) -count=1 ./... $(DATA_TESTS)

# Needs kubectl and curl. The first run builds kube-apiserver and kube-controller-manager.
kube:
	cd integration && $(GO_TEST) -count=1 -tags kube ./kube
	cd integration/controllers && $(GO_TEST) -count=1 .

# Needs git. It builds the last commit. For another directory: make release DIST=/path
release:
	cd release && $(GO_RELEASE) GOOS=$$(go env GOHOSTOS) GOARCH=$$(go env GOHOSTARCH) go run . -out '$(DIST)'

# Needs git and kubectl. It tests the release of the last commit, and the recipes as they are in docs.
release-test:
	cd integration && $(GO_TEST) -count=1 -tags release ./release

# Needs a C compiler, and PostgreSQL on PATH or in the directory that POSTGRES_BIN names. The first run builds kine.
kine:
	cd integration && $(GO_TEST) -count=1 -tags kine -run Kine ./matrix

# Needs promtool on PATH or named in PROMTOOL.
alerts:
	$${PROMTOOL:-promtool} test rules monitoring/alerts_test.yaml

# For the flags: make bench BENCH=-help
bench:
	@cd integration && go run ./bench $(BENCH)

# To repeat the robustness suite's choices: make soak SOAK='-seed N'
soak:
	cd integration && $(GO_TEST) -timeout 2h -v -count=1 ./simulation -histories 200000
	cd integration/collector && $(GO_TEST) $(OVERLAP) -timeout 2h -count=1 . -seeds 500
	cd integration && $(GO_TEST) $(OVERLAP) -timeout 2h -count=1 -run TestEveryAnswer ./joins -seeds 500
	cd integration && $(GO_TEST) -race -v -count=1 -run TestRobustness ./robustness -duration 10m $(SOAK)
	cd integration && $(GO_TEST) -race -v -count=1 -run TestAShadowOfASoundCache ./upstream -duration 10m
