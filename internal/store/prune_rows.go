package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// olderThanSQL holds for a row o that was written before a transaction id. Ages turn negative for transactions
// that began during this one, and again for those over two billion old.
func olderThanSQL(xid string) string {
	return "age(o.xmin) NOT BETWEEN -10000000 AND age(" + xid + "::text::xid)"
}

// deleteSQL spares a row that was written after the horizon, that does not match --where, or that shares its id with a second row.
func (t *prunedTable) deleteSQL(ids, horizon string) string {
	query := fmt.Sprintf("DELETE FROM %s o WHERE %s AND %s AND %s", t.Table, t.amongSQL(ids), olderThanSQL(horizon), t.filterSQL())
	if !t.uniqueIDs {
		query += fmt.Sprintf(" AND NOT EXISTS (SELECT FROM %s twin WHERE %s o.%s::%s AND (twin.tableoid, twin.ctid) <> (o.tableoid, o.ctid))",
			t.Table, t.idEqualsSQL("twin"), sqltext.Identifier(t.IDColumn), t.IDType)
	}
	return query
}

// deletion is the result of deleting an entry's rows.
type deletion struct {
	// tried are the ids that had a row to delete.
	tried map[string]bool
	// changed counts the rows that were kept because they differ from their lines.
	changed int
	// refusal is the SQLSTATE with which the rows could not all go at once, or "".
	refusal string
}

// deleteRows deletes only rows whose own content was published.
//
// An id does not prove that, because it can be used again. Two transaction ids divide the rows: the entry's own, and
// the oldest that the slot has not passed. A row that is older than both is the event that was listed. One that is
// older than only one of them goes if its checksums agree. One that is younger than both waits for the slot.
func (p *Pruner) deleteRows(ctx context.Context, entry *entry) (d deletion, err error) {
	var older, younger string
	err = p.conn.QueryRow(ctx, `
		SELECT (CASE WHEN restored THEN '3' WHEN age(passed) > age(recorded) THEN passed ELSE recorded END)::text,
		       (CASE WHEN restored OR age(passed) < age(recorded) THEN passed ELSE recorded END)::text
		FROM (
			SELECT recorded_by > pg_snapshot_xmax(pg_current_snapshot()), recorded_by::xid, coalesce(catalog_xmin, '3')
			FROM cdcrelay.ledger LEFT JOIN pg_replication_slots ON slot_name = slot WHERE slot = $1 AND seq = $2
		) horizons (restored, recorded, passed)`, p.slot, entry.Seq).Scan(&older, &younger)
	if err != nil {
		return d, err
	}
	spared, err := idSet(ctx, p.conn, `
		WITH unsent AS (
			SELECT slot, event_id FROM cdcrelay.dead_letters UNION ALL SELECT slot, event_id COLLATE "default" FROM cdcrelay.doubts
		), shared AS MATERIALIZED (
			SELECT DISTINCT other.slot, `+prefixSQL("own")+` AS ours, `+prefixSQL("other")+` AS theirs `+sharersSQL+` AND other.slot <> $1 AND `+hasCompanySQL+`
		), wanted AS (SELECT unnest($2::text[]) AS id)
		SELECT id FROM (
			SELECT $1::text AS slot, id, id AS event_id FROM wanted
			UNION ALL SELECT slot, id, theirs || substr(id, length(ours) + 1) FROM wanted JOIN shared ON starts_with(id, ours)
		) listed WHERE (slot, event_id) IN (TABLE unsent)`, p.slot, entry.ids())
	if err != nil {
		return d, err
	}
	groups := p.byTable(slices.DeleteFunc(entry.ids(), func(id string) bool { return spared[id] }))
	groups = slices.DeleteFunc(groups, func(table tableIDs) bool { return !table.mayDelete })
	lines := sync.OnceValue(entry.linesByID)
	for i := range groups {
		table := &groups[i]
		if table.ids, err = table.castableIDs(ctx, p.conn, table.ownIDs(table.ids)); err != nil {
			return d, err
		}
		changed, err := p.changedRows(ctx, *table, lines, older)
		if err != nil {
			return d, err
		}
		d.changed += len(changed)
		table.ids = slices.DeleteFunc(table.ids, func(id string) bool { return changed[table.Label.Prefix()+id] })
	}

	// The lock keeps a cascading key from being added between the check and the commit.
	if _, err := p.conn.Exec(ctx, tablesOf(groups).lockSQL("ROW EXCLUSIVE")); err != nil {
		return d, err
	}
	if err := checkNoCascade(ctx, p.conn, tablesOf(groups), retentionRefused); err != nil {
		return d, err
	}
	err = p.deleteTogether(ctx, groups, younger, &d)
	return d, err
}

// deleteTogether deletes the rows with these ids, which have no labels. If any is refused, it goes on one by one.
func (p *Pruner) deleteTogether(ctx context.Context, groups []tableIDs, horizon string, d *deletion) error {
	// The outbox's triggers may use names without a schema.
	if _, err := p.conn.Exec(ctx, "SAVEPOINT together; SELECT "+sqltext.UserPathSQL); err != nil {
		return err
	}
	d.tried = map[string]bool{}
	var err error
	for i := 0; i < len(groups) && err == nil; i++ {
		var deleted map[string]bool
		deleted, err = idSet(ctx, p.conn, groups[i].deleteSQL("$1", "$2")+" RETURNING "+groups[i].idTextSQL(), pgx.QueryExecModeExec, groups[i].ids, horizon)
		maps.Copy(d.tried, deleted)
	}
	answer, refused := errors.AsType[*pgconn.PgError](err)
	if !refused {
		return cmp.Or(err, restoreSafePath(ctx, p.conn))
	}
	if _, err := p.conn.Exec(ctx, "ROLLBACK TO together"); err != nil {
		return err
	}
	var ids []string
	for _, table := range groups {
		for _, id := range table.ids {
			ids = append(ids, table.Label.Prefix()+id)
		}
	}
	if d.tried, err = p.present(ctx, ids); err != nil {
		return err
	}
	// Only the code: a trigger's message may quote the row.
	d.refusal = answer.Code
	began := time.Now()
	for _, table := range p.byTable(slices.Collect(maps.Keys(d.tried))) {
		if err := p.deleteSingly(ctx, table, horizon); err != nil || time.Since(began) > time.Second {
			return err
		}
	}
	return nil
}

// changedRows returns the listed ids of the rows, written since a transaction id, that differ from their lines.
func (p *Pruner) changedRows(ctx context.Context, table tableIDs, lines func() map[string][]Line, since string) (map[string]bool, error) {
	list, err := textArray(p.conn, table.ids)
	if err != nil {
		return nil, err
	}
	changed := map[string]bool{}
	reader := rowReader{conn: p.conn, extra: 1, label: table.Label}
	err = reader.each(ctx, func(row event.Event, extra [][]byte) error {
		id := string(extra[0])
		match, err := p.Match(row, lines()[id]...)
		if match == event.Changed {
			changed[id] = true
		}
		return err
	}, fmt.Sprintf("SELECT o.*, %s FROM %s o WHERE %s AND NOT %s", table.idTextSQL(), table.Table, table.amongSQL("$1"), olderThanSQL("$2")), list, []byte(since))
	return changed, err
}

// deleteSingly deletes the rows one by one, and skips each that a lock, a foreign key or a trigger keeps. It stops after a
// second, to let go of its own locks; the ids come in another order each time. FOR UPDATE SKIP LOCKED would cover only
// locks, and needs the right to update the outbox.
func (p *Pruner) deleteSingly(ctx context.Context, table tableIDs, horizon string) error {
	if _, err := p.conn.Exec(ctx, "SELECT set_config('cdcrelay.ids', $1::text[]::text, true), set_config('lock_timeout', '1ms', true)", table.ownIDs(table.ids)); err != nil {
		return err
	}
	_, err := p.conn.Exec(ctx, "DO "+sqltext.Literal(`#variable_conflict use_variable
		DECLARE cdcrelay_id text;
		BEGIN
			FOREACH cdcrelay_id IN ARRAY current_setting('cdcrelay.ids')::text[] LOOP
				EXIT WHEN clock_timestamp() > statement_timestamp() + interval '1 s';
				BEGIN
					`+sqltext.OnUserPath(table.deleteSQL("ARRAY[cdcrelay_id]", sqltext.Literal(horizon))+";")+`
				EXCEPTION WHEN OTHERS THEN NULL;
				END;
			END LOOP;
		END`))
	return err
}
