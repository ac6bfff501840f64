# TESTS narrows the tests by a regular expression; PACKAGES narrows tests and lint.
TESTS ?= .
PACKAGES ?= ./...
# Server tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= 8
# How long the demo runs; 0 is until Ctrl-C.
DURATION ?= 0
# The fault test's seed (0 draws one), its number of faults, and the relay's --delivery if not the default.
SEED ?= 0
FAULTS ?= 100
DELIVERY ?=
# The destination of the demo and the fault test: kafka or rabbitmq.
BROKER ?= kafka
# For chaos: one, or several that share their ids, and that come and go.
TABLES ?= one
# Flags for the benchmark; -help lists them.
BENCH ?=
# What `make dist` builds, and the version that it stamps.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION ?= $(shell git describe --tags --always --dirty)
DIST ?= dist

ALL_TAGS := servers,long,validators
# Go cannot tell when the binary or the servers under test change, so no result is cached.
GO_TEST = go test -race -count=1 -parallel $(PARALLEL) -run '$(value TESTS)'

.PHONY: bench build chaos check-deploy demo dist test test-long test-versions lint

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.commit=$(shell git rev-parse HEAD)' -o bin/cdcrelay ./cmd/cdcrelay

dist:
	scripts/dist.sh '$(DIST)' '$(VERSION)' $(PLATFORMS)

# Helm's and systemd's own validators, and the relay's parser on the settings that the chart renders.
check-deploy:
	@scripts/setup.sh go micromamba systemd
	go test -count=1 -tags validators ./deploy

demo:
	@scripts/setup.sh go postgres
	@scripts/setup.sh $(BROKER) || [ $(BROKER) = kafka ] # the demo can do with a stand-in for Kafka, and says so
	@echo "Building..."
	@go build -o bin/ ./cmd/cdcrelay ./test/demo
	@bin/demo -relay bin/cdcrelay -broker $(BROKER) -duration $(DURATION)

bench:
	@scripts/setup.sh go postgres kafka rabbitmq registry
	$(MAKE) build
	go build -o bin/ ./test/bench
	bin/bench $(value BENCH)

test:
	@scripts/setup.sh go cc postgres kafka rabbitmq registry pgbouncer chromium asyncapi prometheus
	$(GO_TEST) -tags servers -timeout 45m $(PACKAGES)

# All that `make test` runs, the slow tests, and the server tests again on other versions.
test-long:
	@scripts/setup.sh go cc postgres kafka rabbitmq registry pgbouncer chromium asyncapi prometheus micromamba systemd
	$(GO_TEST) -tags $(ALL_TAGS) -timeout 3h $(PACKAGES)
	$(MAKE) test-versions

test-versions:
	TEST_POSTGRES_VERSION=14 TEST_KAFKA_VERSION=3.9.1 $(MAKE) test PACKAGES=./test/e2e
	TEST_POSTGRES_VERSION=18 $(MAKE) test PACKAGES=./test/e2e

# Without a package argument, go test prints as the run goes.
chaos:
	@scripts/setup.sh go postgres $(BROKER)
	cd test/chaos && go test -tags servers -timeout 0 -run PromisesHold -broker $(BROKER) -tables $(TABLES) -seed $(SEED) -faults $(FAULTS) -delivery '$(DELIVERY)'

lint:
	go vet -tags $(ALL_TAGS) $(PACKAGES)
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 run --build-tags $(ALL_TAGS) $(PACKAGES)
