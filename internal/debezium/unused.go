package debezium

import (
	"slices"
	"strings"
)

// This file accounts for the options that become no setting.
//
// Debezium passes over an option that it does not define, so import does too. That is safe only while every option that it
// does define is translated, refused or listed here. A long test holds these lists against the real connector's definitions.

// These are reasons why an option has no effect.
const (
	unknownToDebezium = "Debezium up to 3.7 does not know them"
	onlyRelease1      = "only Debezium 1 reads them, and only in place of a newer option"
	onlyTheWorkers    = "they concern the worker, not this connector's records"
	onlyTheServers    = "Debezium Server does not pass them to the connector, its converters or its producer"
	notInRecords      = "they do not reach a routed record"
)

// harmless are the connector's options that change no routed record, with the reason.
var harmless = []struct{ patterns, reason string }{
	{"name tasks.max* config.action.reload topic.prefix database.server.name custom.metric.tags connector.plugin.version " +
		"custom.sanitize.pattern statistics.metrics.enabled openlineage.* guardrail.* internal.* task.id", "they name, run or watch a connector"},
	{"snapshot.* incremental.snapshot.* legacy.snapshot.* streaming.delay.ms signal.* notification.* read.only",
		"the relay takes no snapshots and no signals"},
	{"heartbeat.* topic.heartbeat.* lsn.flush.* flush.lsn.source offset.* offsets.storage.topic status.update.interval.ms " +
		"xmin.fetch.interval.ms slot.seek.* log.position.check.enable", "the relay moves its slot by itself, and writes no heartbeat topic"},
	{"max.batch.size max.queue.* queue.provider.type poll.interval.ms poll.dispatch.interval.ms query.fetch.size slot.max.retries " +
		"slot.retry.delay.ms retriable.* custom.retriable.exception database.tcpKeepAlive database.query.timeout.ms " +
		"connection.validation.timeout.ms executor.shutdown.timeout.ms transaction.boundary* schema.refresh.mode topic.cache.size " +
		"memory.management.*", "the relay batches and retries by itself"},
	{"errors.* event.processing.failure.handling.mode event.converting.failure.handling.mode", "the relay parks an event that it cannot send"},
	{"publication.autocreate.mode publish.via.partition.root slot.failover replica.identity.autoset.values",
		"the slot and the publication stay as they are"},
	{"tombstones.on.delete message.key.columns message.prefix.* skip.messages.without.change truncate.handling.mode " +
		"unavailable.value.placeholder toasted.value.placeholder source.struct.version sourceinfo.struct.maker " +
		"schema.include.list schema.exclude.list database.include.list database.exclude.list table.ignore.builtin " +
		"include.schema.* schema.history.* database.history.* topic.transaction transaction.topic transaction.metadata.factory " +
		"topic.naming.strategy topic.delimiter schema.name.adjustment.mode", notInRecords},
	{"table.whitelist table.blacklist schema.whitelist schema.blacklist database.whitelist database.blacklist " +
		"column.whitelist column.blacklist", onlyRelease1},
	{"field.name.adjustment.mode sanitize.field.names", "they only rename columns, and init names a column that the table lacks"},
	{"include.unknown.datatypes interval.handling.mode hstore.handling.mode money.fraction.digits", "init refuses a routed column of such a type"},
	{"admin.override.* consumer.override.*", "the relay has one login for all that it asks of Kafka"},
	{"transforms.* predicates predicates.*", "the outbox router does not use them"},
	{"database.* driver.*", "Debezium only hands them to its JDBC driver"},
}

// refuseUnmatched refuses the options that change what Debezium sends, and that the relay has no setting for.
func (t *translation) refuseUnmatched() {
	c := t.connector
	c.refuseRest("converters post.processors", "it is Java code that can change values; remove it if it touches no column that reaches Kafka")
	c.refuseRest("database.initial.statements slot.stream.params", "it can change what Postgres sends; remove it if it does not")
	c.refuseRest("table.exclude.list", "the relay cannot leave tables out; name the outboxes in table.include.list instead")
	if c.isOn("provide.transaction.metadata") {
		c.refuse("provide.transaction.metadata", "the relay writes no transaction topic; remove it if nothing reads that")
	}
	if slices.Contains(splitList(strings.ToLower(c.get("skipped.operations", ""))), "c") {
		c.refuse("skipped.operations", "the relay publishes every insert")
	}
}

// ignoreTheRest lists every option that is left, with a reminder where the user may still depend on it.
func (t *translation) ignoreTheRest() {
	c := t.connector
	if t.release == release1 {
		t.remind("Compare a few records with Debezium's: this connector is for Debezium 1, and the relay writes what 3.7 does.")
	} else if c.choose("extended.headers.enabled", "true", "false") == "true" {
		t.remind("Check that no consumer reads the __debezium.context.* headers, which the relay does not send.")
	}
	for _, name := range c.unhandled("database.ssl* database.socketFactory* database.authenticationPluginClassName driver.*") {
		t.remind("Give database-url the equivalent of the JDBC option %s, if the connection needs it.", c.spell(name))
	}
	for _, group := range harmless {
		c.ignoreRest(group.patterns, group.reason)
	}
	for _, name := range c.unhandled("*") {
		if !c.has(name) && !plausibleName().MatchString(name) {
			c.refuse(name, "it is a word with no value, such as the rest of a broken line; join the line or remove it")
		}
	}
	c.ignoreRest("*", unknownToDebezium)
	t.worker.ignoreRest("*", onlyTheWorkers)
	for _, reason := range c.ignored {
		if reason == unknownToDebezium {
			t.remind("Check the options below that Debezium does not know. It ignores them, so the relay does too, even where they are typos.")
			break
		}
	}
}
