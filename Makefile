export CGO_ENABLED := 0

CACHE ?= $(or $(ETCD_RESCUE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etcd-rescue)
LINT_VERSION := 2.12.2
LINT := $(CACHE)/conda/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
CASES ?= 1000
SEED ?= 1
BENCH ?= standard
BENCH_DIR ?= $(CACHE)/bench
RUNS ?= 3

.PHONY: build drill test test-all campaign bench lint docs

build:
	go build -o bin/etcd-rescue ./cmd/etcd-rescue

drill: build
	bin/etcd-rescue drill

# Needs only Go. The first run builds etcd 3.5 to 3.7 from fixtures/pins.
test:
	go test -timeout 30m ./...

# The tests that need other programs. They are the ones named TestAll…, in files with the build tag "all".
test-all:
	@command -v micromamba >/dev/null || { echo "make test-all needs micromamba, to install etcd 3.2 to 3.4 and Kubernetes from conda-forge" >&2; exit 1; }
	@test -x /usr/sbin/sshd && command -v ssh ip >/dev/null || { echo "make test-all needs the packages openssh-server, openssh-client and iproute2" >&2; exit 1; }
	go test -timeout 30m -tags all -run '^TestAll' ./...

campaign:
	go test -timeout 0 -tags all -count 1 -v -run '^TestAllCampaign$$' ./fixtures -cases $(CASES) -seed $(SEED)

# BENCH picks shapes and jobs as `go test -run` does: "tiny", "standard/restore", "." for all. See docs/speed.md.
bench: build
	cd fixtures/bench && go test -timeout 0 -tags all -count 1 -run 'TestBench/$(BENCH)' \
		-program $(CURDIR)/bin/etcd-rescue -folder $(abspath $(BENCH_DIR)) -runs $(RUNS)

lint: $(LINT)
	go vet -tags all ./...
	$(LINT) run

$(LINT):
	micromamba create -q -y -p $(CACHE)/conda/golangci-lint-$(LINT_VERSION) -c conda-forge golangci-lint=$(LINT_VERSION)

docs:
	go test ./cmd/etcd-rescue -run '^TestReferences$$' -update
