package replication

import (
	"fmt"

	"cdcrelay/internal/sqltext"
)

// IndexAdvice says how to index a column of the table. It avoids making the services' inserts wait where Postgres can.
func (t *Table) IndexAdvice(column string) string {
	if t.HoldsRows() {
		return fmt.Sprintf("CREATE INDEX CONCURRENTLY ON %s (%s);", t.Name, sqltext.Identifier(column))
	}
	return fmt.Sprintf("CREATE INDEX ON %s (%s); inserts wait for that, unless you first index each partition concurrently", t.Name, sqltext.Identifier(column))
}
