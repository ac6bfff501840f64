// Package inbox applies each Kafka event once, however often it arrives. Copy it into your service.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	maxFailures = 5
	firstPause  = 100 * time.Millisecond
	lastPause   = 5 * time.Second
)

// errUnreachable is no fault of the event's, so it never leads to a dead letter.
var errUnreachable = errors.New("the inbox is out of reach")

// Handler applies an event. Whatever it writes through tx happens once.
type Handler func(ctx context.Context, tx pgx.Tx, eventType string, payload []byte) error

// Consumer reads one topic. It needs the table in inbox.sql.
type Consumer struct {
	// Group names the consumer, in Kafka and in the inbox.
	Group   string
	Brokers []string
	Topic   string
	// DeadLetterTopic takes an event that Handle keeps failing on. Without one, the consumer waits at that event.
	DeadLetterTopic string
	DB              *pgxpool.Pool
	Handle          Handler
}

// Run consumes until ctx ends.
func (c Consumer) Run(ctx context.Context) error {
	kafka, err := kgo.NewClient(
		kgo.SeedBrokers(c.Brokers...), kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableAutoCommit(), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer kafka.Close()
	for {
		fetches := kafka.PollRecords(ctx, 100)
		for _, record := range fetches.Records() {
			c.settle(ctx, kafka, record)
		}
		if ctx.Err() != nil {
			return nil
		}
		// The offset goes last. If it is lost, the events come again and the inbox drops them.
		if err := errors.Join(fetches.Err(), kafka.CommitRecords(ctx, fetches.Records()...)); err != nil {
			slog.Warn("Kafka failed", "error", err)
		}
	}
}

// settle returns once the event is applied or is a dead letter, or ctx has ended.
func (c Consumer) settle(ctx context.Context, kafka *kgo.Client, record *kgo.Record) {
	failures := 0
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, lastPause) {
		err := c.apply(ctx, record)
		if err != nil && !errors.Is(err, errUnreachable) {
			if failures++; failures >= maxFailures && c.DeadLetterTopic != "" {
				err = kafka.ProduceSync(ctx, c.deadLetter(record)).FirstErr()
			}
		}
		if err == nil {
			return
		}
		slog.Warn("will try again", "event_id", header(record, "id"), "error", err)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// apply records the id and applies the effect in one transaction, so that neither happens without the other.
func (c Consumer) apply(ctx context.Context, record *kgo.Record) error {
	id := header(record, "id")
	if id == "" {
		return errors.New("the record has no id header")
	}
	// A relay of several tables names the table, and its ids are unique only within that.
	if table := header(record, "table"); table != "" {
		id = cmp.Or(header(record, "ce_source"), table) + " " + id
	}
	tx, err := c.DB.Begin(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnreachable, err)
	}
	defer func() { _ = tx.Rollback(ctx) }()
	inserted, err := tx.Exec(ctx, `INSERT INTO inbox (consumer, event_id) VALUES ($1, $2) ON CONFLICT DO NOTHING`, c.Group, id)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if inserted.RowsAffected() == 0 {
		return nil // A duplicate.
	}
	if err := c.Handle(ctx, tx, header(record, "ce_type"), record.Value); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// deadLetter leaves the error to the log, since its text may quote personal data.
func (c Consumer) deadLetter(record *kgo.Record) *kgo.Record {
	origin := kgo.RecordHeader{Key: "origin", Value: fmt.Appendf(nil, "%s/%d/%d", record.Topic, record.Partition, record.Offset)}
	return &kgo.Record{Topic: c.DeadLetterTopic, Key: record.Key, Value: record.Value, Headers: append(slices.Clip(record.Headers), origin)}
}

func header(record *kgo.Record, name string) string {
	for _, header := range record.Headers {
		if header.Key == name {
			return string(header.Value)
		}
	}
	return ""
}
