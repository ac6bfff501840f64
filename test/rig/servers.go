//go:build servers

// Package rig is the harness of the end-to-end tests. It starts the servers that they share, builds
// the cdcrelay binary, and gives each test a Rig: a database and topics of its own, with methods to
// write events, run commands and check what reached Kafka.
//
// Tests import it with a dot, so that they read as short scripts. TEST_POSTGRES_BIN (a folder) or
// TEST_POSTGRES_VERSION (fetched on first use), and TEST_KAFKA_VERSION, choose the servers.
package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"cdcrelay/test/stack"
)

// sharedLinks bounds how many tests can have a link to the shared Kafka at once; others wait.
const sharedLinks = 16

// shortTimeoutDivisor turns 30 s into 10 s. Much less would not leave a busy machine the time for the
// relay's heartbeats, which are not shortened.
const shortTimeoutDivisor = 3

// binaryKind says how a cdcrelay differs from the usual one, which has the race detector if the tests do.
type binaryKind struct{ plain, shortTimeouts bool }

var shared struct {
	postgres *stack.Postgres
	kafka    *stack.Kafka
	// binaries build each kind of cdcrelay on first use, and return its path.
	binaries map[binaryKind]func() (string, error)
}

// SharedPostgres is the cluster of every rig that brings none of its own.
func SharedPostgres() *stack.Postgres { return shared.postgres }

// SharedKafka is the cluster of every rig that brings none of its own.
func SharedKafka() *stack.Kafka { return shared.kafka }

// PlainBinary returns the path of a cdcrelay without the race detector, and builds it on first use.
func PlainBinary() (string, error) { return shared.binaries[binaryKind{plain: true}]() }

// RunWithServers runs the tests with the servers that they share, and returns the exit code.
func RunWithServers(m *testing.M) int {
	dir, removeDir, err := stack.TempDir("bin")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer removeDir()
	prepareBinaries(dir)

	var postgresErr, kafkaErr error
	var starting sync.WaitGroup
	starting.Go(func() { _, _ = shared.binaries[binaryKind{}]() }) // a failure is reported by the tests that run it
	starting.Go(func() { shared.postgres, postgresErr = stack.StartPostgres(stack.PostgresOptions{}) })
	starting.Go(func() { shared.kafka, kafkaErr = stack.StartKafka(stack.KafkaOptions{Links: sharedLinks}) })
	starting.Wait()
	if postgresErr == nil {
		defer shared.postgres.Close()
	}
	if kafkaErr == nil {
		defer shared.kafka.Close()
	}
	defer closeSharedRegistry()
	defer closeSharedRabbitMQ()
	if err := errors.Join(postgresErr, kafkaErr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

func prepareBinaries(dir string) {
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	shared.binaries = map[binaryKind]func() (string, error){}
	for short, divisor := range map[bool]int{false: 1, true: shortTimeoutDivisor} {
		var flags []string
		if short {
			flags = append(flags, fmt.Sprint("-ldflags=-X cdcrelay/internal/timescale.divisor=", divisor))
		}
		plain := buildOnce(filepath.Join(dir, fmt.Sprint("plain-", divisor), "cdcrelay"), flags...)
		usual := plain
		if race {
			usual = buildOnce(filepath.Join(dir, fmt.Sprint("race-", divisor), "cdcrelay"), append(flags, "-race")...)
		}
		shared.binaries[binaryKind{true, short}], shared.binaries[binaryKind{false, short}] = plain, usual
	}
}

func buildOnce(path string, flags ...string) func() (string, error) {
	return sync.OnceValues(func() (string, error) { return path, stack.BuildRelay(path, flags...) })
}

// StartPostgres starts a cluster that lasts as long as the test.
func StartPostgres(t testing.TB, options stack.PostgresOptions) *stack.Postgres {
	t.Helper()
	postgres, err := stack.StartPostgres(options)
	Must(t, err)
	CloseAfter(t, postgres)
	return postgres
}

// StartStandby starts a standby that lasts as long as the test.
func StartStandby(t testing.TB, primary *stack.Postgres, options stack.StandbyOptions) *stack.Postgres {
	t.Helper()
	standby, err := primary.StartStandby(options)
	Must(t, err)
	CloseAfter(t, standby)
	return standby
}

// CloseAfter stops a cluster when the test ends, and shows its log if the test failed.
func CloseAfter(t testing.TB, postgres *stack.Postgres) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of Postgres at %s:\n%s", postgres.Addr(), LastLines(postgres.Log(), 30))
		}
		postgres.Close()
	})
}

// PostgresBin returns the Bin of a given major version. It may download it, so it is for long tests.
func PostgresBin(t testing.TB, major int) string {
	t.Helper()
	bin, err := stack.PostgresBin(major)
	Must(t, err)
	return bin
}

// StartKafka starts a cluster that lasts as long as the test. Each broker costs seconds of CPU.
func StartKafka(t testing.TB, options stack.KafkaOptions) *stack.Kafka {
	t.Helper()
	kafka, err := stack.StartKafka(options)
	Must(t, err)
	t.Cleanup(kafka.Close)
	return kafka
}
