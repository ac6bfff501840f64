package debezium

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"cdcrelay/route"
)

// This file translates Debezium Server's RabbitMQ sink, whose options keep the names that they have in the server's file.

const rabbitMQSink = "debezium.sink.rabbitmq."

var (
	plainHost       = regexp.MustCompile(`^([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?$`)
	plainRoutingKey = regexp.MustCompile(`^[\w.-]+$`)
)

func (o Options) sinksToRabbitMQ() bool { return o[sinkTypeOption] == "rabbitmq" }

// translateRabbitMQ handles all of the sink but where its messages go.
func (t *translation) translateRabbitMQ() {
	sink := t.connector.under(rabbitMQSink)
	t.translateRabbitMQConnection(sink.under("connection."))
	sink.choose("deliveryMode", "2")
	sink.refuseRest("null.value", "the relay sends a NULL payload as an empty body")
	t.remind("Check that no payload is NULL: the relay sends an empty body for one, where Debezium Server can send the text default.")
	if sink.isOn("autoCreateRoutingKey") {
		t.remind("Declare and bind the queues yourself from now on, as the relay declares none.")
	}
	sink.ignoreRest("routingKeyDurable", "the relay declares no queues")
	sink.ignoreRest("ackTimeout", "the relay batches and retries by itself")
}

// translateRabbitMQConnection follows RabbitMQ's Java client, in which each option overrides its part of the uri.
func (t *translation) translateRabbitMQConnection(connection scope) {
	uri, err := url.Parse(cmp.Or(connection.take("uri"), "amqp://localhost"))
	isKnown := err == nil && !isReference(connection.peek("uri")) && strings.HasPrefix(uri.Scheme, "amqp") && !strings.Contains(uri.Path+uri.RawQuery+uri.Fragment, "@")
	if !isKnown {
		uri = &url.URL{}
	}
	if connection.isOn("ssl.enabled") {
		uri.Scheme = "amqps"
	}
	host := cmp.Or(connection.take("host"), strings.TrimSuffix(uri.Host, ":"+uri.Port()))
	if port := cmp.Or(connection.take("port"), uri.Port()); port != "" {
		host += ":" + port
	}
	user := cmp.Or(connection.take("username"), uri.User.Username())
	virtualHost := cmp.Or(connection.take("virtual.host"), strings.TrimPrefix(uri.Path, "/"))
	connection.take("password")

	if isKnown && plainHost.MatchString(host) && !isReference(user+virtualHost) {
		address := url.URL{Scheme: uri.Scheme, User: url.User(cmp.Or(user, "guest")), Host: host}
		if virtualHost != "" && virtualHost != "/" {
			address.Path, address.RawPath = "/"+virtualHost, "/"+url.PathEscape(virtualHost)
		}
		t.set("rabbitmq-url", address.String())
		t.remind("Put RabbitMQ's password in a file, and name that in rabbitmq-password-file.")
	} else {
		t.remind("Set CDCRELAY_RABBITMQ_URL to amqp://USER:PASSWORD@HOST:PORT/VHOST, with what the sink's connection options refer to.")
	}
	if uri.Scheme == "amqps" {
		t.remind("Save RabbitMQ's CA, if it is private, and any client certificate as PEM, for rabbitmq-ca-file and rabbitmq-cert-file. " +
			"The relay always verifies a node's certificate and name.")
	}
	connection.ignoreRest("*", "the relay makes its own connections")
}

// translateRoutingKey sets the exchange, and returns how the relay gets the sink's routing key. topic gives Debezium's topic.
func (t *translation) translateRoutingKey(router scope, topic topicRouting) (routingKey topicRouting) {
	sink := t.connector.under(rabbitMQSink)
	// Without the option, the sink publishes to the exchange that is named like the topic.
	exchange := sink.get("exchange", "")
	if exchange == "" && (topic.regex != "" || placeholder.MatchString(topic.template)) {
		sink.refuse("exchange", "without it each topic has an exchange of its own, and the relay publishes to one")
	}
	t.set("exchange", cmp.Or(exchange, topic.template))
	if router.isOn("route.tombstone.on.empty.payload") {
		router.refuse("route.tombstone.on.empty.payload", "the sink sends its null.value for a tombstone, and the relay an empty body")
	}

	switch t.routingKeySource(sink) {
	case "topic":
		routingKey = topic
	case "key":
		if !slices.ContainsFunc(t.settings, func(s setting) bool { return s.name == "key-format" && s.values[0] == string(route.String) }) {
			sink.refuse("routingKey.source", "a key in JSON has quotes, and the relay's routing keys cannot")
		}
		routingKey.template = "{" + spellColumn(t.keyColumn(router.under("table.field.event."))) + "}"
		t.remind("Check that every key is made of ASCII letters, digits, '.', '_' and '-'. The relay parks an event with any other routing key.")
	default:
		if routingKey.template = sink.get("routingKey", ""); !plainRoutingKey.MatchString(routingKey.template) {
			sink.refuse("routingKey", "the relay needs one of ASCII letters, digits, '.', '_' and '-'; for a fanout exchange any will do")
		}
	}
	sink.ignoreRest("routingKey", "the routing key has another source")
	sink.ignoreRest("*", unknownToDebezium)
	return routingKey
}

// routingKeySource reads routingKey.source, and the older switch that it has replaced.
func (t *translation) routingKeySource(sink scope) string {
	const option, older = "routingKey.source", "routingKeyFromTopicName"
	source := sink.get(option, "")
	switch {
	case source != "" && !slices.Contains([]string{"static", "topic", "key"}, source):
		sink.refuse(option, "the sink knows only static, topic and key, in lower case")
	case sink.isOn(older) && source != "topic":
		sink.refuse(older, "only some releases obey it; put in its place the routingKey.source that the messages show")
	}
	return source
}
