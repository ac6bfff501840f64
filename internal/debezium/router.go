package debezium

import (
	"regexp"
	"strings"

	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

const (
	eventRouter  = "io.debezium.transforms.outbox.EventRouter"
	defaultRegex = "(?<routedByValue>.*)"
)

var (
	// javaGroup is an escaped character, or a group, in the replacement of a Java regular expression.
	javaGroup = regexp.MustCompile(`\\.|\$\d|\$\{\w+\}`)
	// javaOnly matches the syntax that RE2 accepts too, but reads differently from Java: nested and intersected classes, \v and (?U).
	javaOnly = regexp.MustCompile(`\[[^\]]*(\[|&&)|\\v|\(\?[a-zA-Z]*U`)
	avroName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
)

func (t *translation) translateRouter(table sqltext.TableName, valueFormat route.Format) {
	router, found := t.findRouter()
	if !found {
		return
	}
	// Debezium's own topic for the table is what a predicate sees, and begins the names of schemas.
	tableTopic := t.connector.peek(t.logicalNameOption()) + "." + table.Schema + "." + table.Name
	t.checkPredicate(router, tableTopic)
	routeBy := "{" + spellColumn(router.get("route.by.field", "aggregatetype")) + "}"
	t.translateTopic(router, routeBy)

	fields := router.under("table.field.event.")
	t.set("id-column", spellColumn(fields.get("id", "id")))
	t.set("key-column", spellColumn(t.keyColumn(fields)))
	t.set("payload-column", spellColumn(fields.get("payload", "payload")))
	if t.isServer {
		fields.ignoreRest("timestamp", "Debezium Server does not pass a record's timestamp on to Kafka")
	} else {
		t.setUnlessEmpty("timestamp-column", spellColumn(fields.get("timestamp", "")))
	}
	t.set("trace-column", spellColumn(router.get("tracing.span.context.field", "tracingspancontext")))
	t.set("type-column", "")
	t.set("headers-column", "")
	t.set("cloudevents", "false")

	hasEnvelope := t.translatePlacements(router)
	expands := router.isOn("table.expand.json.payload")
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
		t.checkSchemaName(tableTopic)
		t.set("envelope-name", tableTopic+"."+routeBy+".Value")
		fields.refuseRest("schema.version", "the relay writes no version in an envelope's schema")
	}
	if expands {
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

func (t *translation) findRouter() (router scope, found bool) {
	c := t.connector
	for _, name := range splitList(c.get("transforms", "")) {
		transform := c.under("transforms." + name + ".")
		if class := transform.get("type", ""); !found && (class == eventRouter || class == "EventRouter") {
			router, found = transform, true
		} else {
			transform.refuse("type", "the relay applies no transformation other than one outbox router")
		}
	}
	if !found {
		c.refuse("transforms", "it has no "+eventRouter+", and the relay does not write Debezium's change events")
	}
	return router, found
}

func (t *translation) checkPredicate(router scope, tableTopic string) {
	name := router.get("predicate", "")
	if name == "" {
		return
	}
	t.requireKnownTableTopic()
	if router.isOn("negate") { // A name that is not known would fail to match, and so pass.
		t.connector.get(t.logicalNameOption(), "")
	}
	t.connector.take("predicates")
	predicate := t.connector.under("predicates." + name + ".")
	pattern, err := regexp.Compile("^(?:" + predicate.get("pattern", "") + ")$")
	if !strings.HasSuffix(predicate.get("type", ""), "TopicNameMatches") || err != nil || pattern.MatchString(tableTopic) == router.isOn("negate") {
		router.refuse("predicate", "the relay routes every row, so it must be a TopicNameMatches that selects the table")
	}
}

func (t *translation) translateTopic(router scope, routeBy string) {
	pattern, replacement := router.take("route.topic.regex"), router.take("route.topic.replacement")
	if pattern == "" {
		pattern = defaultRegex
	}
	if replacement == "" {
		replacement = "outbox.event.${routedByValue}"
	}
	replacement = javaGroup.ReplaceAllStringFunc(replacement, func(part string) string {
		if part[0] == '\\' {
			return part[1:]
		}
		return "${" + strings.Trim(part, "${}") + "}"
	})
	if template := strings.NewReplacer("${routedByValue}", routeBy, "${0}", routeBy, "${1}", routeBy).Replace(replacement); pattern == defaultRegex && !isReference(template) {
		t.set("topic", template)
		return
	}
	if _, err := regexp.Compile(pattern); err != nil || javaOnly.MatchString(pattern) || isReference(pattern) {
		router.refuse("route.topic.regex", "the relay uses RE2, which has no look-around, back-references, possessive quantifiers or nested classes")
	}
	if isReference(javaGroup.ReplaceAllString(replacement, "")) {
		router.get("route.topic.replacement", "")
	}
	t.set("topic", routeBy)
	t.set("topic-regex", pattern)
	t.set("topic-replacement", replacement)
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
