package asyncapi

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
	"cdcrelay/route"
)

const (
	sampledPages = 2048
	// maxNames bounds the topics, types and header names together. Beyond it they are data, and no contract.
	maxNames = 20_000
	// hidden stands in for an id, a key or a payload. It is valid as text and as bytea, and illegal in a topic.
	hidden = `\x`
)

type set map[string]bool

// kind is what the events of one type were seen with.
type kind struct{ topics, headers, contentTypes set }

// Sample is the kinds of event in an outbox. The zero value has none.
type Sample struct {
	// kinds is keyed by type, which is empty where it is not known.
	kinds map[string]kind
	// contentType is the payload column's.
	contentType string
}

// TakeSample reads pages from all over the outbox, and the same ones while its size stays the same. It needs no relay.
func TakeSample(ctx context.Context, cfg config.Config, log *slog.Logger) (Sample, error) {
	conn, err := database.Connect(ctx, cfg)
	if err != nil {
		return Sample{}, err
	}
	defer database.Close(conn)
	table, err := replication.InspectTable(ctx, conn, cfg.Table)
	if err != nil {
		return Sample{}, database.Explain(err)
	}
	if table == nil {
		return Sample{}, problem.New(problem.Setup, "the table %s does not exist", cfg.Table).
			WithFix("check --table and --database-url, or add --no-sample to describe the settings alone")
	}
	if _, err := preflight.MapColumns(cfg, table); err != nil {
		return Sample{}, err
	}
	var pages float64
	err = conn.QueryRow(ctx, `SELECT sum(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class
		WHERE oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1))`, table.OID).Scan(&pages)
	if err != nil {
		return Sample{}, database.Explain(err)
	}
	percent := 100 * sampledPages / max(pages, sampledPages)
	if percent < 100 {
		log.Warn("only part of the outbox is sampled, so a rare type may be missing", "percent", fmt.Sprintf("%.2g", percent),
			"fix", "give each type a file in --schemas")
	}
	sample, err := readSample(ctx, conn, cfg, table, percent)
	return sample, database.Explain(err)
}

func readSample(ctx context.Context, conn *pgx.Conn, cfg config.Config, table *replication.Table, percent float64) (Sample, error) {
	cfg.Routing = withoutConversions(cfg.Routing)
	routing := cfg.Routing
	private := []string{routing.IDColumn, routing.KeyColumn, routing.PayloadColumn}
	used := append(routing.RequiredColumns(), routing.TypeColumn, routing.HeadersColumn, routing.TraceColumn)
	var selected []string
	for _, column := range table.Columns {
		switch name := sqltext.Identifier(column.Name); {
		case slices.Contains(private, column.Name): // Only its type leaves the database.
			selected = append(selected, fmt.Sprintf("CASE WHEN false THEN %[1]s END AS %[1]s", name))
		case slices.Contains(used, column.Name):
			selected = append(selected, name)
		}
	}
	rows, err := conn.Query(ctx, fmt.Sprintf("SELECT %s FROM %s TABLESAMPLE SYSTEM (%g) REPEATABLE (0)",
		strings.Join(selected, ", "), table.Name, percent), pgx.QueryResultFormats{pgx.TextFormatCode})
	if err != nil {
		return Sample{}, err
	}
	defer rows.Close()
	layout := &event.Layout{}
	for _, field := range rows.FieldDescriptions() {
		layout.Columns = append(layout.Columns, event.Column{Name: field.Name, Type: field.DataTypeOID})
	}
	s, err := newSampler(cfg, layout, private)
	for err == nil && rows.Next() {
		err = s.add(slices.Clone(rows.RawValues()))
	}
	if err != nil {
		return Sample{}, err
	}
	return s.Sample, rows.Err()
}

// withoutConversions keeps the settings that decide a record's topic, type, content type and header names.
func withoutConversions(given route.Settings) route.Settings {
	kept := route.Settings{
		Topic: given.Topic, TopicRegex: given.TopicRegex, TopicReplacement: given.TopicReplacement,
		IDColumn: given.IDColumn, KeyColumn: given.KeyColumn, PayloadColumn: given.PayloadColumn, TypeColumn: given.TypeColumn,
		HeadersColumn: given.HeadersColumn, TraceColumn: given.TraceColumn, ValueFormat: given.ValueFormat,
		CloudEvents: true, // Its headers tell the type and the content type.
	}
	if given.CloudEvents { // Only then can one of them replace those two.
		kept.Headers = given.Headers
	}
	if len(given.Envelope) > 0 {
		kept.ValueFormat = route.JSON
	}
	return kept
}

// sampler learns from the relay's own router, so that the document cannot differ from what is sent.
type sampler struct {
	Sample
	template string
	router   *route.Router
	layout   *event.Layout
	private  []string
	names    int
}

func newSampler(cfg config.Config, layout *event.Layout, private []string) (*sampler, error) {
	router, err := cfg.NewRouter("")
	if err != nil {
		return nil, err
	}
	s := &sampler{Sample: Sample{kinds: map[string]kind{}}, template: cfg.Routing.Topic, router: router, layout: layout, private: private}
	blank, err := s.route(make([][]byte, len(layout.Columns)))
	if err != nil {
		return nil, err
	}
	s.contentType = shownHeader(blank, "content-type")
	return s, nil
}

func (s *sampler) route(values [][]byte) (*event.Record, error) {
	for i, column := range s.layout.Columns {
		if slices.Contains(s.private, column.Name) {
			values[i] = []byte(hidden)
		}
	}
	return s.router.Route(event.Event{Layout: s.layout, Values: values})
}

func (s *sampler) add(values [][]byte) error {
	record, err := s.route(values)
	if err != nil {
		return err
	}
	topic := record.Topic
	if strings.Contains(topic, hidden) {
		topic = s.template
	} else if record.Fault != nil && record.Fault.Cause == event.IllegalTopic {
		return nil
	}
	eventType := shownHeader(record, "ce_type")
	seen, known := s.kinds[eventType]
	if !known {
		seen = kind{set{}, set{}, set{}}
		s.kinds[eventType] = seen
	}
	s.note(seen.topics, topic)
	s.note(seen.contentTypes, shownHeader(record, "content-type"))
	for _, header := range record.Headers {
		if name := string(header.Key); !slices.Contains(cloudEventsHeaders, name) {
			s.note(seen.headers, name)
		}
	}
	if s.names > maxNames {
		return problem.New(problem.Setup, "the outbox has over %d different topics, types and header names", maxNames).
			WithFix("check --topic and --type-column, or add --no-sample and list the types in --schemas")
	}
	return nil
}

// cloudEventsHeaders are on every sampled record, whether or not the relay sends them.
var cloudEventsHeaders = []string{"ce_specversion", "ce_id", "ce_source", "ce_type", "ce_time", "ce_sequence", "content-type"}

func (s *sampler) note(names set, name string) {
	if name != "" && !names[name] {
		names[name] = true
		s.names++
	}
}

// shownHeader is empty for a header that is absent, or is made from a hidden column.
func shownHeader(record *event.Record, name string) string {
	for _, header := range record.Headers {
		if value := string(header.Value); string(header.Key) == name && !strings.Contains(value, hidden) {
			return value
		}
	}
	return ""
}
