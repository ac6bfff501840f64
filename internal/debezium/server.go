package debezium

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/problem"
)

// This file reads Debezium Server's application.properties as the connector that the server runs.

const serverClassOption, sinkTypeOption = "debezium.source.connector.class", "debezium.sink.type"

var (
	// serverConverters are the converters behind the formats that the relay can write.
	serverConverters = map[string]string{
		"json": jsonConverter, "jsonbytearray": jsonConverter, "simplestring": "StringConverter", "binary": "BinaryDataConverter",
	}
	// escapedDollar matches a $ that is escaped for the server's expressions, and perhaps once more for Compose or a shell.
	escapedDollar = regexp.MustCompile(`[\\$]+\$`)
	// quarkusQuoted matches a property of Quarkus's own with a part in quotes, as in quarkus.log.category."io.debezium".level.
	quarkusQuoted = regexp.MustCompile(`^(%\w+\.)?quarkus\.[\w.-]+\."[\w.$-]+"[\w.-]*$`)
	// overriding matches a property, without its profile, that can replace what the file's debezium.… ones say.
	overriding = regexp.MustCompile(`^(quarkus\.debezium\.|(quarkus|smallrye)\.config\.locations$)`)
)

// isServer reports whether the options are Debezium Server's, not Kafka Connect's.
func (o Options) isServer() bool { return o[serverClassOption] != "" }

// server is a Debezium Server's properties on their way into a connector's options.
type server struct {
	properties Options
	connector  *source
	// used are the properties that have become an option.
	used map[string]bool
}

// serverConnector returns the options that Debezium Server gives its connector, converters and producer, under the names that
// they have in Kafka Connect.
func serverConnector(properties Options) (*source, error) {
	toRabbitMQ := properties.sinksToRabbitMQ()
	if properties[sinkTypeOption] != "kafka" && !toRabbitMQ {
		return nil, problem.New(problem.Usage, "this Debezium Server's debezium.sink.type is not kafka or rabbitmq").
			WithFix("give the properties of a server with one of those sinks, since the relay publishes nowhere else")
	}
	if !toRabbitMQ && properties["debezium.sink.kafka.producer.bootstrap.servers"] == "" {
		return nil, problem.New(problem.Usage, "this Debezium Server has no debezium.sink.kafka.producer.bootstrap.servers").
			WithFix("add it, and any other property that the server gets from its environment, to a copy of the file")
	}
	s := server{properties: properties, connector: newSource("", Options{}), used: map[string]bool{}}
	s.copyAll("debezium.source.", "")
	s.dropConnectOptions()
	for _, list := range []string{"transforms", "predicates"} {
		if s.copyOne("debezium."+list, list) {
			s.copyAll("debezium."+list+".", list+".")
		}
	}
	if toRabbitMQ {
		s.copyAll(rabbitMQSink, rabbitMQSink)
		if properties["debezium.format.header"] == "jsonbytearray" {
			s.connector.refused["header.converter"] = "the sink then sends headers as byte arrays, and the relay sends them as text"
		}
	} else {
		s.copyAll("debezium.sink.kafka.producer.", "producer.override.")
	}
	for _, part := range []string{"key", "value", "header"} {
		s.chooseConverter(part)
	}
	s.used[sinkTypeOption] = true
	s.accountForTheRest()
	return s.connector, nil
}

func (s server) copyOne(property, option string) (given bool) {
	value, given := s.properties[property]
	if !given {
		return false
	}
	if strings.HasSuffix(option, ".route.topic.replacement") {
		value = escapedDollar.ReplaceAllLiteralString(value, "$")
	}
	s.connector.options[option], s.connector.writtenAs[option], s.used[property] = value, property, true
	return true
}

func (s server) copyAll(from, to string) {
	for property := range s.properties {
		if rest, found := strings.CutPrefix(property, from); found {
			s.copyOne(property, to+rest)
		}
	}
}

// dropConnectOptions takes out the options that a Connect worker would act on, because the server has no worker.
func (s server) dropConnectOptions() {
	const workers = "key.converter value.converter header.converter producer.* topic.creation.* exactly.once.* converter.*"
	for _, option := range (scope{source: s.connector}).unhandled(workers) {
		delete(s.used, s.connector.writtenAs[option])
		delete(s.connector.options, option)
	}
}

// chooseConverter sets the converter of the key, the value or the headers. Of its options, the more specific ones win.
func (s server) chooseConverter(part string) {
	option, format := part+".converter", "debezium.format."+part
	s.copyAll("debezium.source.converter.", option+".")
	s.copyAll("debezium.source."+option+".", option+".")
	for property := range s.properties {
		rest, found := strings.CutPrefix(property, "debezium.format.")
		if first, _, _ := strings.Cut(rest, "."); found && first != "key" && first != "value" && first != "header" {
			s.copyOne(property, option+"."+rest)
		}
	}
	s.copyAll(format+".", option+".")

	own := scope{s.connector, option + "."}
	name := cmp.Or(s.properties[format], "json")
	if name == "json" && own.has("apicurio.registry.url") {
		name = "ExtJsonConverter"
	}
	s.connector.options[option] = cmp.Or(own.take("class"), serverConverters[name], name)
	s.connector.writtenAs[option], s.used[format] = format, true
	s.connector.implied[option] = s.properties[format] == ""
}

// accountForTheRest refuses or lists the properties that have not become an option.
func (s server) accountForTheRest() {
	rest := scope{source: s.connector}
	for _, property := range slices.Sorted(maps.Keys(s.properties)) {
		if s.used[property] {
			continue
		}
		// No option begins with a space, so this cannot be taken for one.
		key := " " + property
		rest.options[key], rest.writtenAs[key] = s.properties[property], property
		profile, name := "", property
		if strings.HasPrefix(property, "%") {
			profile, name, _ = strings.Cut(property[1:], ".")
		}
		switch {
		case (profile == "dev" || profile == "test") && !s.mayActivate(profile):
			rest.ignored[key] = "they are for development or tests"
		case profile != "" && strings.HasPrefix(name, "debezium."), overriding.MatchString(name):
			rest.refuse(key, "it can override another property; write the one that applies as debezium.…, and remove the other")
		default:
			rest.ignored[key] = onlyTheServers
		}
	}
}

// mayActivate reports whether the file can make the server run under a profile.
func (s server) mayActivate(profile string) bool {
	active := s.properties["quarkus.profile"] + "," + s.properties["quarkus.config.profile.parent"]
	return isReference(active) || slices.Contains(splitList(active), profile)
}
