package replication

import (
	"context"
	"fmt"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// IDType is the type of the outbox's id column, as far as looking rows up by a list of ids depends on it.
type IDType struct {
	// OID is that of the column's own type, which may be a domain.
	OID uint32
	// BaseType and Equals are as in Column.
	BaseType, Equals string
	// Searchable is false for an array, of which Postgres cannot make a list, and for a type that has no equality, such as json.
	Searchable bool
}

// InspectIDType reads the type that the id column has now.
func InspectIDType(ctx context.Context, db Querier, table sqltext.TableName, column string) (id IDType, err error) {
	// Enums, ranges and rows share their index classes, and a type such as varchar borrows that of another.
	err = db.QueryRow(ctx, `
		SELECT atttypid, base_type, equals, t.typarray <> 0 AND (t.typtype <> 'b' OR EXISTS (
			SELECT FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod AND amname = 'btree' WHERE opcdefault AND (opcintype = t.oid
				OR opcintype IN (SELECT casttarget FROM pg_cast WHERE castsource = t.oid AND castmethod = 'b' AND castcontext = 'i'))))
		FROM pg_attribute, `+baseTypeSQL+`, pg_type t
		WHERE attrelid = $1::text::regclass AND attname = $2 AND t.oid = base_oid`,
		table.String(), column).Scan(&id.OID, &id.BaseType, &id.Equals, &id.Searchable)
	if err != nil {
		return id, fmt.Errorf("reading the type of the column %s of %s: %w", sqltext.Identifier(column), table, err)
	}
	return id, nil
}

// CheckSearchable refuses a type by which rows cannot be looked up.
func (id IDType) CheckSearchable(column string) error {
	if id.Searchable {
		return nil
	}
	return problem.New(problem.Setup, "the id column %s has the type %s, by which retention, replay and trace cannot look rows up", sqltext.Identifier(column), id.BaseType).
		WithFix("point --id-column at a column with a plain type, such as uuid, bigint or text")
}
