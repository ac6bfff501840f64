package debezium

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
)

const postgresConnector = "io.debezium.connector.postgresql.PostgresConnector"

func isPostgresConnector(class string) bool {
	return class == postgresConnector || class == "PostgresConnector" || class == "Postgres"
}

// setting is one of the relay's settings. Only a list has more than one value.
type setting struct {
	name   string
	values []string
}

type translation struct {
	connector, worker scope
	release           release
	// isServer is set if Debezium Server runs the connector, and not Kafka Connect.
	isServer bool
	// toRabbitMQ is set if that server's sink is RabbitMQ.
	toRabbitMQ bool
	// registryConverter is the value's converter, if that has been translated to the format registry.
	registryConverter string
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
	if line := fmt.Sprintf(format, args...); !slices.Contains(t.todo, line) {
		t.todo = append(t.todo, line)
	}
}

// Translate returns the relay's YAML file, with an account of every option in its comments. The worker may be nil.
// Its errors are of the kind problem.Usage.
func Translate(connector, worker Options) ([]byte, error) {
	t, err := newTranslation(connector, worker)
	if err != nil {
		return nil, err
	}
	t.connector.take("connector.class")
	t.assumeDefaults()
	t.translateDatabase()
	if t.toRabbitMQ {
		t.translateRabbitMQ()
	} else {
		t.translateKafka()
		t.translateTopicCreation()
	}
	chain := t.readChain()
	outboxes, others := t.translateTables(chain.router)
	t.translateSlot(others)
	t.translateRouter(chain, outboxes, t.translateConverters())
	t.translateModes()
	t.refuseUnmatched()
	settings, unusable := t.loadSettings()
	t.checkColumnOptions(outboxes, settings.Routing)
	t.ignoreTheRest()
	// A refused option is often why the settings cannot be used, so it is reported first.
	if err := cmp.Or(t.refusal(), unusable); err != nil {
		return nil, err
	}
	return t.render()
}

func newTranslation(connector, worker Options) (*translation, error) {
	t := &translation{connector: scope{source: newSource("", maps.Clone(connector))}, isServer: connector.isServer()}
	if t.isServer {
		var err error
		if t.connector.source, err = serverConnector(connector); err != nil {
			return nil, err
		}
		if worker != nil {
			t.remind("Leave out --worker, which was not used: Debezium Server has no worker.")
		}
		worker, t.toRabbitMQ = Options{}, connector.sinksToRabbitMQ()
	}
	if !isPostgresConnector(t.connector.peek("connector.class")) {
		return nil, problem.New(problem.Usage, "connector.class is missing, or is not %s", postgresConnector).
			WithFix("give the configuration of one Debezium Postgres connector, as GET /connectors/NAME returns it, or Debezium Server's properties")
	}
	t.worker, t.release = scope{source: newSource("worker: ", worker)}, releaseOf(t.connector.options)
	return t, t.checkKnown(worker != nil)
}

// checkKnown refuses a connector that leaves options to a worker whose values are not known. They must not be guessed.
func (t *translation) checkKnown(hasWorker bool) error {
	var unknown []string
	need := func(name string, known bool) {
		if !known {
			unknown = append(unknown, name)
		}
	}
	need("bootstrap.servers", t.toRabbitMQ || t.producer("bootstrap.servers").has("bootstrap.servers") || t.worker.has("bootstrap.servers"))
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

// loadSettings loads the translated settings as the relay would, so that an import never writes a file that it refuses.
func (t *translation) loadSettings() (config.Config, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	for _, s := range t.settings {
		if s.name == "database-url" { // Reading it opens certificates, which may be on another machine.
			continue
		}
		if err := flags.Set(s.name, strings.Join(s.values, ",")); err != nil {
			return config.Config{}, err
		}
	}
	loaded, err := config.Load(flags, nil)
	if err != nil {
		return config.Config{}, fmt.Errorf("the relay cannot use what the options translate to: %w", err)
	}
	return loaded, nil
}
