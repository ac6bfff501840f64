//go:build servers && long

package e2e

import (
	"net/url"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

func TestRollingUpgradeUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	oldBinary := buildFirstRelease(t)
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			r := newShop(t, nil)
			r.Env["CDCRELAY_DELIVERY"] = delivery
			old := withBinary(r, oldBinary)
			r.ConnectAsRole(url.User("shop_owner"))
			old.MustRun("init", "--no-slot", "--grant-to", "shop_relay", "--retention", "0s")
			// A second relay shares the schema. Its cleanup locks the tables in another order than delivery does.
			audit := []string{"--slot", "audit", "--table", "audit", "--topic", "audit." + r.Name, "--delivery", "at-least-once", "--retention", "0s"}
			old.MustRun(append([]string{"init", "--no-slot", "--create-table", "--grant-to", "shop_relay"}, audit...)...)
			r.Exec(`CREATE FUNCTION copy_to_audit() RETURNS trigger LANGUAGE plpgsql AS
				'BEGIN INSERT INTO audit (aggregatetype, aggregateid, type, payload) VALUES (''a'', ''a'', ''a'', NEW.payload); RETURN NULL; END';
				CREATE TRIGGER copy AFTER INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION copy_to_audit()`)

			r.ConnectAsRole(url.User("shop_relay"))
			oldActive, oldAudit := old.StartRelay(), old.StartRelay(audit...)
			oldStandby := old.Start("run", "--listen", "127.0.0.1:0")
			oldStandby.WaitLog("standing by")
			var writers []*SteadyWriter
			for _, aggregateType := range []string{"order", "invoice", "parcel", "refund"} {
				writers = append(writers, r.StartSteadyWriter(aggregateType, 7))
			}
			successor := r.Start("run", "--listen", "127.0.0.1:0")
			successor.WaitStderr("cdcrelay init --no-slot")
			writers[0].WaitFlowing(r)

			// A long reader delays the migration, but not delivery.
			reader, err := r.DB.Begin(t.Context())
			Must(t, err)
			_, err = reader.Exec(t.Context(), `SELECT FROM cdcrelay.ledger LIMIT 0`)
			Must(t, err)
			r.ConnectAsRole(url.User("shop_owner"))
			migration := r.Start("init", "--no-slot")
			r.ConnectAsRole(url.User("shop_relay"))
			for range 3 {
				awaitMigrationInLockQueue(r)
				writers[0].WaitFlowing(r)
			}
			Must(t, reader.Rollback(t.Context()))
			if result := migration.WaitExit(Patience); result.Code != 0 {
				t.Fatalf("init exited with %d", result.Code)
			}

			for _, stopped := range []*Process{oldActive, oldAudit} {
				if result := stopped.WaitExit(Patience); result.Code != 1 || !strings.Contains(result.Stderr, "has format 2") {
					t.Errorf("an old instance exited with %d", result.Code)
				}
			}
			oldStandby.WaitStderr("has format 2")
			successor.WaitLog("streaming")
			r.StartRelay(audit...)
			writers[0].WaitFlowing(r)
			for _, writer := range writers {
				writer.Stop()
			}
			r.MustRun("verify")
			successor.Stop()
			r.Complete()
			Eventually(t, "the second relay has published and deleted its rows", func() bool { return Value[int](r, `SELECT count(*) FROM audit`) == 0 })
			if strings.Contains(r.Postgres.Log(), "deadlock detected") {
				t.Error("Postgres logged a deadlock")
			}
			t.Logf("%d events", len(r.Outbox()))
		})
	}
}
