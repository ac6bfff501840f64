package debezium

import (
	"cmp"
	"regexp"
	"strings"

	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

var (
	// javaGroup is an escaped character, or a group, in the replacement of a Java regular expression.
	javaGroup = regexp.MustCompile(`\\.|\$\d|\$\{\w+\}`)
	// javaOnly matches the syntax that RE2 accepts too, but reads differently from Java: nested and intersected classes, \v and (?U).
	javaOnly = regexp.MustCompile(`\[[^\]]*(\[|&&)|\\v|\(\?[a-zA-Z]*U`)
	// wholeValue matches an expression that takes all of a value as its one group, which may have a name.
	wholeValue  = regexp.MustCompile(`^\^?\((?:\?<(\w+)>)?\.\*\)\$?$`)
	namedGroup  = regexp.MustCompile(`\$\{([A-Za-z_]\w*)\}`)
	placeholder = regexp.MustCompile(`\{[^}]*\}`)
	avroName    = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
)

func (t *translation) translateRouter(chain chain, outboxes []sqltext.TableName, valueFormat route.Format) {
	router := chain.router
	t.checkBefore(chain.before, outboxes)
	routeBy := "{" + spellColumn(router.get("route.by.field", "aggregatetype")) + "}"
	routing := t.applyAfter(chain.after, readTopicRouting(router, routeBy))
	if t.toRabbitMQ {
		routing = t.translateRoutingKey(router, routing)
	}
	t.set("topic", routing.template)
	t.setUnlessEmpty("topic-regex", routing.regex)
	t.setUnlessEmpty("topic-replacement", routing.replacement)

	fields := router.under("table.field.event.")
	t.set("id-column", spellColumn(fields.get("id", "id")))
	t.set("key-column", spellColumn(t.keyColumn(fields)))
	t.set("payload-column", spellColumn(fields.get("payload", "payload")))
	if t.isServer {
		fields.ignoreRest("timestamp", "Debezium Server does not pass a record's timestamp on to its sink")
	} else {
		t.setUnlessEmpty("timestamp-column", spellColumn(fields.get("timestamp", "")))
	}
	t.set("trace-column", spellColumn(router.get("tracing.span.context.field", "tracingspancontext")))
	t.set("type-column", "")
	t.set("headers-column", "")
	t.set("cloudevents", "false")

	hasEnvelope := t.translatePlacements(router)
	expands := router.isOn("table.expand.json.payload")
	if valueFormat == route.Registry {
		t.checkRegistryValue(router, hasEnvelope, expands)
	}
	if valueFormat == route.String {
		const reason = "without JsonConverter, Debezium writes it as Java's Struct{…} text"
		if hasEnvelope {
			router.refuse("table.fields.additional.placement", reason)
		}
		if expands {
			router.refuse("table.expand.json.payload", reason)
		}
	}
	if hasEnvelope && valueFormat.HasSchema() {
		t.connector.get(t.logicalNameOption(), "")
		t.requireKnownTableTopic()
		for _, table := range outboxes {
			t.checkSchemaName(t.tableTopic(table))
		}
		named := sqltext.TableName{Schema: "{@schema}", Name: "{@table}"}
		if len(outboxes) == 1 && !isPattern(outboxes[0]) {
			named = outboxes[0]
		}
		t.set("envelope-name", t.tableTopic(named)+"."+routeBy+".Value")
		fields.refuseRest("schema.version", "the relay writes no version in an envelope's schema")
	}
	if expands && valueFormat != route.Registry {
		t.switchOn("expand-json", true)
		router.choose("field.name.adjustment.mode", "none")
		t.switchOn("keep-json-nulls", router.choose("table.json.payload.null.behavior", "ignore", "optional_bytes") != "ignore")
		t.switchOn("keep-empty-arrays", router.choose("table.json.payload.empty.array.behavior", "ignore", "optional_string") != "ignore")
	}
	t.switchOn("tombstone-empty", router.isOn("route.tombstone.on.empty.payload"))

	router.ignoreRest("table.field.event.type table.field.event.schema.version table.json.payload.*", notInRecords)
	router.ignoreRest("table.op.invalid.behavior debezium.op.invalid.behavior", "the relay ignores updates")
	router.ignoreRest("table.field.additional.missing table.fields.additional.error.on.missing", "init names a placed column that the table lacks")
	router.ignoreRest("tracing.*", "the relay passes the stored trace context on, and starts no span")
	router.ignoreRest("negate plugin.version field.name.adjustment.mode", notInRecords)
	router.ignoreRest("*", unknownToDebezium)
}

// requireKnownTableTopic refuses the options that keep import from knowing Debezium's own topic for the table.
func (t *translation) requireKnownTableTopic() {
	c := t.connector
	c.choose("topic.delimiter", ".")
	c.choose("topic.naming.strategy", "io.debezium.schema.schematopicnamingstrategy")
}

// checkSchemaName refuses a name for the envelope's schema that Debezium would adjust to Avro's rules, as release 1 does by default.
func (t *translation) checkSchemaName(name string) {
	const option = "schema.name.adjustment.mode"
	byDefault := "none"
	if t.release == release1 {
		byDefault = "avro"
	}
	if mode := strings.ToLower(t.connector.get(option, byDefault)); mode != "none" && (mode != "avro" || !avroName.MatchString(name)) {
		t.connector.refuse(option, "Debezium adjusts the name of the envelope's schema, and the relay does not; set it to none")
	}
}

// topicRouting holds the settings topic, topic-regex and topic-replacement.
type topicRouting struct{ template, regex, replacement string }

// readTopicRouting uses a template alone where it can, which leaves the relay's one rewrite for a RegexRouter.
func readTopicRouting(router scope, routeBy string) topicRouting {
	regex, replacement := readRewrite(router, "route.topic.regex", "route.topic.replacement")
	regex, replacement = cmp.Or(regex, "(?<routedByValue>.*)"), cmp.Or(replacement, "outbox.event.${routedByValue}")
	if group := wholeValue.FindStringSubmatch(regex); group != nil {
		template := strings.NewReplacer("${"+group[1]+"}", routeBy, "${0}", routeBy, "${1}", routeBy).Replace(replacement)
		if !strings.Contains(template, "$") {
			return topicRouting{template: template}
		}
	}
	if compiled, err := regexp.Compile(regex); err == nil {
		for _, group := range namedGroup.FindAllStringSubmatch(replacement, -1) {
			if compiled.SubexpIndex(group[1]) < 0 {
				router.refuse("route.topic.replacement", "route.topic.regex has no such group as "+group[0]+"; if that is a variable, write its value")
			}
		}
	}
	return topicRouting{routeBy, regex, replacement}
}

// readRewrite reads the options with a Java expression and its replacement, and returns them as the relay writes them.
func readRewrite(transform scope, regexOption, replacementOption string) (regex, replacement string) {
	regex = transform.take(regexOption)
	replacement = javaGroup.ReplaceAllStringFunc(transform.take(replacementOption), func(part string) string {
		if part[0] == '\\' {
			return part[1:]
		}
		return "${" + strings.Trim(part, "${}") + "}"
	})
	if _, err := regexp.Compile(regex); err != nil || javaOnly.MatchString(regex) || isReference(regex) {
		transform.refuse(regexOption, "the relay uses RE2, which has no look-around, back-references, possessive quantifiers or nested classes")
	}
	if isReference(javaGroup.ReplaceAllString(replacement, "")) {
		transform.get(replacementOption, "")
	}
	return regex, replacement
}

func (t *translation) translatePlacements(router scope) (hasEnvelope bool) {
	const option = "table.fields.additional.placement"
	var headers, envelope []string
	var partition string
	for _, entry := range splitList(router.get(option, "")) {
		column, rest, _ := strings.Cut(entry, ":")
		placement, name, named := strings.Cut(rest, ":")
		if !named {
			name = column
		}
		column = spellColumn(strings.TrimSpace(column))
		pair := strings.TrimSpace(name) + "=" + column
		switch placement = strings.ToLower(strings.TrimSpace(placement)); {
		case strings.ContainsAny(name, "=:"):
			router.refuse(option, "an alias has = or :")
		case placement == "header":
			headers = append(headers, pair)
		case placement == "envelope":
			envelope = append(envelope, pair)
		case placement == "partition" && t.toRabbitMQ: // The server ignores it.
		case placement == "partition" && t.isServer:
			t.remind("Add partition-column only if records may move: Debezium Server ignores a placed partition, and partitions by the key.")
		case placement == "partition":
			partition = column
		default:
			router.refuse(option, "each entry must be column:header, column:envelope or column:partition, with an optional :alias")
		}
	}
	t.set("header", headers...)
	t.set("envelope", envelope...)
	t.setUnlessEmpty("partition-column", partition)
	return envelope != nil
}

// spellColumn writes a column's name for the settings. It needs quoting only if it begins with a double quote, or would
// be taken for a member of a JSON column.
func spellColumn(name string) string {
	if strings.HasPrefix(name, `"`) || strings.Contains(name, "->>") {
		return sqltext.Identifier(name)
	}
	return name
}
