package event

// TopicInstance tells a topic from the others that have had its name: those of other clusters, and those that were deleted
// before it was made.
type TopicInstance struct {
	Cluster string
	// ID is zero if it is not known. Brokers before Kafka 2.8 give topics no id.
	ID TopicID
}

// TopicID is the id that Kafka gives a topic when it creates it.
type TopicID [16]byte

// Differs reports whether the two are known to be different topics.
func (t TopicInstance) Differs(other TopicInstance) bool {
	return t.Cluster != "" && other.Cluster != "" && t.Cluster != other.Cluster ||
		t.ID != TopicID{} && other.ID != TopicID{} && t.ID != other.ID
}

// NoOffset is the offset of a record that a broker acknowledged as a duplicate, without saying where it has the first copy.
const NoOffset = -1

// Location is where Kafka has put a record. The zero value stands for a location that is not known.
type Location struct {
	// Instance is shared by the records of a topic, and never changes.
	Instance  *TopicInstance
	Offset    int64
	Partition int32
	// Recovered is set if an earlier process wrote the record, so that its offset may be below those acknowledged before it.
	// The ledger stores it only for a whole entry.
	Recovered bool
}

// Known reports whether at least the partition is known.
func (l Location) Known() bool { return l.Instance != nil }

// HasOffset reports whether the offset is known too.
func (l Location) HasOffset() bool { return l.Known() && l.Offset != NoOffset }
