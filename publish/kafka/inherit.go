package kafka

import (
	"context"
	"fmt"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/internal/problem"
)

// Inherit makes the ledger topic of options.Transactions, and copies to it the entries of the topic that it replaces, if
// that exists. They list events that Kafka has and the database may not know of. It is safe to repeat.
//
// Another relay may still be using the former topic. Inherit does not fence it, and removes none of its entries.
func Inherit(ctx context.Context, options Options, formerTopic string) error {
	cluster, err := Dial(ctx, options)
	if err != nil {
		return err
	}
	defer cluster.Close()
	own := options.Transactions
	if err := cluster.CreateLedgerTopic(ctx, own); err != nil {
		return err
	}
	if former, err := cluster.Topics(ctx, []string{formerTopic}); err != nil || !former[0].Exists {
		return err
	}
	// If the former relay died in a transaction, its topic cannot be read to the end until that has timed out.
	pauses := defaultTiming.creationPauses(2 * defaultTiming.transactionTimeout)
	return backoff.Retry(func() error {
		err := own.explain(copyEntries(ctx, options, formerTopic))
		if problem.KindOf(err) != 0 {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(pauses, ctx))
}

func copyEntries(ctx context.Context, options Options, formerTopic string) error {
	// The former topic is read under the new transactional id. All that this adds to it is a marker, which has no value.
	reading := options
	reading.Transactions = &Transactions{ID: options.Transactions.ID, Topic: formerTopic}
	reader, err := newTxnClientFor(reading)
	if err != nil {
		return err
	}
	defer reader.disconnect()
	entries, err := reader.open(ctx, reader.timing.transactionTimeout)
	if err != nil || len(entries) == 0 {
		return err
	}

	writer, err := newTxnClientFor(options)
	if err != nil {
		return err
	}
	defer writer.disconnect()
	if _, err := writer.open(ctx, writer.timing.transactionTimeout); err != nil {
		return err
	}
	if _, err := writer.begin(ctx, map[string][]int32{}); err != nil {
		return err
	}
	for key, value := range entries {
		batch := new(ledgerBatch)
		batch.add(key, value, maxBatchBytes)
		if err := writer.writeLedgerBatch(ctx, batch); err != nil {
			return fmt.Errorf("copying the entries of %s to %s: %w", formerTopic, options.Transactions.Topic, err)
		}
	}
	_, err = writer.commit(ctx, nil, nil)
	return err
}

func newTxnClientFor(options Options) (*txnClient, error) {
	s, err := options.check(defaultTiming)
	if err != nil {
		return nil, err
	}
	return newTxnClient(s), nil
}
