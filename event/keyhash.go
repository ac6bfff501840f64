package event

import (
	"crypto/sha256"
	"encoding/binary"
)

// KeyHash lets the ledger find the events of a key without storing the key. It is the first 64 bits of the SHA-256 of the
// key's text in the row, so it does not depend on --key-format. The hash is a cryptographic one because keys often come from a
// service's users, who must not be able to choose a key that is taken for somebody else's.
type KeyHash int64

// NoKeyHash stands for a NULL key, and for a key that was not recorded.
const NoKeyHash KeyHash = 0

// HashKey hashes a key as Postgres prints it, or nil for NULL. The ledger stores the result, so it must never change.
func HashKey(text []byte) KeyHash {
	if text == nil {
		return NoKeyHash
	}
	sum := sha256.Sum256(text)
	return KeyHash(binary.BigEndian.Uint64(sum[:]))
}
