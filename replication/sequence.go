package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// Sequence is one that fills a column of the outbox.
type Sequence struct {
	Name sqltext.TableName
	// Last is its latest value. It is nil if it has given none, or if this role may not see it.
	Last *int64
	// Leap is a step, in the sequence's direction, beyond all the values that a lost history is likely to have used.
	// It is a billion, or a hundredth of the range if the sequence or the column is too small for that.
	Leap int64
}

// InspectSequence finds the sequence of an identity column or in a column's default, also where a partition
// gets its values through a parent. It returns nil if there is none.
func InspectSequence(ctx context.Context, db Querier, table *Table, column string) (*Sequence, error) {
	var s Sequence
	err := db.QueryRow(ctx, `
		WITH filled AS (
			SELECT attrelid, attnum, coalesce(nullif(typbasetype, 0), atttypid) AS type FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
			WHERE attname = $2 AND (attrelid = $1 OR attrelid IN (SELECT relid FROM pg_partition_ancestors($1::oid::regclass)))
		), used AS (
			SELECT objid AS sequence, attrelid, type FROM filled JOIN pg_depend ON (refobjid, refobjsubid) = (attrelid, attnum)
			WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i'
			UNION ALL
			SELECT refobjid, attrelid, type FROM filled JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum) JOIN pg_depend ON objid = d.oid
			WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
		)
		SELECT nspname, relname, CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END,
		       (sign(seqincrement::numeric) * ceil(least(1e9, (seqmax::numeric - seqmin) / 100,
		         CASE type WHEN 'int4'::regtype THEN 2e7 WHEN 'int2'::regtype THEN 300 END)))::bigint
		FROM used JOIN pg_sequence ON seqrelid = sequence JOIN pg_class c ON c.oid = sequence JOIN pg_namespace n ON n.oid = relnamespace
		ORDER BY attrelid <> $1, sequence LIMIT 1`, table.OID, column).Scan(&s.Name.Schema, &s.Name.Name, &s.Last, &s.Leap)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the sequence of the column %q: %w", column, err)
	}
	return &s, nil
}

// LeapSQL moves the sequence on by Leap. It never moves it back, so it is safe to repeat, and while services write.
func (s *Sequence) LeapSQL() string {
	return fmt.Sprintf("SELECT setval(%[1]s, nextval(%[1]s) + %[2]d);", sqltext.Literal(s.Name.String()), s.Leap)
}
