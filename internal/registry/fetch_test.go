package registry

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"cdcrelay/internal/credentials"
)

func TestRulesForWritersMakeAVersionUnusable(t *testing.T) {
	for kind, want := range map[string]string{"domainRules": "data contract rules", "encodingRules": "data contract rules", "migrationRules": "id 1"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t, credentials.Registry{}, nil)
			w.fault.Store(new(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
				_, _ = fmt.Fprintf(out, `{"id":1,"version":1,"schema":"\"string\"","ruleSet":{%q:[{"kind":"TRANSFORM","mode":"WRITEREAD"}]}}`, kind)
			})))
			w.want(`"a"`, "", want)
		})
	}
}

// A schema has moved on to version 2 of a shared one, while another of its references still has version 1.
func TestTwoVersionsOfOneReference(t *testing.T) {
	const conflict = `its references give the name "money" to both version`
	for kind, c := range map[sr.SchemaType]struct{ money1, money2, customer, order, payload, want string }{
		sr.TypeProtobuf: {
			`syntax = "proto3"; message Money {}`, `syntax = "proto3"; message Money { string currency = 1; }`,
			`syntax = "proto3"; import "money"; message Customer { Money limit = 1; }`,
			`syntax = "proto3"; import "money"; import "customer"; message Order { Money total = 1; Customer by = 2; }`,
			`{"total":{"currency":"EUR"}}`, "id 4",
		},
		sr.TypeJSON: {
			`{}`, `{"required":["currency"]}`, `{"properties":{"limit":{"$ref":"money"}}}`,
			`{"properties":{"total":{"$ref":"money"},"by":{"$ref":"customer"}}}`, `{"total":{}}`, conflict,
		},
		sr.TypeAvro: {
			`{"type":"fixed","name":"money","size":1}`, `{"type":"fixed","name":"money","size":2}`,
			`{"type":"record","name":"customer","fields":[{"name":"limit","type":"money"}]}`, `["money","customer"]`, `"AQI="`, conflict,
		},
	} {
		money, customer := sr.SchemaReference{Name: "money", Subject: "money", Version: 2}, sr.SchemaReference{Name: "customer", Subject: "customer", Version: 1}
		for _, references := range [][]sr.SchemaReference{{money, customer}, {customer, money}} {
			t.Run(kind.String()+" "+references[0].Name+" first", func(t *testing.T) {
				w := newWorld(t, credentials.Registry{}, nil)
				w.fake.SeedSchema("money", 1, 1, sr.Schema{Type: kind, Schema: c.money1})
				w.fake.SeedSchema("money", 2, 2, sr.Schema{Type: kind, Schema: c.money2})
				w.fake.SeedSchema("customer", 1, 3, sr.Schema{Type: kind, Schema: c.customer, References: []sr.SchemaReference{{Name: "money", Subject: "money", Version: 1}}})
				w.fake.SeedSchema("s", 1, 4, sr.Schema{Type: kind, Schema: c.order, References: references})
				w.want(c.payload, "", c.want)
			})
		}
	}
}
