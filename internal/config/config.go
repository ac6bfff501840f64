// Package config reads the settings that every command shares. Each is a flag, a CDCRELAY_* variable
// and a key of the YAML file, in that order of precedence.
//
// No error repeats a value: any of them could be a secret put in the wrong place.
package config

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"cdcrelay/event"
	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// Config is the settings, checked, with their defaults filled in.
type Config struct {
	// DatabaseURL may be empty, which leaves everything to the PG* variables.
	// Connections use CurrentDatabaseURL, which knows of the file.
	DatabaseURL                           string
	DatabaseURLFile, DatabasePasswordFile credentials.File
	DatabaseIAM                           bool
	Kafka                                 credentials.Kafka
	// Brokers are host:port. Commands that need them call RequireBrokers.
	Brokers []string
	// Database is the name that the connection settings give.
	Database    string
	Table       sqltext.TableName
	Slot        string
	Publication string
	// AdoptSlot has `init` take over a slot that somebody else made.
	AdoptSlot bool
	Routing   route.Settings
	// AllowTopics is nil for no list. It is no part of Routing, because it changes no record.
	AllowTopics route.Patterns
	// OrderColumn is empty for none.
	OrderColumn string
	// Compression is none, gzip, snappy, lz4 or zstd.
	Compression string
	ExactlyOnce bool
	// Retention is nil when rows are never deleted.
	Retention         *time.Duration
	RecoverOnSlotLoss bool
	// Listen is the address for metrics and health, or empty for none.
	Listen   string
	LogLevel slog.Level

	given values
}

// value is a setting's text, and where the user wrote it.
type value struct{ text, origin string }

// values are keyed by flag name.
type values map[string]value

// IsSet reports whether the user gave the setting with this flag name, in any of the three ways.
func (c Config) IsSet(name string) bool {
	_, given := c.given[name]
	return given
}

// NewRouter routes rows as the relay with this id does.
func (c Config) NewRouter(relayID string, declared ...event.ColumnDef) (*route.Router, error) {
	router, err := route.New(c.Routing, relayID, declared...)
	if err == nil {
		router.AllowOnly(c.AllowTopics)
	}
	return router, err
}

// RequireBrokers returns a problem.Usage if no broker was given, or if the settings that secure Kafka do not fit together.
// Commands that leave Kafka alone can thus run without its password.
func (c Config) RequireBrokers() error {
	if len(c.Brokers) == 0 {
		return problem.New(problem.Usage, "no Kafka brokers are set").
			WithFix("pass --brokers host:9092, or set CDCRELAY_BROKERS, or brokers in the --config file")
	}
	return checkKafkaSecurity(c.Kafka)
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

	config := Config{given: given}
	for _, setting := range settings {
		chosen, isGiven := given[setting.name]
		if !isGiven {
			chosen = value{text: setting.byDefault, origin: "--" + setting.name}
		}
		if err := setting.apply(&config, strings.TrimSpace(chosen.text)); err != nil {
			return Config{}, badValue(setting, chosen.origin, err)
		}
	}
	return config, config.Routing.Check()
}

func badValue(setting setting, origin string, err error) error {
	cause, fix := err.Error(), ""
	if found, ok := errors.AsType[*problem.Error](err); ok {
		cause, fix = found.Cause, found.Fix
	}
	return problem.New(problem.Usage, "%s: %s", origin, cause).
		WithFix("%s", cmp.Or(fix, "give "+strings.ReplaceAll(setting.usage, "`", "")))
}
