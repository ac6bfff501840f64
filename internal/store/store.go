// Package store holds all the SQL of the cdcrelay schema. The head is a relay's one row of state. The ledger lists the
// events that are settled: each of its rows is an entry, and each event in an entry is a line. Parked events are in the
// table dead_letters.
package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// ErrSuperseded means that another instance has claimed the relay since this one did.
var ErrSuperseded = errors.New("another instance has taken over the relay")

// Store is one relay's state, on one connection. Like the connection, it serves one goroutine at a time.
//
// Anyone may read. A writer first takes the relay's lock (TryLock or ForceLock), and then calls Claim, which raises the
// generation in the head. Each write checks that generation, so an instance that has lost the lock cannot write any more.
type Store struct {
	conn       *pgx.Conn
	slot       string
	generation int64
	// locked is set once the connection holds the relay's lock.
	locked bool
	// waitsForStandbys makes the ledger's commits synchronous.
	waitsForStandbys bool
	// listsLate is set by ListingLate.
	listsLate bool
}

// New returns the store of the relay with this slot. It runs no query.
func New(conn *pgx.Conn, slot string) *Store {
	return &Store{conn: conn, slot: slot}
}

// On returns a Store for the same relay, with the same claim, on another connection.
func (s *Store) On(conn *pgx.Conn) *Store {
	return &Store{conn: conn, slot: s.slot, generation: s.generation}
}

// Conn returns the Store's connection, for the catalog queries of package replication. SQL on the schema belongs in this package.
func (s *Store) Conn() *pgx.Conn {
	return s.conn
}

// updateHead applies a SET clause, whose arguments start at $3, unless the claim is stale.
func (s *Store) updateHead(ctx context.Context, set string, args ...any) error {
	tag, err := s.conn.Exec(ctx, "UPDATE cdcrelay.head SET "+set+" WHERE slot = $1 AND generation = $2",
		append([]any{s.slot, s.generation}, args...)...)
	if err != nil {
		return fmt.Errorf("writing the ledger's head: %w", err)
	}
	if tag.RowsAffected() == 0 {
		return ErrSuperseded
	}
	return nil
}

// atomically makes one transaction of all that work does on the Store's connection.
func (s *Store) atomically(ctx context.Context, work func() error) error {
	return pgx.BeginFunc(ctx, s.conn, func(pgx.Tx) error { return work() })
}
