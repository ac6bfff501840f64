//go:build servers

package rig

import (
	"encoding/json"

	"cdcrelay/internal/replay"
)

// ReplayResult decodes what replay --json printed.
func (r *Rig) ReplayResult(output Result) (result replay.Result) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(output.Stdout), &result))
	return result
}

// Replay runs a replay that has to succeed.
func (r *Rig) Replay(flags ...string) replay.Result {
	r.T.Helper()
	return r.ReplayResult(r.MustRun(append([]string{"replay", "--json"}, flags...)...))
}

// WantReplayCount checks how many events a dry run of replay selects.
func (r *Rig) WantReplayCount(events int64, flags ...string) {
	r.T.Helper()
	if result := r.Replay(append(flags, "--dry-run")...); result.Events != events {
		r.T.Errorf("replay %q counts %d events, want %d", flags, result.Events, events)
	}
}
