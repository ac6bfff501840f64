//go:build servers

package chaos

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// settings are the flags that the relays and the operator share, as if from one file.
type settings struct {
	// outdated is set while they may name a column that has been renamed.
	outdated atomic.Bool

	mu    sync.Mutex // guards the rest
	flags map[string]flagValue
	// current ends when they change, which kills the commands that run with the old ones.
	current   context.Context
	supersede context.CancelFunc
}

type flagValue struct{ flag, value string }

func newSettings() *settings {
	s := &settings{flags: map[string]flagValue{}}
	s.current, s.supersede = context.WithCancel(context.Background())
	return s
}

// set gives a flag a value, in place of any that was set for the same purpose.
func (s *settings) set(purpose, flag, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flags[purpose] = flagValue{flag, value}
	s.supersede()
	s.current, s.supersede = context.WithCancel(context.Background())
}

func (s *settings) value(purpose string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flags[purpose].value
}

// args returns the flags, and a context that ends when they change.
func (s *settings) args() (args []string, current context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, purpose := range slices.Sorted(maps.Keys(s.flags)) {
		args = append(args, s.flags[purpose].flag, s.flags[purpose].value)
	}
	return args, s.current
}
