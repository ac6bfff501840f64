package debezium

import (
	"net/url"
	"slices"
	"strings"

	"cdcrelay/route"
)

// This file handles the converters that use a schema registry.
//
// Such a converter usually makes up a schema from each event, and registers it. The relay only follows a schema that is
// registered already. So consumers get the same data in just two cases: the converter is told to follow the registered schema
// too, or it is never given an event.

const (
	confluentJSONSchema = "io.confluent.connect.json.JsonSchemaConverter"
	topicNameStrategy   = "io.confluent.kafka.serializers.subject.topicnamestrategy"
)

var confluentConverters = []string{"io.confluent.connect.avro.AvroConverter", "io.confluent.connect.protobuf.ProtobufConverter", confluentJSONSchema}

func isConfluentConverter(class string) bool {
	return slices.ContainsFunc(confluentConverters, func(known string) bool { return namesClass(class, known) })
}

// namesClass reports whether Connect takes the name for this class. Debezium Server's avro and protobuf are such names too.
func namesClass(name, class string) bool {
	simple := class[strings.LastIndex(class, ".")+1:]
	return name == class || strings.EqualFold(strings.TrimSuffix(name, "Converter"), strings.TrimSuffix(simple, "Converter"))
}

func isApicurioConverter(class string) bool {
	return strings.HasPrefix(class, "io.apicurio.") || class == "ExtJsonConverter"
}

// translateRegistryConverter returns false, and does nothing, if the option's converter uses no schema registry.
func (t *translation) translateRegistryConverter(s scope, option string) (format route.Format, uses bool) {
	class, own := s.peek(option), s.under(option+".")
	const delegate = "delegate.converter.type"
	switch {
	case option == "value.converter" && (strings.Contains(class, "BinaryData") || strings.Contains(class, "ByteBuffer")) &&
		(isConfluentConverter(own.peek(delegate)) || isApicurioConverter(own.peek(delegate))):
		// The service has framed the bytes itself, and the delegate serves only heartbeats.
		s.take(option)
		own.ignoreRest("*", "a bytea payload goes out as it is, without the delegate")
		t.remind("Check that the payload column is a bytea. Debezium gives any other to %s, and the relay would send its text.", s.spell(option+"."+delegate))
		return route.String, true
	case !isConfluentConverter(class) && !isApicurioConverter(class):
		return "", false
	case option != "value.converter":
		s.refuse(option, "Debezium writes a schema id in front, and the relay keeps keys and headers plain, so consumers would get other bytes, and keys other partitions")
	case isApicurioConverter(class) || own.has("apicurio.registry.url"):
		s.refuse(option, "Apicurio's converter infers a schema from each event, and by default sends its id in a header or in 8 bytes; "+
			"the relay would follow the subject's latest schema, with Confluent's 4-byte id in front")
	case !strings.EqualFold(own.peek("auto.register.schemas"), "false") || !strings.EqualFold(own.peek("use.latest.version"), "true"):
		s.refuse(option, "unless auto.register.schemas is false and use.latest.version true, Debezium infers a schema from each event; "+
			"the relay would follow the subject's latest schema, and park an event with a new field or type")
	default:
		s.take(option)
		t.translateRegistryOptions(own)
		t.registryConverter = class
		return route.Registry, true
	}
	own.ignoreRest("*", "their converter is refused")
	return route.String, true
}

func (t *translation) translateRegistryOptions(own scope) {
	own.take("auto.register.schemas")
	own.take("use.latest.version")
	own.choose("value.subject.name.strategy", topicNameStrategy)
	own.choose("use.schema.id", "-1")
	own.refuseRest("use.latest.with.metadata context.name.strategy value.schema.id.serializer rule.*",
		"the relay takes the latest version of the topic's subject, puts its id in front of the value, and applies no rules")

	const urlOption = "schema.registry.url"
	addresses := splitList(own.get(urlOption, ""))
	var address *url.URL
	if len(addresses) > 0 {
		address, _ = url.Parse(addresses[0])
	}
	if address == nil || address.Host == "" {
		own.refuse(urlOption, "it must be the registry's URL")
		return
	}
	if len(addresses) > 1 {
		t.remind("The relay takes one registry-url, and has the first of %s. Put a load balancer there, if it is to fail over.", own.spell(own.prefix+urlOption))
	}
	const logins = "basic.auth.* bearer.auth.* schema.registry.basic.auth.* schema.registry.bearer.auth.* schema.registry.ssl.* ssl.*"
	if address.User != nil || len(own.unhandled(logins)) > 0 {
		t.remind("Give the relay its login and certificates for the schema registry, in the registry-… settings.")
	}
	address.User = nil
	t.set("registry-url", address.String())
	t.remind("Run `cdcrelay doctor`, which holds the outbox against the schemas. The relay parks an event with a field that its schema lacks.")
	own.ignoreRest(logins, "the relay has its own settings for the registry's login")
	own.ignoreRest("*", "they concern the converter's own schemas and caches, and the relay follows the registered schema")
}

// checkRegistryValue refuses a router whose value would reach the converter as anything but the payload's own JSON.
func (t *translation) checkRegistryValue(router scope, hasEnvelope, expands bool) {
	if hasEnvelope {
		router.refuse("table.fields.additional.placement", "Debezium encodes an envelope, and the relay would encode only the payload")
	}
	if !expands {
		router.refuse("table.expand.json.payload", "without it Debezium encodes the payload as one string, and the relay would encode its fields")
	}
	router.choose("field.name.adjustment.mode", "none")
	// Avro and Protobuf read a missing member like a null or an empty list, but a consumer of JSON sees the difference.
	for option, keeping := range map[string]string{"null": "optional_bytes", "empty.array": "optional_string"} {
		option = "table.json.payload." + option + ".behavior"
		if router.choose(option, "ignore", keeping) == "ignore" && namesClass(t.registryConverter, confluentJSONSchema) {
			router.refuse(option, "unless it is "+keeping+", Debezium leaves such members out, and the relay would send them")
		}
	}
}
