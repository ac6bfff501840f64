package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// park stores copies of records in the dead-letter table. It uses COPY, which streams a row from where it lies in memory.
// An INSERT would first build two copies of it, and events are often parked because they are huge.
func (s *Store) park(ctx context.Context, records []*event.Record) (err error) {
	if len(records) == 0 {
		return nil
	}
	var oids map[event.Label]uint32
	if slices.ContainsFunc(records, func(record *event.Record) bool { return record.Layout.Table == 0 }) {
		if oids, err = s.tableOIDs(ctx); err != nil {
			return err
		}
	}
	data := newCopyData(s.conn.TypeMap(), len(records), func(data *copyData, i int) error {
		record := records[i]
		columns := record.Layout.Columns
		names, types := make([]string, len(columns)), make([]uint32, len(columns))
		for i, column := range columns {
			names[i], types[i] = column.Name, column.Type
		}
		var id *string
		if record.ID != "" {
			id = &record.ID
		}
		return data.addRow([]copyField{
			{pgtype.TextOID, s.slot}, {pgtype.Int4OID, record.Position.Epoch},
			{pgtype.Int8OID, int64(record.Position.LSN)}, // A pg_lsn has the binary form of a bigint.
			{pgtype.Int8OID, record.Position.Index}, {pgtype.TextOID, id}, {pgtype.TimestamptzOID, record.CommitTime},
			{pgtype.TextOID, string(record.Fault.Cause)}, {pgtype.TextOID, record.Fault.Detail}, {pgtype.TextOID, record.Topic},
			{pgtype.Int8OID, record.Size()}, {pgtype.TextArrayOID, names}, {pgtype.OIDArrayOID, types},
			{pgtype.Int4ArrayOID, record.Layout.Modifiers}, {pgtype.OIDOID, cmp.Or(record.Layout.Table, oids[record.Layout.Label])},
			{pgtype.TextOID, string(record.Layout.Label)}, {pgtype.Int8OID, int64(record.KeyHash)},
		}, record.Key, record.Values)
	})
	_, err = s.conn.PgConn().CopyFrom(ctx, data, `
		COPY cdcrelay.dead_letters (slot, epoch, lsn, index, event_id, committed_at, cause, detail, topic,
			size, column_names, column_types, column_modifiers, table_oid, table_label, key_hash, key, row_values) FROM STDIN (FORMAT binary)`)
	return err
}
