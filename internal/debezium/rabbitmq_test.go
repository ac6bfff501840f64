package debezium

import (
	"strings"
	"testing"

	"cdcrelay/internal/problem"
)

// importSink gives the sample server a RabbitMQ sink, and adds lines with * for the sink's prefix.
func importSink(t *testing.T, lines string) (string, error) {
	t.Helper()
	const sink = "debezium.sink.type=rabbitmq\n*exchange=events\n*routingKey.source=topic\n*connection.password=" + secret + "\n"
	return importServer(t, strings.ReplaceAll(sink+lines, "*", rabbitMQSink))
}

func TestRabbitMQSinkIsImported(t *testing.T) {
	const unknownAddress = "Set CDCRELAY_RABBITMQ_URL"
	for _, test := range []struct{ lines, want string }{
		{"", "rabbitmq-url: amqp://guest@localhost\n"},
		{"", "exchange: events\ntopic: '{aggregatetype}.events'\n"},
		{"*connection.host=mq\n*connection.port=5673\n*connection.username=a@b\n*connection.virtual.host=x/y", "rabbitmq-url: amqp://a%40b@mq:5673/x%2Fy\n"},
		{"*connection.uri=amqps://cdc:" + secret + "@mq:5000/shop\n*connection.host=other", "rabbitmq-url: amqps://cdc@other:5000/shop\n"},
		{"*connection.uri=amqp://cdc:" + secret + "@[::1]/%2F", "rabbitmq-url: amqp://cdc@[::1]\n"},
		{"*connection.ssl.enabled=true\n*connection.ssl.key.store.password=" + secret, "rabbitmq-url: amqps://guest@localhost\n"},
		{"*connection.uri=amqp://cdc:1/" + secret + "@mq", unknownAddress},
		{"*connection.uri=${AMQP_URL}", unknownAddress},
		{"*connection.host=cdc:" + secret + "@mq", unknownAddress},
		{"*connection.username=${USER}", unknownAddress},
		{"*routingKey.source=static\n*routingKey=orders", "exchange: events\ntopic: orders\n"},
		{"*routingKey.source=\n*routingKey=orders\n*exchange=\n>route.topic.replacement=shop", "exchange: shop\ntopic: orders\n"},
		{"*routingKey.source=key\ndebezium.format.key=simplestring\n>table.field.event.key=kind", "topic: '{kind}'\n"},
		{"*autoCreateRoutingKey=true\n*routingKeyDurable=true\n*deliveryMode=2\n*routingKeyFromTopicName=true", "Declare and bind the queues"},
		{"*exchangeType=topic", "does not know them:\n#   debezium.sink.rabbitmq.exchangeType"},
		{">table.fields.additional.placement=n:partition", "cloudevents: false\n\n"},
	} {
		file, err := importSink(t, test.lines)
		if !strings.Contains(file, test.want) || strings.Contains(file, "Kafka") || strings.Contains(file, "brokers:") {
			t.Errorf("%q gave %v\n%s", test, err, file)
		}
	}
}

func TestRabbitMQSinkIsRefusedWhereMessagesWouldDiffer(t *testing.T) {
	for lines, mention := range map[string]string{
		"*exchange=":                                         "rabbitmq.exchange (without it",
		"*exchange=${EXCHANGE}":                              "rabbitmq.exchange (import cannot resolve",
		"*routingKey.source=static":                          "rabbitmq.routingKey (",
		"*routingKey.source=static\n*routingKey=a{b}":        "rabbitmq.routingKey (",
		"*routingKey.source=key":                             "rabbitmq.routingKey.source (a key in JSON",
		"*routingKey.source=TOPIC":                           "rabbitmq.routingKey.source (the sink knows",
		"*routingKey.source=\n*routingKeyFromTopicName=true": "rabbitmq.routingKeyFromTopicName (",
		"*deliveryMode=1":                                    "rabbitmq.deliveryMode (",
		"*null.value=none":                                   "rabbitmq.null.value (",
		">route.tombstone.on.empty.payload=true":             "route.tombstone.on.empty.payload (",
		"debezium.format.header=jsonbytearray":               "debezium.format.header (",
		">table.fields.additional.placement=to:header:CC":    "would route it elsewhere",
		"debezium.sink.type=rabbitmqstream":                  "is not kafka or rabbitmq",
	} {
		if _, err := importSink(t, lines); problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), mention) {
			t.Errorf("%q gave %v", lines, err)
		}
	}
}
