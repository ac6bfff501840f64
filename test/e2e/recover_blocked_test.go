//go:build servers

package e2e

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// wantBlockedQuietly watches the relay through several of its tries.
func wantBlockedQuietly(r *Rig, relay ListeningRelay, cause, fix string) {
	r.T.Helper()
	label := `cause="` + cause + `"`
	relay.WaitMetric(1, "blocked", label)
	relay.WantHealthy(cause == "gap")
	if line := relay.WaitLog("blocked"); !strings.Contains(fmt.Sprint(line["fix"]), fix) {
		r.T.Errorf("the fix lacks %q: %v", fix, line)
	}
	Eventually(r.T, "status gives the relay's fix", func() bool {
		status := r.Status()
		return status.State == inspect.Blocked && strings.Contains(status.WaitingFor.Detail, "is blocked: ") && strings.Contains(status.WaitingFor.Fix, fix)
	})
	Eventually(r.T, "the lock is free", func() bool {
		return Value[bool](r, `SELECT NOT EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
			WHERE locktype = 'advisory' AND objsubid = 2 AND datname = current_database())`)
	})

	// Whatever a relay writes, it writes the head first.
	const headVersion = `SELECT xmin::text FROM cdcrelay.head`
	written := Value[string](r, headVersion)
	for range 16 {
		time.Sleep(500 * time.Millisecond)
		if relay.Metric("blocked", label) != 1 || relay.Metric("active") != 0 || Value[string](r, headVersion) != written {
			r.T.Fatal("the relay did not stay blocked without writing")
		}
	}
	// The line from before the block can be repeated once.
	if len(relay.Logs("blocked")) != 1 || len(relay.Logs("streaming")) > 2 || len(relay.Logs("recovering")) > 2 {
		r.T.Error("the tries fill the log")
	}
	relay.WaitMetric(1, "database_up")
}

func TestBlockedByALostSlotUntilRecover(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.DropSlot()
	r.Insert("order", "a", `1`)
	relay := r.StartListening()
	wantBlockedQuietly(r, relay, "gap", "cdcrelay recover")
	relay.WaitMetric(0, "slot_usable")

	r.MustRun("recover")
	r.Insert("order", "a", `2`)
	relay.WaitMetric(1, "active")
	relay.WaitMetric(1, "events_published_total")
	r.Complete()
}

func TestRecordedGapKeepsItsOwnFix(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	ledger := ledgerOnNewSession(r)
	Must(t, ledger.Claim(t.Context()))
	Must(t, ledger.RecordGap(t.Context(), "a row is too large", "shorten it"))
	if wait := r.WaitStatus(inspect.Blocked, "recover").WaitingFor; wait.Fix != "shorten it" {
		t.Errorf("status says %+v", wait)
	}
}

func TestBlockedByARecoveryThatNeedsConsent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	insertAndDelete(r, 1)
	r.DropSlot()
	relay := r.StartListening("--on-slot-loss", "recover")
	wantBlockedQuietly(r, relay, "gap", "cdcrelay recover --")

	command := regexp.MustCompile(`recover( --[a-z-]+)+`).FindString(fmt.Sprint(relay.WaitLog("blocked")["fix"]))
	r.MustRun(strings.Fields(command)...)
	relay.WaitMetric(1, "active")
}

func TestBlockedBeforeInitAndByAMissingColumnUntilMended(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	early := r.StartListening()
	early.WaitMetric(1, "blocked", `cause="postgres"`)
	r.MustRun("init")
	early.WaitMetric(1, "active")
	early.Stop()

	relay := r.StartListening()
	relay.WaitMetric(1, "active")
	r.Exec(`ALTER TABLE outbox RENAME aggregateid TO other`)
	wantBlockedQuietly(r, relay, "postgres", "--key-column")
	r.Noise(2)
	Eventually(t, "the WAL held is exported", func() bool { return relay.Metric("slot_retained_wal_bytes") > 1<<20 })

	r.Exec(`ALTER TABLE outbox RENAME other TO aggregateid`)
	r.Insert("order", "a", `1`)
	relay.WaitMetric(1, "active")
	relay.WantHealthy(true)
	r.Complete()
}

func TestBlockedByARefusalThatOnlyASendMeetsUntilMended(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, r.Topic("order")))
	Must(t, err)
	t.Cleanup(kafka.Close)
	r.Env["CDCRELAY_BROKERS"] = kafka.ListenAddrs()[0]
	r.MustRun("init")
	relay := r.StartListening()
	r.Insert("order", "a", `1`)
	r.WaitPublished(1)

	refusal := kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnsupportedCompressionType, Count: -1})
	r.Insert("order", "a", `2`)
	wantBlockedQuietly(r, relay, "kafka", "--compression")
	r.WantFinding("delivery", inspect.Failure, "is blocked: ", "--brokers", "")

	// The report goes with its process.
	relay.Kill()
	r.WaitStatus(inspect.Down, "relay")
	relay = r.StartListening()
	r.WaitStatus(inspect.Blocked, "relay")

	refusal.Remove()
	relay.WaitMetric(1, "active")
	relay.WaitMetric(1, "events_published_total")
	r.WaitPublished(2)
	r.WaitStatus(inspect.Healthy, "")
}

func TestBlockedIsNotForWhatTheDeploymentGotWrong(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	run := func(flags ...string) []string { return append([]string{"run", "--listen", "127.0.0.1:0"}, flags...) }
	r.MustExit(2, []string{"relays the table"}, run("--table", "other")...)
	r.MustExit(2, []string{"--listen"}, "run", "--listen", "localhost")
	r.MustExit(1, []string{"nobody"}, run("--database-url", r.Postgres.URL(r.Name)+"&user=nobody")...)

	r.MustExit(1, []string{"SASL"}, run("--kafka-tls=false", "--kafka-sasl", "plain", "--kafka-username", "relay", "--kafka-password", "wrong")...)

	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	defer taken.Close()
	r.MustExit(1, []string{"--listen", "in use"}, "run", "--listen", taken.Addr().String())
}
