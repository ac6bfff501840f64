package main

import (
	"context"
	"encoding/binary"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protowire"

	"cdcrelay/test/stack"
)

// The schemas of outbox.sql's payload.
const (
	orderAvro = `{"type": "record", "name": "Order", "fields": [
		{"name": "n", "type": "int"}, {"name": "order", "type": "string"}, {"name": "customer", "type": "string"},
		{"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["placed", "paid"]}},
		{"name": "currency", "type": "string"}, {"name": "total", "type": "long"},
		{"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
			{"name": "sku", "type": "string"}, {"name": "qty", "type": "int"}]}}},
		{"name": "address", "type": "string"}, {"name": "note", "type": ["null", "string"], "default": null},
		{"name": "signature", "type": "string"}]}`
	orderProtobuf = `syntax = "proto3";
		message Order {
			enum Status { placed = 0; paid = 1; }
			message Item { string sku = 1; int32 qty = 2; }
			optional int32 n = 1; string order = 2; string customer = 3; Status status = 4; string currency = 5; int64 total = 6;
			repeated Item items = 7; string address = 8; optional string note = 9; string signature = 10;
		}`
	orderJSONSchema = `{"type": "object", "additionalProperties": false, "required": ["n", "order", "items"], "properties": {
		"n": {"type": "integer"}, "order": {"type": "string"}, "customer": {"type": "string"}, "status": {"enum": ["placed", "paid"]},
		"currency": {"type": "string"}, "total": {"type": "integer"},
		"items": {"type": "array", "items": {"type": "object", "properties": {"sku": {"type": "string"}, "qty": {"type": "integer"}}}},
		"address": {"type": "string"}, "note": {"type": ["null", "string"]}, "signature": {"type": "string"}}}`
)

var (
	avroEncoder       = newEncoder("cdcrelay-avro", "cdcrelay, Avro", sr.Schema{Schema: orderAvro}, numberInAvro)
	protobufEncoder   = newEncoder("cdcrelay-protobuf", "cdcrelay, Protobuf", sr.Schema{Type: sr.TypeProtobuf, Schema: orderProtobuf}, numberInProtobuf)
	jsonSchemaEncoder = newEncoder("cdcrelay-json-schema", "cdcrelay, JSON Schema", sr.Schema{Type: sr.TypeJSON, Schema: orderJSONSchema}, numberInJSON)
)

// newEncoder is a relay that encodes under the schema. numberIn reads what follows the schema's id.
func newEncoder(name, title string, schema sr.Schema, numberIn numberReader) *contender {
	flags := func(o *outbox) []string {
		return []string{"--value-format", "registry", "--registry-url", stack.RegistryURL(o.registry.Addr()), "--subject", name}
	}
	return &contender{
		name: name, title: title, kind: relay,
		prepare: func(ctx context.Context, o *outbox, slot string) error {
			if err := o.startRegistry(); err != nil {
				return err
			}
			if _, err := o.registry.Client.RegisterSchema(ctx, name, schema, -1, -1); err != nil {
				return err
			}
			return o.initRelay(ctx, slot, flags(o)...)
		},
		start: func(ctx context.Context, o *outbox, slot string) (*running, error) {
			return o.startRelay(o.relayCommand(ctx, "run", slot, flags(o)...), false)
		},
		numberIn: func(value []byte) (int, bool) {
			_, body, err := new(sr.ConfluentHeader).DecodeID(value)
			// No encoding can shorten the payload's strings, which are over half of it.
			if err != nil || len(body) < payloadSize/2 {
				return 0, false
			}
			return numberIn(body)
		},
	}
}

// startRegistry does nothing after the first time. Other workloads run without that JVM.
func (b *bench) startRegistry() (err error) {
	if b.registry == nil {
		log.Print("starting the schema registry")
		b.registry, err = stack.StartRegistry()
	}
	return err
}

func numberInAvro(body []byte) (int, bool) {
	number, size := binary.Varint(body)
	return int(number), size > 0
}

func numberInProtobuf(body []byte) (int, bool) {
	for fields := body[1:]; ; { // The first byte says which message it is.
		field, _, size := protowire.ConsumeField(fields)
		if size < 0 {
			return 0, false
		}
		if field == 1 {
			number, _ := protowire.ConsumeVarint(fields[protowire.SizeTag(field):])
			return int(number), true
		}
		fields = fields[size:]
	}
}
