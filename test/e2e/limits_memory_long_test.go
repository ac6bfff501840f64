//go:build servers && long

package e2e

import (
	"strconv"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestMemoryStaysFlatForAMillionRowTransaction(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 1_000_000, Keys: 1000, Padding: 1000})
	r.Complete()
	requirePeakBelow(t, relay, memoryPromise)
}

func TestMemoryForAHugeEventIsASmallMultipleOfItsSize(t *testing.T) {
	t.Parallel()
	const size = 30_000_000
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.CreateTopic("order", 1, map[string]string{"max.message.bytes": strconv.Itoa(2 * size)})
	r.MustRun("init")
	relay := r.StartRelay()
	insertRandomEvents(r, 1, size)
	r.Insert("order", "key-1", `{}`)
	r.Complete()
	requirePeakBelow(t, relay, memoryPromise+5*size)
}
