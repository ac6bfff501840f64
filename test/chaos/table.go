//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// outboxSQL makes the default outbox, but partitioned. The writers start in partition 1, and 2 is the spare.
const outboxSQL = `
	CREATE TABLE outbox (
		id uuid NOT NULL, seq bigserial, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text NOT NULL,
		payload jsonb NOT NULL, headers jsonb, part integer NOT NULL, PRIMARY KEY (id, part)
	) PARTITION BY LIST (part);
	CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES IN (1);
	CREATE TABLE outbox_2 PARTITION OF outbox FOR VALUES IN (2);`

const (
	// originHeader is the one member of the headers column.
	originHeader = "origin"
	// addedPrefix begins the first name of each added column, which stays the name of its header.
	addedPrefix = "added_"
)

// table is what the test knows of the outbox. Only the fault that has the table lane may change it.
type table struct {
	// lastNumber is the latest that was used in the name of a partition or a column.
	lastNumber int
	// spare is an empty partition. attached are those that came with rows in them.
	spare    int
	attached []int
	// unproven is set while the outbox may have rows that the stream never showed and the relay has yet to publish.
	unproven bool
	// types are the present types of the columns that get retyped.
	types map[string]string

	mu     sync.Mutex // guards layout
	layout layout
}

// layout is what a writer must know. A writer with an outdated one gets an error, or writes a row that is still right.
type layout struct {
	// renamed maps a column's first name to its present one.
	renamed map[string]string
	// added are the first names of the added columns that writers fill.
	added     []string
	partition int
}

func newTable() *table {
	return &table{
		lastNumber: 2, spare: 2, types: map[string]string{"payload": "jsonb", "aggregateid": "text"},
		layout: layout{renamed: map[string]string{}, partition: 1},
	}
}

func (t *table) nextNumber() int {
	t.lastNumber++
	return t.lastNumber
}

func (t *table) current() layout {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.layout
}

// change edits a copy, because writers may still be reading the old layout.
func (t *table) change(edit func(*layout)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.layout.renamed, t.layout.added = maps.Clone(t.layout.renamed), slices.Clone(t.layout.added)
	edit(&t.layout)
}

// name gives the present name of a column from its first one.
func (l layout) name(first string) string {
	if present, found := l.renamed[first]; found {
		return present
	}
	return first
}

func partitionName(number int) string { return fmt.Sprint("outbox_", number) }

// insertSQL writes each value as an untyped literal, which suits whatever type its column has by then.
// The partition is an SQL expression.
func (l layout) insertSQL(into, partition string, events []outboxEvent) string {
	var columns, rows []string
	for _, first := range append([]string{"id", "aggregatetype", "aggregateid", "type", "payload", "headers"}, l.added...) {
		columns = append(columns, l.name(first))
	}
	for _, e := range events {
		_, id := e.place()
		values := []string{id, e.aggregateType, e.key, e.kind, e.payload(), e.headers()}
		for _, first := range l.added {
			values = append(values, e.valueOf(first))
		}
		rows = append(rows, fmt.Sprintf("('%s', %s)", strings.Join(values, "', '"), partition))
	}
	return fmt.Sprintf("INSERT INTO %s (%s, part) VALUES %s;", into, strings.Join(columns, ", "), strings.Join(rows, ", "))
}

// noteRemovalSQL records that the rows of a table, or of a table with a WHERE clause, are leaving the outbox.
func (l layout) noteRemovalSQL(rows string) string {
	return fmt.Sprintf("INSERT INTO removed SELECT %s, now() FROM %s;", l.name("id"), rows)
}

// migrate commits some statements exactly once, whatever faults get in the way.
func (w *world) migrate(sql string) error { return w.migrateWith(transaction{}, sql) }

// migrateWith is migrate for statements that insert the events of a transaction.
func (w *world) migrateWith(tx transaction, sql string) error {
	sent := w.writers.prepare(tx, w.table.current())
	w.journal.Printf("migration %d: %.300s", sent.number, sql)
	// Without the timeout, a statement that waits for a long transaction would hold up every writer.
	script := fmt.Sprintf("SET LOCAL lock_timeout = '500ms'; %s %s", sent.witnessSQL(), sql)
	sent.commit.From = time.Now()
	err := await(w.ctx, fmt.Sprint("migration ", sent.number, " commits"), func(ctx context.Context) (bool, error) {
		_, err := w.database.pool.Exec(ctx, script)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == pgerrcode.UniqueViolation && refusal.TableName == "commits" {
			return true, nil // An earlier attempt committed, and its answer was lost.
		}
		return true, err
	})
	w.writers.note(sent, err)
	w.journal.Printf("migration %d is over", sent.number)
	return err
}
