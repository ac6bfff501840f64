//go:build servers

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	cebinding "github.com/cloudevents/sdk-go/v2/binding"
	ceevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("..", "..", path))
	Must(t, err)
	return string(content)
}

// fencedBlock is the text's first block in that language, or "".
func fencedBlock(text, language string) string {
	_, block, _ := strings.Cut(text, "```"+language+"\n")
	block, _, _ = strings.Cut(block, "```")
	return block
}

func readCloudEvent(t *testing.T, record *kgo.Record) *ceevent.Event {
	t.Helper()
	consumed := &sarama.ConsumerMessage{Topic: record.Topic, Key: record.Key, Value: record.Value}
	for _, header := range record.Headers {
		consumed.Headers = append(consumed.Headers, &sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value})
	}
	read, err := cebinding.ToEvent(t.Context(), cekafka.NewMessageFromConsumerMessage(consumed))
	Must(t, err)
	Must(t, read.Validate())
	return read
}

func TestDocumentedInsertsArriveAsCloudEvents(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay()
	r.Exec(`CREATE TABLE orders (id int, state text); CREATE TABLE invoices (order_id int)`)
	book, page := r.Runbook("services.md", "The insert", "Headers", "The inbox"), repositoryFile(t, "docs/services.md")
	book.Run("The insert")
	languages := []string{"go", "java", "csharp", "php", "python", "js"}
	for _, language := range languages {
		statement, n := regexp.MustCompile(`INSERT .*\)\)`).FindString(strings.Replace(fencedBlock(page, language), `")`, "\n", 1)), 0
		r.Exec(regexp.MustCompile(`\?|%s`).ReplaceAllStringFunc(statement, func(string) string {
			n++
			return fmt.Sprint("$", n)
		}), "42", `{"order": 42}`)
	}
	book.Run("Headers")

	records, rows := r.WaitRecords(len(languages)+2), r.Outbox()
	var last *ceevent.Event
	for i, record := range records {
		last = readCloudEvent(t, record)
		if last.ID() != rows[i].ID || string(last.Data()) != `{"order": 42}` || string(record.Key) != "42" || last.Time().IsZero() {
			t.Errorf("event %d is %s", i+1, last)
		}
	}
	got := []any{
		last.Type(), last.DataSchema(), last.Extensions()["schemaversion"], last.Subject(), last.Extensions()["correlationid"],
		last.DataContentType(), Header(records[len(records)-1], "traceparent"),
	}
	want := []any{
		"OrderShipped", "https://example.com/schemas/order-shipped/2", "2", "parcel-1", "checkout-7f3a",
		"application/vnd.shop+json", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the SDK reads %q, want %q", got, want)
	}

	book.Run("The inbox")
	_, afterTable, _ := strings.Cut(page, repositoryFile(t, "examples/inbox/inbox.sql"))
	r.Exec(fencedBlock(afterTable, "sql"))
	if invoices := Value[int](r, `SELECT count(*) FROM invoices`); invoices != 1 || afterTable == "" {
		t.Errorf("two copies gave %d invoices, or the page's inbox is not the examples'", invoices)
	}
}

func TestDocumentedTablesAreRelayed(t *testing.T) {
	t.Parallel()
	for _, section := range strings.Split(repositoryFile(t, "docs/tables.md"), "\n## ")[1:] {
		heading, _, _ := strings.Cut(section, "\n")
		if heading == switchingHeading {
			continue
		}
		t.Run(heading, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			delete(r.Env, "CDCRELAY_TOPIC")
			r.Env["CDCRELAY_CONFIG"] = filepath.Join(t.TempDir(), "relay.yaml")
			Must(t, os.WriteFile(r.Env["CDCRELAY_CONFIG"], []byte(fencedBlock(section, "yaml")), 0o600))
			book := r.Runbook("tables.md", heading)
			book.Step(heading)
			if strings.Contains(section, "\nwhere:") && r.Postgres.Major < 15 {
				r.MustExit(1, []string{"--where", "Postgres 15"}, "init")
				book.Step(heading)
				return
			}
			r.MustRun("init")
			r.StartRelay()
			book.Step(heading)

			want := map[string]string{}
			for line := range strings.Lines(fencedBlock(section, "text")) {
				part, value, _ := strings.Cut(line, " ")
				want[part] = strings.TrimSpace(value)
			}
			record := firstRecordOfRelay(r, want["topic"])
			readCloudEvent(t, record)
			if verdict := r.Verify(0); verdict.Published > 1 {
				t.Errorf("one event gave %d records", verdict.Published)
			}
			got := map[string]string{"topic": record.Topic, "key": "(none)", "value": string(record.Value)}
			if record.Key != nil {
				got["key"] = string(record.Key)
			}
			for _, header := range record.Headers {
				got[header.Key] = string(header.Value)
			}
			for part, value := range want {
				if got[part] != value {
					t.Errorf("%s is %q, and the page says %q", part, got[part], value)
				}
			}
		})
	}
}

func TestDocumentedDailyPartitionsComeAndGoUnderARunningRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	book := r.Runbook("tables.md", "Daily partitions", "Each day")
	book.Step("Daily partitions")
	r.MustRun("init")
	relay := r.StartRelay()
	book.Step("Daily partitions")
	r.WaitPublished(1)
	dropped := r.Outbox()

	book.Run("Each day")
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, created_at) VALUES ('payment', '42', 'Refunded', '{}', '2030-01-02 12:00Z')`)
	r.WaitPublished(2)
	r.Verify(0)
	relay.Stop()
	r.Delivered(append(dropped, r.Outbox()...))
}

func TestDoctorPointsOutAColumnThatDiffersFromADefaultInCase(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, payload text, "Headers" text, type text, "Type" text)`)
	findings := r.DoctorFindings()
	if found := r.WantFindingAmong(findings, "table", inspect.Warning, `"Headers"`); !strings.Contains(found.Fix, "--headers-column Headers") {
		t.Errorf("the fix is %q", found.Fix)
	}
	if found, warned := FindingAmong(findings, "table", inspect.Warning, `"Type"`); warned {
		t.Errorf("the table has the default column too, but doctor says %q", found.What)
	}
	for _, choice := range []string{"Headers", ""} {
		r.WantFinding("table", inspect.Passed, "", "--headers-column", choice)
	}
}

// firstRecordOfRelay reads a topic that lacks the rig's prefix, and that other tests may write to.
func firstRecordOfRelay(r *Rig, topic string) *kgo.Record {
	r.T.Helper()
	Eventually(r.T, "the relay has listed an event", func() bool { return r.Published() > 0 })
	source := Value[string](r, `SELECT 'urn:uuid:' || relay_id FROM cdcrelay.head`)
	client := r.KafkaClient(kgo.ConsumeTopics(topic))
	defer client.Close()
	ctx, cancel := context.WithTimeout(r.T.Context(), Patience)
	defer cancel()
	for ctx.Err() == nil {
		for _, record := range client.PollFetches(ctx).Records() {
			if strings.HasPrefix(Header(record, "ce_source"), source) {
				return record
			}
		}
	}
	r.T.Fatalf("nothing arrived on %q", topic)
	return nil
}
