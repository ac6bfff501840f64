package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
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
