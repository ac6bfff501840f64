//go:build servers

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// restoreDump copies the rig's database to a new cluster with pg_dump.
func restoreDump(r *Rig) *stack.Postgres {
	r.T.Helper()
	dump, err := exec.Command(r.Postgres.Tool("pg_dump"), "--create", r.Postgres.URL(r.Name)).Output()
	Must(r.T, err)
	restored := StartPostgres(r.T, stack.PostgresOptions{})
	restore := exec.Command(restored.Tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", restored.URL("postgres"))
	restore.Stdin = strings.NewReader(string(dump))
	Must(r.T, restore.Run())
	return restored
}

// promoteClone copies the rig's whole cluster, as a base backup that is opened on a new timeline.
func promoteClone(r *Rig) *stack.Postgres {
	r.T.Helper()
	clone := StartStandby(r.T, r.Postgres, stack.StandbyOptions{Settings: stack.Settings{"hot_standby_feedback": "off"}})
	Must(r.T, clone.Promote())
	return clone
}

// producerEpoch rises each time that a relay starts or is fenced.
func producerEpoch(r *Rig) int16 {
	r.T.Helper()
	id := "cdcrelay-" + strings.TrimPrefix(r.LedgerTopic(), "cdcrelay.ledger.")
	described, err := r.Admin.DescribeTransactions(r.T.Context(), id)
	Must(r.T, err)
	Must(r.T, described[id].Err)
	return described[id].ProducerEpoch
}

func TestCopyOfTheDatabaseDoesNotDisturbAnExactlyOnceRelay(t *testing.T) {
	t.Parallel()
	for name, copyOf := range map[string]func(*Rig) *stack.Postgres{"dump": restoreDump, "physical": promoteClone} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newExactlyOnceRig(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
			production := r.StartRelay()
			wantDelivery(r, production)
			epoch := producerEpoch(r)

			staging := New(t, Options{})
			staging.Slot, staging.Env["CDCRELAY_DELIVERY"] = r.Slot, "exactly-once"
			topics := staging.Name
			staging.Name = r.Name
			staging.MoveToPostgres(copyOf(r))
			staging.Name = topics
			staging.InsertMany(Load{Rows: 3})
			staging.MustRecover(3, "--allow-changed", "--allow-missing")
			copied := staging.StartRelay()
			wantDelivery(staging, copied)
			copied.Stop()
			staging.Delivered(staging.Outbox()[1:])

			if now := producerEpoch(r); now != epoch {
				t.Errorf("the copy has fenced the original, whose producer epoch went from %d to %d", epoch, now)
			}
			if staging.LedgerTopic() == r.LedgerTopic() {
				t.Error("the copy uses the original's ledger topic")
			}
			wantDelivery(r, production)
			production.Stop()
			r.Complete()
		})
	}
}

func TestRestoreRepeatsNothingThatKafkaCommittedBeforeTheBackup(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{})
	r.KillBeforeLedger(r.StartRelay(), func() { r.InsertMany(Load{Rows: 5}) }, 5)
	original := r.LedgerTopic()
	r.MoveToPostgres(restoreDump(r))
	r.InsertMany(Load{Rows: 2})

	r.MustRun("recover")
	r.ResumeAndAudit()
	if r.LedgerTopic() == original {
		t.Error("the restored database kept its ledger topic, so no entry was carried over")
	}
}

func TestPromotionAndNewTopicsEachKeepTheTransactionalID(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	original := r.LedgerTopic()
	r.Env["CDCRELAY_TOPIC"] = r.Topic("moved")
	relay := r.StartRelay()
	wantDelivery(r, relay)
	relay.Stop()
	r.MoveToPostgres(promoteClone(r))
	r.MustRecover(0, "--allow-missing")
	if r.LedgerTopic() != original {
		t.Error("the relay has new names in Kafka, so it cannot fence its predecessor")
	}
}
