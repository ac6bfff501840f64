package asyncapi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

const (
	// The tables share sampledPages, but each gets at least minSampledPages.
	sampledPages, minSampledPages = 2048, 8
	// maxNames bounds the topics, types and header names together. With more, a column of data has been taken for one of them.
	maxNames = 20_000
	// hidden stands in for an id, a key or a payload. It is valid as text and as bytea, and illegal in a topic.
	hidden = `\x`
)

type set map[string]bool

// kind holds the topics, headers and content types that the events of one type were seen with.
type kind struct {
	topics, headers, contentTypes set
	// subjects are by topic.
	subjects map[string]set
}

// Sample is the kinds of event in an outbox. The zero value has none.
type Sample struct {
	// kinds is keyed by type, which is empty where it is not known.
	kinds map[string]kind
	// contentType is the payload column's.
	contentType string
}

// TakeSample reads pages from all over the outbox, and the same ones while its size stays the same. It needs no relay.
func TakeSample(ctx context.Context, cfg config.Config, log *slog.Logger) (Sample, error) {
	s := new(sampler)
	err := database.ReadOutbox(ctx, cfg, store.New(nil, cfg.Slot), func(ctx context.Context, reader *store.Store) error {
		s = &sampler{Sample: Sample{kinds: map[string]kind{}}, template: cfg.Routing.Topic}
		return s.read(ctx, reader, cfg, log)
	})
	return s.Sample, database.Explain(err)
}

func (s *sampler) read(ctx context.Context, ledger *store.Store, cfg config.Config, log *slog.Logger) error {
	tables, err := preflight.FindNewTables(ctx, ledger.Conn(), cfg)
	if found, ok := errors.AsType[*problem.Error](err); ok {
		return found.WithFix("check --table and --database-url, or add --no-sample to describe the settings alone")
	}
	for i := 0; i < len(tables) && err == nil; i++ {
		err = s.readTable(ctx, ledger, cfg, log, tables[i], max(minSampledPages, sampledPages/int64(len(tables))))
	}
	return err
}

func (s *sampler) readTable(ctx context.Context, ledger *store.Store, cfg config.Config, log *slog.Logger, table *replication.Table, pages int64) error {
	rows, err := preflight.MapColumns(cfg, table)
	if err != nil {
		return err
	}
	usage, err := table.Usage(ctx, ledger.Conn())
	if err != nil {
		return err
	}
	percent := 100 * float64(pages) / float64(max(usage.Pages, pages))
	if percent < 100 && !s.warned {
		s.warned = true
		log.Warn("only part of the outbox is sampled, so a rare type may be missing", "percent", fmt.Sprintf("%.2g", percent), "fix", "give each type a file in --schemas")
	}

	cfg.Routing = withoutConversions(cfg.Routing)
	routing := cfg.Routing
	if s.router, err = cfg.NewRouter(""); err != nil {
		return err
	}
	s.router.SetTables(false, route.Table{Name: table.Name})
	s.router.Mask(hidden)
	used := append(routing.RequiredColumns(), routing.TypeColumn, routing.HeadersColumn, routing.TraceColumn)
	layout, err := ledger.SampleEvenly(ctx, table, rows, percent, used, privateColumns(routing), s.add)
	if err != nil {
		return err
	}
	// A row without values shows the content type that the payload column gives by itself.
	blank, err := s.router.Route(event.Event{Layout: layout, Values: make([][]byte, len(layout.Columns))})
	if err == nil {
		s.contentType = shownHeader(blank, "content-type")
	}
	return err
}

// privateColumns lists the columns that need not leave the database, because they give only the id, the key or the payload.
func privateColumns(routing route.Settings) []string {
	private := []route.Reference{{Column: routing.IDColumn}, routing.Key(), {Column: routing.PayloadColumn}}
	return slices.DeleteFunc([]string{routing.IDColumn, routing.KeyColumn, routing.PayloadColumn}, func(column string) bool {
		return slices.ContainsFunc(routing.Uses(), func(use route.ColumnUse) bool {
			return use.Name == column && !slices.Contains(private, use.Reference())
		})
	})
}

// withoutConversions keeps the settings that decide a record's topic, type, content type and header names.
func withoutConversions(given route.Settings) route.Settings {
	kept := route.Settings{
		Topic: given.Topic, TopicRegex: given.TopicRegex, TopicReplacement: given.TopicReplacement,
		IDColumn: given.IDColumn, KeyColumn: given.KeyColumn, PayloadColumn: given.PayloadColumn, TypeColumn: given.TypeColumn,
		HeadersColumn: given.HeadersColumn, TraceColumn: given.TraceColumn, ValueFormat: given.ValueFormat, Subject: given.Subject,
		KeyMember: given.KeyMember, TypeMember: given.TypeMember, HeadersMember: given.HeadersMember,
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

// sampler builds a Sample by running rows through the relay's own router, so the document cannot differ from what is sent.
type sampler struct {
	Sample
	template string
	router   *route.Router
	names    int
	warned   bool
}

func (s *sampler) add(row event.Event) error {
	record, err := s.router.Route(row)
	if err != nil {
		return err
	}
	if record.Fault != nil && record.Fault.Cause == event.BadJSON {
		return nil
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
		seen = kind{set{}, set{}, set{}, map[string]set{}}
		s.kinds[eventType] = seen
	}
	s.note(seen.topics, topic)
	if seen.subjects[topic] == nil {
		seen.subjects[topic] = set{}
	}
	s.note(seen.subjects[topic], record.Subject)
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

// shownHeader returns a header's value, or "" if the header is absent or is made from a hidden column.
func shownHeader(record *event.Record, name string) string {
	for _, header := range record.Headers {
		if value := string(header.Value); string(header.Key) == name && !strings.Contains(value, hidden) {
			return value
		}
	}
	return ""
}
