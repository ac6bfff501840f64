package store

import (
	"encoding/binary"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgtype"
)

// copyField is a value for pgx to encode, with the OID of its column's type.
type copyField struct {
	oid   uint32
	value any
}

// copyData is the input of a binary COPY. It builds the rows as they are read, so that a batch is never in memory twice.
// It refers to large values, and copies only the small ones.
type copyData struct {
	types *pgtype.Map
	// build adds the row with a number. next is the first that has not been built, and rows is how many there are.
	build      func(data *copyData, row int) error
	next, rows int

	// pieces are ready to be read, and open is the piece that follows them.
	pieces net.Buffers
	open   []byte
	// encoded is room for a field. It is smaller than any value that addBytes refers to.
	encoded []byte
}

func newCopyData(types *pgtype.Map, rows int, build func(data *copyData, row int) error) *copyData {
	const signatureAndFlags = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	return &copyData{types: types, build: build, rows: rows, pieces: net.Buffers{[]byte(signatureAndFlags)}, encoded: make([]byte, 0, 1<<10)}
}

func (d *copyData) Read(into []byte) (int, error) {
	const trailer = "\xff\xff"
	if len(d.pieces) == 0 {
		if d.next == d.rows {
			return 0, io.EOF
		}
		for d.open = d.open[:0]; d.next < d.rows && len(d.pieces) == 0 && len(d.open) < len(into); d.next++ {
			if err := d.build(d, d.next); err != nil {
				return 0, err
			}
		}
		if d.next == d.rows {
			d.open = append(d.open, trailer...)
		}
		d.pieces = append(d.pieces, d.open)
	}
	n, _ := d.pieces.Read(into) // Its only error is the end of the pieces.
	return n, nil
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
		encoded, err := d.types.Encode(field.oid, pgtype.BinaryFormatCode, field.value, d.encoded)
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
