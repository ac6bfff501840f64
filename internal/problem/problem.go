// Package problem defines the error that needs a person: it names the cause and what to do next. Any other error is taken
// to be transient, and the relay retries it.
package problem

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Kind says what sort of action a problem needs.
type Kind int

const (
	// Usage is a wrong flag, variable or configuration file. It exits 2.
	Usage Kind = iota + 1
	// Setup is something in Postgres or Kafka that has to be mended. It exits 1.
	Setup
	// Gap means that the slot may have missed events, which `cdcrelay recover` mends. It exits 1.
	Gap
)

// Error is a failure that retrying will not cure. Neither text may hold a payload, a key or a secret.
type Error struct {
	Kind  Kind
	Cause string
	Fix   string
	// Login marks a connection to Kafka that could not be secured or logged in.
	Login bool
}

// New describes a problem's cause. Follow it with WithFix.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Cause: fmt.Sprintf(format, args...)}
}

// WithFix adds what to do next, as a command or SQL wherever one exists.
func (e *Error) WithFix(format string, args ...any) *Error {
	e.Fix = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return e.Cause
	}
	return e.Cause + ". Fix: " + e.Fix
}

// KindOf returns the kind of the problem within err, or 0 if err is transient or nil.
func KindOf(err error) Kind {
	if found, ok := errors.AsType[*Error](err); ok {
		return found.Kind
	}
	return 0
}

// From returns the problem within err. Any other error becomes a Setup problem with this fix, and with its text on one
// line, because pgx writes a line for each address that it tried. A line that repeats, as for a try with TLS and one
// without, is kept once.
func From(err error, fix string) *Error {
	if found, ok := errors.AsType[*Error](err); ok {
		return found
	}
	lines := slices.Compact(strings.Split(err.Error(), "\n"))
	return &Error{Kind: Setup, Cause: strings.Join(strings.Fields(strings.Join(lines, " ")), " "), Fix: fix}
}
