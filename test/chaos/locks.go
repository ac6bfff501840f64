//go:build servers

package chaos

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/test/chaos/checker"
)

// heldUpSQL lists the writers' statements that wait for a lock because of a relay or a command. The wait is usually
// indirect: the insert queues behind a migration, which queues behind the relay. The test's own sessions have no
// application name.
const heldUpSQL = `
	WITH RECURSIVE waits (writer, began, blocker) AS (
		SELECT pid, query_start, unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
		WHERE wait_event_type = 'Lock' AND starts_with(query, $1)
		UNION SELECT writer, began, unnest(pg_blocking_pids(blocker)) FROM waits)
	SELECT writer, began, min(application_name) FROM waits JOIN pg_stat_activity ON pid = blocker
	WHERE application_name <> '' GROUP BY writer, began`

// watchInserts records each interval at both ends of which an insert was waiting because of the relay. It reads no
// table, so no lock can hold it up.
func (w *witness) watchInserts(ctx context.Context) {
	var waitingBefore map[checker.InsertID]string
	var before time.Time
	for sleep(ctx, sampleInterval) {
		var insert checker.InsertID
		var blocker string
		waiting := map[checker.InsertID]string{}
		rows, _ := w.world.database.pool.Query(ctx, heldUpSQL, lockKeySQL)
		_, err := pgx.ForEachRow(rows, []any{&insert.PID, &insert.Began, &blocker}, func() error {
			waiting[insert] = blocker
			return nil
		})
		if err != nil {
			continue // Postgres is down.
		}
		now := time.Now()
		w.record(func() {
			w.lockSamples++
			for insert, blocker := range waiting {
				if waitingBefore[insert] != "" {
					w.insertWaits = append(w.insertWaits, checker.InsertWait{Insert: insert, Span: checker.Span{From: before, To: now}, Blocker: blocker})
				}
			}
		})
		waitingBefore, before = waiting, now
	}
}
