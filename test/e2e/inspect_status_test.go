//go:build servers

package e2e

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// asStatusReader makes a role with the rights that the manual gives a monitor, and returns the flags to run as that.
func asStatusReader(r *Rig) []string {
	role := r.Name + "_reader"
	manual, err := os.ReadFile("../../docs/diagnosis.md")
	Must(r.T, err)
	grants := regexp.MustCompile(`GRANT [^;]+ TO monitor;`).FindAllString(string(manual), -1)
	r.Exec(strings.ReplaceAll("CREATE ROLE monitor LOGIN;"+strings.Join(grants, ""), "monitor", role))
	return []string{"--brokers", "", "--database-url", strings.Replace(r.Postgres.URL(r.Name), "postgres@", role+"@", 1)}
}

func TestStatusFollowsARelayFromDownToReleased(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustExit(1, []string{"cdcrelay init"}, "status")
	r.MustRun("init")
	reader := asStatusReader(r)
	r.WaitStatus(inspect.Down, "relay", reader...)

	relay := r.StartRelay()
	r.InsertBadHeaders("order", "a")
	r.Insert("order", "a", `1`)
	r.Insert("order", "b", `2`)
	r.WaitParked(2)
	r.WaitPublished(1)
	status := r.WaitStatus(inspect.Healthy, "", reader...)
	if !status.Active || status.Parked != 1 || status.Held != 1 || status.Replayable == nil || status.LastProgress == nil || status.LagSeconds != 0 {
		t.Fatalf("got %+v", status)
	}
	r.MustRun("replay", "--dry-run", "--from", status.Replayable.From, "--to", status.Replayable.To)
	screen := r.MustExit(0, []string{"healthy", "1, and 1 held", "bad_headers"}, "status").Stdout
	t.Log("\n" + screen)
	if strings.Count(screen, "\n") > 24 {
		t.Error("that is more than a screen")
	}

	watcher := r.Start("status", "--watch")
	Eventually(t, "the watcher shows the relay", func() bool { return strings.Contains(watcher.Stdout(), "healthy") })
	relay.Stop()
	Eventually(t, "the watcher shows it gone", func() bool { return strings.Contains(watcher.Stdout(), "down; no relay") })
	watcher.Stop()

	r.MustRun("release")
	if status := r.WaitStatus(inspect.Blocked, "recover", reader...); status.HasSlot || !strings.Contains(status.WaitingFor.Detail, "release") {
		t.Errorf("got %+v, %+v", status, status.WaitingFor)
	}
	r.MustRun("recover")
	r.DropSlot()
	r.MustExit(1, []string{"blocked", "is missing", "cdcrelay recover"}, "status")
}

func TestStatusTellsAnIdleRelayFromOneStuckOnKafka(t *testing.T) {
	t.Parallel()
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"autovacuum": "off", "max_slot_wal_keep_size": "1GB"}})
	r := New(t, Options{Postgres: postgres, KafkaLink: true})
	r.PublishHistory()
	reader := asStatusReader(r)
	relay := r.StartRelay()
	r.Exec(`UPDATE cdcrelay.head SET progressed_at = now() - interval '1 day'`)
	r.KafkaLink.Hold()
	r.WaitStatus(inspect.Healthy, "", reader...)

	r.Insert("order", "a", `1`)
	status := r.WaitStatus(inspect.Stalled, "kafka", reader...)
	if status.LagSeconds < 10 || status.LagSeconds > 3600 || status.LagIsBound || status.LagBytes == 0 {
		t.Errorf("got %+v", status)
	}
	const versionSQL = `SELECT xmin::text FROM cdcrelay.head`
	version := Value[string](r, versionSQL)
	t.Log("\n" + r.MustExit(1, []string{"stalled", "kafka"}, "status").Stdout)
	r.WantFinding("delivery", inspect.Failure, "broker", "--brokers", "")
	Throughout(t, 2*time.Second, "a wait that lasts is not written again", func() bool { return Value[string](r, versionSQL) == version })

	watcher := r.Start("status", "--watch")
	Eventually(t, "status foretells the slot's loss", func() bool {
		r.Noise(1)
		time.Sleep(500 * time.Millisecond) // This sets the rate of writing.
		return strings.Contains(watcher.Stdout(), "at this rate")
	})
	watcher.Stop()
	if status := r.Status(); status.WALHeldBytes < 1<<20 || status.WALRoomBytes == nil || *status.WALRoomBytes > 1<<30+32<<20 {
		t.Errorf("got %+v", status)
	}

	// What a killed relay left in the head must not count against the next.
	relay.Kill()
	r.WaitStatus(inspect.Down, "relay", reader...)
	r.KafkaLink.Heal()
	r.StartRelay()
	r.WaitStatus(inspect.Healthy, "", reader...)

	r.KafkaLink.Hold()
	r.Insert("order", "a", `2`)
	Eventually(t, "status names Kafka", func() bool { return r.Status().WaitingFor != nil })
	r.KafkaLink.Heal()
	r.WaitStatus(inspect.Healthy, "", reader...)
	r.AllowDuplicates("the killed relay may have sent events that it had not recorded")
	r.Complete()
}

func TestStatusNamesALockOnTheLedger(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	reader := asStatusReader(r)
	r.StartRelay()
	locker, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = locker.Exec(t.Context(), `LOCK cdcrelay.ledger IN SHARE MODE`)
	Must(t, err)
	r.Insert("order", "a", `1`)
	r.ApplyPrintedFix(r.WaitStatus(inspect.Stalled, "ledger", reader...).WaitingFor.Fix)
	r.WaitPublished(4)
	r.WaitStatus(inspect.Healthy, "", reader...)
}

func TestStatusNamesAFrozenRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	frozen := r.StartRelay()
	successor := r.StartWaitingInstance()
	frozen.Signal(syscall.SIGSTOP)
	r.ApplyPrintedFix(r.WaitStatus(inspect.Stalled, "frozen_relay").WaitingFor.Fix)
	successor.WaitLog("streaming")
	r.WaitStatus(inspect.Healthy, "")
}
