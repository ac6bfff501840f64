package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// Resent is the record that now stands for a published event, which Kafka had lost.
type Resent struct {
	Topic    string
	Location event.Location
	Checksum uint32
}

// Relocate points the lines at these positions, in the entries from firstSeq to lastSeq, at their new records. It needs no
// claim, and may run beside cleanup. It fails without the right to write even if there is nothing to change.
func (s *Store) Relocate(ctx context.Context, firstSeq, lastSeq int64, resent map[event.Position]Resent) error {
	// Lines move only from the first table to the second, so none is missed in this order.
	for _, table := range []string{"cdcrelay.ledger", "cdcrelay.retired"} {
		for {
			err := s.atomically(ctx, func() error { return s.relocateIn(ctx, table, firstSeq, lastSeq, resent) })
			if err == nil {
				break
			}
			// Cleanup locks entries in another order.
			if answer, ok := errors.AsType[*pgconn.PgError](err); !ok || answer.Code != pgerrcode.DeadlockDetected {
				return fmt.Errorf("recording the new offsets: %w", err)
			}
		}
	}
	return nil
}

func (s *Store) relocateIn(ctx context.Context, table string, firstSeq, lastSeq int64, resent map[event.Position]Resent) error {
	var (
		entry   entryArrays
		address pgtype.TID
		updates pgx.Batch
	)
	rows, _ := s.conn.Query(ctx, "SELECT "+entryArraysSQL+", ctid FROM "+table+
		" WHERE slot = $1 AND seq BETWEEN $2 AND $3 AND outcome = 'published' ORDER BY seq FOR UPDATE", s.slot, firstSeq, lastSeq)
	_, err := pgx.ForEachRow(rows, append(entry.targets(), &address), func() error {
		entry.scanned()
		var (
			topics                              topicList
			topicNumbers, partitions, checksums []int32
			offsets                             []int64
			changed                             bool
		)
		for i := range entry.Len() {
			line := entry.receipt(i)
			if now, found := resent[line.Position]; found {
				line.Topic, line.Location, line.Checksum, changed = now.Topic, now.Location, now.Checksum, true
			}
			partition, offset := storedLocation(line.Location)
			topicNumbers, checksums = append(topicNumbers, topics.number(line.Topic, line.Location)), append(checksums, int32(line.Checksum))
			partitions, offsets = append(partitions, partition), append(offsets, offset)
		}
		if changed {
			updates.Queue("UPDATE "+table+` SET (topics, topic_clusters, topic_ids, topic_numbers, partitions, offsets, checksums, out_of_order)
				= ($2, $3, $4, $5, $6, $7, $8, true) WHERE ctid = $1`,
				address, topics.names, topics.clusters, topics.ids, topicNumbers, partitions, offsets, checksums)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.conn.SendBatch(ctx, &updates).Close()
}
