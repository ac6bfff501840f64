package event

// Cause says why an event is parked. Its text is stored, and shown to operators.
type Cause string

const (
	// Held events have no fault of their own: an earlier event of their topic and key is parked.
	Held Cause = "held"

	// TooLarge events exceed what the topic or the broker accepts.
	TooLarge Cause = "too_large"
	// IllegalTopic events route to a name that Kafka does not allow, or that the relay must not write to.
	IllegalTopic Cause = "illegal_topic"
	// BadHeaders events have something other than a usable JSON object in their headers column.
	BadHeaders Cause = "bad_headers"
	// BadJSON events have unreadable JSON in a column from which a setting takes a member, or in a payload that is to be encoded.
	BadJSON Cause = "bad_json"
	// NoID events have a NULL or empty id.
	NoID Cause = "no_id"
	// MissingColumn events were inserted before a migration, and lack a column that routing cannot do without.
	MissingColumn Cause = "missing_column"
	// BadPartition events name a partition that their topic lacks.
	BadPartition Cause = "bad_partition"
	// BadTimestamp events have a timestamp of their own that Kafka does not take.
	BadTimestamp Cause = "bad_timestamp"
	// Invalid events failed the broker's validation, as one without a key does on a compacted topic.
	Invalid Cause = "invalid_record"
	// SchemaMismatch events have a payload that fits no version of their subject.
	SchemaMismatch Cause = "schema_mismatch"
	// IllegalSubject events give --subject a NULL, or a name that the relay does not ask a registry for.
	IllegalSubject Cause = "illegal_subject"

	// SubjectMissing events have a subject that the schema registry lacks.
	SubjectMissing Cause = "subject_missing"
	// BadSchema events have a subject whose latest version the relay cannot use.
	BadSchema Cause = "bad_schema"

	// TopicMissing events route to a topic that does not exist and that the broker does not create.
	TopicMissing Cause = "topic_missing"
	// TopicDenied events route to a topic that the relay is not authorised to write to.
	TopicDenied Cause = "topic_denied"
	// TooManyTopics events route to one topic more than the relay writes to at a time.
	TooManyTopics Cause = "too_many_topics"
)

// OfTopic reports whether every event of the topic would fail alike until the topic is fixed.
func (c Cause) OfTopic() bool {
	return c == TopicMissing || c == TopicDenied || c == TooManyTopics
}

// OfSubject reports whether every event of the subject would fail alike until the subject is fixed.
func (c Cause) OfSubject() bool { return c == SubjectMissing || c == BadSchema }

// Fault is a reason why an event cannot be published that retrying will not cure.
type Fault struct {
	Cause Cause
	// Detail tells an operator what is wrong and how to fix it. It never quotes a payload or a key.
	Detail string
}

func (f *Fault) Error() string {
	return string(f.Cause) + ": " + f.Detail
}
