package config

import (
	"cdcrelay/route"
	"cdcrelay/route/connectfmt"
)

// recordSettings shape a record for consumers that expect another producer's bytes. None is on by default.
var recordSettings = []setting{
	freeText("topic-regex", "a regular `expression`; a topic that it matches whole gets --topic-replacement",
		func(c *Config) *string { return &c.Routing.TopicRegex }),
	freeText("topic-replacement", "the `topic` for a match of --topic-regex, with groups as ${1} or ${name}",
		func(c *Config) *string { return &c.Routing.TopicReplacement }),
	column("partition-column", "", clearable, "the `column` with the record's partition (default: by the key)",
		func(c *Config) *string { return &c.Routing.PartitionColumn }),
	column("timestamp-column", "", clearable, "the `column` with the record's timestamp (default: the time of sending)",
		func(c *Config) *string { return &c.Routing.TimestampColumn }),
	column("trace-column", "", clearable, "the `column` with trace headers as Java properties, where the table has it",
		func(c *Config) *string { return &c.Routing.TraceColumn }),
	format("key-format", "the key's `format`: raw, string, json, json-schema, binary-or-json or binary-or-json-schema",
		func(c *Config) *route.Format { return &c.Routing.KeyFormat }, binaryFormats...),
	format("value-format", "the value's `format`, as for --key-format, or registry for Avro, Protobuf and JSON Schema",
		func(c *Config) *route.Format { return &c.Routing.ValueFormat }, append(binaryFormats, string(route.Registry))...),
	format("header-format", "the `format` of the id header and of each --header: raw, string, json or json-schema",
		func(c *Config) *route.Format { return &c.Routing.HeaderFormat }),
	{name: "envelope", shape: list, usage: "a member to put beside the payload in a JSON value, as `NAME=COLUMN`",
		apply: store(route.ParsePlacements, func(c *Config) *[]route.Placement { return &c.Routing.Envelope })},
	freeText("envelope-name", "the `name` of the envelope's schema, with any columns in braces",
		func(c *Config) *string { return &c.Routing.EnvelopeName }),
	offByDefault("expand-json", "a JSON value's payload as JSON, not as a string", func(c *Config) *bool { return &c.Routing.ExpandJSON }),
	offByDefault("keep-json-nulls", "null members in expanded JSON", func(c *Config) *bool { return &c.Routing.KeepJSONNulls }),
	offByDefault("keep-empty-arrays", "members that are [] in expanded JSON", func(c *Config) *bool { return &c.Routing.KeepEmptyArrays }),
	offByDefault("tombstone-empty", "a null value for a NULL or blank payload", func(c *Config) *bool { return &c.Routing.TombstoneEmpty }),
	mode("decimal-mode", "the `mode` in which a format writes a numeric: precise, string or double",
		func(c *Config) *connectfmt.DecimalMode { return &c.Routing.Modes.Decimal }, "precise", "string", "double"),
	mode("time-mode", "the `mode` in which a format writes a date or a timestamp: adaptive, microseconds or isostring",
		func(c *Config) *connectfmt.TimeMode { return &c.Routing.Modes.Time },
		"adaptive", "microseconds", "isostring", "connect", "nanoseconds", "structured"),
	mode("binary-mode", "the `mode` in which a format writes a bytea: bytes, base64, base64-url-safe or hex",
		func(c *Config) *connectfmt.BinaryMode { return &c.Routing.Modes.Binary }, "bytes", "base64", "base64-url-safe", "hex"),
}

var binaryFormats = []string{string(route.BinaryOr + route.JSON), string(route.BinaryOr + route.JSONSchema)}

// format is a setting that chooses an encoding. Raw is stored as the empty Format.
func format(name, usage string, field func(*Config) *route.Format, more ...string) setting {
	choices := append([]string{"raw", string(route.String), string(route.JSON), string(route.JSONSchema)}, more...)
	return mode(name, usage, field, choices...)
}

// mode is a setting whose first choice is the default, and is stored as the empty string.
func mode[M ~string](name, usage string, field func(*Config) *M, choices ...string) setting {
	return setting{name: name, byDefault: choices[0], usage: usage, apply: func(c *Config, text string) error {
		chosen, err := oneOf(text, choices...)
		if chosen != choices[0] {
			*field(c) = M(chosen)
		}
		return err
	}}
}
