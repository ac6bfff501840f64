//go:build servers

package rig

import (
	"testing"
	"time"
)

// Patience is how long a test waits for something that has no promised limit. It is long, because
// only a failing test waits it out, and the machine may be busy.
const Patience = 90 * time.Second

// PollInterval is the pause between two looks at something that a test waits for.
const PollInterval = 50 * time.Millisecond

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until holds returns true, and ends the test after Patience.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Within(t, Patience, what, holds)
}

// Within is Eventually for something that is promised within a limit.
func Within(t testing.TB, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(PollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for: %s", limit, what)
		}
	}
}

// Throughout ends the test if holds returns false at any time during the period.
func Throughout(t testing.TB, period time.Duration, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); time.Since(start) < period; time.Sleep(PollInterval) {
		if !holds() {
			t.Fatalf("no longer true after %s: %s", time.Since(start).Round(time.Millisecond), what)
		}
	}
}
