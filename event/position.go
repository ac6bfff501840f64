package event

import (
	"cmp"
	"database/sql/driver"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// LSN is a place in Postgres's write-ahead log.
type LSN uint64

// String prints the LSN as Postgres does.
func (l LSN) String() string {
	return string(l.Append(nil))
}

// Append appends what String returns. It does not allocate, because every record has an LSN in its headers.
func (l LSN) Append(text []byte) []byte {
	start := len(text)
	text = append(strconv.AppendUint(text, uint64(l>>32), 16), '/')
	text = strconv.AppendUint(text, uint64(uint32(l)), 16)
	for i := start; i < len(text); i++ {
		if text[i] >= 'a' {
			text[i] -= 'a' - 'A'
		}
	}
	return text
}

// MarshalText makes logs and JSON output use the Postgres spelling too.
func (l LSN) MarshalText() ([]byte, error) {
	return l.Append(nil), nil
}

// UnmarshalText reads what MarshalText wrote.
func (l *LSN) UnmarshalText(text []byte) (err error) {
	*l, err = ParseLSN(string(text))
	return err
}

// ParseLSN reads the Postgres spelling, in either letter case.
func ParseLSN(text string) (LSN, error) {
	upper, lower, _ := strings.Cut(strings.TrimSpace(text), "/")
	high, highErr := strconv.ParseUint(upper, 16, 32)
	low, lowErr := strconv.ParseUint(lower, 16, 32)
	if highErr != nil || lowErr != nil {
		return 0, fmt.Errorf("%q is not an LSN such as 16/B374D848", text)
	}
	return LSN(high<<32 | low), nil
}

// Value lets an LSN be the argument for a pg_lsn.
func (l LSN) Value() (driver.Value, error) {
	return l.String(), nil
}

// Scan reads a pg_lsn. NULL is 0, which Postgres never uses as a position.
func (l *LSN) Scan(source any) (err error) {
	switch text := source.(type) {
	case nil:
		*l = 0
	case string:
		*l, err = ParseLSN(text)
	default:
		err = fmt.Errorf("cannot read an LSN from a %T", source)
	}
	return err
}

// Position names one event and orders it among all others of its relay.
// A row's own LSN cannot: COPY gives many rows one LSN, and overlapping transactions interleave.
type Position struct {
	// LSN is where the transaction's commit record starts.
	LSN LSN
	// Index counts the outbox inserts of that transaction from 0.
	Index uint32
	// Epoch rises when the database's LSNs start over, as they do after a restore.
	Epoch uint32
}

// Compare orders positions by commit.
func (p Position) Compare(other Position) int {
	if p.Epoch != other.Epoch {
		return cmp.Compare(p.Epoch, other.Epoch)
	}
	if p.LSN != other.LSN {
		return cmp.Compare(p.LSN, other.LSN)
	}
	return cmp.Compare(p.Index, other.Index)
}

// Before reports whether p committed ahead of other.
func (p Position) Before(other Position) bool {
	return p.Compare(other) < 0
}

// FromTable reports whether the event was read from the outbox table and not from the stream. Such an event gets an LSN
// one below the start of a WAL record. WAL records start at even LSNs, so an odd one cannot be a commit's.
func (p Position) FromTable() bool {
	return p.LSN%2 == 1
}

// Successor is the lowest position after p.
func (p Position) Successor() Position {
	p.Index++
	return p
}

// PositionParts says which of its optional parts the text of a position has. The whole syntax is epoch:LSN#index.
type PositionParts struct{ Epoch, Index bool }

// String prints the position as operators see and type it. It leaves out the epoch 0, which most relays never leave.
func (p Position) String() string {
	return p.Text(PositionParts{Epoch: p.Epoch > 0, Index: true})
}

// Text prints the LSN and the given parts.
func (p Position) Text(parts PositionParts) string {
	text := p.LSN.String()
	if parts.Epoch {
		text = fmt.Sprintf("%d:%s", p.Epoch, text)
	}
	if parts.Index {
		text = fmt.Sprintf("%s#%d", text, p.Index)
	}
	return text
}

var positionSyntax = regexp.MustCompile(`^(?:(\d+):)?([[:xdigit:]]+/[[:xdigit:]]+)(?:#(\d+))?$`)

// ParsePosition reads what Text prints. A part that is left out is 0.
// As in strconv, the error is strconv.ErrSyntax, or strconv.ErrRange if a number is too large.
func ParsePosition(text string) (Position, PositionParts, error) {
	match := positionSyntax.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return Position{}, PositionParts{}, strconv.ErrSyntax
	}
	epoch, epochErr := strconv.ParseUint("0"+match[1], 10, 31) // Postgres stores it as a signed integer.
	lsn, lsnErr := ParseLSN(match[2])
	index, indexErr := strconv.ParseUint("0"+match[3], 10, 32)
	if epochErr != nil || lsnErr != nil || indexErr != nil {
		return Position{}, PositionParts{}, strconv.ErrRange
	}
	return Position{Epoch: uint32(epoch), LSN: lsn, Index: uint32(index)}, PositionParts{Epoch: match[1] != "", Index: match[3] != ""}, nil
}
