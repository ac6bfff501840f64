package debezium

import (
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// This file handles the options that change the values of some columns.

// listedPattern matches one of a list of regular expressions, in which a backslash escapes a comma.
var listedPattern = regexp.MustCompile(`(\\.?|[^,\\])+`)

// translateModes carries over the modes that depend on a column's type. Only `init` sees the types, and can tell whether they matter.
func (t *translation) translateModes() {
	setUnlessDefault := func(setting, option string, modes ...string) {
		// The second adaptive mode differs from the first only for the type time, which the relay does not route.
		if mode := t.connector.choose(option, modes...); mode != modes[0] && mode != "adaptive_time_microseconds" {
			t.set(setting, mode)
		}
	}
	setUnlessDefault("decimal-mode", "decimal.handling.mode", "precise", "string", "double")
	setUnlessDefault("time-mode", "time.precision.mode",
		"adaptive", "adaptive_time_microseconds", "microseconds", "isostring", "connect", "nanoseconds", "structured")
	setUnlessDefault("binary-mode", "binary.handling.mode", "bytes", "base64", "base64-url-safe", "hex")
}

// checkColumnOptions refuses the options that leave out, mask or cut short a column that the settings route.
func (t *translation) checkColumnOptions(outboxes []sqltext.TableName, routing route.Settings) {
	c := t.connector
	includeList, excludeList := "column.include.list", "column.exclude.list"
	if t.release != release2OrLater && !c.has(includeList) {
		includeList = "column.whitelist"
	}
	if t.release != release2OrLater && !c.has(excludeList) {
		excludeList = "column.blacklist"
	}
	changing := excludeList + " column.mask.* column.truncate.*"
	if routing.KeyFormat.HasSchema() || routing.ValueFormat.HasSchema() || routing.HeaderFormat.HasSchema() {
		changing += " column.propagate.source.type"
		c.refuseRest("datatype.propagate.source.type", "it can add to the records' schemas; remove it if it names no routed column's type")
	}
	for _, option := range c.unhandled(includeList + " " + changing) {
		if !c.has(option) {
			continue
		}
		patterns := compileList(c.peek(option))
		if patterns == nil || slices.ContainsFunc(outboxes, isPattern) {
			c.refuse(option, "import cannot tell which columns it matches; list them, and the tables, by name")
			continue
		}
		for _, column := range routing.RequiredColumns() {
			changes := func(table sqltext.TableName) bool {
				return patterns.MatchString(table.Schema+"."+table.Name+"."+column) != (option == includeList)
			}
			if slices.ContainsFunc(outboxes, changes) {
				c.refuse(option, "it changes or leaves out the routed column "+sqltext.Identifier(column)+", and the relay does not")
			}
		}
	}
	c.ignoreRest(includeList+" column.include.list column.exclude.list column.propagate.* datatype.propagate.* "+changing, "they change no routed column")
}

// compileList returns an expression that matches what one of Debezium's lists does, or nil if import cannot tell.
func compileList(list string) *regexp.Regexp {
	patterns, err := regexp.Compile("(?i)^(?:" + strings.Join(splitPatterns(list), "|") + ")$")
	if err != nil || javaOnly.MatchString(list) || isReference(list) {
		return nil
	}
	return patterns
}

func splitPatterns(list string) []string {
	patterns := listedPattern.FindAllString(list, -1)
	for i, pattern := range patterns {
		patterns[i] = strings.ReplaceAll(strings.TrimSpace(pattern), `\,`, ",")
	}
	return patterns
}
