package store

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/jackc/pgx/v5"
)

// A blocked instance writes its problem in the head once, and holds a shared advisory lock for as long as that is true.
// The lock goes with the process, so a report that is left behind counts for nothing. The upper half of the lock's key
// names the relay, as in unwritable.go. The lower half is firstBlockNote plus a hash of the report.
const firstBlockNote, lastBlockNote = 1 << 29, aliveNote - 1

// Block is the problem that keeps an instance from delivering.
type Block struct {
	// IsGap is set if the problem is one for `recover`.
	IsGap bool   `json:"is_gap"`
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

func (b Block) note() int64 {
	return firstBlockNote + int64(crc32.ChecksumIEEE([]byte(b.Cause+b.Fix))%firstBlockNote)
}

// blockNotesSQL selects the notes of the blocked instances of the relay whose lock id is $2.
var blockNotesSQL = fmt.Sprintf("SELECT objid::bigint FROM pg_locks WHERE %s AND objid::bigint BETWEEN %d AND %d",
	relayNoteSQL("$2"), firstBlockNote, lastBlockNote)

// ShowBlock marks this instance as blocked until the connection ends. If the process freezes, Postgres ends the session
// for its silence.
func (s *Store) ShowBlock(ctx context.Context, block Block) error {
	if err := s.limitSilence(ctx, silenceLimit); err != nil {
		return err
	}
	_, err := s.conn.Exec(ctx, "SELECT pg_try_advisory_lock_shared($1::bigint)", int64(s.lockID())<<32|block.note())
	return err
}

// DescribeBlock follows ShowBlock. It writes the block in the head, unless that already has the report of an instance that
// is still blocked. So calling it again writes nothing, and two instances do not take turns. It needs no claim.
func (s *Store) DescribeBlock(ctx context.Context, block Block) error {
	_, err := s.conn.Exec(ctx, `
		UPDATE cdcrelay.head SET blocked = $3::jsonb || jsonb_build_object('note', $4::bigint) WHERE slot = (
			SELECT slot FROM cdcrelay.head WHERE slot = $1 AND coalesce((blocked->>'note')::bigint, 0) NOT IN (`+blockNotesSQL+`)
			FOR NO KEY UPDATE SKIP LOCKED)`, s.slot, s.lockID(), block, block.note())
	return err
}

// ShownBlock returns the problem of a blocked instance, or nil if there is no such instance. The Block is zero if the
// instance has not been able to describe it.
func (s *Store) ShownBlock(ctx context.Context) (*Block, error) {
	var block Block
	err := s.conn.QueryRow(ctx, `
		WITH shown (note) AS (`+blockNotesSQL+`)
		SELECT CASE WHEN (blocked->>'note')::bigint IN (SELECT note FROM shown) THEN blocked ELSE '{}' END
		FROM cdcrelay.head WHERE slot = $1 AND EXISTS (SELECT FROM shown)`, s.slot, s.lockID()).Scan(&block)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking for a blocked relay: %w", err)
	}
	return &block, nil
}
