package main

import (
	"github.com/tidwall/gjson"

	"cdcrelay/test/stack"
)

const jsonConverter = "org.apache.kafka.connect.json.JsonConverter"

var (
	formats = &workload{
		name: "formats", title: "Drain in Kafka Connect's formats, and compressed", run: draining(oneRowEach),
		field: []*contender{cdcrelay, relayExpanding, debeziumExpanding, relayWithSchema, debeziumWithSchema, relayZstd, debeziumZstd},
	}

	relayExpanding    = newRelay("cdcrelay-expanded", "cdcrelay, expanded JSON", "--value-format", "json", "--expand-json").sending(numberInExpanded)
	debeziumExpanding = newDebeziumWith("debezium-expanded", "Debezium, expanded JSON", always(stack.Settings{
		"value.converter": jsonConverter, "value.converter.schemas.enable": "false", "transforms.outbox.table.expand.json.payload": "true",
	})).sending(numberInExpanded)

	relayWithSchema    = newRelay("cdcrelay-with-schema", "cdcrelay, JSON with a schema", "--value-format", "json-schema").sending(numberBesideSchema)
	debeziumWithSchema = newDebeziumWith("debezium-with-schema", "Debezium, JSON with a schema", always(stack.Settings{
		"value.converter": jsonConverter,
	})).sending(numberBesideSchema)

	relayZstd    = newRelay("cdcrelay-zstd", "cdcrelay, zstd", "--compression", "zstd")
	debeziumZstd = newDebeziumWith("debezium-zstd", "Debezium, zstd", always(stack.Settings{"producer.override.compression.type": "zstd"}))
)

func always(settings stack.Settings) func(*outbox) stack.Settings {
	return func(*outbox) stack.Settings { return settings }
}

func (c *contender) sending(numberIn numberReader) *contender {
	c.numberIn = numberIn
	return c
}

// numberInExpanded reads a payload that has lost the spaces which Postgres prints after its 12 names and between its members.
func numberInExpanded(value []byte) (int, bool) {
	const spaces = 12 + 10
	number := gjson.GetBytes(value, "n")
	return int(number.Int()), number.Type == gjson.Number && len(value) == payloadSize-spaces
}

func numberBesideSchema(value []byte) (int, bool) {
	return numberInJSON([]byte(gjson.GetBytes(value, "payload").Str))
}
