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

	"cdcrelay/internal/sqltext"
)

// Pruner removes outbox rows and their ledger lines, one entry at a time.
type Pruner struct {
	*Store
	rows Rows
	// Indexed is set if rows can be found by id without reading the whole table.
	Indexed   bool
	MayDelete bool
	Role      string
	uniqueIDs bool
	// hasRules is read anew in each transaction, under the table's lock.
	hasRules bool
}

// Pruner reads the catalog only.
func (s *Store) Pruner(ctx context.Context, rows Rows) (*Pruner, error) {
	p := &Pruner{Store: s, rows: rows}
	err := s.conn.QueryRow(ctx, `
		SELECT count(*) > 0, coalesce(bool_or(indisunique AND indnkeyatts = 1), false),
		       has_table_privilege($1::text::regclass, 'DELETE'), current_user
		FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
		WHERE indrelid = $1::text::regclass AND attname = $2 AND indisvalid AND indpred IS NULL`,
		rows.Table.String(), rows.IDColumn).Scan(&p.Indexed, &p.uniqueIDs, &p.MayDelete, &p.Role)
	return p, err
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
	return p.idSet(ctx, fmt.Sprintf("SELECT %s FROM %s o WHERE %s", p.rows.idTextSQL(), p.rows.Table, p.amongSQL("$1")), ids)
}

func (s *Store) idSet(ctx context.Context, query string, args ...any) (map[string]bool, error) {
	set := map[string]bool{}
	var id string
	rows, _ := s.conn.Query(ctx, query, args...)
	_, err := pgx.ForEachRow(rows, []any{&id}, func() error {
		set[id] = true
		return nil
	})
	return set, err
}

// deleteSQL spares a row that may be another event under a listed id: one that shares its id with a second
// row, or that was written after the horizon. Ages turn negative for transactions that began during this
// one, and again for those over two billion old.
func (p *Pruner) deleteSQL(ids, horizon string) string {
	query := fmt.Sprintf("DELETE FROM %s o WHERE %s AND age(o.xmin) NOT BETWEEN -10000000 AND age(%s::text::xid)", p.rows.Table, p.amongSQL(ids), horizon)
	if !p.uniqueIDs {
		query += fmt.Sprintf(" AND NOT EXISTS (SELECT FROM %s twin WHERE %s o.%s::%s AND (twin.tableoid, twin.ctid) <> (o.tableoid, o.ctid))",
			p.rows.Table, p.rows.idEqualsSQL("twin"), sqltext.Identifier(p.rows.IDColumn), p.rows.IDType)
	}
	return query
}

// deleteRows returns the ids that had a row for it to try, and the SQLSTATE if they could not all go at once.
func (p *Pruner) deleteRows(ctx context.Context, entry Heading, ids []string) (tried map[string]bool, refusal string, err error) {
	// A row older than its entry is the one listed. A younger one was updated, or reuses the id, and
	// has been published or parked once the slot has passed it.
	var horizon string
	err = p.conn.QueryRow(ctx, `
		SELECT (CASE WHEN recorded_by > pg_snapshot_xmax(pg_current_snapshot()) OR age(catalog_xmin) < age(recorded_by::xid)
		        THEN coalesce(catalog_xmin, '3') ELSE recorded_by::xid END)::text
		FROM cdcrelay.ledger LEFT JOIN pg_replication_slots ON slot_name = slot WHERE slot = $1 AND seq = $2`, p.slot, entry.Seq).Scan(&horizon)
	if err != nil {
		return nil, "", err
	}
	parked, err := p.idSet(ctx, `SELECT event_id FROM cdcrelay.dead_letters
		WHERE slot = $1 AND event_id IN (SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2)`, p.slot, entry.Seq)
	if err != nil {
		return nil, "", err
	}
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return parked[id] })

	// The outbox's triggers may use names without a schema.
	if _, err := p.conn.Exec(ctx, "SAVEPOINT together; SELECT "+sqltext.UserPathSQL); err != nil {
		return nil, "", err
	}
	tried, err = p.idSet(ctx, p.deleteSQL("$1", "$2")+" RETURNING "+p.rows.idTextSQL(), ids, horizon)
	answer, refused := errors.AsType[*pgconn.PgError](err)
	if !refused {
		return tried, "", cmp.Or(err, restoreSafePath(ctx, p.conn))
	}
	if _, err := p.conn.Exec(ctx, "ROLLBACK TO together"); err != nil {
		return nil, "", err
	}
	if tried, err = p.present(ctx, ids); err != nil {
		return nil, "", err
	}
	// Only the code: a trigger's message may quote the row.
	return tried, answer.Code, p.deleteSingly(ctx, slices.Collect(maps.Keys(tried)), horizon)
}

// deleteSingly passes over each row that a lock, a foreign key or a trigger keeps. It stops after a
// second, to let go of its own locks; the ids come in another order each time. FOR UPDATE SKIP LOCKED
// would cover locks alone, and needs the right to update the outbox.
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
