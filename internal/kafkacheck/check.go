// Package kafkacheck holds the ledger against Kafka's topics.
//
// A Checker reads back the record at each event's offset, for `verify --kafka` and `replay --only-missing`. A Watch runs
// beside the relay and reads no records: it notices a topic that was made anew, or whose offsets went back.
package kafkacheck

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/internal/timescale"
	"cdcrelay/publish/kafka"
)

// Finding is what the check has found out about one published event.
type Finding string

// Present is the only finding that proves anything good: the record at the event's offset is that event.
const Present Finding = "present"

// These events are gone because the topic's settings say so.
const (
	Retention  Finding = "retention"
	Compaction Finding = "compaction"
)

// These events are lost.
const (
	TopicDeleted  Finding = "topic_deleted"
	TopicReplaced Finding = "topic_replaced"
	OtherCluster  Finding = "other_cluster"
	Truncated     Finding = "truncated"
	OtherContent  Finding = "other_content"
)

// Of these events, nothing is known.
const (
	NoOffset        Finding = "no_offset"
	OpenTransaction Finding = "open_transaction"
	Denied          Finding = "denied"
	Unreadable      Finding = "unreadable"
)

var explanations = map[Finding]string{
	Retention:       "deleted from the start of the log, as retention does",
	Compaction:      "removed by compaction",
	TopicDeleted:    "the topic has been deleted",
	TopicReplaced:   "the topic has been deleted and made anew",
	OtherCluster:    "the topic was in the Kafka cluster that the relay used before",
	Truncated:       "the log has been cut short, as by an unclean election",
	OtherContent:    "something else is at the offset, as after a log was cut short and written again",
	NoOffset:        "the ledger has no offset: published before the upgrade, or acknowledged only as a duplicate",
	OpenTransaction: "behind a Kafka transaction that is still open",
	Denied:          "Kafka's ACLs do not allow the topic to be read",
	Unreadable:      "the partition could not be read",
}

// Explain puts a finding other than Present into words.
func (f Finding) Explain() string { return explanations[f] }

// Lost reports whether Kafka lacks the event although it acknowledged it, and no setting of the topic explains that.
func (f Finding) Lost() bool {
	return f == TopicDeleted || f == TopicReplaced || f == OtherCluster || f == Truncated || f == OtherContent
}

// Expired reports whether retention or compaction has removed the event's offset.
func (f Finding) Expired() bool { return f == Retention || f == Compaction }

// ReplayHeader is the header that a replay adds, as the last, to each record that it sends.
const ReplayHeader = "replay"

const (
	retryPause = time.Second
	// transactionPatience is far more than the markers of a committed transaction take to arrive.
	transactionPatience = 3 * time.Second
)

// readPatience allows for the election of a leader.
var readPatience = timescale.Of(30 * time.Second)

// Checker reads events back from Kafka. Only one goroutine may use it.
type Checker struct {
	reader *kafka.Reader
	// instances has all the topics that the ledger has recorded under each name.
	instances map[string][]event.TopicInstance
	// reported has the findings of the losses that the relay reports, by topic.
	reported  map[string]Finding
	checksums event.Checksummer
	// believed has the findings that have lasted through their wait, so that later events need not wait again.
	believed map[partitionFinding]bool
	// lastError is why the last partition was Unreadable.
	lastError error
}

type partitionFinding struct {
	topic     string
	partition int32
	finding   Finding
}

// NewChecker returns a Checker for this ledger's events, in the cluster that the options name. It does not keep the Store.
func NewChecker(ctx context.Context, ledger *store.Store, options kafka.Options) (*Checker, error) {
	instances, err := ledger.TopicInstances(ctx)
	if err != nil {
		return nil, err
	}
	// The losses are read second, because the relay saves one in the transaction in which it forgets the topic's old id.
	losses, err := ledger.Losses(ctx)
	if err != nil {
		return nil, err
	}
	reported := map[string]Finding{}
	for _, loss := range losses {
		reported[loss.Topic] = Finding(loss.Finding)
	}
	reader, err := kafka.NewReader(options)
	return &Checker{reader: reader, instances: instances, reported: reported, believed: map[partitionFinding]bool{}}, err
}

// Close ends the connections to Kafka.
func (c *Checker) Close() { c.reader.Close() }

// Check returns a finding for each published event. The receipts must have been read from the ledger before the call, so
// that Kafka had acknowledged all of them by the time that it is asked.
//
// A loss is believed only once it has been found twice, with a pause and with another broker's metadata in between, because
// a broker that lags may not know a new topic yet. A partition that cannot be read is tried for a while.
func (c *Checker) Check(ctx context.Context, receipts []event.Receipt) ([]Finding, error) {
	findings, open := make([]Finding, len(receipts)), make([]int, len(receipts))
	for i := range open {
		open[i] = i
	}
	for began := time.Now(); ; {
		earlier := slices.Clone(findings)
		err := c.look(ctx, receipts, open, findings)
		waited := time.Since(began)
		if _, needsPerson := errors.AsType[*problem.Error](err); needsPerson || ctx.Err() != nil || err != nil && waited >= readPatience {
			return nil, errors.Join(err, ctx.Err())
		}
		if err == nil {
			open = slices.DeleteFunc(open, func(i int) bool { return c.isFinal(&receipts[i], findings[i], earlier[i], waited) })
		}
		if len(open) == 0 {
			return findings, nil
		}
		c.reader.AskAnotherBroker()
		if err := poll.Sleep(ctx, retryPause); err != nil {
			return nil, err
		}
	}
}

func (c *Checker) isFinal(receipt *event.Receipt, finding, earlier Finding, waited time.Duration) bool {
	var lasted bool
	switch {
	case finding.Lost():
		lasted = earlier.Lost()
	case finding == OpenTransaction:
		lasted = waited >= transactionPatience
	case finding == Unreadable:
		lasted = waited >= readPatience
	default:
		return true
	}
	key := partitionFinding{receipt.Topic, receipt.Location.Partition, finding}
	if lasted {
		c.believed[key] = true
	}
	return c.believed[key]
}

// look asks Kafka once about the receipts at the open indexes, and sets their findings.
func (c *Checker) look(ctx context.Context, receipts []event.Receipt, open []int, findings []Finding) error {
	topics := map[string]bool{}
	for _, i := range open {
		topics[receipts[i].Topic] = true
	}
	logs, err := c.reader.Logs(ctx, slices.Collect(maps.Keys(topics)))
	if err != nil {
		return err
	}
	var addresses []kafka.Address
	var addressed []int
	for _, i := range open {
		receipt := &receipts[i]
		if at := receipt.Location; at.HasOffset() {
			addresses, addressed = append(addresses, kafka.Address{Topic: receipt.Topic, Partition: at.Partition, Offset: at.Offset}), append(addressed, i)
		} else {
			findings[i] = c.judgeWithoutOffset(receipt, logs[receipt.Topic])
		}
	}
	c.reader.ReadAt(ctx, logs, addresses, func(n int, content kafka.Content) {
		receipt := &receipts[addressed[n]]
		findings[addressed[n]] = c.judge(receipt, logs[receipt.Topic], content)
	})
	return nil
}

// judge goes by the record before it goes by the topic's id. The ledger can have the old id for the first events that went
// into a new topic, and a copy of a cluster can have every record at its old offset.
func (c *Checker) judge(receipt *event.Receipt, log *kafka.TopicLog, content kafka.Content) Finding {
	switch {
	case content.Holding == kafka.CommittedRecord && c.isEvent(receipt, content.Record):
		return Present
	case errors.Is(content.Err, kafka.ErrDenied):
		return Denied
	case content.Holding == kafka.Unreadable:
		c.lastError = content.Err
		return Unreadable
	case content.Holding == kafka.Unstable:
		return OpenTransaction
	}
	if gone := topicGone(*receipt.Location.Instance, log); gone != "" {
		return gone
	}
	switch content.Holding {
	case kafka.BeforeStart:
		return Retention
	case kafka.Gap:
		return Compaction
	case kafka.BeyondEnd:
		return Truncated
	case kafka.AbortedRecord:
		// The ledger lists only committed events, so if this is the event, the log was cut between it and its commit.
		if c.isEvent(receipt, content.Record) {
			return Truncated
		}
	default:
	}
	return OtherContent
}

// judgeWithoutOffset can still tell that an event has gone with its whole topic. An event from before the upgrade has no
// topic id, but is older than every event that has one, and than every loss that the relay has reported.
func (c *Checker) judgeWithoutOffset(receipt *event.Receipt, log *kafka.TopicLog) Finding {
	instances := c.instances[receipt.Topic]
	if receipt.Location.Known() {
		instances = []event.TopicInstance{*receipt.Location.Instance}
	}
	for _, instance := range instances {
		if gone := topicGone(instance, log); gone != "" {
			return gone
		}
	}
	if log.Missing {
		return TopicDeleted
	}
	if reported := c.reported[receipt.Topic]; !receipt.Location.Known() && log.Err == nil {
		switch reported {
		case TopicDeleted, TopicReplaced:
			return TopicReplaced
		case OtherCluster:
			return OtherCluster
		default:
		}
	}
	return NoOffset
}

// topicGone says why the topic that Kafka has under the name is not the one that took an event, or is "" if it may be.
func topicGone(took event.TopicInstance, log *kafka.TopicLog) Finding {
	switch {
	case log.Err != nil:
		return ""
	case log.Instance.Differs(event.TopicInstance{Cluster: took.Cluster}):
		return OtherCluster
	case log.Missing:
		return TopicDeleted
	case log.Instance.Differs(took):
		return TopicReplaced
	}
	return ""
}

// isEvent reports whether the record is the receipt's event, as the relay or a replay sent it.
func (c *Checker) isEvent(receipt *event.Receipt, record *event.Record) bool {
	if c.hasChecksum(record, receipt.Checksum) {
		return true
	}
	last := len(record.Headers) - 1
	if last < 0 || string(record.Headers[last].Key) != ReplayHeader {
		return false
	}
	unmarked := *record
	unmarked.Headers = record.Headers[:last]
	return c.hasChecksum(&unmarked, receipt.Checksum)
}

// hasChecksum tries both kinds of checksum, since the ledger does not say which events the relay has encoded itself.
func (c *Checker) hasChecksum(record *event.Record, checksum uint32) bool {
	return c.checksums.Sum(record) == checksum || record.LooksEncoded() && c.checksums.SumEncoded(record) == checksum
}
