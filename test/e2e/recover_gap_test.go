//go:build servers

package e2e

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestRecoverSendsExactlyWhatALostSlotMissed(t *testing.T) {
	t.Parallel()
	for cause, byHand := range map[string]bool{"is missing": false, "made anew": true} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			r := NewWithHistory(t, Options{})
			r.InsertMany(Load{Rows: 10, Keys: 2})
			// This moves the oldest missed row to the end of the table, where only the order column finds it.
			r.Exec(`UPDATE outbox SET type = type WHERE seq = 4`)
			r.DropSlot()
			if byHand {
				r.MakeSlotByHand()
			}
			r.MustExit(1, []string{cause, RecoverHint}, "run")

			r.MustExit(0, []string{cause, "Rows to publish: 10."}, "recover", "--dry-run")
			r.MustExit(1, []string{cause, RecoverHint}, "run")
			r.MustRecover(10)
			r.MustRecover(0)
			r.ResumeAndAudit()
		})
	}
}

func TestRecoverAfterPostgresInvalidatedTheSlot(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"max_slot_wal_keep_size": "32MB"}})})
	r.InsertMany(Load{Rows: 5})
	Eventually(t, "the slot is invalidated", func() bool {
		r.Noise(1)
		r.Exec(`SELECT pg_switch_wal()`)
		r.Exec(`CHECKPOINT`)
		return Value[bool](r, `SELECT wal_status = 'lost' FROM pg_replication_slots`)
	})
	if log := r.MustExit(1, []string{"invalidated", "max_slot_wal_keep_size", RecoverHint}, "run").Stderr; strings.Contains(log, "reconnecting") {
		t.Error("the relay tried again")
	}
	r.MustRecover(5)
	r.ResumeAndAudit()
}

const swapOutboxSQL = `ALTER TABLE outbox RENAME TO outbox_old; CREATE TABLE outbox (LIKE outbox_old INCLUDING ALL);`

func TestRecoverDrainsTheOldTableBeforeItsReplacement(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.InsertMany(Load{Rows: 4})
	old := r.Outbox()
	r.Exec(swapOutboxSQL + `DROP TABLE outbox_old`)
	r.InsertMany(Load{Rows: 5})

	r.MustExit(1, []string{"replaced", RecoverHint}, "run")
	r.MustExit(1, []string{"cdcrelay release --allow-missing"}, "release")
	r.MustRecover(9)
	r.ResumeAndAudit(old...)
}

func TestRunningRelayStopsWhenTheOutboxIsSwapped(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	relay, old := r.StartRelay(), r.Outbox()
	r.Exec(swapOutboxSQL)
	r.InsertMany(Load{Rows: 5})

	relay.MustFail(15*time.Second, "replaced", RecoverHint)
	r.MustRecover(5)
	r.ResumeAndAudit(old...)
}

func recoverAfterPublicationWasRemade(r *Rig) {
	r.Exec(`DROP PUBLICATION ` + r.Slot)
	r.Insert("order", "key-0", "{}")
	r.Exec(`CREATE PUBLICATION ` + r.Slot + ` FOR TABLE outbox`)
	r.MustExit(1, []string{"publication", "made anew", RecoverHint}, "run")
	r.MustRecover(1)
	r.ResumeAndAudit()
}

func TestRecoverAfterThePublicationWasRemade(t *testing.T) {
	t.Parallel()
	recoverAfterPublicationWasRemade(NewWithHistory(t, Options{}))
}

func TestRecoverAfterARestoreIntoLowerLSNs(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	for range 3 {
		r.Noise(1)
		r.Exec(`SELECT pg_switch_wal()`)
	}
	r.PublishHistory()
	oldLSN := r.ConfirmedLSN()
	dump, err := exec.Command(r.Postgres.Tool("pg_dump"), "--create", r.Postgres.URL(r.Name)).Output()
	Must(t, err)
	restored := StartPostgres(t, stack.PostgresOptions{})
	// Other OIDs than the old cluster's.
	Must(t, restored.Exec("postgres", `CREATE TABLE unrelated (filler text)`))
	restore := exec.Command(restored.Tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", restored.URL("postgres"))
	restore.Stdin = strings.NewReader(string(dump))
	Must(t, restore.Run())
	r.MoveToPostgres(restored)
	r.InsertMany(Load{Rows: 5})

	r.MustExit(1, []string{"another Postgres cluster", RecoverHint}, "run")
	r.KillOnLogLine("taking a snapshot", "recover")
	r.Runbook("recovery.md", "Restore").Run("Restore")
	r.AllowDuplicates("the killed recovery may have sent events that it had not recorded")
	r.ResumeAndAudit()
	if now := r.CurrentLSN(); now >= oldLSN {
		t.Errorf("the new cluster is at %s, which is not below the old one's %s", now, oldLSN)
	}
}

func TestRecoverAfterAFailoverThatLeftTheSlotBehind(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	standby := StartStandby(t, r.Postgres, stack.StandbyOptions{Synchronous: true, Settings: stack.Settings{"hot_standby_feedback": "off"}})
	r.InsertMany(Load{Rows: 5})
	r.Postgres.StopImmediate()
	Must(t, standby.Promote())
	r.MoveToPostgres(standby)
	r.InsertMany(Load{Rows: 5})

	book := r.Runbook("recovery.md", "Failover")
	if log := book.Step("Failover").Stderr; !strings.Contains(log, "timeline changed") {
		t.Errorf("recover does not say where the timeline changed:\n%s", log)
	}
	relay := r.Start(book.Args("Failover")...)
	relay.WaitLog("streaming")
	relay.Stop()
	r.ResumeAndAudit()
}

func TestRecoverKilledAtEachStepLosesNothing(t *testing.T) {
	t.Parallel()
	dropSlot := (*Rig).DropSlot
	dropPublication := func(r *Rig) { r.Exec(`DROP PUBLICATION ` + r.Slot) }
	for _, c := range []struct {
		step   string
		damage func(*Rig)
	}{
		{"streaming in its place", func(*Rig) {}},
		{"mending the publication", dropPublication},
		{"taking a snapshot", dropSlot},
		{"publishing the missed rows", dropSlot},
		{"looking in the old slot", dropPublication},
		{"moving the head", dropSlot},
	} {
		t.Run(c.step, func(t *testing.T) {
			t.Parallel()
			r := NewWithHistory(t, Options{PostgresLink: true})
			stopWriting := r.KeepServicesWriting()
			r.InsertMany(Load{Rows: 100, Keys: 5})
			c.damage(r)

			r.PostgresLink.Delay(10 * time.Millisecond) // so that the kill falls within the step
			r.KillOnLogLine(c.step, "recover")
			r.PostgresLink.Heal()
			r.MustRun("recover")
			relay := r.StartRelay()
			stopWriting()
			relay.Stop()
			r.AllowDuplicates("the killed recovery may have sent events that it had not recorded")
			r.ResumeAndAudit()
		})
	}
}

func TestRecoverKilledHalfwayGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	// Its own Postgres, as the paused write could delay the slots of other tests.
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.DropSlot()
	r.InsertMany(Load{Rows: RowsForSeveralLedgerWrites, Keys: 7})
	stopWriting := r.KeepServicesWriting()
	waitPaused, resume := r.PauseLedgerEntries(2)

	recovery := r.Start("recover")
	waitPaused()
	standby := r.Start("run")
	standby.WaitLog("standing by")
	recovery.Kill()
	resume()
	standby.MustFail(Patience, "has begun and not finished", RecoverHint)

	r.MustRun("recover")
	stopWriting()
	r.AllowDuplicates("the killed recovery may have sent events that it had not recorded")
	r.ResumeAndAudit()
}

func TestRecoverStopsCleanlyOnCtrlC(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	r.DropSlot()
	r.InsertMany(Load{Rows: 50})
	recovery := startAndHoldAtPublishing(r, "recover")

	recovery.Signal(syscall.SIGINT)
	recovery.MustFail(Patience, "interrupted", "run it again")
	if r.Slots() != 0 && !strings.Contains(recovery.Stderr(), "the unfinished slot remains") {
		t.Error("a slot was left behind without a word")
	}
	r.KafkaLink.Heal()
	r.MustExit(1, []string{RecoverHint}, "run")
	r.MustRun("recover")
	r.AllowDuplicates("the interrupted recovery had records on their way to Kafka")
	r.ResumeAndAudit()
}

// startAndHoldAtPublishing returns a recovery that has its slot and its snapshot, and whose Kafka link is held.
func startAndHoldAtPublishing(r *Rig, args ...string) *Process {
	r.T.Helper()
	r.KafkaLink.Delay(time.Second) // so that nothing is published before the hold
	process := r.Start(args...)
	process.WaitLog("taking a snapshot")
	r.KafkaLink.Hold()
	process.WaitLog("publishing the missed rows")
	return process
}

func TestRecoverTakesNoSlotWhileKafkaIsDown(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	r.DropSlot()
	r.InsertMany(Load{Rows: 5})
	r.KafkaLink.Refuse()

	r.MustExit(1, []string{"Kafka must answer first"}, "recover")
	relay := r.Start("run", "--on-slot-loss", "recover")
	relay.WaitLogCount("recovering", 3)
	if r.Slots() != 0 || strings.Contains(relay.Stderr(), "taking a snapshot") {
		t.Error("a slot or a snapshot was taken while Kafka was down")
	}

	r.KafkaLink.Heal()
	relay.WaitLog("streaming")
	relay.Stop()
	r.ResumeAndAudit()
}

func TestRecoverCopesWithAManagerThatRemakesTheSlot(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	r.DropSlot()
	r.InsertMany(Load{Rows: 5})
	recovery := startAndHoldAtPublishing(r, "recover")

	r.InsertMany(Load{Rows: 5}) // after the snapshot, and before the manager's slot
	r.DropSlot()
	r.MakeSlotByHand()
	r.KafkaLink.Heal()
	if result := recovery.WaitExit(Patience); result.Code != 0 || !strings.Contains(result.Stdout, "Events published: 10.") {
		t.Fatalf("recover ended with %+v", result)
	}
	r.ResumeAndAudit()
}

func TestAnotherKafkaClusterNeedsAnOperator(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	other, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, r.Topic("order")))
	Must(t, err)
	defer other.Close()
	r.Env["CDCRELAY_BROKERS"] = other.ListenAddrs()[0]
	id := r.Insert("order", "key-0", "{}")

	r.MustExit(1, []string{"cluster", RecoverHint}, "run", "--on-slot-loss", "recover")
	book := r.Runbook("recovery.md", "Another Kafka cluster")
	if out := book.Step("Another Kafka cluster").Stdout; !strings.Contains(out, "cdcrelay replay --from earliest") {
		t.Errorf("recover does not say how to fill the cluster:\n%s", out)
	}
	relay := r.StartRelay()
	r.WaitPublished(4)
	relay.Stop()

	consumer, err := kgo.NewClient(kgo.SeedBrokers(other.ListenAddrs()...), kgo.ConsumeTopics(r.Topic("order")))
	Must(t, err)
	defer consumer.Close()
	if records := consumer.PollFetches(t.Context()).Records(); len(records) != 1 || Header(records[0], "id") != id {
		t.Errorf("the new cluster has %d records, want only the new event", len(records))
	}
	if records := r.Records(); len(records) != 3 {
		t.Errorf("the old cluster has %d records, want the first 3", len(records))
	}
}
