//go:build servers

package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func recordOf(id, topic, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}}
}

func TestHarnessHoldsOneKafkaLinkAndReadsBack(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq serial, aggregatetype text, aggregateid text, type text, payload jsonb)`)
	topic := r.CreateTopic("order", 2, nil)
	id := r.Insert("order", "a", `{"n": 1}`)
	producer, err := kgo.NewClient(kgo.SeedBrokers(r.KafkaLink.Addr()))
	Must(t, err)
	defer producer.Close()
	Must(t, producer.ProduceSync(t.Context(), recordOf(id, topic, "a", `{"n": 1}`)).FirstErr())

	r.KafkaLink.Hold()
	producer.Produce(context.Background(), recordOf(id, topic, "a", `{"n": 1}`), nil)
	Throughout(t, time.Second, "the held record stays out of Kafka", func() bool { return len(r.Records()) == 1 })
	r.KafkaLink.Heal()

	r.WaitRecords(2)
	r.AllowDuplicates("the test sent the record twice")
	if duplicates := r.Complete(); duplicates != 1 {
		t.Errorf("counted %d duplicates, want 1", duplicates)
	}
}

func TestHarnessPromotesASynchronousStandby(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	Must(t, r.Postgres.StopFast(Patience))
	Must(t, r.Postgres.Start())
	standby := StartStandby(t, r.Postgres, stack.StandbyOptions{Synchronous: true})
	before := r.CurrentLSN()
	r.Noise(1)
	if written := r.CurrentLSN() - before; written < 1e6 {
		t.Errorf("a megabyte of noise wrote %d bytes of WAL", written)
	}
	r.Exec(`INSERT INTO noise VALUES ('before')`)

	r.Postgres.StopImmediate()
	Must(t, standby.Promote())
	r.UsePostgres(standby)

	r.Exec(`INSERT INTO noise VALUES ('after')`)
	if rows := Column[string](r, `SELECT filler FROM noise`); len(rows) != 2 {
		t.Errorf("the promoted standby has %q, want a row from before and one from after", rows)
	}
}
