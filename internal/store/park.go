package store

import (
	"context"
	"encoding/binary"
	"net"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// park stores copies of records in the dead-letter table. It uses COPY, which streams a row from where it lies in memory.
// An INSERT would first build two copies of it, and events are often parked because they are huge.
func (s *Store) park(ctx context.Context, records []*event.Record) error {
	if len(records) == 0 {
		return nil
	}
	var oids map[event.Label]uint32
	data := newCopyData(s.conn.TypeMap())
	for _, record := range records {
		columns := record.Layout.Columns
		names, types := make([]string, len(columns)), make([]uint32, len(columns))
		for i, column := range columns {
			names[i], types[i] = column.Name, column.Type
		}
		var id *string
		if record.ID != "" {
			id = &record.ID
		}
		table := record.Layout.Table
		if table == 0 {
			if oids == nil {
				var err error
				if oids, err = s.tableOIDs(ctx); err != nil {
					return err
				}
			}
			table = oids[record.Layout.Label]
		}
		fields := []copyField{
			{pgtype.TextOID, s.slot}, {pgtype.Int4OID, record.Position.Epoch},
			{pgtype.Int8OID, int64(record.Position.LSN)}, // A pg_lsn has the binary form of a bigint.
			{pgtype.Int8OID, record.Position.Index}, {pgtype.TextOID, id}, {pgtype.TimestamptzOID, record.CommitTime},
			{pgtype.TextOID, string(record.Fault.Cause)}, {pgtype.TextOID, record.Fault.Detail}, {pgtype.TextOID, record.Topic},
			{pgtype.Int8OID, record.Size()}, {pgtype.TextArrayOID, names}, {pgtype.OIDArrayOID, types},
			{pgtype.Int4ArrayOID, record.Layout.Modifiers}, {pgtype.OIDOID, table},
			{pgtype.TextOID, string(record.Layout.Label)}, {pgtype.Int8OID, int64(record.KeyHash)},
		}
		if err := data.addRow(fields, record.Key, record.Values); err != nil {
			return err
		}
	}
	_, err := s.conn.PgConn().CopyFrom(ctx, data.finish(), `
		COPY cdcrelay.dead_letters (slot, epoch, lsn, index, event_id, committed_at, cause, detail, topic,
			size, column_names, column_types, column_modifiers, table_oid, table_label, key_hash, key, row_values) FROM STDIN (FORMAT binary)`)
	return err
}

// copyField is a value for pgx to encode, with the OID of its column's type.
type copyField struct {
	oid   uint32
	value any
}

// copyData builds the input of a binary COPY. It refers to large values, and copies only the small ones.
type copyData struct {
	types  *pgtype.Map
	pieces net.Buffers
	// open is the piece that follows the others.
	open []byte
}

func newCopyData(types *pgtype.Map) *copyData {
	const signatureAndFlags = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	return &copyData{types: types, open: []byte(signatureAndFlags)}
}

func (d *copyData) addInts(numbers ...int) {
	for _, number := range numbers {
		d.open = binary.BigEndian.AppendUint32(d.open, uint32(number))
	}
}

// addBytes adds a value after its length. nil is NULL.
func (d *copyData) addBytes(value []byte) {
	const null, large = -1, 4 << 10
	if value == nil {
		d.addInts(null)
		return
	}
	if d.addInts(len(value)); len(value) < large {
		d.open = append(d.open, value...)
		return
	}
	d.pieces, d.open = append(d.pieces, d.open, value), nil
}

// addRow adds a row of the fields, a bytea and an array of bytea.
func (d *copyData) addRow(fields []copyField, single []byte, array [][]byte) error {
	d.open = binary.BigEndian.AppendUint16(d.open, uint16(len(fields)+2))
	for _, field := range fields {
		encoded, err := d.types.Encode(field.oid, pgtype.BinaryFormatCode, field.value, []byte{})
		if err != nil {
			return err
		}
		d.addBytes(encoded)
	}
	d.addBytes(single)

	const dimensions, mayHaveNulls, lowerBound, headerSize, lengthSize = 1, 1, 1, 20, 4
	size := headerSize
	for _, element := range array {
		size += lengthSize + len(element)
	}
	d.addInts(size, dimensions, mayHaveNulls, pgtype.ByteaOID, len(array), lowerBound)
	for _, element := range array {
		d.addBytes(element)
	}
	return nil
}

func (d *copyData) finish() *net.Buffers {
	const trailer = "\xff\xff"
	d.pieces = append(d.pieces, append(d.open, trailer...))
	return &d.pieces
}
