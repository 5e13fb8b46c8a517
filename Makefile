GOLANGCI_LINT := v2.15.0
X_EXP := v0.0.0-20260410095643-746e56fc9e2f
# kube138 needs this toolchain, and so does a linter that reads it. Go fetches it.
GO127 := GOTOOLCHAIN=go1.27.3
# Without the race detector, a test's own vet sees only what lint does, and goes through every dependency again.
NO_VET := -vet=off
TOOLS := $(CURDIR)/.tools
LINTER := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT)-go1.27/golangci-lint
APIDIFF := $(TOOLS)/apidiff-$(X_EXP)/apidiff

.PHONY: test lint compat e2e kube138 kube kine alerts bench soak

# Needs only Go. The first run also builds four etcd servers.
# The race detector changes the heap, so the tests that measure it run without.
test:
	go test -race -timeout 30m ./...
	cd integration && go test -race -timeout 30m ./...
	cd integration && go test $(NO_VET) -timeout 30m ./harm

lint: $(LINTER)
	go vet ./...
	$(LINTER) run
	cd integration && go vet -tags e2e,kine,kube ./... && $(LINTER) run
	cd examples/reconciler && go vet ./... && $(LINTER) run
	cd examples/kube-apiserver && go vet ./... && $(LINTER) run
	cd kube138 && $(GO127) go vet ./... && $(GO127) $(LINTER) run

$(LINTER):
	$(GO127) GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT)

# Needs git, and the commit that testdata/released-commit names.
compat: $(APIDIFF)
	scripts/check-api $(APIDIFF)
	go test $(NO_VET) -run '^TestReleased' . ./cmd/freshet

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(X_EXP)

# Needs npm, and kubectl on PATH or named in KUBECTL.
e2e:
	cd integration/e2e && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	cd integration && go test -race -count=1 -timeout 30m -tags e2e ./e2e ./views
	cd examples/reconciler && go test -race ./...
	scripts/check-install

kube138:
	go build -o $(TOOLS)/peer ./internal/testkit/kube137/peer
	cd kube138 && FRESHET_PEER=$(TOOLS)/peer $(GO127) go test $(NO_VET) -count=1 -timeout 30m ./...

# Needs kubectl. The first run builds kube-apiserver.
kube:
	cd integration && go test $(NO_VET) -count=1 -timeout 60m -tags kube ./kube

# Needs a C compiler. The first run builds kine.
kine:
	cd integration && go test $(NO_VET) -count=1 -timeout 30m -tags kine -run Kine ./matrix

# Needs promtool on PATH or named in PROMTOOL.
alerts:
	$${PROMTOOL:-promtool} test rules monitoring/alerts_test.yaml

# For the flags: make bench BENCH=-help
bench:
	@cd integration && go run ./bench $(BENCH)

# To repeat a run's choices: make soak SOAK='-seed N'
soak:
	cd integration && go test -race -v -count=1 -timeout 30m -run TestRobustness ./robustness -duration 10m $(SOAK)
