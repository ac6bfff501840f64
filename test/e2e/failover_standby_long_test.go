//go:build servers && long

package e2e

import (
	"syscall"
	"testing"
	"time"

	. "cdcrelay/test/rig"
)

func TestLongWaitForTheStandbyIsToldFromASilentConnection(t *testing.T) {
	t.Parallel()
	r, standby := NewWithOnlySynchronousStandby(t, Options{})
	relay := r.StartRelay()
	standby.StopImmediate()
	insertLocally(r)
	relay.WaitLog(waitingForStandby)
	backend := Value[int](r, `SELECT pid`+barrierSQL)
	Throughout(t, 25*time.Second, "the session lasts", func() bool { return len(relay.Logs("interrupted; reconnecting")) == 0 })
	Must(t, standby.Start())
	r.WaitRecords(1)

	Must(t, syscall.Kill(backend, syscall.SIGSTOP))
	defer func() { Must(t, syscall.Kill(backend, syscall.SIGCONT)) }()
	r.Insert("order", "a", `1`)
	relay.WaitStderr("has fallen silent")
	r.Complete()
}
