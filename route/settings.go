package route

import (
	"cmp"
	"net/url"
	"reflect"
	"regexp"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/route/connectfmt"
)

// Settings say how a row becomes a record. Columns are named as the catalog holds them.
type Settings struct {
	// Topic is a constant, or a template with columns in braces.
	Topic    string `json:"topic"`
	IDColumn string `json:"id_column"`
	// KeyColumn is empty for records without a key.
	KeyColumn     string `json:"key_column"`
	PayloadColumn string `json:"payload_column"`
	// TypeColumn and HeadersColumn are used where the row has them. Either may be empty.
	TypeColumn    string `json:"type_column"`
	HeadersColumn string `json:"headers_column"`
	CloudEvents   bool   `json:"cloudevents"`
	// KeyMember, TypeMember and HeadersMember are set where only a member of that column is meant.
	KeyMember     Member `json:"key_member,omitempty"`
	TypeMember    Member `json:"type_member,omitempty"`
	HeadersMember Member `json:"headers_member,omitempty"`
	// Source is ce_source. Empty means the relay's UUID as a URN.
	Source string `json:"ce_source"`
	// Headers are columns copied into headers, in order.
	Headers []Placement `json:"headers,omitempty"`

	// TopicRegex and TopicReplacement rewrite what the template gives.
	TopicRegex       string `json:"topic_regex,omitempty"`
	TopicReplacement string `json:"topic_replacement,omitempty"`
	PartitionColumn  string `json:"partition_column,omitempty"`
	TimestampColumn  string `json:"timestamp_column,omitempty"`
	// TraceColumn is used where the row has it.
	TraceColumn string `json:"trace_column,omitempty"`

	KeyFormat   Format `json:"key_format,omitempty"`
	ValueFormat Format `json:"value_format,omitempty"`
	// Subject is a template for the schema registry's subject. It is set if, and only if, ValueFormat is Registry.
	Subject string `json:"subject,omitempty"`
	// HeaderFormat is that of the id header and of Headers.
	HeaderFormat Format `json:"header_format,omitempty"`
	// Envelope makes the value an object of the payload and these columns. EnvelopeName is a template for its schema's name.
	Envelope        []Placement `json:"envelope,omitempty"`
	EnvelopeName    string      `json:"envelope_name,omitempty"`
	ExpandJSON      bool        `json:"expand_json,omitempty"`
	KeepJSONNulls   bool        `json:"keep_json_nulls,omitempty"`
	KeepEmptyArrays bool        `json:"keep_empty_arrays,omitempty"`
	TombstoneEmpty  bool        `json:"tombstone_empty,omitempty"`
	// Modes apply to every format but Raw.
	Modes connectfmt.Modes `json:"modes,omitzero"`
}

// Key says where a row has its key.
func (s Settings) Key() Reference { return Reference{s.KeyColumn, s.KeyMember} }

// Type says where a row has its type.
func (s Settings) Type() Reference { return Reference{s.TypeColumn, s.TypeMember} }

// RowHeaders says where a row has its object of headers.
func (s Settings) RowHeaders() Reference { return Reference{s.HeadersColumn, s.HeadersMember} }

// Equal reports whether both route every row alike.
func (s Settings) Equal(other Settings) bool {
	return reflect.DeepEqual(s, other)
}

// NeedsColumnDefs reports whether New needs the table's column definitions from the catalog.
func (s Settings) NeedsColumnDefs() bool {
	return s.KeyFormat != Raw || s.ValueFormat != Raw && s.ValueFormat != Registry || s.HeaderFormat != Raw || s.PartitionColumn != "" || s.TimestampColumn != ""
}

// Check returns a problem.Usage for settings that do not fit together.
func (s Settings) Check() error {
	if (s.ExpandJSON || len(s.Envelope) > 0) && !s.ValueFormat.isJSON() {
		return problem.New(problem.Usage, "--expand-json and --envelope need a JSON value").WithFix("set --value-format to json or json-schema")
	}
	if (s.KeepJSONNulls || s.KeepEmptyArrays) && !s.ExpandJSON {
		return problem.New(problem.Usage, "--keep-json-nulls and --keep-empty-arrays need --expand-json").WithFix("set it, or remove them")
	}
	if _, err := parseTemplate(s.EnvelopeName); err != nil && s.EnvelopeName != "" {
		return problem.New(problem.Usage, "--envelope-name is not a usable template").
			WithFix("use letters, digits, '.', '_' and '-', with any columns in braces")
	}
	_, err := newRewrite(s)
	return cmp.Or(err, s.checkHeaders(), s.checkEnvelope(), s.checkSubject())
}

// TopicPattern matches the legal topics that the template can give. A bad template gives none.
func (s Settings) TopicPattern() *regexp.Regexp {
	parts, err := parseTemplate(s.Topic)
	if err != nil {
		return regexp.MustCompile(`[^\s\S]`)
	}
	if s.TopicRegex != "" {
		return regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)
	}
	var pattern strings.Builder
	for _, part := range parts {
		if part.Column != "" || namesTable(part) {
			pattern.WriteString(`[a-zA-Z0-9._-]*`)
		} else {
			pattern.WriteString(regexp.QuoteMeta(part.text))
		}
	}
	return regexp.MustCompile("^" + pattern.String() + "$")
}

// CheckTopic returns a problem.Usage for a template that can give no legal topic.
func CheckTopic(template string) error {
	_, err := parseTemplate(template)
	return err
}

// CheckSource returns a problem.Usage for a ce_source that CloudEvents readers would reject.
func CheckSource(source string) error {
	unprintable := func(r rune) bool { return r <= ' ' || r > '~' }
	if _, err := url.Parse(source); err != nil || strings.ContainsFunc(source, unprintable) {
		return problem.New(problem.Usage, "the CloudEvents source is not a URI reference").
			WithFix("write it like /shop/orders or https://example.com/orders, with no spaces")
	}
	return nil
}
