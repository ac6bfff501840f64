//go:build servers

// Package e2e tests the cdcrelay binary as its users run it, against real Postgres and Kafka. It is
// one package so that the servers start once. The harness is in test/rig.
//
// Each test calls t.Parallel and makes a Rig with New. Files are named by area:
//
//	area_topic_test.go       tests that `make test` runs
//	area_topic_long_test.go  slow tests, which also carry the build tag long
//	area_helpers_test.go     helpers that several files of the area share
package e2e

import (
	"os"
	"testing"

	. "cdcrelay/test/rig"
)

func TestMain(m *testing.M) {
	code := RunWithServers(m)
	stopChromium()
	os.Exit(code)
}
