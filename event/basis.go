package event

// Basis is what a record's checksums depend on besides the row's values. Two checksums that differ
// show a changed row only if they were computed on the same basis.
type Basis struct {
	// Routing is a checksum of the routing settings and of the types of the columns that they use.
	// It is 0 where that is not known.
	Routing uint32
	// PayloadType is the OID of the payload column's type, or 0 where that is not known.
	PayloadType uint32
}

// Match says whether an outbox row is the event that the ledger lists under its id.
// The values are ordered from the least to the most certain agreement.
type Match int

const (
	// Changed rows hold something else than was published: the row was updated, or its id was reused.
	Changed Match = iota
	// Unknown rows cannot be compared, because the event was never sent or its payload column has another type now.
	Unknown
	// Same rows hold what was published.
	Same
)

// Receipt returns the line that the ledger keeps for the record.
func (r *Record) Receipt() Receipt {
	return Receipt{
		ID: r.ID, Position: r.Position, CommitTime: r.CommitTime, Topic: r.Topic,
		Checksum: r.Checksum, PayloadChecksum: r.PayloadChecksum, Basis: r.Basis, Placement: r.Placement(),
		KeyHash: r.KeyHash, Location: r.Location,
	}
}

// Lists reports whether the record has the receipt's checksum, and also its payload's where that does not cover the value.
func (r *Receipt) Lists(record *Record) bool {
	return r.Checksum == record.Checksum && (record.Subject == "" || r.PayloadChecksum == record.PayloadChecksum)
}

// Compare reports whether a record is the event that the receipt lists. The record must have been routed with the
// receipt's position and commit time. A change of settings changes the whole record, so after one only the payload is
// compared.
func (r *Receipt) Compare(record *Record) Match {
	switch {
	case r.Lists(record):
		return Same
	case r.Basis == record.Basis:
		return Changed
	case r.Basis.Routing == 0:
		return Unknown
	case r.PayloadChecksum == record.PayloadChecksum:
		return Same
	case r.Basis.PayloadType == record.Basis.PayloadType, record.Value == nil: // No change of type turns a value into NULL.
		return Changed
	}
	return Unknown
}
