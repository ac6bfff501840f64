package debezium

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
)

const postgresConnector = "io.debezium.connector.postgresql.PostgresConnector"

// setting is one of the relay's settings. Only a list has more than one value.
type setting struct {
	name   string
	values []string
}

type translation struct {
	connector, worker scope
	settings          []setting
	// todo is what the user must see to before the relay runs.
	todo []string
}

func (t *translation) set(name string, values ...string) {
	if len(values) > 0 {
		t.settings = append(t.settings, setting{name, values})
	}
}

func (t *translation) setUnlessEmpty(name, value string) {
	if value != "" {
		t.set(name, value)
	}
}

func (t *translation) switchOn(name string, on bool) {
	if on {
		t.set(name, "true")
	}
}

func (t *translation) remind(format string, args ...any) {
	t.todo = append(t.todo, fmt.Sprintf(format, args...))
}

// Translate returns the relay's YAML file, with an account of every option in its comments. The worker may be nil.
// Its errors are of the kind problem.Usage.
func Translate(connector, worker Options) ([]byte, error) {
	if class := connector["connector.class"]; class != postgresConnector && class != "PostgresConnector" && class != "Postgres" {
		return nil, problem.New(problem.Usage, "connector.class is missing, or is not %s", postgresConnector).
			WithFix("give the configuration of one Debezium Postgres connector, as GET /connectors/NAME returns it")
	}
	t := &translation{connector: scope{source: newSource("", connector)}, worker: scope{source: newSource("worker: ", worker)}}
	if err := t.checkKnown(worker != nil); err != nil {
		return nil, err
	}
	t.connector.take("connector.class")
	t.translateDatabase()
	t.translateKafka()
	table := t.translateTable()
	t.translateSlot()
	t.translateRouter(table, t.translateConverters())
	t.handleTheRest()
	if err := t.refusal(); err != nil {
		return nil, err
	}
	if err := t.checkSettings(); err != nil {
		return nil, err
	}
	return t.render()
}

// checkKnown refuses a connector that leaves options to a worker whose values are not known. They must not be guessed.
func (t *translation) checkKnown(hasWorker bool) error {
	var unknown []string
	need := func(name string, known bool) {
		if !known {
			unknown = append(unknown, name)
		}
	}
	need("bootstrap.servers", t.producer("bootstrap.servers").has("bootstrap.servers") || t.worker.has("bootstrap.servers"))
	need("security.protocol", hasWorker || t.producer("security.protocol").has("security.protocol"))
	need("key.converter", t.connector.has("key.converter") || t.worker.has("key.converter"))
	need("value.converter", t.connector.has("value.converter") || t.worker.has("value.converter"))
	need("header.converter", hasWorker || t.connector.has("header.converter"))
	switch {
	case unknown == nil:
		return nil
	case hasWorker:
		return problem.New(problem.Usage, "neither the connector nor the worker sets %s", strings.Join(unknown, ", ")).
			WithFix("give --worker the properties that the worker runs with, such as connect-distributed.properties, or Strimzi's KafkaConnect")
	}
	return problem.New(problem.Usage, "the connector leaves %s to its worker", strings.Join(unknown, ", ")).
		WithFix("add --worker FILE, with the worker's properties or Strimzi's KafkaConnect")
}

func (t *translation) handleTheRest() {
	c := t.connector
	const otherBytes = "it changes values in a way that the relay does not; remove it if it touches no column that reaches Kafka"
	for name, supported := range map[string][]string{
		"time.precision.mode": {"adaptive", "adaptive_time_microseconds"}, "decimal.handling.mode": {"precise"},
		"binary.handling.mode": {"bytes"}, "field.name.adjustment.mode": {"none"}, "schema.name.adjustment.mode": {"none"},
	} {
		if !slices.Contains(supported, strings.ToLower(c.get(name, supported[0]))) {
			c.refuse(name, otherBytes)
		}
	}
	c.refuseRest("column.include.list column.exclude.list column.mask.* column.truncate.* column.propagate.* datatype.propagate.* converters post.processors", otherBytes)
	if c.isOn("provide.transaction.metadata") {
		c.refuse("provide.transaction.metadata", "the relay writes no transaction topic; remove it if nothing reads that")
	}
	if slices.Contains(splitList(strings.ToLower(c.get("skipped.operations", ""))), "c") {
		c.refuse("skipped.operations", "the relay publishes every insert")
	}
	if c.choose("extended.headers.enabled", "true", "false") == "true" {
		t.remind("Check that no consumer reads the __debezium.context.* headers, which the relay does not send.")
	}
	if c.has("topic.creation.default.partitions") {
		t.remind("Create each new topic yourself: the relay leaves that to the broker, whose partition count may differ.")
	}
	for _, group := range []struct{ patterns, reason string }{
		{"name tasks.max* config.action.reload topic.prefix database.server.name custom.metric.tags connector.plugin.version",
			"they name or run a connector"},
		{"snapshot.* incremental.snapshot.* signal.* notification.* read.only", "the relay takes no snapshots and no signals"},
		{"heartbeat.* topic.heartbeat.* lsn.flush.* flush.lsn.source offset.* offsets.storage.topic status.update.interval.ms xmin.fetch.interval.ms",
			"the relay moves its slot by itself, and writes no heartbeat topic"},
		{"max.batch.size max.queue.* poll.interval.ms query.fetch.size slot.max.retries slot.retry.delay.ms retriable.* " +
			"database.tcpKeepAlive database.query.timeout.ms connection.validation.timeout.ms transaction.boundary* schema.refresh.mode",
			"the relay batches and retries by itself"},
		{"errors.* event.processing.failure.handling.mode event.converting.failure.handling.mode", "the relay parks an event that it cannot send"},
		{"publication.autocreate.mode publish.via.partition.root slot.failover replica.identity.autoset.values",
			"the slot and the publication stay as they are"},
		{"tombstones.on.delete message.key.columns skip.messages.without.change unavailable.value.placeholder " +
			"schema.include.list schema.exclude.list table.ignore.builtin " +
			"include.schema.* schema.history.* database.history.* topic.transaction", "they do not reach a routed record"},
		{"include.unknown.datatypes interval.handling.mode hstore.handling.mode money.fraction.digits", "init refuses a routed column of such a type"},
		{"topic.creation.* admin.override.* consumer.override.*", "the relay neither creates nor reads your topics"},
		{"transforms.* predicates predicates.*", "the outbox router does not use them"},
	} {
		c.ignoreRest(group.patterns, group.reason)
	}
	c.refuseRest("*", "import does not know it, and cannot tell that records stay the same; remove it if they do")
	t.worker.ignoreRest("*", "they concern the worker, not this connector's records")
}

func (t *translation) sources() []*source { return []*source{t.connector.source, t.worker.source} }

func (t *translation) refusal() error {
	var reasons []string
	for _, s := range t.sources() {
		for _, name := range slices.Sorted(maps.Keys(s.refused)) {
			reasons = append(reasons, fmt.Sprintf("%s (%s)", s.spell(name), s.refused[name]))
		}
	}
	if reasons == nil {
		return nil
	}
	return problem.New(problem.Usage, "cannot import %s", strings.Join(reasons, ", ")).
		WithFix("change these in a copy of the file, if consumers can accept that, and import the copy; docs/debezium.md lists the options")
}

// checkSettings loads the translated settings as the relay would, so that an import never writes a file that it refuses.
func (t *translation) checkSettings() error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	for _, s := range t.settings {
		if s.name == "database-url" { // Reading it opens certificates, which may be on another machine.
			continue
		}
		if err := flags.Set(s.name, strings.Join(s.values, ",")); err != nil {
			return err
		}
	}
	if _, err := config.Load(flags, nil); err != nil {
		return fmt.Errorf("the relay cannot use what the options translate to: %w", err)
	}
	return nil
}
