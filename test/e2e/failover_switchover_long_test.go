//go:build servers && long

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// awaitSyncedSlot writes events meanwhile, because a standby keeps its copy only once the slot has moved on.
func awaitSyncedSlot(r *Rig, standby *stack.Postgres) {
	writer := r.StartSteadyWriter("order", 3)
	defer writer.Stop()
	Must(r.T, standby.AwaitSyncedSlot(r.Slot))
}

func TestDoctorFindsTheSlotThatASwitchoverLeftBehind(t *testing.T) {
	t.Parallel()
	// A standby's sessions are named by primary_conninfo, or else by cluster_name, or else by Postgres.
	for name, naming := range map[string]struct{ conninfo, cluster string }{
		"former": {conninfo: "application_name=former"}, "18/main": {cluster: "18/main"}, "walreceiver": {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			former := StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
			r := New(t, Options{Postgres: former})
			promoted := StartStandby(t, former, stack.StandbyOptions{Synchronous: true})
			r.MustRun("init")
			relay := relaysSome(r)
			awaitSyncedSlot(r, promoted)
			r.WaitCheckPasses("failover")
			relay.Stop()

			Must(t, former.StopFast(Patience))
			Must(t, promoted.Promote())
			r.MoveToPostgres(promoted)
			r.Exec(`SELECT pg_create_physical_replication_slot('former', true)`)
			r.Exec(`CREATE ROLE plain LOGIN REPLICATION`)
			r.MustRun("init", "--grant-to", "plain")
			plain := []string{"--database-url", strings.Replace(r.Env["CDCRELAY_DATABASE_URL"], "postgres@", "plain@", 1)}
			Must(t, former.WriteFile("standby.signal", nil))
			Must(t, former.Configure(stack.Settings{
				"primary_conninfo":  fmt.Sprintf("host=127.0.0.1 port=%d user=postgres dbname=postgres %s", promoted.Port, naming.conninfo),
				"primary_slot_name": "former", "cluster_name": naming.cluster, "hot_standby_feedback": "on", "sync_replication_slots": "on",
				"synchronized_standby_slots": "",
			}))
			Must(t, former.Start())
			r.SetOnPrimary("synchronized_standby_slots", "former")
			r.SetOnPrimary("synchronous_standby_names", `"`+name+`"`)
			r.StartRelay()
			Eventually(t, "synchronisation has failed", func() bool { return strings.Contains(former.Log(), "already exists on the standby") })

			var finding inspect.Finding
			Eventually(t, "doctor has found the old slot", func() (found bool) {
				finding, found = FindingAmong(r.DoctorFindings(plain...), "failover", inspect.Warning, "before a switchover")
				return found
			})
			r.ApplyPrintedFix(finding.Fix) // On the primary, by mistake, it must do no harm.
			r.UsePostgres(former)
			r.ApplyPrintedFix(finding.Fix)
			r.UsePostgres(promoted)
			r.WaitCheckPasses("failover", plain...)
			awaitSyncedSlot(r, former)
			r.Complete()
		})
	}
}

func TestDoctorMendsAStandbyThatDoesNotSynchroniseSlots(t *testing.T) {
	t.Parallel()
	primary := StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	r := New(t, Options{Postgres: primary})
	standby := StartStandby(t, primary, stack.StandbyOptions{Synchronous: true, Settings: stack.Settings{"sync_replication_slots": "off", "hot_standby_feedback": "off"}})
	fix := r.WantFinding("failover", inspect.Warning, "a failover to it needs a recovery").Fix
	r.UsePostgres(standby)
	r.ApplyPrintedFix(fix)
	r.WaitCheckPasses("failover")
}

func TestIdleSlotTimeoutIsNamed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})})
	r.MustRun("init")
	r.Insert("order", "a", `1`)
	r.SetOnPrimary("max_slot_wal_keep_size", "10GB")
	r.SetOnPrimary("idle_replication_slot_timeout", "1s")
	r.WantFinding("wal-limit", inspect.Warning, "idle_replication_slot_timeout is 1s")
	Within(t, time.Minute, "the slot is invalidated", func() bool {
		r.Exec(`CHECKPOINT`)
		return Value[bool](r, `SELECT invalidation_reason IS NOT NULL FROM pg_replication_slots`)
	})
	r.MustExit(1, []string{"idle_replication_slot_timeout"}, "status")

	r.SetOnPrimary("allow_alter_system", "off")
	if fix := r.WantFinding("wal-limit", inspect.Warning, "idle").Fix; !strings.Contains(fix, "allow_alter_system off") {
		t.Errorf("the fix is %q", fix)
	}
	r.SetOnPrimary("allow_alter_system", "on")
	seeFixAndPass(r, "slot", inspect.Failure, "idle_replication_slot_timeout")
	r.WaitCheckPasses("wal-limit")
	r.StartRelay()
	r.Complete()
}
