package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// txnRequest is one of the three steps below, which the txnClient carries out and sends back with its result.
type txnRequest interface {
	publish.Reply
	outcome() *txnOutcome
}

// txnOutcome is the part of the result that all the steps share.
type txnOutcome struct {
	err error
	// throttle is the pause that the ledger topic's leader asked for at the step's last write.
	throttle time.Duration
}

func (*txnOutcome) IsReply()               {}
func (o *txnOutcome) outcome() *txnOutcome { return o }

// epochRequest asks, after a delay, for a new producer epoch and for the committed topic entries, by key.
type epochRequest struct {
	delay time.Duration
	// timeout is the one wanted for its transactions, and granted the one that they got.
	timeout time.Duration

	txnOutcome
	granted   time.Duration
	producer  producerID
	clusterID string
	entries   map[string][]byte
}

// beginRequest begins a transaction over some partitions. If it comes back with faults, by topic, nothing has begun.
type beginRequest struct {
	partitions map[string][]int32

	txnOutcome
	faults map[string]*event.Fault
}

// commitRequest writes topic entries for the records, and the tombstones, and then commits. The keys of the new topic
// entries come back with an error too, because the next producer epoch learns from them whether the commit happened.
type commitRequest struct {
	records    []*event.Record
	tombstones publish.TopicEntries

	txnOutcome
	keys publish.TopicEntries
}

// txnClient is the worker that speaks to Kafka's transaction coordinator and to the ledger topic.
//
// After any error, only open may follow. A request that got no answer could still arrive, and it would act on the next
// transaction if that had the same producer epoch.
type txnClient struct {
	*settings
	client *metadataClient
	// coordinator is the connection to the transaction coordinator, and leader that to the ledger topic's leader.
	coordinator, leader *connection
	producer            producerID
	sequence            int32
	// timeout is that of the producer epoch's transactions.
	timeout time.Duration
	// ledgerLimit is what the ledger topic has been found to take in one batch.
	ledgerLimit sizeLimit
	// throttle is that of the running step's outcome.
	throttle time.Duration
}

func newTxnClient(s *settings) *txnClient {
	return &txnClient{settings: s, client: newMetadataClient(s), ledgerLimit: newSizeLimit(maxBatchBytes)}
}

func (c *txnClient) serve(ctx context.Context, request txnRequest) {
	defer func() { request.outcome().throttle, c.throttle = c.throttle, 0 }()
	switch r := request.(type) {
	case *epochRequest:
		select {
		case <-time.After(r.delay):
		case <-ctx.Done():
		}
		r.entries, r.err = c.open(ctx, r.timeout)
		r.producer, r.clusterID, r.granted = c.producer, c.client.clusterID, c.timeout
		if c.debug {
			c.Log.Debug("producer epoch requested", "producer_epoch", r.producer.epoch, "topic_entries", len(r.entries), "error", r.err)
		}
	case *beginRequest:
		if r.err = c.replaceStale(ctx); r.err == nil {
			r.faults, r.err = c.begin(ctx, r.partitions)
		}
		if c.debug {
			c.Log.Debug("transaction begin requested", "topics", len(r.partitions), "refused_topics", len(r.faults), "error", r.err)
		}
	case *commitRequest:
		if r.err = c.replaceStale(ctx); r.err == nil {
			r.keys, r.err = c.commit(ctx, r.records, r.tombstones)
		}
		if c.debug {
			c.Log.Debug("transaction commit requested", "records", len(r.records), "tombstones", len(r.tombstones), "error", r.err)
		}
	}
}

func (c *txnClient) disconnect() {
	c.client.disconnect()
	c.coordinator.close()
	c.leader.close()
	c.coordinator, c.leader = nil, nil
}

// open takes a new producer epoch, which fences all earlier ones and makes Kafka decide their last transaction. It returns
// the committed topic entries, by key.
func (c *txnClient) open(ctx context.Context, timeout time.Duration) (map[string][]byte, error) {
	if c.client.current != nil {
		c.client.rotate() // The last producer epoch may have failed on this broker's word.
	}
	c.disconnect()
	leader, err := findLedgerLeader(ctx, c.client, c.Transactions.Topic)
	if err != nil {
		return nil, err
	}
	coordinator, err := findCoordinator(ctx, c.client, c.Transactions.ID)
	if err != nil {
		return nil, err
	}
	if c.leader, err = connect(ctx, c.settings, leader); err != nil {
		return nil, err
	}
	if c.coordinator, err = connect(ctx, c.settings, coordinator); err != nil {
		return nil, err
	}
	if err := c.takeEpochWithin(ctx, timeout); err != nil {
		return nil, fmt.Errorf("taking a producer epoch: %w", err)
	}

	// Commit a tombstone to read up to. Without a known last record, "no more entries" would look like "no answer yet".
	sentinel := "start-" + rand.Text()
	if _, err := c.begin(ctx, map[string][]int32{}); err != nil {
		return nil, err
	}
	if _, err := c.commit(ctx, nil, publish.TopicEntries{sentinel}); err != nil {
		return nil, err
	}
	return c.readEntries(ctx, sentinel)
}

// untilFree repeats a request while the coordinator is still completing the previous transaction. That takes a few
// milliseconds and every transaction waits for it, so the first pauses are very short.
func (c *txnClient) untilFree(ctx context.Context, request func() (sarama.KError, error)) error {
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(500*time.Microsecond),
		backoff.WithMaxInterval(100*time.Millisecond), backoff.WithMaxElapsedTime(c.timing.read))
	_, err := retryWhile(ctx, sarama.ErrConcurrentTransactions, pauses, func() (sarama.KError, error) {
		code, err := request()
		if err == nil && code != sarama.ErrNoError {
			err = code
		}
		return code, err
	})
	return err
}

func (c *txnClient) takeEpoch(ctx context.Context) error {
	return c.untilFree(ctx, func() (sarama.KError, error) {
		response, err := call(ctx, c.coordinator, c.coordinator.broker.InitProducerID, &sarama.InitProducerIDRequest{
			Version: 1, TransactionalID: &c.Transactions.ID, TransactionTimeout: c.timeout, ProducerID: -1, ProducerEpoch: -1,
		})
		if err != nil {
			return 0, err
		}
		c.producer, c.sequence = producerID{id: response.ProducerID, epoch: response.ProducerEpoch}, 0
		return response.Err, nil
	})
}

// begin adds these partitions and the ledger topic's to a new transaction.
func (c *txnClient) begin(ctx context.Context, partitions map[string][]int32) (faults map[string]*event.Fault, err error) {
	partitions[c.Transactions.Topic] = []int32{0}
	err = c.untilFree(ctx, func() (sarama.KError, error) {
		response, err := call(ctx, c.coordinator, c.coordinator.broker.AddPartitionsToTxn, &sarama.AddPartitionsToTxnRequest{
			Version: 1, TransactionalID: c.Transactions.ID, ProducerID: c.producer.id, ProducerEpoch: c.producer.epoch,
			TopicPartitions: partitions,
		})
		if err != nil {
			return 0, err
		}
		faults = map[string]*event.Fault{}
		for topic, results := range response.Errors {
			for _, result := range results {
				fault := topicFault(topic, result.Err)
				switch {
				case topic == c.Transactions.Topic && result.Err == sarama.ErrTopicAuthorizationFailed:
					return 0, ledgerDenied(topic)
				case fault != nil && topic != c.Transactions.Topic:
					faults[topic] = fault
				case result.Err != sarama.ErrNoError && result.Err != sarama.ErrOperationNotAttempted:
					return result.Err, nil
				}
			}
		}
		return sarama.ErrNoError, nil
	})
	if err != nil {
		return nil, fmt.Errorf("beginning a transaction: %w", err)
	}
	return faults, nil
}

// commit carries out a commitRequest. The topic entries cannot be written sooner, beside the records, because a broker
// that is verifying two requests of one transaction at once fails the first.
func (c *txnClient) commit(ctx context.Context, records []*event.Record, tombstones publish.TopicEntries) (keys publish.TopicEntries, err error) {
	if keys, err = c.writeLedgerTopic(ctx, records, tombstones); err != nil {
		return keys, fmt.Errorf("writing the ledger topic: %w", err)
	}
	err = c.untilFree(ctx, func() (sarama.KError, error) {
		response, err := call(ctx, c.coordinator, c.coordinator.broker.EndTxn, &sarama.EndTxnRequest{
			Version: 1, TransactionalID: c.Transactions.ID, ProducerID: c.producer.id, ProducerEpoch: c.producer.epoch,
			TransactionResult: true,
		})
		if err != nil {
			return 0, err
		}
		return response.Err, nil
	})
	if err != nil {
		return keys, fmt.Errorf("committing a transaction: %w", err)
	}
	return keys, nil
}

// readEntries reads the ledger topic up to the sentinel. A tombstone follows its topic entry within seconds, so the result
// is small.
func (c *txnClient) readEntries(ctx context.Context, sentinel string) (map[string][]byte, error) {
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

func (c *txnClient) readFailure(err error) error {
	if errors.Is(err, sarama.ErrTopicAuthorizationFailed) {
		return ledgerDenied(c.Transactions.Topic)
	}
	return fmt.Errorf("reading the ledger topic: %w", err)
}

func ledgerDenied(topic string) *problem.Error {
	return problem.New(problem.Setup, "the relay may not read and write its ledger topic %s", topic).
		WithFix("grant its principal Read and Write on that topic")
}
