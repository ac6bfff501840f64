package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// takesAnyText are the types to which every id can be cast, as format_type spells them.
var takesAnyText = []string{"text", "character varying", "bpchar", "name"}

// castableIDs leaves out the ids that are no value of the id column's type. The ledger can list such ids from before a change
// of that type, and one of them would fail a whole query. Call it within a transaction.
//
// The usual types are checked here. For any other, only Postgres can tell, and before version 16 only by trying.
func (r OutboxTable) castableIDs(ctx context.Context, conn *pgx.Conn, ids []string) ([]string, error) {
	ids = r.possibleIDs(ids)
	if len(ids) == 0 || r.HasIntegerIDs() || r.IDType == "uuid" || slices.Contains(takesAnyText, r.IDType) {
		return ids, nil
	}
	if _, err := conn.Exec(ctx, "SELECT set_config('cdcrelay.ids', $1::text[]::text, true)", ids); err != nil {
		return nil, err
	}
	_, err := conn.Exec(ctx, "DO "+sqltext.Literal(fmt.Sprintf(`
		DECLARE
			ids text[] := current_setting('cdcrelay.ids');
			castable text[] := '{}';
			id text;
		BEGIN
			PERFORM ids::%[1]s[];
		EXCEPTION WHEN data_exception THEN
			FOREACH id IN ARRAY ids LOOP
				BEGIN
					PERFORM id::%[1]s;
					castable := castable || id;
				EXCEPTION WHEN data_exception THEN NULL;
				END;
			END LOOP;
			PERFORM set_config('cdcrelay.ids', castable::text, true);
		END`, r.IDType)))
	if err == nil {
		err = conn.QueryRow(ctx, "SELECT current_setting('cdcrelay.ids')::text[]").Scan(&ids)
	}
	return ids, err
}
