package problem

import (
	"errors"
	"testing"
)

func TestFromKeepsARepeatedLineOnce(t *testing.T) {
	err := errors.New("failed to connect:\n\ta: dial error\n\ta: dial error\n\tb: dial error")
	if got, want := From(err, "").Cause, "failed to connect: a: dial error b: dial error"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
