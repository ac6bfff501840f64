//go:build servers

package e2e

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
)

func headerLines(record *kgo.Record) (lines []string) {
	for _, header := range record.Headers {
		lines = append(lines, header.Key+"="+string(header.Value))
	}
	return lines
}

func TestRecordLayout(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	before, began := r.CurrentLSN(), time.Now().Truncate(time.Millisecond)
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		SELECT 'Order', 'zoë', 'Placed', '{"total":1.50}', '{"id": "forged", "try": 2, "tenant": "acme"}' FROM generate_series(1, 2)`)
	after, committed := r.CurrentLSN(), time.Now()

	records, id := r.WaitRecords(2), r.Outbox()[0].ID
	first := records[0]
	if first.Topic != r.Topic("Order") || string(first.Key) != "zoë" || string(first.Value) != `{"total": 1.50}` {
		t.Errorf("got topic %s, key %s and value %s", first.Topic, first.Key, first.Value)
	}
	lsn, err := pglogrepl.ParseLSN(Header(first, "lsn"))
	if err != nil || lsn <= before || lsn >= after {
		t.Errorf("lsn is %s (%v), want the commit's, between %s and %s", lsn, err, before, after)
	}
	at, err := time.Parse(time.RFC3339Nano, Header(first, "ce_time"))
	if err != nil || at.Before(began) || at.After(committed) {
		t.Errorf("ce_time is %s (%v), want the commit's, between %s and %s", at, err, began, committed)
	}
	if first.Timestamp.Before(began) || first.Timestamp.After(time.Now()) {
		t.Errorf("the timestamp is %s, want the time of sending", first.Timestamp)
	}
	if earlier, later := Header(first, "ce_sequence"), Header(records[1], "ce_sequence"); earlier >= later {
		t.Errorf("ce_sequence %s does not sort before %s", earlier, later)
	}
	want := []string{
		"id=" + id, "lsn=" + lsn.String(), "ce_specversion=1.0", "ce_id=" + id,
		"ce_source=urn:uuid:" + Value[string](r, `SELECT relay_id::text FROM cdcrelay.head`), "ce_type=Placed",
		"ce_time=" + Header(first, "ce_time"), "ce_sequence=" + Header(first, "ce_sequence"),
		"content-type=application/json", "try=2", "tenant=acme",
	}
	if got := headerLines(first); !slices.Equal(got, want) {
		t.Errorf("got the headers %q, want %q", got, want)
	}

	relay.Stop()
	r.StartRelay("--cloudevents=false")
	id = r.Insert("Order", "zoë", `{}`)
	plain := r.WaitRecords(3)[2]
	if got, want := headerLines(plain), []string{"id=" + id, "lsn=" + Header(plain, "lsn")}; !slices.Equal(got, want) {
		t.Errorf("without CloudEvents, got the headers %q, want %q", got, want)
	}
}

func TestEachCodecIsUsedAndReadBack(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"} // by their number in the protocol
	for _, codec := range codecs {
		relay := r.StartRelay("--compression", codec)
		r.InsertMany(Load{Rows: 20, Keys: 3, Padding: 2000, AggregateType: codec})
		r.Complete()
		relay.Stop()
	}
	for _, record := range r.Records() {
		if used := codecs[record.Attrs.CompressionType()]; record.Topic != r.Topic(used) {
			t.Fatalf("a record in %s was compressed with %s", record.Topic, used)
		}
	}
}

func TestKeysLandWhereKafkasJavaProducerPutsThem(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	ours, theirs := r.CreateTopic("order", 12, nil), r.CreateTopic("java", 12, nil)
	r.MustRun("init")
	r.StartRelay()
	// Bytes above 127 and every length modulo 4 are where ports of murmur2 go wrong.
	keys := Column[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'order', CASE WHEN n > 1 THEN n || repeat('é', n % 3) || repeat('日', n % 5) ELSE '' END, 'Tested', '{}'
		FROM generate_series(1, 1000) n RETURNING aggregateid`)
	java := r.Kafka.Java("testdata/ProduceKeys.java", r.Kafka.Addr(), theirs)
	java.Stdin = strings.NewReader(strings.Join(keys, "\n") + "\n")
	if out, err := java.CombinedOutput(); err != nil {
		t.Fatalf("the Java producer: %v\n%s", err, out)
	}

	partitions := map[string]map[string]int32{ours: {}, theirs: {}}
	for _, record := range r.WaitRecords(2 * len(keys)) {
		partitions[record.Topic][string(record.Key)] = record.Partition
	}
	for _, key := range keys {
		if got, want := partitions[ours][key], partitions[theirs][key]; got != want {
			t.Errorf("the key %q is in partition %d, and Java puts it in %d", key, got, want)
		}
	}
}

func TestLogsNameEventsAndHoldNoPayloadKeyOrPassword(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PostgresLink: true})
	r.ConnectAsRole(url.UserPassword("postgres", "private-password"))
	r.Env["CDCRELAY_LOG_LEVEL"] = "debug"
	initialized := r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "private-key", `"private-payload"`)
	r.Complete()
	parked := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		VALUES ('order', 'private-key', 'Tested', to_jsonb(repeat('private-payload', 150000)), '{"trace_id": "abc123"}') RETURNING id::text`)
	if line := relay.WaitLog("event parked"); line["event_id"] != parked || line["trace_id"] != "abc123" {
		t.Errorf("got %v, want the event's id and its trace id", line)
	}
	r.PostgresLink.Refuse()
	relay.WaitStderr("failed to connect")
	relay.Stop()
	misspelled := r.MustExit(2, nil, "run", "--database-url", "postgres://postgres:private-password@127.0.0.1:port/shop")

	for line := range strings.Lines(initialized.Stdout + initialized.Stderr + relay.Stdout() + relay.Stderr() + misspelled.Stderr) {
		if strings.Contains(line, "private-") {
			t.Errorf("leaked: %.300s", line)
		}
	}
}
