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
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// Pruner removes outbox rows and their ledger lines, one entry at a time.
type Pruner struct {
	*Store
	// Match tells whether a row is the event of one of these lines. Expire needs it.
	Match func(row event.Event, lines ...Line) (event.Match, error)
	// Unindexed is a table whose rows cannot be found by id without reading all of it, or nil.
	Unindexed *OutboxTable
	// Undeletable is a table from which the Role may not delete, or nil. The rows of such tables are kept.
	Undeletable *OutboxTable
	Role        string

	tables  map[event.Label]*prunedTable
	labelOf func(id string) event.Label
	// dropped are the labels of former tables that no longer exist. The lines of any other that is not among tables are kept.
	dropped map[event.Label]bool
}

// prunedTable is one of a Pruner's tables.
type prunedTable struct {
	OutboxTable
	indexed, uniqueIDs, mayDelete bool
	// idType is the OID of the id column's type.
	idType uint32
	// hasRules is read anew in each transaction, under the table's lock.
	hasRules bool
}

// Pruner returns a Pruner for the tables, after reading their ids' types, their indexes and the role's rights from the catalog.
func (s *Store) Pruner(ctx context.Context, head *Head, tables OutboxTables) (*Pruner, error) {
	p := &Pruner{Store: s, tables: map[event.Label]*prunedTable{}, labelOf: head.Labeller(), dropped: map[event.Label]bool{}}
	idColumns := make([]string, len(tables))
	for i := range tables {
		idColumns[i] = tables[i].IDColumn
	}
	rows, _ := s.conn.Query(ctx, `
		SELECT coalesce(min(atttypid), 0), count(indrelid) > 0, coalesce(bool_or(indisunique AND indnkeyatts = 1), false),
		       has_table_privilege(min(attrelid), 'DELETE') IS TRUE, current_user
		FROM unnest($1::text[], $2::text[]) WITH ORDINALITY given (name, id_column, place)
		LEFT JOIN pg_attribute ON attrelid = to_regclass(name) AND attname = id_column
		LEFT JOIN pg_index ON (indrelid, indkey[0]) = (attrelid, attnum) AND indisvalid AND indpred IS NULL
		GROUP BY place ORDER BY place`, tables.names(), idColumns)
	var found prunedTable
	_, err := pgx.ForEachRow(rows, []any{&found.idType, &found.indexed, &found.uniqueIDs, &found.mayDelete, &p.Role}, func() error {
		table := new(found)
		table.OutboxTable, tables = tables[0], tables[1:]
		p.tables[table.Label] = table
		if !table.indexed {
			p.Unindexed = &table.OutboxTable
		}
		if !table.mayDelete {
			p.Undeletable = &table.OutboxTable
		}
		if table.idType == 0 {
			return ErrTableReplaced
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, cmp.Or(p.readIDTypes(ctx), p.readDropped(ctx, head))
}

func (p *Pruner) readIDTypes(ctx context.Context) (err error) {
	types := map[uint32]replication.IDType{}
	for _, table := range p.tables {
		id, known := types[table.idType]
		if !known {
			if id, err = replication.InspectIDType(ctx, p.conn, table.Table, table.IDColumn); err != nil {
				return err
			}
			types[table.idType] = id
		}
		if err := id.CheckSearchable(table.IDColumn); err != nil {
			return err
		}
		table.idType, table.IDType, table.IDEquals = id.OID, id.BaseType, id.Equals
	}
	return nil
}

// readDropped leaves out a table that has left and still exists. It may come back, and its rows would then be sent again.
func (p *Pruner) readDropped(ctx context.Context, head *Head) error {
	if !head.Several() {
		return nil
	}
	labels, err := idSet(ctx, p.conn, `SELECT label FROM cdcrelay.tables WHERE slot = $1 GROUP BY label
		HAVING bool_and(until_lsn IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = table_oid AND NOT relispartition))`, p.slot)
	for label := range labels {
		p.dropped[event.Label(label)] = true
	}
	return err
}

// tableIDs are some listed ids of one table.
type tableIDs struct {
	*prunedTable
	ids []string
}

// byTable groups listed ids, in the order in which their tables first occur. It leaves out those of tables that are not read.
func (p *Pruner) byTable(ids []string) (groups []tableIDs) {
	places := map[*prunedTable]int{}
	for _, id := range ids {
		table := p.tables[p.labelOf(id)]
		if table == nil {
			continue
		}
		if places[table] == 0 {
			groups = append(groups, tableIDs{prunedTable: table})
			places[table] = len(groups)
		}
		group := &groups[places[table]-1]
		group.ids = append(group.ids, id)
	}
	return groups
}

func tablesOf(groups []tableIDs) OutboxTables {
	tables := make(OutboxTables, len(groups))
	for i, group := range groups {
		tables[i] = group.OutboxTable
	}
	return tables
}

// CheckNoCascade refuses an outbox from which a DELETE would go on to delete or change other rows.
func (p *Pruner) CheckNoCascade(ctx context.Context) error {
	var tables OutboxTables
	for _, table := range p.tables {
		tables = append(tables, table.OutboxTable)
	}
	return checkNoCascade(ctx, p.conn, tables, retentionRefused)
}

const retentionRefused = "--retention deletes nothing"

// checkNoCascade begins its refusal with the consequence.
func checkNoCascade(ctx context.Context, conn *pgx.Conn, tables OutboxTables, consequence string) error {
	var key, table, action string
	err := conn.QueryRow(ctx, `
		SELECT quote_ident(conname), conrelid::regclass::text, CASE confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' ELSE 'SET DEFAULT' END
		FROM pg_constraint WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND confrelid IN (
			SELECT family.oid FROM unnest($1::text[]) name, LATERAL (`+replication.FamilySQL("to_regclass(name)")+`) family)
		ORDER BY conparentid, oid LIMIT 1`, tables.names()).Scan(&key, &table, &action)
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

// sharersSQL is the FROM and WHERE of the pairs of a table "own" of the relay $1 and a table "other", of any relay, that have
// rows in common. Each table is also paired with itself.
const sharersSQL = `FROM (SELECT *, unnest(` + kinSQL + `) AS kin FROM cdcrelay.tables WHERE slot = $1 AND until_lsn IS NULL OFFSET 0) own
	JOIN (SELECT *, unnest(` + kinSQL + `) AS kin FROM cdcrelay.tables WHERE until_lsn IS NULL OFFSET 0) other USING (kin)
	WHERE ((own.table_schema, own.table_name) = (other.table_schema, other.table_name) OR own.table_oid = other.table_oid
		OR own.table_oid IN (SELECT pg_partition_ancestors(other.table_oid)) OR other.table_oid IN (SELECT pg_partition_ancestors(own.table_oid)))`

// kinSQL gives two texts, of which one is the same for any two tables that have rows in common. A hash join can find those.
const kinSQL = `ARRAY[format('%I.%I', table_schema, table_name), coalesce(pg_partition_root(table_oid)::oid, table_oid)::text]`

// RelayBehind names another relay of the same table that may not have published the entry's rows yet, or is "".
// Its position proves that it has only while it can have missed nothing.
func (p *Pruner) RelayBehind(ctx context.Context, entry EntryInfo) (slot string, err error) {
	err = p.conn.QueryRow(ctx, `
		SELECT coalesce(min(h.slot), '') FROM (SELECT DISTINCT other.slot, other.number `+sharersSQL+` AND other.slot <> $1 AND `+hasCompanySQL+`) shared
		JOIN cdcrelay.tables t USING (slot, number) JOIN cdcrelay.head h USING (slot) WHERE (
		h.state = 'ready' AND h.system_id IN ((SELECT system_id FROM cdcrelay.head WHERE slot = $1), '') AND `+reconciledSQL+`
		AND CASE WHEN h.selectors = '[]' THEN h.publication_mark ELSE t.membership || substring(h.publication_mark FROM '[^/]*$') END = (
			SELECT `+replication.FingerprintSQL+` FROM pg_publication p JOIN pg_class c ON c.oid = t.table_oid
			LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid WHERE pubname = h.publication)
		-- An LSN beyond the end of the WAL is from before a restore.
		AND (SELECT max_lsn < h.confirmable OR max_lsn > pg_current_wal_insert_lsn() FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2)
	) IS NOT TRUE`, p.slot, entry.Seq).Scan(&slot)
	return slot, err
}

// hasCompanySQL spares the only relay of a database the search for sharers.
const hasCompanySQL = "EXISTS (SELECT FROM cdcrelay.head WHERE slot <> $1)"

// amongSQL holds for the outbox rows o whose ids are in a text array.
func (t *prunedTable) amongSQL(ids string) string {
	form := "%s ANY (%s::text[]::%s[])"
	if !t.indexed {
		form = "%s ANY (SELECT pg_catalog.unnest(%s::text[])::%s)" // With an array, ANY would compare each row with each id.
	}
	return fmt.Sprintf(form, t.idEqualsSQL("o"), ids, t.IDType)
}

// present returns those of the listed ids that have a row, or may have one in a table that is not read.
func (p *Pruner) present(ctx context.Context, ids []string) (map[string]bool, error) {
	present := map[string]bool{}
	for _, id := range ids {
		if label := p.labelOf(id); p.tables[label] == nil && !p.dropped[label] {
			present[id] = true
		}
	}
	for _, table := range p.byTable(ids) {
		own, err := table.castableIDs(ctx, p.conn, table.ownIDs(table.ids))
		if err != nil {
			return nil, err
		}
		// The statement is not kept prepared, since Postgres would keep one for each table.
		found, err := idSet(ctx, p.conn, fmt.Sprintf("SELECT %s FROM %s o WHERE %s", table.idTextSQL(), table.Table, table.amongSQL("$1")), pgx.QueryExecModeExec, own)
		if err != nil {
			return nil, err
		}
		maps.Copy(present, found)
	}
	return present, nil
}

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
