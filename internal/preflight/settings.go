package preflight

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// SettingsFix is the advice wherever an instance's settings differ from the relay's.
const SettingsFix = "give every instance and command the same settings. During a rollout, stop the old instances: " +
	"whichever one takes over publishes with its own settings"

// SettingsChanges describes each setting that would make an instance with cfg publish differently from the one that last
// started, as in `--topic is "b" here, and "a" for the relay`. Following a renamed column is no change.
func (c Columns) SettingsChanges(head *store.Head, cfg config.Config) (changes []string) {
	here, stored, followed := byFlag(cfg.Routing, cfg.ExactlyOnce), byFlag(head.Routing, head.ExactlyOnce), byFlag(head.Routing.Renamed(c.Follow), head.ExactlyOnce)
	respelled := byFlag(cfg.Routing.Renamed(func(column string) string { return column }), cfg.ExactlyOnce)
	either := maps.Clone(here)
	maps.Copy(either, stored)
	show := func(value string) string {
		if value == "" {
			return "not set"
		}
		return value
	}
	for _, flag := range slices.Sorted(maps.Keys(either)) {
		if here[flag] != stored[flag] && respelled[flag] != followed[flag] {
			changes = append(changes, fmt.Sprintf("%s is %s here, and %s for the relay", flag, show(here[flag]), show(stored[flag])))
		}
	}
	return changes
}

// byFlag gives each setting's value as JSON. It goes by the form in which the head stores them, so that none is left out.
func byFlag(routing route.Settings, exactlyOnce bool) map[string]string {
	// A member has no flag of its own.
	routing.KeyColumn, routing.TypeColumn, routing.HeadersColumn = routing.Key().String(), routing.Type().String(), routing.RowHeaders().String()
	routing.KeyMember, routing.TypeMember, routing.HeadersMember = "", "", ""
	var fields map[string]json.RawMessage
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // The values are shown, and have arrows.
	_ = encoder.Encode(routing)  // Settings holds only text, booleans, and lists and structs of those.
	_ = json.Unmarshal(encoded.Bytes(), &fields)
	var modes map[string]json.RawMessage
	_ = json.Unmarshal(fields["modes"], &modes) // They are absent if all are the default.
	delete(fields, "modes")
	for name, mode := range modes {
		fields[name+"_mode"] = mode
	}
	values := map[string]string{"--delivery": "at-least-once"}
	if exactlyOnce {
		values["--delivery"] = "exactly-once"
	}
	for name, value := range fields {
		if name == "headers" {
			name = "header"
		}
		values["--"+strings.ReplaceAll(name, "_", "-")] = string(value)
	}
	return values
}

// OverlookedColumns returns a warning for each optional column that the table has only in another letter case than the
// default name. The relay ignores such a column, although a framework that writes "Headers" most likely means its headers.
func OverlookedColumns(cfg config.Config, table *replication.Table) (warnings []*problem.Error) {
	for _, setting := range []struct {
		flag, name string
		isGiven    bool
	}{
		{"--type-column", cfg.Routing.TypeColumn, cfg.Explicit.TypeColumn},
		{"--headers-column", cfg.Routing.HeadersColumn, cfg.Explicit.HeadersColumn},
		{"--order-column", cfg.OrderColumn, cfg.Explicit.OrderColumn},
	} {
		at := slices.IndexFunc(table.Columns, func(c replication.Column) bool { return strings.EqualFold(c.Name, setting.name) })
		if setting.isGiven || at < 0 || table.Column(setting.name) != nil {
			continue
		}
		found := table.Columns[at].Name
		warnings = append(warnings, problem.New(problem.Setup, "the column %q of %s is not used, because %s is %q by default, and letter case counts",
			found, table.Name, setting.flag, setting.name).WithFix("pass %[1]s %[2]s to use it, or %[1]s '' to do without it", setting.flag, found))
	}
	return warnings
}

// MissingTraceColumn returns a warning if --trace-column names a column that the table lacks, and otherwise nil. That is
// no reason to refuse, because Debezium's settings name such a column whether or not the table has it.
func MissingTraceColumn(cfg config.Config, table *replication.Table) *problem.Error {
	name := cfg.Routing.TraceColumn
	if name == "" || table.Column(name) != nil {
		return nil
	}
	return problem.New(problem.Setup, "the table %s has no column %q, which --trace-column names, so events get no trace headers", table.Name, name).
		WithFix("leave --trace-column out, or set it to one of the table's columns: %s", streamedColumns(table))
}

// MissingTraceColumn returns the warning for the first table that has one.
func (o *Outbox) MissingTraceColumn(cfg config.Config) *problem.Error {
	for _, table := range o.Tables {
		if missing := MissingTraceColumn(cfg, table.Table); missing != nil {
			return missing
		}
	}
	return nil
}
