package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// transactionTimeout is how long a dead relay's open transaction can hold up read_committed consumers.
const transactionTimeout = time.Minute

// errand is one step of a transaction, and then its result. It belongs to whichever goroutine received it last.
type errand struct {
	run func(context.Context, *coordinator) error
	// settle runs in Handle.
	settle func(err error, now time.Time)
	err    error
}

// coordinator speaks to Kafka's transaction coordinator and to the ledger topic. It blocks, and belongs to one
// goroutine. After any error, only open may follow: a request that got no answer could still arrive, and
// would act on the next transaction of the same epoch.
type coordinator struct {
	*settings
	directory *directory
	// manager is the transaction coordinator, and leader that of the ledger topic.
	manager, leader *connection
	producer        producer
	sequence        int32
}

func (c *coordinator) disconnect() {
	c.directory.disconnect()
	for _, open := range []*connection{c.manager, c.leader} {
		if open != nil {
			open.close()
		}
	}
	c.manager, c.leader = nil, nil
}

// open takes a new epoch, which fences all earlier ones and decides their last transaction.
// It returns the entries that Kafka has committed, by key.
func (c *coordinator) open(ctx context.Context) (map[string][]byte, error) {
	c.disconnect()
	leader, err := findLedgerLeader(ctx, c.directory, c.Transactions.Topic)
	if err != nil {
		return nil, err
	}
	manager, err := findManager(ctx, c.directory, c.Transactions.ID)
	if err != nil {
		return nil, err
	}
	if c.leader, err = connect(ctx, c.settings, leader); err != nil {
		return nil, err
	}
	if c.manager, err = connect(ctx, c.settings, manager); err != nil {
		return nil, err
	}
	if err := c.takeEpoch(ctx); err != nil {
		return nil, fmt.Errorf("taking a producer epoch: %w", err)
	}

	// Only a record that is known to be last tells "no more entries" from "no answer yet".
	sentinel := "start-" + rand.Text()
	if _, err := c.add(ctx, map[string][]int32{}); err != nil {
		return nil, err
	}
	if _, err := c.commit(ctx, nil, publish.TopicEntries{sentinel}); err != nil {
		return nil, err
	}
	return c.readEntries(ctx, sentinel)
}

// untilFree repeats a request while the coordinator is still completing the transaction before it.
func (c *coordinator) untilFree(ctx context.Context, request func() error) error {
	// That takes a few milliseconds, and every transaction waits for it.
	pause := backoff.NewExponentialBackOff(backoff.WithInitialInterval(500*time.Microsecond),
		backoff.WithMaxInterval(100*time.Millisecond), backoff.WithMaxElapsedTime(c.timing.read))
	return backoff.Retry(func() error {
		err := request()
		if err != nil && !errors.Is(err, sarama.ErrConcurrentTransactions) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(pause, ctx))
}

func asError(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}

func (c *coordinator) takeEpoch(ctx context.Context) error {
	return c.untilFree(ctx, func() error {
		response, err := call(ctx, c.manager, c.manager.broker.InitProducerID, &sarama.InitProducerIDRequest{
			Version: 1, TransactionalID: &c.Transactions.ID, TransactionTimeout: transactionTimeout, ProducerID: -1, ProducerEpoch: -1,
		})
		if err != nil {
			return err
		}
		c.producer, c.sequence = producer{id: response.ProducerID, epoch: response.ProducerEpoch}, 0
		return asError(response.Err)
	})
}

// add begins a transaction over these partitions and the ledger's. If it returns faults, nothing has begun.
func (c *coordinator) add(ctx context.Context, partitions map[string][]int32) (faults map[string]*event.Fault, err error) {
	partitions[c.Transactions.Topic] = []int32{0}
	err = c.untilFree(ctx, func() error {
		response, err := call(ctx, c.manager, c.manager.broker.AddPartitionsToTxn, &sarama.AddPartitionsToTxnRequest{
			Version: 1, TransactionalID: c.Transactions.ID, ProducerID: c.producer.id, ProducerEpoch: c.producer.epoch,
			TopicPartitions: partitions,
		})
		if err != nil {
			return err
		}
		faults = map[string]*event.Fault{}
		for topic, results := range response.Errors {
			for _, result := range results {
				fault := topicFault(topic, result.Err)
				switch {
				case topic == c.Transactions.Topic && result.Err == sarama.ErrTopicAuthorizationFailed:
					return ledgerDenied(topic)
				case fault != nil && topic != c.Transactions.Topic:
					faults[topic] = fault
				case result.Err != sarama.ErrNoError && result.Err != sarama.ErrOperationNotAttempted:
					return result.Err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("beginning a transaction: %w", err)
	}
	return faults, nil
}

// commit adds entries for the records, and tombstones, to the transaction and ends it.
// They cannot go sooner: of two requests that a broker is checking for one transaction, it fails the first.
// It returns the entries' keys with an error too: the next open shows by them whether it committed.
func (c *coordinator) commit(ctx context.Context, records []*event.Record, tombstones publish.TopicEntries) (keys publish.TopicEntries, err error) {
	var writes []*sarama.Record
	for _, value := range encodeEntries(records) {
		key := rand.Text()
		keys, writes = append(keys, key), append(writes, &sarama.Record{Key: []byte(key), Value: value})
	}
	for _, key := range tombstones {
		writes = append(writes, &sarama.Record{Key: []byte(key)})
	}
	if err := c.writeLedger(ctx, writes); err != nil {
		return keys, fmt.Errorf("writing the ledger topic: %w", err)
	}
	err = c.untilFree(ctx, func() error {
		response, err := call(ctx, c.manager, c.manager.broker.EndTxn, &sarama.EndTxnRequest{
			Version: 1, TransactionalID: c.Transactions.ID, ProducerID: c.producer.id, ProducerEpoch: c.producer.epoch,
			TransactionResult: true,
		})
		if err != nil {
			return err
		}
		return asError(response.Err)
	})
	if err != nil {
		return keys, fmt.Errorf("committing a transaction: %w", err)
	}
	return keys, nil
}

func (c *coordinator) writeLedger(ctx context.Context, writes []*sarama.Record) error {
	const recordFraming = 32
	for len(writes) > 0 {
		count, bytes := 0, 0
		for ; count < len(writes); count++ {
			if bytes += recordFraming + len(writes[count].Key) + len(writes[count].Value); count > 0 && bytes > maxBatchBytes {
				break
			}
			writes[count].OffsetDelta = int64(count)
		}
		request := c.leader.newProduceRequest()
		request.AddBatch(c.Transactions.Topic, 0, c.newBatch(writes[:count], time.Now(), c.producer, c.sequence))
		response, err := c.leader.broker.Produce(request)
		if err != nil {
			return err
		}
		if block := response.GetBlock(c.Transactions.Topic, 0); block == nil {
			return errNoBlock
		} else if block.Err != sarama.ErrNoError {
			return block.Err
		}
		c.sequence, writes = (c.sequence+int32(count))&math.MaxInt32, writes[count:]
	}
	return ctx.Err()
}

// readEntries reads the ledger topic up to the sentinel. A tombstone follows its entry within seconds, so few are live at once.
func (c *coordinator) readEntries(ctx context.Context, sentinel string) (map[string][]byte, error) {
	reader, err := connect(ctx, c.settings, c.leader.broker.Addr())
	if err != nil {
		return nil, err
	}
	defer reader.close()
	consumer, err := sarama.NewConsumerFromClient(reader.client)
	if err != nil {
		return nil, err
	}
	// The client's own calls do not end with ctx, but with the reader's sockets, which do.
	partition, err := consumer.ConsumePartition(c.Transactions.Topic, 0, sarama.OffsetOldest)
	if err != nil {
		return nil, c.readFailure(err)
	}
	defer func() {
		reader.cut()
		_ = partition.Close() // Its errors are those of the cut.
	}()

	entries := map[string][]byte{}
	silence := time.NewTimer(c.timing.read)
	defer silence.Stop()
	for {
		select {
		case message, open := <-partition.Messages():
			switch {
			case !open:
				return nil, c.readFailure(errors.New("the consumer stopped"))
			case string(message.Key) == sentinel:
				return entries, nil
			case message.Value == nil:
				delete(entries, string(message.Key))
			default:
				entries[string(message.Key)] = message.Value
			}
			silence.Reset(c.timing.read)
		case err := <-partition.Errors():
			return nil, c.readFailure(err)
		case <-silence.C:
			return nil, c.readFailure(fmt.Errorf("no answer within %s", c.timing.read))
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *coordinator) readFailure(err error) error {
	if errors.Is(err, sarama.ErrTopicAuthorizationFailed) {
		return ledgerDenied(c.Transactions.Topic)
	}
	return fmt.Errorf("reading the ledger topic: %w", err)
}

func ledgerDenied(topic string) *problem.Error {
	return problem.New(problem.Setup, "the relay may not read and write its ledger topic %s", topic).
		WithFix("grant its principal Read and Write on that topic")
}
