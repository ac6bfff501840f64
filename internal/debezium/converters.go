package debezium

import (
	"strings"

	"cdcrelay/route"
)

const jsonConverter = "org.apache.kafka.connect.json.JsonConverter"

// translateConverters sets the formats of the key, the value and the headers, and returns the value's.
// That is empty if its converter is refused.
func (t *translation) translateConverters() route.Format {
	var formats []route.Format
	for _, part := range []string{"key", "value", "header"} {
		// A converter's options come only from the file that names it: the connector's if it does, and otherwise the worker's.
		option, chooser, other := part+".converter", t.worker, t.connector
		if t.connector.has(option) {
			chooser, other = other, chooser
		}
		other.ignoreRest(option+" "+option+".*", "a converter takes options only from the file that chooses it")
		format, usesRegistry := t.translateRegistryConverter(chooser, option)
		if !usesRegistry {
			format = converterFormat(chooser, option, part == "header")
		}
		t.set(part+"-format", string(format))
		if chooser.refused[option] != "" {
			format = ""
		}
		formats = append(formats, format)
	}
	return formats[1]
}

func converterFormat(s scope, option string, forHeaders bool) route.Format {
	own, format := s.under(option+"."), route.String
	// Connect also takes a class by its simple name, with or without "Converter".
	class := s.get(option, "SimpleHeaderConverter")
	for _, known := range []string{"org.apache.kafka.connect.storage.", "org.apache.kafka.connect.json.", "org.apache.kafka.connect.converters.", "io.debezium.converters."} {
		class = strings.TrimPrefix(class, known)
	}
	switch class = strings.TrimSuffix(class, "Converter"); {
	case class == "String", class == "SimpleHeader":
	case class == "Json":
		format = route.JSON
		if own.choose("schemas.enable", "true", "false") == "true" {
			format = route.JSONSchema
		}
		own.choose("decimal.format", "base64")
		own.ignoreRest("replace.null.with.default", "the outbox router has already put defaults in place of nulls")
	case !forHeaders && (class == "ByteArray" || class == "BinaryData" || class == "ByteBuffer"):
		const delegate = "delegate.converter.type"
		if own.has(delegate) {
			if other := converterFormat(own, delegate, false); other != route.String {
				format = route.BinaryOr + other
			}
		}
	default:
		s.refuse(option, "the relay writes only what the String, JSON and binary converters do, and values through a schema registry")
		own.ignoreRest("*", "their converter is refused")
	}
	requireUTF8(own)
	own.ignoreRest("*", "they change nothing that this converter writes")
	return format
}

// requireUTF8 refuses another encoding among the options of a converter or of a serializer.
func requireUTF8(s scope) {
	for _, encoding := range []string{"converter.encoding", "serializer.encoding", "key.serializer.encoding", "value.serializer.encoding"} {
		s.choose(encoding, "utf-8", "utf8")
	}
}
