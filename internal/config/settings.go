package config

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// fileSetting names the YAML file, and is the one setting that the file cannot hold.
const fileSetting = "config"

// groups holds every setting, under the headings of `cdcrelay help settings`. Load applies the settings in
// this order, so one may depend on those above it: the default publication, for example, is the slot's name.
var groups = []struct {
	title    string
	settings []setting
}{
	{"General", generalSettings},
	{"Connecting to Postgres", postgresSettings},
	{"The outbox and its slot", outboxSettings},
	{"Sending to Kafka", kafkaSettings},
	{"Kafka security", kafkaSecuritySettings},
	{"Sending to RabbitMQ", rabbitMQSettings},
	{"From a row to a record", routingSettings},
	{"Matching another producer's records", recordSettings},
	{"Schema registry", registrySettings},
}

var generalSettings = []setting{
	{name: fileSetting, usage: "a YAML `file` of settings", apply: func(*Config, string) error { return nil }},
	{name: "listen", usage: "the `address` on which run serves /metrics, /healthz and /readyz, such as :8080",
		apply: store(parseListen, func(c *Config) *string { return &c.Listen })},
	{name: "log-level", byDefault: "info", usage: "the lowest `level` to log: debug, info, warn or error",
		apply: func(c *Config, text string) error {
			level, err := oneOf(strings.Replace(strings.ToLower(text), "warning", "warn", 1), "debug", "info", "warn", "error")
			if err != nil {
				return err
			}
			return c.LogLevel.UnmarshalText([]byte(level))
		}},
}

var postgresSettings = []setting{
	{name: "database-url", usage: "a Postgres `URL` or key=value string; the PG* variables fill in the rest",
		apply: func(c *Config, text string) error {
			c.DatabaseURL = text
			return c.nameDatabase(text)
		}},
	{name: "database-url-file", usage: "a `file` with the Postgres URL, read at each connection", apply: applyDatabaseURLFile},
	path("database-password-file", "a `file` with only the Postgres password, read at each connection",
		func(c *Config) *credentials.File { return &c.DatabasePasswordFile }),
	{name: "database-auth", byDefault: "password", usage: "the login `method` for Postgres: password or aws-rds-iam", apply: applyDatabaseAuth},
}

var outboxSettings = []setting{
	{name: "table", byDefault: "outbox", shape: list,
		usage: "the outbox's `name` as SQL spells it, such as app.\"OutboxEvents\"; or several, comma-separated, with * for any text",
		apply: store(sqltext.ParseTableSet, func(c *Config) *sqltext.TableSet { return &c.Tables })},
	{name: "where", shape: clearable, usage: "an SQL `condition` on the outbox's columns; only the rows that match it are events",
		apply: func(c *Config, text string) error {
			if text == "" {
				return nil
			}
			condition, err := sqltext.ParseCondition(text)
			if err != nil {
				return fmt.Errorf("the condition %w", err)
			}
			c.Where = &condition
			return nil
		}},
	{name: "slot", usage: "the replication slot's `name`, which also names the relay (default cdcrelay_<database>)",
		apply: func(c *Config, text string) error {
			c.Slot = cmp.Or(text, c.Slot)
			return checkSlot(c.Slot)
		}},
	{name: "publication", usage: "the publication's `name` (default: the slot's)",
		apply: func(c *Config, text string) (err error) {
			c.Publication, err = sqltext.ParseName(cmp.Or(text, c.Slot))
			return err
		}},
	offByDefault("adopt-slot", "init takes over the stopped slot of another reader, such as Debezium", func(c *Config) *bool { return &c.AdoptSlot }),
	column("order-column", "seq", clearable, "the `column` that orders recovered rows, or '' for none",
		func(c *Config) *string { return &c.OrderColumn }),
	{name: "retention", byDefault: "none", usage: "the `age` at which published rows are deleted, such as 7d, 12h or 0s, or none",
		apply: store(parseAgeOrNone, func(c *Config) **time.Duration { return &c.Retention })},
	{name: "archive", byDefault: "none", usage: "the `age` up to which a copy of each published event is kept for replay, such as 7d, or none",
		apply: store(parseAgeOrNone, func(c *Config) **time.Duration { return &c.Archive })},
	{name: "spool-above", byDefault: "auto",
		usage: "the `size` of the slot's WAL, such as 10GB, above which events that cannot be published are stored in Postgres; auto, or never",
		apply: store(parseSpoolAbove, func(c *Config) *SpoolAbove { return &c.SpoolAbove })},
	{name: "on-slot-loss", byDefault: "stop", usage: "the `action` when the slot is lost: stop or recover",
		apply: store(either("stop", "recover"), func(c *Config) *bool { return &c.RecoverOnSlotLoss })},
}

var kafkaSettings = []setting{
	{name: "brokers", shape: list, usage: "Kafka brokers as `host:port`, comma-separated",
		apply: store(parseBrokers, func(c *Config) *[]string { return &c.Brokers })},
	{name: "compression", byDefault: "none", usage: "the `codec` for batches: none, gzip, snappy, lz4 or zstd",
		apply: func(c *Config, text string) (err error) {
			c.Compression, err = oneOf(text, "none", "gzip", "snappy", "lz4", "zstd")
			return err
		}},
	createTopicsSetting,
	{name: "delivery", byDefault: "at-least-once", usage: "the delivery `mode`: at-least-once or exactly-once",
		apply: store(either("at-least-once", "exactly-once"), func(c *Config) *bool { return &c.ExactlyOnce })},
}

var routingSettings = []setting{
	{name: "topic", byDefault: "outbox.event.{aggregatetype}", usage: "a topic, or a `template` with columns in braces",
		apply: store(checked(route.CheckTopic), func(c *Config) *string { return &c.Routing.Topic })},
	{name: "allow-topics", shape: list, usage: "the only topics that rows may choose, as `patterns` with *, comma-separated",
		apply: func(c *Config, text string) (err error) {
			if c.AllowTopics, err = route.ParsePatterns(text); err != nil {
				return err
			}
			return c.Routing.CheckAllowed(c.AllowTopics)
		}},
	column("id-column", "id", single, "the `column` with the event's unique id",
		func(c *Config) *string { return &c.Routing.IDColumn }),
	columnOrMember("key-column", "aggregateid", "the `column`, or COLUMN->>MEMBER, with the record's key, or '' for no key",
		func(s *route.Settings) (*string, *route.Member) { return &s.KeyColumn, &s.KeyMember }),
	column("payload-column", "payload", single, "the `column` with the record's value",
		func(c *Config) *string { return &c.Routing.PayloadColumn }),
	columnOrMember("type-column", "type", "the `column`, or COLUMN->>MEMBER, with the event's type, or '' for none",
		func(s *route.Settings) (*string, *route.Member) { return &s.TypeColumn, &s.TypeMember }),
	columnOrMember("headers-column", "headers", "the `column` or member with a JSON object of headers, or '' for none",
		func(s *route.Settings) (*string, *route.Member) { return &s.HeadersColumn, &s.HeadersMember }),
	{name: "header", shape: list, usage: "a header copied from a column or member, as `NAME=COLUMN`; repeat it for more",
		apply: store(route.ParsePlacements, func(c *Config) *[]route.Placement { return &c.Routing.Headers })},
	{name: "cloudevents", byDefault: "true", shape: toggle, usage: "CloudEvents headers on each record; --cloudevents=false for none",
		apply: store(parseToggle, func(c *Config) *bool { return &c.Routing.CloudEvents })},
	{name: "ce-source", usage: "the `URI` in ce_source (default: the relay's UUID as a URN)",
		apply: store(checked(route.CheckSource), func(c *Config) *string { return &c.Routing.Source })},
}
