//go:build servers

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cdcrelay/test/chaos/checker"
)

const (
	writerCount = 4
	// With few keys, each has events on both sides of every fault.
	keyCount = 24
	// slowKey is for long transactions, which would otherwise keep the writers waiting for a key.
	slowKey = keyCount

	// An oversized event is published once the limit is raised. An unsendable one can only be discarded.
	typeOrdinary, typeOversized, typeUnsendable = "Ordinary", "Oversized", "Unsendable"
)

// writersSQL makes the tables that tell what happened to the outbox, whatever is deleted from it. Each transaction
// adds its number to commits, which settles a commit whose answer was lost. Whatever takes rows out of the outbox,
// other than the relay, adds their ids to removed.
const writersSQL = `
	CREATE TABLE commits (number bigint PRIMARY KEY, turn bigserial);
	CREATE TABLE removed (id text NOT NULL, at timestamptz NOT NULL);`

// lockKeySQL begins the statements of every writer, and of nobody else.
const lockKeySQL = "SELECT pg_advisory_xact_lock"

// writers are the service. They insert about 250 events a second.
type writers struct {
	world              *world
	lastID, lastNumber atomic.Int64
	// deleteUntil is the time, in Unix nanoseconds, until which they delete each row as soon as they have inserted it.
	deleteUntil atomic.Int64
	// deletesNoticed is set once the relay has seen them do that. It belongs to the Postgres lane.
	deletesNoticed bool
	// careful counts those who need them to write no bad events, because `verify` fails while one is parked.
	careful atomic.Int64

	mu   sync.Mutex // guards sent
	sent []sentCommit
}

// transaction is what a writer is about to do.
type transaction struct {
	// keys are sorted, so that writers cannot deadlock.
	keys   []int
	events []outboxEvent
	// undone are inserted after a savepoint, and rolled back to it.
	undone []outboxEvent
	// partition is an SQL expression for the events' partition, or "" for the one that all writers use.
	partition string
	// deletes removes the rows again before the commit.
	deletes bool
	// bypasses is set if the stream may not show the rows, and reattached if their partition will leave and come back.
	bypasses, reattached bool
	// linger keeps the transaction open, so that commits come in another order than inserts.
	linger   time.Duration
	rollBack bool
}

// sentCommit is a transaction whose commit was asked for.
type sentCommit struct {
	transaction
	number int64
	// added are the added columns that it filled.
	added    []string
	commit   checker.Span
	answered bool
}

type outboxEvent struct {
	id, aggregateType, key, kind string
	size                         int
}

// payload is spelled as jsonb prints it, so it has the same bytes in a column of any type.
func (e outboxEvent) payload() string {
	return fmt.Sprintf(`{"id": %q, "text": %q}`, e.id, strings.Repeat("x", e.size))
}

func (e outboxEvent) headers() string {
	if e.kind == typeUnsendable {
		return `"not an object"`
	}
	return fmt.Sprintf(`{%q: %q}`, originHeader, e.valueOf(originHeader))
}

// valueOf differs for each event and header, so that a value from the wrong row or column shows.
func (e outboxEvent) valueOf(header string) string {
	return header + "-of-" + strings.TrimLeft(e.id, "0-")
}

func (ws *writers) write(ctx context.Context) {
	var writing sync.WaitGroup
	for i := range uint64(writerCount) {
		random := rand.New(rand.NewPCG(ws.world.seed, i+1))
		writing.Go(func() {
			for sleep(ctx, 50*time.Millisecond) {
				// Faults make it fail. Ending it through ctx could cancel a commit's wait for the standby.
				_ = ws.execute(ws.world.ctx, ws.draw(random))
			}
		})
	}
	writing.Wait()
}

func (ws *writers) writeOne(ctx context.Context) (bool, error) {
	return true, ws.execute(ctx, ws.single(0))
}

// single is a transaction with one ordinary event.
func (ws *writers) single(key int) transaction { return ws.several(key, 1) }

// several is a transaction with ordinary events of one key.
func (ws *writers) several(key, count int) transaction {
	tx := transaction{keys: []int{key}}
	for range count {
		tx.events = append(tx.events, ws.newEvent(aggregateTypes[0], key))
	}
	return tx
}

func (ws *writers) newEvent(aggregateType string, key int) outboxEvent {
	return outboxEvent{
		id:            fmt.Sprintf("00000000-0000-0000-0000-%012d", ws.lastID.Add(1)),
		aggregateType: aggregateType, key: fmt.Sprint("key-", key), kind: typeOrdinary, size: 40,
	}
}

func (ws *writers) draw(random *rand.Rand) transaction {
	tx := transaction{
		keys:   []int{random.IntN(keyCount), random.IntN(keyCount)},
		linger: time.Duration(random.IntN(60)) * time.Millisecond, rollBack: random.IntN(10) == 0,
		deletes: time.Now().UnixNano() < ws.deleteUntil.Load(),
	}
	slices.Sort(tx.keys)
	drawEvent := func() outboxEvent {
		e := ws.newEvent(aggregateTypes[random.IntN(len(aggregateTypes))], tx.keys[random.IntN(len(tx.keys))])
		if !tx.deletes {
			ws.world.tenants.maybeMove(&e, random)
		}
		switch draw := random.IntN(2400); {
		case ws.careful.Load() > 0:
		case draw == 0:
			e.kind, e.size = typeOversized, int(ws.world.sizeLimit.Load())
		case draw == 1:
			e.kind = typeUnsendable
		}
		return e
	}
	count := 1 + random.IntN(10)
	if random.IntN(300) == 0 {
		count = 400
	}
	for range count {
		tx.events = append(tx.events, drawEvent())
	}
	if random.IntN(10) == 0 {
		tx.undone = append(tx.undone, drawEvent())
	}
	return tx
}

func (ws *writers) execute(ctx context.Context, plan transaction) error {
	if plan.deletes {
		defer ws.world.witness.begin(&ws.world.witness.removals)()
	}
	tx, err := ws.world.database.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // fails after a commit, or with the connection

	layout := ws.world.table.current()
	sent := ws.prepare(plan, layout)
	if _, err := tx.Exec(ctx, sent.script(layout)); err != nil {
		return err
	}
	if sleep(ctx, plan.linger); plan.rollBack {
		return nil
	}
	sent.commit.From = time.Now()
	err = tx.Commit(ctx)
	ws.note(sent, err)
	return err
}

func (ws *writers) prepare(plan transaction, l layout) sentCommit {
	return sentCommit{transaction: plan, number: ws.lastNumber.Add(1), added: l.added}
}

// note records the end of a commit. After an error its outcome is unknown, and only the table commits can tell.
func (ws *writers) note(sent sentCommit, err error) {
	sent.commit.To, sent.answered = time.Now(), err == nil
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.sent = append(ws.sent, sent)
}

// deletedIDs are those whose own transaction deleted their rows.
func (ws *writers) deletedIDs() (ids []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, sent := range ws.sent {
		if sent.deletes {
			for _, e := range sent.events {
				ids = append(ids, e.id)
			}
		}
	}
	return ids
}

func (c sentCommit) witnessSQL() string {
	return fmt.Sprintf("INSERT INTO commits VALUES (%d);", c.number)
}

func (c sentCommit) script(l layout) string {
	var sql strings.Builder
	// A key stays locked until its commit is over, so the columns turn and seq are in commit order for each key.
	for _, key := range c.keys {
		fmt.Fprintf(&sql, "%s(%d);", lockKeySQL, key)
	}
	partition := cmp.Or(c.partition, strconv.Itoa(l.partition))
	sql.WriteString(c.witnessSQL() + l.insertEachSQL(partition, c.events))
	if len(c.undone) > 0 {
		sql.WriteString("SAVEPOINT undone;" + l.insertEachSQL(partition, c.undone) + "ROLLBACK TO undone;")
	}
	if c.deletes {
		sql.WriteString(l.deleteSQL(c.events))
	}
	return sql.String()
}

func (l layout) deleteSQL(events []outboxEvent) string {
	var ids []string
	for _, e := range events {
		ids = append(ids, e.id)
	}
	rows := fmt.Sprintf("outbox WHERE %s IN ('%s')", l.name("id"), strings.Join(ids, "', '"))
	return l.noteRemovalSQL(rows) + "DELETE FROM " + rows + ";"
}
