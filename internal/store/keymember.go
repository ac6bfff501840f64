package store

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// This file finds the rows of a key that is a member of a JSON column.
//
// Postgres's own ->> cannot do that: one row that is not JSON, or that has \u0000 anywhere, would fail the whole query, and
// such rows stay in the outbox. So SQL only picks the rows that may have the key, and the router's code decides.

// mayHaveMemberSQL holds for every row o that has a member whose text is the key in $2. Such a text is either written out or has an escape.
func mayHaveMemberSQL(column string) string {
	return fmt.Sprintf(`(pg_catalog.strpos(%[1]s COLLATE "C", %[2]s::text) > 0 OR position(pg_catalog.decode($2::text, 'hex') IN pg_catalog.textsend(%[1]s)) > 0)`,
		"pg_catalog.concat(o."+sqltext.Identifier(column)+")", sqltext.Literal(`\`))
}

// keyArgument returns the $2 for a condition of keyCondition. That of a member is in hex, because a JSON escape can give a
// character that the database's encoding lacks.
func keyArgument(source route.Reference, key string) string {
	if source.Member == "" {
		return key
	}
	return hex.EncodeToString([]byte(key))
}

// narrowToMember reads the rows o of a condition that takes the ids as $1 and the key as $2. It returns a further condition,
// which holds for those whose member is the key.
//
// That condition lists digests of the column's content, and not the rows' ids or places. So it holds for no row of another
// key, even if ids repeat or a row is changed in the meantime.
func narrowToMember(ctx context.Context, conn *pgx.Conn, table sqltext.TableName, source route.Reference, where string, ids []string, key string) (string, error) {
	list, err := textArray(conn, ids)
	if err != nil {
		return "", err
	}
	column := "o." + sqltext.Identifier(source.Column)
	digestSQL := "pg_catalog.encode(pg_catalog.sha256(pg_catalog.textsend(pg_catalog.concat(" + column + "))), 'hex')"
	path, digests := source.Member.Path(), map[string]bool{}
	reader := rowReader{conn: conn, extra: 1}
	err = reader.each(ctx, func(row event.Event, extra [][]byte) error {
		if found := keyOf(row, path); found != nil && string(found) == key {
			digests[string(extra[0])] = true
		}
		return nil
	}, fmt.Sprintf("SELECT %s AS key, %s AS digest FROM %s o WHERE %s", column, digestSQL, table, where), list, []byte(keyArgument(source, key)))
	listed := sqltext.Literal("{" + strings.Join(slices.Sorted(maps.Keys(digests)), ",") + "}")
	return digestSQL + ` COLLATE "C" = ANY (` + listed + "::text[])", err
}

// keyOf returns the key of a row whose first value is the key's column. It is nil if the row has none that can be read.
func keyOf(row event.Event, path route.Path) []byte {
	key, _ := path.Read(row.Values[0], row.Layout.Columns[0].Type)
	return key
}
