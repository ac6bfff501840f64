// Package config reads the settings that every command shares. Each setting is a flag, a CDCRELAY_*
// variable and a key of the YAML file, in that order of precedence.
//
// No error from this package repeats a value, because any value could be a secret that was put in
// the wrong place. Errors say where the value was written instead.
package config

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"cdcrelay/event"
	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/registry"
	"cdcrelay/internal/sqltext"
	"cdcrelay/publish/kafka"
	"cdcrelay/publish/rabbitmq"
	"cdcrelay/route"
)

// Config holds the checked settings, with their defaults filled in.
type Config struct {
	// DatabaseURL may be empty, which leaves everything to the PG* variables. To connect, call
	// CurrentDatabaseURL, which also covers a URL that is kept in a file.
	DatabaseURL                           string
	DatabaseURLFile, DatabasePasswordFile credentials.File
	DatabaseIAM                           bool
	Kafka                                 credentials.Kafka
	// Brokers are host:port. Commands that need them call RequireBrokers.
	Brokers []string
	// RabbitMQ takes the place of Brokers and Kafka, if UsesRabbitMQ says so.
	RabbitMQ rabbitmq.Destination
	// Database is the name of the database that the connection settings lead to.
	Database    string
	Tables      sqltext.TableSet
	Slot        string
	Publication string
	// Where is nil if every row is an event.
	Where *sqltext.Condition
	// AdoptSlot makes `init` take over a slot that another reader made.
	AdoptSlot bool
	// Routing is everything that decides a record's topic and bytes.
	Routing route.Settings
	// Registry is nil unless values are encoded through a schema registry. All copies of a Config share its cache.
	Registry *registry.Registry
	// AllowTopics is nil when every topic is allowed. It is kept out of Routing because it changes no record.
	AllowTopics route.Patterns
	// OrderColumn is empty for none.
	OrderColumn string
	// Compression is none, gzip, snappy, lz4 or zstd.
	Compression string
	ExactlyOnce bool
	// CreateTopics is nil when missing topics are left to the brokers.
	CreateTopics kafka.TopicRules
	// Archive is how long a copy of each published event is kept, or nil if none is made.
	Archive *time.Duration
	// Retention is nil when rows are never deleted.
	Retention         *time.Duration
	RecoverOnSlotLoss bool
	SpoolAbove        SpoolAbove
	// Listen is the address for metrics and health, or empty for none.
	Listen   string
	LogLevel slog.Level
	Explicit Explicit

	registryLogin credentials.Registry
	// admitted is set for a relay of a fleet, which must not share the process's with the others.
	admitted *atomic.Bool
}

// Explicit says which settings the user gave, for those whose default is treated differently from
// the same value given on purpose. For example, a table may lack the default type column, but it
// must have one that the user named.
type Explicit struct {
	Table, Where, Publication, TypeColumn, HeadersColumn, OrderColumn, Delivery, Archive bool
}

// value is a setting's text, and where the user wrote it.
type value struct{ text, origin string }

// values holds what the user gave, by flag name.
type values map[string]value

// NewRouter returns a router that turns events into the records that the relay with this id sends.
func (c Config) NewRouter(relayID string, declared ...event.ColumnDef) (*route.Router, error) {
	router, err := route.New(c.Routing, relayID, declared...)
	if err == nil {
		router.AllowOnly(c.AllowTopics)
	}
	return router, err
}

// Load reads the settings from parsed flags that AddFlags declared, from environ (as os.Environ gives
// it) and from the file that either names. Every error is a problem.Usage.
func Load(flags *pflag.FlagSet, environ []string) (Config, error) {
	given, err := fromEnvironment(environ)
	if err != nil {
		return Config{}, err
	}
	maps.Copy(given, fromFlags(flags))
	if path := given[fileSetting]; path.text != "" {
		inFile, err := fromFile(path)
		if err != nil {
			return Config{}, err
		}
		maps.Copy(inFile, given)
		given = inFile
	}
	return fromValues(given)
}

// fromValues checks what the user gave, and fills in the defaults.
func fromValues(given values) (Config, error) {
	has := func(name string) bool { return given[name] != value{} }
	config := Config{Explicit: Explicit{
		Table: has("table"), Where: has("where"), Publication: has("publication"), Delivery: has("delivery"), Archive: has("archive"),
		TypeColumn: has("type-column"), HeadersColumn: has("headers-column"), OrderColumn: has("order-column"),
	}}
	for _, setting := range settings {
		chosen, isGiven := given[setting.name]
		if !isGiven {
			chosen = value{text: setting.byDefault, origin: "--" + setting.name}
		}
		if setting.shape != password {
			chosen.text = strings.TrimSpace(chosen.text)
		}
		if err := setting.apply(&config, chosen.text); err != nil {
			return Config{}, badValue(setting, chosen.origin, err)
		}
	}
	return config, cmp.Or(config.checkRabbitMQ(given), config.Routing.Check(), config.checkRegistry())
}

// badValue reports where a bad value was written. Without a fix of its own, it quotes the setting's usage.
func badValue(setting setting, origin string, err error) error {
	cause, fix := err.Error(), ""
	if found, ok := errors.AsType[*problem.Error](err); ok {
		cause, fix = found.Cause, found.Fix
	}
	return problem.New(problem.Usage, "%s: %s", origin, cause).
		WithFix("%s", cmp.Or(fix, "give "+strings.ReplaceAll(setting.usage, "`", "")))
}
