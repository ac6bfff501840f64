package route

import (
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// tooLarge returns the fault of a column that no record can hold, or nil. Such a value is not converted, since that would
// take as much memory again for nothing.
func (f *field) tooLarge(values [][]byte) *event.Fault {
	size := len(f.text(values))
	if size <= event.MaxRecordBytes {
		return nil
	}
	if f.Type == pgtype.ByteaOID {
		if size = (size - len(`\x`)) / 2; size <= event.MaxRecordBytes {
			return nil
		}
	}
	return f.fault(event.TooLarge, fmt.Sprintf(
		"holds %d bytes, and a record holds at most %d; discard it, and have the service send a reference to the data", size, event.MaxRecordBytes))
}

// derivedBytes computes Record.Derived. The values are the row's, and then its members.
func derivedBytes(record *event.Record, columns *binding, values [][]byte) int {
	size := len(record.ID) + unshared(record.Key, columns.key.text(values)) + unshared(record.Value, columns.payload.text(values))
	for _, member := range values[len(record.Values):] {
		size += cap(member)
	}
	// The row's own headers are copied into a buffer of their document's size.
	size += len(columns.headers.text(values))
	if columns.hasExtras {
		for _, header := range record.Headers {
			size += len(header.Value)
		}
	}
	return size
}

// unshared is the memory that a field of a record takes, unless it is the column's own bytes.
func unshared(written, column []byte) int {
	if len(written) > 0 && len(column) > 0 && &written[0] == &column[0] {
		return 0
	}
	return cap(written)
}
