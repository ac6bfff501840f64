//go:build servers && long

package e2e

import (
	"testing"
	"time"

	. "cdcrelay/test/rig"
)

func TestSecuredKafkaAtLength(t *testing.T) {
	t.Parallel()
	k := startSecuredKafka(t)
	t.Run("a minute of inserts outlasts sessions and tokens", func(t *testing.T) {
		t.Parallel()
		k.outlastsSessions(t, time.Minute)
	})
	t.Run("TLS and OAuth fit in 64 MiB", func(t *testing.T) {
		t.Parallel()
		r := k.rig(t, "LOGIN")
		r.Binary = PlainBinary
		k.useOAuth(r)
		grantWrite(r, r.Name, "")
		relay := r.StartRelay()
		r.InsertMany(Load{Rows: 50_000, Keys: 100, Padding: 1000})
		r.WaitConfirmed(r.CurrentLSN())
		peak := relay.PeakRSS()
		t.Logf("peak resident memory: %.1f MiB", float64(peak)/(1<<20))
		if peak >= 64<<20 {
			t.Error("that is over the limit")
		}
	})
}
