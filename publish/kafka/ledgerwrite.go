package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// minLedgerMessageBytes is the lowest max.message.bytes under which the ledger topic takes a topic entry for one event,
// with room for a long id.
const minLedgerMessageBytes = 1024

// ledgerTooSmall is the problem of a ledger topic whose size limit is too low. The detail says how that shows.
func ledgerTooSmall(topic, detail string) *problem.Error {
	return problem.New(problem.Setup, "the ledger topic %s %s", topic, detail).
		WithFix("kafka-configs.sh --bootstrap-server <broker> --alter --topic %s --add-config max.message.bytes=1048588", topic)
}

// ledgerBatch is one batch for the ledger topic: topic entries first, and then tombstones.
type ledgerBatch struct {
	writes []*sarama.Record
	// keys are those of the topic entries, and events is how many events these list.
	keys                      publish.TopicEntries
	events, tombstones, bytes int
}

// newLedgerBatch covers as many of the records and tombstones as fit in about byteLimit, and at least one.
func newLedgerBatch(records []*event.Record, tombstones publish.TopicEntries, byteLimit int) *ledgerBatch {
	b := &ledgerBatch{}
	for b.events < len(records) {
		value, count := encodeEntry(records[b.events:], byteLimit)
		key := rand.Text()
		if !b.add(key, value, byteLimit) {
			return b
		}
		b.keys, b.events = append(b.keys, key), b.events+count
	}
	for b.tombstones < len(tombstones) && b.add(tombstones[b.tombstones], nil, byteLimit) {
		b.tombstones++
	}
	return b
}

func (b *ledgerBatch) add(key string, value []byte, byteLimit int) bool {
	const recordFraming = 32
	size := recordFraming + len(key) + len(value)
	if len(b.writes) > 0 && b.bytes+size > byteLimit {
		return false
	}
	b.writes = append(b.writes, &sarama.Record{OffsetDelta: int64(len(b.writes)), Key: []byte(key), Value: value})
	b.bytes += size
	return true
}

// writeLedgerTopic writes topic entries for the records, and then the tombstones. It returns the keys of the topic entries
// that it has written, even with an error.
func (c *txnClient) writeLedgerTopic(
	ctx context.Context, records []*event.Record, tombstones publish.TopicEntries,
) (keys publish.TopicEntries, _ error) {
	for len(records)+len(tombstones) > 0 {
		b := newLedgerBatch(records, tombstones, c.ledgerLimit.bytes)
		switch err := c.writeLedgerBatch(ctx, b); {
		case err == nil:
			c.ledgerLimit.grow(b.bytes, time.Now())
			keys, records, tombstones = append(keys, b.keys...), records[b.events:], tombstones[b.tombstones:]
		case errors.Is(err, sarama.ErrMessageSizeTooLarge), errors.Is(err, sarama.ErrMessageSetSizeTooLarge):
			// This was the batch's only try, so its sequence numbers are unused and the transaction can go on.
			if b.events+b.tombstones == 1 {
				return keys, ledgerTooSmall(c.Transactions.Topic, fmt.Sprintf("does not take a record of %d bytes", b.bytes))
			}
			c.ledgerLimit.shrink(min(b.bytes, c.ledgerLimit.bytes))
			c.ledgerLimit.heldUntil = time.Now().Add(c.timing.hold)
		case isHangUp(err), errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, sarama.ErrRequestTimedOut):
			// The limit is held, so that the early batches of the transaction's next try do not grow it back.
			c.ledgerLimit.shrinkIfLarge(b.bytes)
			c.ledgerLimit.heldUntil = time.Now().Add(c.timeout + c.timing.hold)
			return keys, err
		default:
			return keys, err
		}
	}
	return keys, ctx.Err()
}

func (c *txnClient) writeLedgerBatch(ctx context.Context, b *ledgerBatch) error {
	// The transaction would expire during a long throttle between two batches. The pause is taken after its commit.
	if c.leader.staysMuted() {
		if err := c.replaceStale(ctx); err != nil {
			return err
		}
	}
	request := c.leader.newProduceRequest()
	request.AddBatch(c.Transactions.Topic, 0, c.newBatch(b.writes, time.Now(), c.producer, c.sequence))
	response, err := c.leader.produce(request)
	if err != nil {
		return err
	}
	c.throttle = response.ThrottleTime
	if block := response.GetBlock(c.Transactions.Topic, 0); block == nil {
		return errNoBlock
	} else if block.Err != sarama.ErrNoError {
		return block.Err
	}
	c.sequence = (c.sequence + int32(len(b.writes))) & math.MaxInt32
	return nil
}
