package erase

import (
	"bytes"
	"math/big"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// key is the key that is being erased.
type key struct {
	// text is as Postgres prints the key today, and typed is as the operator gave it.
	text, typed string
	// baseType is that of the key column today, or "" if the table is gone.
	baseType string
}

// hashes are those under which the ledger may list the key's events. The key may have been written as it was typed, before
// the column got a type that prints it differently.
func (k key) hashes() []event.KeyHash {
	return []event.KeyHash{event.HashKey([]byte(k.text)), event.HashKey([]byte(k.typed))}
}

// matches reports whether a stored row's key is this one. A row from when the column was text counts if its key would have
// become this one with the change of type.
func (k key) matches(stored []byte, storedType uint32) bool {
	if string(stored) == k.text || string(stored) == k.typed {
		return true
	}
	switch k.baseType {
	case "uuid":
		return storedType != pgtype.UUIDOID && bytes.EqualFold(uuidDigits(stored), uuidDigits([]byte(k.text)))
	case "smallint", "integer", "bigint":
		if storedType == pgtype.Int2OID || storedType == pgtype.Int4OID || storedType == pgtype.Int8OID {
			return false
		}
		number, ok := new(big.Int).SetString(string(bytes.TrimSpace(stored)), 10)
		return ok && number.String() == k.text
	}
	return false
}

// uuidDigits takes away what Postgres allows around and between the digits of a UUID.
func uuidDigits(text []byte) []byte {
	return bytes.ReplaceAll(bytes.Trim(text, "{} "), []byte("-"), nil)
}
