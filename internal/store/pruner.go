package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// Pruner removes outbox rows and their ledger lines, one entry at a time.
type Pruner struct {
	*Store
	rows OutboxTable
	// Match tells whether a row is the event of one of these lines. Expire needs it.
	Match func(row event.Event, lines ...Line) (event.Match, error)
	// Indexed is set if rows can be found by id without reading the whole table.
	Indexed   bool
	MayDelete bool
	Role      string
	uniqueIDs bool
	// idType is the OID of the id column's type.
	idType uint32
	// hasRules is read anew in each transaction, under the table's lock.
	hasRules bool
}

// Pruner returns a Pruner for the outbox, after reading its id's type, its indexes and the role's rights from the catalog.
func (s *Store) Pruner(ctx context.Context, rows OutboxTable) (*Pruner, error) {
	id, err := replication.InspectIDType(ctx, s.conn, rows.Table, rows.IDColumn)
	if err != nil {
		return nil, err
	}
	if err := id.CheckSearchable(rows.IDColumn); err != nil {
		return nil, err
	}
	rows.IDType, rows.IDEquals = id.BaseType, id.Equals
	p := &Pruner{Store: s, rows: rows, idType: id.OID}
	err = s.conn.QueryRow(ctx, `
		SELECT count(*) > 0, coalesce(bool_or(indisunique AND indnkeyatts = 1), false),
		       has_table_privilege($1::text::regclass, 'DELETE'), current_user
		FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
		WHERE indrelid = $1::text::regclass AND attname = $2 AND indisvalid AND indpred IS NULL`,
		rows.Table.String(), rows.IDColumn).Scan(&p.Indexed, &p.uniqueIDs, &p.MayDelete, &p.Role)
	return p, err
}

// CheckNoCascade refuses an outbox from which a DELETE would go on to delete or change other rows.
func (p *Pruner) CheckNoCascade(ctx context.Context) error {
	return checkNoCascade(ctx, p.conn, p.rows.Table, "--retention deletes nothing")
}

// checkNoCascade begins its refusal with the consequence.
func checkNoCascade(ctx context.Context, conn *pgx.Conn, outbox sqltext.TableName, consequence string) error {
	var key, table, action string
	err := conn.QueryRow(ctx, `
		SELECT quote_ident(conname), conrelid::regclass::text, CASE confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' ELSE 'SET DEFAULT' END
		FROM pg_constraint WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND confrelid IN (`+replication.FamilySQL("to_regclass($1)")+`)
		ORDER BY conparentid, oid LIMIT 1`, outbox.String()).Scan(&key, &table, &action)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return problem.New(problem.Setup, "%s, because the foreign key %s of %s references the outbox ON DELETE %s, and would change other rows",
		consequence, key, table, action).
		WithFix("drop the key, or make it again without that action: ALTER TABLE %s DROP CONSTRAINT %s;", table, key)
}

// sharersSQL is the FROM and WHERE of the heads h of all relays that read rows of the relay $1's table, its own included.
var sharersSQL = `FROM cdcrelay.head own, cdcrelay.head h WHERE own.slot = $1 AND (
	(h.table_schema, h.table_name) = (own.table_schema, own.table_name)
	OR h.table_oid IN (` + replication.FamilySQL("own.table_oid") + `) OR own.table_oid IN (` + replication.FamilySQL("h.table_oid") + `))`

// RelayBehind names another relay of the same table that may not have published the entry's rows yet, or is "".
// Its position proves that it has only while it can have missed nothing.
func (p *Pruner) RelayBehind(ctx context.Context, entry EntryInfo) (slot string, err error) {
	err = p.conn.QueryRow(ctx, `SELECT coalesce(min(h.slot), '') `+sharersSQL+` AND h.slot <> own.slot AND (
		h.state = 'ready' AND h.system_id IN (own.system_id, '') AND `+reconciledSQL+`
		AND h.publication_mark = (SELECT `+replication.FingerprintSQL+` FROM pg_publication p JOIN pg_class c ON c.oid = h.table_oid
			LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid WHERE pubname = h.publication)
		-- An LSN beyond the end of the WAL is from before a restore.
		AND (SELECT max_lsn < h.confirmable OR max_lsn > pg_current_wal_insert_lsn() FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2)
	) IS NOT TRUE`, p.slot, entry.Seq).Scan(&slot)
	return slot, err
}

// amongSQL holds for the outbox rows o whose ids are in a text array.
func (p *Pruner) amongSQL(ids string) string {
	form := "%s ANY (%s::text[]::%s[])"
	if !p.Indexed {
		form = "%s ANY (SELECT pg_catalog.unnest(%s::text[])::%s)" // With an array, ANY would compare each row with each id.
	}
	return fmt.Sprintf(form, p.rows.idEqualsSQL("o"), ids, p.rows.IDType)
}

func (p *Pruner) present(ctx context.Context, ids []string) (map[string]bool, error) {
	ids, err := p.rows.castableIDs(ctx, p.conn, ids)
	if err != nil {
		return nil, err
	}
	return idSet(ctx, p.conn, fmt.Sprintf("SELECT %s FROM %s o WHERE %s", p.rows.idTextSQL(), p.rows.Table, p.amongSQL("$1")), ids)
}

// olderThanSQL holds for a row o that was written before a transaction id. Ages turn negative for transactions
// that began during this one, and again for those over two billion old.
func olderThanSQL(xid string) string {
	return "age(o.xmin) NOT BETWEEN -10000000 AND age(" + xid + "::text::xid)"
}

// deleteSQL spares a row that was written after the horizon, or that shares its id with a second row.
func (p *Pruner) deleteSQL(ids, horizon string) string {
	query := fmt.Sprintf("DELETE FROM %s o WHERE %s AND %s", p.rows.Table, p.amongSQL(ids), olderThanSQL(horizon))
	if !p.uniqueIDs {
		query += fmt.Sprintf(" AND NOT EXISTS (SELECT FROM %s twin WHERE %s o.%s::%s AND (twin.tableoid, twin.ctid) <> (o.tableoid, o.ctid))",
			p.rows.Table, p.rows.idEqualsSQL("twin"), sqltext.Identifier(p.rows.IDColumn), p.rows.IDType)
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
	ids, err := p.rows.castableIDs(ctx, p.conn, entry.ids())
	if err != nil {
		return d, err
	}
	spared, err := idSet(ctx, p.conn, `
		WITH sharer AS MATERIALIZED (SELECT h.slot `+sharersSQL+`)
		SELECT event_id FROM cdcrelay.dead_letters WHERE slot IN (TABLE sharer) AND event_id IN (SELECT unnest($2::text[]))
		UNION ALL SELECT event_id COLLATE "default" FROM cdcrelay.doubts WHERE slot = ANY (ARRAY(TABLE sharer)) AND event_id = ANY ($2)`, p.slot, ids)
	if err != nil {
		return d, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return spared[id] })
	changed, err := p.changedRows(ctx, entry, ids, older)
	if err != nil {
		return d, err
	}
	d.changed = len(changed)
	ids = slices.DeleteFunc(ids, func(id string) bool { return changed[id] })

	// The lock keeps a cascading key from being added between the check and the commit.
	if _, err := p.conn.Exec(ctx, fmt.Sprintf("LOCK TABLE %s IN ROW EXCLUSIVE MODE", p.rows.Table)); err != nil {
		return d, err
	}
	if err := p.CheckNoCascade(ctx); err != nil {
		return d, err
	}
	// The outbox's triggers may use names without a schema.
	if _, err := p.conn.Exec(ctx, "SAVEPOINT together; SELECT "+sqltext.UserPathSQL); err != nil {
		return d, err
	}
	d.tried, err = idSet(ctx, p.conn, p.deleteSQL("$1", "$2")+" RETURNING "+p.rows.idTextSQL(), ids, younger)
	answer, refused := errors.AsType[*pgconn.PgError](err)
	if !refused {
		return d, cmp.Or(err, restoreSafePath(ctx, p.conn))
	}
	if _, err := p.conn.Exec(ctx, "ROLLBACK TO together"); err != nil {
		return d, err
	}
	if d.tried, err = p.present(ctx, ids); err != nil {
		return d, err
	}
	// Only the code: a trigger's message may quote the row.
	d.refusal = answer.Code
	return d, p.deleteSingly(ctx, slices.Collect(maps.Keys(d.tried)), younger)
}

// changedRows returns the ids of the rows, written since a transaction id, that differ from their lines in the entry.
func (p *Pruner) changedRows(ctx context.Context, entry *entry, ids []string, since string) (map[string]bool, error) {
	list, err := textArray(p.conn, ids)
	if err != nil {
		return nil, err
	}
	var lines map[string][]Line
	changed := map[string]bool{}
	reader := rowReader{conn: p.conn, extra: 1}
	err = reader.each(ctx, func(row event.Event, extra [][]byte) error {
		if lines == nil {
			lines = make(map[string][]Line, len(entry.lines))
			for _, line := range entry.lines {
				lines[line.ID] = append(lines[line.ID], line)
			}
		}
		id := string(extra[0])
		match, err := p.Match(row, lines[id]...)
		if match == event.Changed {
			changed[id] = true
		}
		return err
	}, fmt.Sprintf("SELECT o.*, %s FROM %s o WHERE %s AND NOT %s", p.rows.idTextSQL(), p.rows.Table, p.amongSQL("$1"), olderThanSQL("$2")), list, []byte(since))
	return changed, err
}

// deleteSingly deletes the rows one by one, and skips each that a lock, a foreign key or a trigger keeps. It stops after a
// second, to let go of its own locks; the ids come in another order each time. FOR UPDATE SKIP LOCKED would cover only
// locks, and needs the right to update the outbox.
func (p *Pruner) deleteSingly(ctx context.Context, ids []string, horizon string) error {
	if _, err := p.conn.Exec(ctx, "SELECT set_config('cdcrelay.ids', $1::text[]::text, true), set_config('lock_timeout', '1ms', true)", ids); err != nil {
		return err
	}
	_, err := p.conn.Exec(ctx, "DO "+sqltext.Literal(`#variable_conflict use_variable
		DECLARE cdcrelay_id text;
		BEGIN
			FOREACH cdcrelay_id IN ARRAY current_setting('cdcrelay.ids')::text[] LOOP
				EXIT WHEN clock_timestamp() > statement_timestamp() + interval '1 s';
				BEGIN
					`+sqltext.OnUserPath(p.deleteSQL("ARRAY[cdcrelay_id]", sqltext.Literal(horizon))+";")+`
				EXCEPTION WHEN OTHERS THEN NULL;
				END;
			END LOOP;
		END`))
	return err
}
