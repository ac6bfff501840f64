//go:build servers

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
)

// tenants is a database with an outbox in each tenant's schema. Their serial ids overlap.
type tenants struct {
	*Rig
	// want has each event as its table, its id and its payload, in commit order.
	want []string
}

const tenantColumns = `(id bigserial PRIMARY KEY, aggregatetype text NOT NULL DEFAULT 'order', aggregateid text, type text DEFAULT 'Tested', payload text)`

func tenantSQL(name string) string {
	return fmt.Sprintf("CREATE SCHEMA %[1]s; CREATE TABLE %[1]s.outbox %[2]s;", name, tenantColumns)
}

func newTenants(t *testing.T, options Options, names ...string) *tenants {
	t.Helper()
	r := &tenants{Rig: New(t, options)}
	r.Env["CDCRELAY_TABLE"] = "tenant_*.outbox"
	r.CreateTopic("order", 1, nil)
	for _, name := range names {
		r.Exec(tenantSQL(name))
	}
	return r
}

// write commits one transaction with an event of the key "k" for each of these tenants, and then any further SQL.
func (r *tenants) write(after string, names ...string) {
	r.T.Helper()
	tx, err := r.DB.Begin(r.T.Context())
	Must(r.T, err)
	for _, name := range names {
		var id int64
		payload := fmt.Sprint("event ", len(r.want))
		Must(r.T, tx.QueryRow(r.T.Context(), "INSERT INTO "+name+".outbox (aggregateid, payload) VALUES ('k', $1) RETURNING id", payload).Scan(&id))
		r.want = append(r.want, fmt.Sprintf("%s.outbox %d %s", name, id, payload))
	}
	_, err = tx.Exec(r.T.Context(), after)
	Must(r.T, err)
	Must(r.T, tx.Commit(r.T.Context()))
}

func describeTenantRecords(records []*kgo.Record) (got []string) {
	for _, record := range records {
		got = append(got, fmt.Sprintf("%s %s %s", Header(record, "table"), Header(record, "id"), record.Value))
	}
	return got
}

// wantInOrder waits for every event, and fails unless Kafka has each once, in commit order.
func (r *tenants) wantInOrder() {
	r.T.Helper()
	if got := describeTenantRecords(r.WaitRecords(len(r.want))); !slices.Equal(got, r.want) {
		r.T.Fatalf("Kafka has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(r.want, "\n"))
	}
}

// wantOnce is wantInOrder for events that came from the tables, whose order across tables is not known.
func (r *tenants) wantOnce() {
	r.T.Helper()
	got := describeTenantRecords(r.WaitRecords(len(r.want)))
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(r.want))) {
		r.T.Fatalf("Kafka has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(r.want, "\n"))
	}
	r.want = got
}

func (r *tenants) dropTrigger() {
	r.T.Helper()
	r.Exec("DROP EVENT TRIGGER " + Value[string](r.Rig, "SELECT evtname FROM pg_event_trigger"))
}
