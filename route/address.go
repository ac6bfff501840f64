package route

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route/connectfmt"
)

// latestTimestamp is the latest time that sarama can send, because it counts in nanoseconds.
var latestTimestamp = time.Unix(0, math.MaxInt64)

func (b *binding) checkPartitionAndTimestamp() error {
	return cmp.Or(
		b.partition.requireType("--partition-column", "an integer", pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID),
		b.timestamp.requireType("--timestamp-column", "a timestamp or timestamptz", pgtype.TimestampOID, pgtype.TimestamptzOID))
}

func (f field) requireType(flag, wanted string, types ...uint32) error {
	if f.index < 0 || slices.Contains(types, f.Type) {
		return nil
	}
	return problem.New(problem.Setup, "the column %s, which %s names, is not %s", sqltext.Identifier(f.Name), flag, wanted).
		WithFix("set %s to such a column, or leave it out", flag)
}

func (b *binding) partitionOf(values [][]byte) (*int32, *event.Fault) {
	text := b.partition.text(values)
	if text == nil {
		return nil, nil
	}
	number, err := strconv.ParseUint(string(text), 10, 31)
	if err != nil {
		// No topic has this partition, so the parked event holds back no event that names a real one.
		return new(int32(math.MaxInt32)), b.partition.fault(event.BadPartition,
			"is negative or too large for a partition; insert the event again with another, and discard this one")
	}
	return new(int32(number)), nil
}

func (b *binding) timestampOf(values [][]byte) (*time.Time, *event.Fault) {
	text := b.timestamp.text(values)
	if text == nil {
		return nil, nil
	}
	at, ok := connectfmt.ParseTime(text)
	if !ok || at.Unix() < 0 || at.After(latestTimestamp) {
		return nil, b.timestamp.fault(event.BadTimestamp,
			"is not between 1970 and 2262; insert the event again with another time, and discard this one")
	}
	return new(at.Truncate(time.Millisecond)), nil
}
