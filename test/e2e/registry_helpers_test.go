//go:build servers

package e2e

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/big"
	"os/exec"
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// subjectOf is the default subject of an aggregate type's topic.
func subjectOf(r *Rig, aggregateType string) string { return r.Topic(aggregateType) + "-value" }

// registerCounter adds a version that is an Avro record with the int n, and these optional ints. It returns the schema's id.
func registerCounter(r *Rig, aggregateType string, optional ...string) int {
	r.T.Helper()
	fields := `{"name": "n", "type": "int"}`
	for _, name := range optional {
		fields += fmt.Sprintf(`, {"name": %q, "type": ["null", "int"], "default": null}`, name)
	}
	return r.Register(subjectOf(r, aggregateType), sr.Schema{Schema: `{"type": "record", "name": "Counter", "fields": [` + fields + `]}`})
}

// wantSchemaIDs checks the schema id of each copy of an event that Kafka has.
func wantSchemaIDs(r *Rig, eventID string, want ...int) {
	r.T.Helper()
	if got := schemaIDsOf(r, eventID); !reflect.DeepEqual(got, want) {
		r.T.Fatalf("the event's copies have the schema ids %v, want %v", got, want)
	}
}

func schemaIDsOf(r *Rig, eventID string) (ids []int) {
	r.T.Helper()
	for _, record := range r.Records() {
		if Header(record, "id") == eventID {
			ids = append(ids, int(binary.BigEndian.Uint32(record.Value[1:])))
		}
	}
	return ids
}

// wantReadings has Confluent's deserializers read all the rig's records. want has the JSON that each must give, by event id.
func wantReadings(r *Rig, want map[string]string) {
	r.T.Helper()
	python, err := stack.ConfluentPython()
	Must(r.T, err)
	records := r.Records()
	var values, stderr strings.Builder
	for _, record := range records {
		values.WriteString(base64.StdEncoding.EncodeToString(record.Value) + "\n")
	}
	reader := exec.Command(python, "testdata/registry/read.py", stack.RegistryURL(r.Registry().Addr()))
	reader.Stdin, reader.Stderr = strings.NewReader(values.String()), &stderr
	out, err := reader.Output()
	readings := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(readings) != len(records) || len(records) != len(want) {
		r.T.Fatalf("%d events, %d records, %d readings, and %v:\n%s", len(want), len(records), len(readings), err, &stderr)
	}
	for i, record := range records {
		if expected := want[Header(record, "id")]; !reflect.DeepEqual(exactJSON(r, readings[i]), exactJSON(r, expected)) {
			r.T.Errorf("an event of the type %s\nis read as %s\n      want %s", Header(record, "ce_type"), readings[i], expected)
		}
	}
}

// exactJSON parses a document so that numbers are equal if, and only if, their exact values are.
func exactJSON(r *Rig, text string) (document any) {
	r.T.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	Must(r.T, decoder.Decode(&document))
	return withExactNumbers(document)
}

func withExactNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		exact, _ := new(big.Rat).SetString(string(value))
		return json.Number(exact.String())
	case []any:
		for i := range value {
			value[i] = withExactNumbers(value[i])
		}
	case map[string]any:
		for name := range value {
			value[name] = withExactNumbers(value[name])
		}
	}
	return value
}
