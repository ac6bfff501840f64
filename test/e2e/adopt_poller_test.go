//go:build servers

package e2e

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
)

const (
	switchingHeading = "Switching from a poller"
	skippedIDsSQL    = `SELECT unnest(ids) FROM cdcrelay.ledger WHERE outcome = 'skipped'`
)

func rigWithPolledOutbox(t *testing.T, rows int) *Rig {
	r := rigWithExistingRows(t, Options{}, rows)
	r.Exec(`ALTER TABLE outbox ADD status text DEFAULT 'PENDING'`)
	return r
}

// startOldPoller sends pending rows and then marks them. Stopping it lets it finish its batch.
func startOldPoller(r *Rig) (stop func()) {
	topic, kafka := r.CreateTopic("order", 3, nil), r.KafkaClient()
	poll := func(ctx context.Context) error {
		var id, key, payload string
		var ids []string
		var records []*kgo.Record
		rows, _ := r.DB.Query(ctx, `SELECT id::text, aggregateid, payload::text FROM outbox WHERE status = 'PENDING' ORDER BY seq LIMIT 20`)
		_, err := pgx.ForEachRow(rows, []any{&id, &key, &payload}, func() error {
			ids = append(ids, id)
			records = append(records, &kgo.Record{
				Topic: topic, Key: []byte(key), Value: []byte(payload), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}},
			})
			return nil
		})
		if err != nil {
			return err
		}
		if err := kafka.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		_, err = r.DB.Exec(ctx, `UPDATE outbox SET status = 'SENT' WHERE id::text = ANY ($1)`, ids)
		return err
	}
	running, cancel := context.WithCancel(r.T.Context())
	var poller sync.WaitGroup
	poller.Go(func() {
		defer kafka.Close()
		for ; running.Err() == nil; time.Sleep(PollInterval) {
			if err := poll(context.Background()); err != nil {
				r.T.Errorf("the poller failed: %v", err)
				return
			}
		}
	})
	stop = func() {
		cancel()
		poller.Wait()
	}
	r.T.Cleanup(stop)
	return stop
}

func TestSwitchFromAPollerUnderWriteLoadLeavesNoGap(t *testing.T) {
	t.Parallel()
	for name, stoppedFirst := range map[string]bool{"stopped first": true, "left running": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rigWithPolledOutbox(t, 100)
			stopPoller, stopWriting := startOldPoller(r), r.KeepServicesWriting()
			Eventually(t, "the poller sends", func() bool { return Value[int](r, `SELECT count(*) FROM outbox WHERE status = 'SENT'`) >= 60 })
			book := r.Runbook("tables.md", switchingHeading)
			book.Step(switchingHeading)
			if stoppedFirst {
				stopPoller()
			}
			r.InsertMany(Load{Rows: 50, Keys: 7})
			// This row is older than init, which cannot see it.
			late, err := r.DB.Begin(t.Context())
			Must(t, err)
			_, err = late.Exec(t.Context(), InsertSQL, "order", "late", "{}")
			Must(t, err)
			setup := r.Start(book.Args(switchingHeading)...)
			Eventually(t, "init's first transaction", func() bool {
				return !setup.Running() || Value[bool](r, `SELECT to_regclass('cdcrelay.head') IS NOT NULL`)
			})
			Must(t, late.Commit(t.Context()))
			if result := setup.WaitExit(Patience); result.Code != 0 {
				t.Fatalf("init exited with %d", result.Code)
			}
			relay := r.Start(book.Args(switchingHeading)...)
			relay.WaitLog("streaming")
			stopPoller()
			r.InsertMany(Load{Rows: 10, Keys: 7})
			stopWriting()
			skipped := Column[string](r, skippedIDsSQL)
			r.WaitPublished(len(r.Outbox()) - len(skipped))
			relay.Stop()

			sentByBoth := Value[int](r, `SELECT count(*) FROM outbox WHERE status = 'SENT'`) - len(skipped)
			if !stoppedFirst {
				r.AllowDuplicates("the poller and the relay both send the rows that come while both run")
			}
			if duplicates := r.Complete(); duplicates != sentByBoth || len(skipped) < 60 {
				t.Errorf("got %d duplicates and %d skipped rows; the poller marked %d others", duplicates, len(skipped), sentByBoth)
			}
		})
	}
}

func TestUnsentConditionThatCannotDecideChangesNothing(t *testing.T) {
	t.Parallel()
	r := rigWithPolledOutbox(t, 6)
	r.Exec(`UPDATE outbox SET status = CASE WHEN seq < 4 THEN 'SENT' END WHERE seq < 5`)
	for condition, cause := range map[string]string{
		"state = 'PENDING'":  "does not exist",
		"status":             "boolean",
		"status = 'PENDING'": "NULL for 1 rows",
		"aggregateid::int>0": "SQLSTATE 22P02\"", // and not Postgres's message, which has the key
	} {
		r.MustExit(2, []string{cause}, "init", "--existing", "publish", "--unsent", condition)
	}
	r.WantUntouchedDatabase()
	r.MustExit(0, []string{"Skipped 4 rows"}, "init", "--existing", "publish", "--unsent", "(status = 'PENDING') IS TRUE")
	r.MustExit(0, []string{"--unsent is not applied"}, "init", "--existing", "publish", "--unsent", "true")
	r.Delivered(r.Outbox()[4:])
}

func TestPrintedSQLSkipsOnlyTheRowsThatWereSent(t *testing.T) {
	t.Parallel()
	r := rigWithPolledOutbox(t, 6)
	r.Exec(`UPDATE outbox SET status = CASE WHEN seq < 4 THEN '$$; -- it''s :sent' END WHERE seq < 5`)
	r.RunPsql(r.MustRun("init", "--print-sql", "--existing", "publish", "--unsent", `outbox.status <> '$$; -- it''s :sent'`).Stdout)
	r.StartRelay()
	r.Delivered(slices.Delete(r.Outbox(), 0, 3))
}
