package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// encodedArray is an array of one dimension without NULLs, in Postgres's binary format. The ledger's arrays are written
// this way because pgx allocates for each element, and for each event that came to a quarter of all that the relay allocated.
type encodedArray []byte

// postgresEpoch is 2000-01-01 UTC in Unix microseconds. The binary format counts from there.
const postgresEpoch = 946_684_800_000_000

// newArray starts an array of count elements, whose values take size bytes in all. Exactly that many must be added.
func newArray(elementType uint32, count, size int) encodedArray {
	const dimensions, hasNulls, lowerBound = 1, 0, 1
	header := [...]uint32{dimensions, hasNulls, elementType, uint32(count), lowerBound}
	array := make(encodedArray, 0, 4*(len(header)+count)+size)
	for _, field := range header {
		array = binary.BigEndian.AppendUint32(array, field)
	}
	return array
}

func newInt4Array(count int) encodedArray { return newArray(pgtype.Int4OID, count, 4*count) }
func newInt8Array(count int) encodedArray { return newArray(pgtype.Int8OID, count, 8*count) }
func newTimeArray(count int) encodedArray { return newArray(pgtype.TimestamptzOID, count, 8*count) }

func (a *encodedArray) addInt4(value int32) {
	*a = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(*a, 4), uint32(value))
}

func (a *encodedArray) addInt8(value int64) {
	*a = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(*a, 8), uint64(value))
}

func (a *encodedArray) addTime(value time.Time) { a.addInt8(value.UnixMicro() - postgresEpoch) }

func (a *encodedArray) addText(value string) {
	*a = append(binary.BigEndian.AppendUint32(*a, uint32(len(value))), value...)
}

// reservation is a message of no bytes, which makes room for that many in pgx's write buffer. The buffer would otherwise grow
// with each argument, and leave three times the statement's size as garbage.
type reservation int

// bindFraming is more than the protocol adds to a statement's arguments.
const bindFraming = 1024

func (r reservation) Encode(buffer []byte) ([]byte, error) { return slices.Grow(buffer, int(r)), nil }
func (reservation) Decode([]byte) error                    { return errors.ErrUnsupported }
func (reservation) Frontend()                              {}

// execWithArrays is Exec for a statement of which some arguments are encodedArrays. pgx encodes the others.
func (s *Store) execWithArrays(ctx context.Context, sql string, named pgx.StrictNamedArgs) error {
	sql, args, err := named.RewriteQuery(ctx, s.conn, sql, nil)
	if err != nil {
		return err
	}
	statement, err := s.conn.Prepare(ctx, sql, sql)
	if err != nil {
		return err
	}
	values, formats := make([][]byte, len(args)), make([]int16, len(args))
	size := 0
	for i, arg := range args {
		if array, ok := arg.(encodedArray); ok {
			values[i], formats[i] = array, pgtype.BinaryFormatCode
		} else if values[i], err = s.conn.TypeMap().Encode(statement.ParamOIDs[i], pgtype.TextFormatCode, arg, []byte{}); err != nil {
			return fmt.Errorf("encoding argument %d: %w", i+1, err)
		}
		size += len(values[i])
	}
	s.conn.PgConn().Frontend().Send(reservation(size + bindFraming))
	_, err = s.conn.PgConn().ExecPrepared(ctx, statement.Name, values, formats, nil).Close()
	return err
}
