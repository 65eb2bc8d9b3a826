export CGO_ENABLED := 0

CACHE ?= $(or $(ETCD_RESCUE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etcd-rescue)
LINT_VERSION := 2.12.2
LINT := $(CACHE)/conda/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
CASES ?= 2000
SEED ?= 1
LIVES_DIR ?= $(CACHE)/lives
RECORDED := 1 5 6 7 9 19
KILLS := ^TestAllRe(store|place)SurvivesAKill
# Linking the test programs of the other packages would take minutes.
WITH_TEST_ALL = $(sort $(dir $(shell grep -rl --include='*_test.go' '^func TestAll' .)))
FUZZ ?= Fuzz
FUZZTIME ?= 5m

NFPM := $(CACHE)/bin/nfpm-$(shell awk '$$1 == "github.com/goreleaser/nfpm/v2" {print $$2}' packaging/nfpm/go.mod)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
TRIMPATH ?= -trimpath
VERSION := $(shell packaging/version)
COMMIT := $(if $(VERSION),$(shell git describe --always --abbrev=40 --dirty --exclude '*'))
STAMP := -X main.release=$(VERSION) -X main.commit=$(COMMIT)
BENCH ?= standard
BENCH_DIR ?= $(CACHE)/bench
RUNS ?= 3
# A test spends half its time waiting for elections, so two run on each core.
PARALLEL ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: build dist fuzz golden drill test race test-all test-hosts kills collector disks campaign operator record-lives recovery record-recovery times record-times bench lint linter docs

build:
	go build -ldflags '$(STAMP)' -o bin/etcd-rescue ./cmd/etcd-rescue

dist: $(NFPM)
	@VERSION='$(VERSION)' STAMP='$(STAMP)' PLATFORMS='$(PLATFORMS)' TRIMPATH='$(TRIMPATH)' NFPM='$(NFPM)' packaging/dist

$(NFPM):
	go build -C packaging/nfpm -o $@ github.com/goreleaser/nfpm/v2/cmd/nfpm

drill: build
	bin/etcd-rescue drill

# Needs only Go. The first run builds etcd 3.5 to 3.7 from fixtures/pins.
test:
	go test -timeout 30m -parallel $(PARALLEL) ./...

# The same tests under the race detector, which needs a C compiler. The scenarios build the program with it too. GORACE
# ends a program at its first race, and drops the second that the detector would wait at every exit.
race:
	CGO_ENABLED=1 GORACE='halt_on_error=1 atexit_sleep_ms=0' go test -race -timeout 2h ./...

# The tests that need other programs. They are the ones named TestAll…, in files with the build tag "all".
test-all:
	@command -v micromamba >/dev/null || { echo "make test-all needs micromamba, to install etcd 3.2 to 3.4 and Kubernetes from conda-forge" >&2; exit 1; }
	@test -x /usr/sbin/sshd && command -v ssh ip >/dev/null || { echo "make test-all needs the packages openssh-server, openssh-client and iproute2" >&2; exit 1; }
	@hash chromium dpkg rpm age lz4 promtool 2>/dev/null || { echo "make test-all needs the packages chromium, dpkg, rpm, age and lz4, and promtool from prometheus" >&2; exit 1; }
	go test -timeout 30m -parallel $(PARALLEL) -tags all -run '^TestAll' -skip '$(KILLS)' $(WITH_TEST_ALL)

# Rescues etcd on hosts with real systemd, kubelet, kubeadm and Docker. CASE picks tests as `go test -run` does, and HOLD=1
# keeps the hosts of a failed test up. See docs/testing.md.
test-hosts:
	@hash debootstrap micromamba ip nsenter ssh-keygen 2>/dev/null || { echo "make test-hosts needs micromamba, and the packages debootstrap, iproute2, util-linux and openssh-client" >&2; exit 1; }
	cd fixtures/realhosts && ETCD_RESCUE_TEST_HOLD='$(HOLD)' go test -timeout $(if $(HOLD),0,120m) -tags all -count 1 -v -run '$(CASE)'

# A restore is killed at each of its steps in turn, on an awkward disk and across hosts. That takes several minutes.
kills:
	go test -timeout 30m -tags all -run '$(KILLS)' ./scenarios

# A real control plane runs on the result of each fault, and must delete what the plan foretold. See docs/testing.md.
collector:
	go test -timeout 30m -tags all -count 1 -v -run '^TestCollector' ./scenarios

# Carves a deleted member from real ext4 and XFS. It mounts image files, and so needs root and loop devices.
disks:
	@hash mkfs.ext4 mkfs.xfs filefrag 2>/dev/null || { echo "make disks needs the packages e2fsprogs and xfsprogs" >&2; exit 1; }
	go test -timeout 60m -tags all -count 1 -v -run '^TestDisks' ./scenarios

# CASE picks one case, PROGRAM tests another binary than this tree's, and OTHER runs a second beside it. See docs/testing.md.
campaign:
	cd fixtures/campaign && go test -timeout 0 -tags all -count 1 -v -parallel $(PARALLEL) -run '^TestCampaign$$' \
		-cache '$(abspath $(LIVES_DIR))' -lives $(or $(LIVES),40) -seed $(SEED) -cases $(CASES) -case $(or $(CASE),0) \
		-program '$(abspath $(PROGRAM))' -other '$(abspath $(OTHER))'

# An operator types whatever diagnose prints, on every recorded incident and on CASES cases from the campaign's lives.
# CASE picks some as `go test -run` does, and prints all that was typed. See docs/testing.md.
operator: CASES = 200
operator:
	cd fixtures/campaign && go test -timeout 0 -tags all -count 1 -v -parallel $$((3 * $$(nproc))) -run '^TestOperator$$/$(if $(CASE),^($(CASE))$$)' \
		-cache '$(abspath $(LIVES_DIR))' -lives $(or $(LIVES),40) -seed $(SEED) -cases $(CASES) -program '$(abspath $(PROGRAM))' \
		-transcript=$(if $(CASE),true,false)

# Packs some cached lives for the short campaign, without real etcd's verdicts on earlier results.
record-lives:
	for seed in $(RECORDED); do \
		tar -C '$(LIVES_DIR)'/life-$$seed --sparse --exclude 'served-*' --exclude '*.tmp' -I 'zstd -19 --long=24' \
			-cf fixtures/campaign/testdata/life-$$seed.tar.zst . || exit; \
	done

# A real API server writes each life, and each fault of its db must be recovered from. CASE picks cases as `go test -run`
# does, and keeps their files. See docs/testing.md.
recovery:
	cd fixtures/kubelife && go test -timeout 0 -tags all -count 1 -v -run '^TestRecovery$$/./$(CASE)' \
		-cache '$(abspath $(LIVES_DIR))/kubernetes' -lives $(or $(LIVES),6) -seed $(SEED) -program '$(abspath $(PROGRAM))' \
		-keep '$(if $(CASE),$(abspath $(LIVES_DIR))/kubernetes)'

# Packs the cached life of SEED for the short run.
record-recovery:
	tar -C '$(LIVES_DIR)/kubernetes/life-$(SEED)' --sparse --exclude '*.tmp' -I 'zstd -19 --long=25' \
		-cf fixtures/kubelife/testdata/life.tar.zst .

# A real API server writes a life afresh, and a recorder judges the states that are chosen for random times. See docs/time.md.
times:
	rm -rf '$(LIVES_DIR)/timed' && mkdir -p '$(LIVES_DIR)/timed'
	go test -timeout 30m -tags all -count 1 -v -run '^TestTimesAfresh$$' ./scenarios -time-seed $(SEED) -time-keep '$(abspath $(LIVES_DIR))/timed'

# Packs the life of the last `make times` for `make test`.
record-times:
	tar -C '$(LIVES_DIR)/timed' --sparse --exclude '*.tmp' -I 'zstd -19 --long=25' -cf fixtures/kubetime/testdata/life.tar.zst .

# BENCH picks shapes and jobs as `go test -run` does: "small", "standard/restore", "." for all. See docs/speed.md.
bench: build
	cd fixtures/bench && go test -timeout 0 -tags all -count 1 -run 'TestBench/$(BENCH)' \
		-program $(CURDIR)/bin/etcd-rescue -folder $(abspath $(BENCH_DIR)) -runs $(RUNS)

# Runs each target whose name starts with FUZZ. Only this module is instrumented: with etcd and Kubernetes too, as
# `go test -fuzz` has it, the fuzzer explores their code instead.
fuzz:
	@grep -ro --include='*_test.go' '^func $(FUZZ)[A-Za-z]*' . | sed 's/:func//' | while read -r file target; do \
		echo "$$target"; \
		go test -c -o bin/fuzz.test -gcflags="$$(go list -m)/...=-d=libfuzzer" "$${file%/*}" && \
		(cd "$${file%/*}" && '$(CURDIR)/bin/fuzz.test' -test.run '^$$' -test.fuzz "^$$target\$$" -test.fuzztime $(FUZZTIME) \
			-test.fuzzminimizetime 5x -test.fuzzcachedir '$(CACHE)/fuzz') || exit; \
	done

# Each checkout has its own cache. A cached finding names the checkout that it was made in, and once that is gone, its
# nolint comment cannot be read.
lint: linter
	go vet -tags all,failpoints ./...
	GOLANGCI_LINT_CACHE='$(CACHE)/lint$(CURDIR)' $(LINT) run

linter: $(LINT)

$(LINT):
	micromamba create -q -y -p $(CACHE)/conda/golangci-lint-$(LINT_VERSION) -c conda-forge golangci-lint=$(LINT_VERSION)

docs:
	go test ./cmd/etcd-rescue -run '^TestReferences$$' -update

# Adds what is new to the golden files. It leaves alone any whose promise is broken.
golden:
	go test ./cmd/etcd-rescue ./scenarios -run '^TestGolden' -update
