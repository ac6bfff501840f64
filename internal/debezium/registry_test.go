package debezium

import (
	"strings"
	"testing"
)

func TestRegistryConvertersAreImportedOnlyWhereConsumersGetTheSameData(t *testing.T) {
	const (
		avro = "value.converter=io.confluent.connect.avro.AvroConverter\nvalue.converter.schema.registry.url=https://cdc:" + secret + "@sr:8081,https://sr2\n"
		// following makes the converter use the registered schema, as the relay does.
		following  = avro + "value.converter.auto.register.schemas=false\nvalue.converter.use.latest.version=TRUE\n"
		expanding  = following + ">table.expand.json.payload=true\n"
		jsonSchema = expanding + "value.converter=io.confluent.connect.json.JsonSchemaConverter\n"
		delegate   = ".converter.delegate.converter.type=io.confluent.connect.avro.AvroConverter\n"
	)
	for connector, wanted := range map[string][]string{
		expanding + "value.converter.basic.auth.user.info=cdc:" + secret:                                                          {"value-format: registry\n", "registry-url: https://sr:8081\n", "login", "load balancer"},
		jsonSchema + ">table.json.payload.null.behavior=optional_bytes\n>table.json.payload.empty.array.behavior=optional_string": {"value-format: registry\n"},
		"value.converter=io.debezium.converters.BinaryDataConverter\nvalue" + delegate:                                            {"value-format: string\n", "is a bytea"},
	} {
		file, err := importWith(t, connector, "")
		for _, want := range wanted {
			if !strings.Contains(file, want) || strings.Contains(file, "expand-json") {
				t.Errorf("%s\ngave %v, and not %q:\n%s", connector, err, want, file)
			}
		}
	}
	for connector, difference := range map[string]string{
		avro:       "infers a schema from each event",
		following:  "as one string",
		jsonSchema: "leaves such members out",
		expanding + ">table.fields.additional.placement=type:envelope":               "only the payload",
		expanding + "value.converter.value.subject.name.strategy=RecordNameStrategy": "value.subject.name.strategy",
		expanding + "value.converter.use.schema.id=7":                                "use.schema.id",
		expanding + "value.converter.schema.registry.url=":                           "the registry's URL",
		"key.converter=io.confluent.connect.avro.AvroConverter":                      "other partitions",
		"key.converter=io.debezium.converters.BinaryDataConverter\nkey" + delegate:   "delegate.converter.type",
		"value.converter=io.apicurio.registry.utils.converter.AvroConverter":         "8 bytes",
	} {
		if _, err := importWith(t, connector, ""); err == nil || !strings.Contains(err.Error(), difference) {
			t.Errorf("%s\ngave %v, want %q", connector, err, difference)
		}
	}
}
