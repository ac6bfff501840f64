//go:build servers

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
)

const tenantPrefix = "tenant_"

var replaceTenant = fault{"add a tenant's table, and drop another", tableLane, 4, (*strike).replaceTenant}

// withTenants leaves out the faults that change a column's name in the settings, since they migrate only the first table.
func withTenants(kinds []fault) []fault {
	kinds = slices.DeleteFunc(kinds, func(f fault) bool { return f.name == addColumn.name || f.name == renameColumn.name })
	return append(kinds, replaceTenant)
}

// tenants are further outbox tables beside the first. Each numbers its events from 1.
type tenants struct {
	mu sync.Mutex // guards the rest
	// present are the tables that the writers use, oldest first. lastIDs has the latest id of every table that there has been.
	present []string
	lastIDs map[string]int
}

// startTenants turns the relay into one of several tables.
func (w *world) startTenants() error {
	w.tenants = &tenants{lastIDs: map[string]int{}}
	for range 3 {
		if err := w.addTenant(); err != nil {
			return err
		}
	}
	return w.operator.command(w.ctx, "init", "--table", "public.outbox,"+tenantPrefix+"*.outbox").err
}

// addTenant shares the first table's order column, so that a recovery can keep the order of a key across the tables.
func (w *world) addTenant() error {
	schema := fmt.Sprint(tenantPrefix, w.table.nextNumber())
	err := w.migrate(fmt.Sprintf(`CREATE SCHEMA %[1]s; CREATE TABLE %[1]s.outbox (
		id bigint PRIMARY KEY, seq bigint DEFAULT nextval('outbox_seq_seq'), aggregatetype text, aggregateid text, type text, payload jsonb, headers jsonb, part integer);`, schema))
	w.tenants.mu.Lock()
	defer w.tenants.mu.Unlock()
	w.tenants.present = append(w.tenants.present, schema+".outbox")
	return err
}

// replaceTenant does not wait for the relay, so the slot may be left with the only copy of the dropped table's newest rows.
func (s *strike) replaceTenant() error {
	if err := s.addTenant(); err != nil {
		return err
	}
	s.pause(0, 1000)
	s.tenants.mu.Lock()
	dropped := s.tenants.present[0]
	s.tenants.present = s.tenants.present[1:]
	s.tenants.mu.Unlock()
	defer s.witness.begin(&s.witness.removals)()
	return s.migrate(fmt.Sprintf("LOCK %[1]s; INSERT INTO removed SELECT '%[1]s:' || id, now() FROM %[1]s; DROP SCHEMA %[2]s CASCADE;",
		dropped, strings.TrimSuffix(dropped, ".outbox")))
}

// maybeMove gives half of all events to a tenant. Such an event's id is the one that the relay lists.
func (t *tenants) maybeMove(e *outboxEvent, random *rand.Rand) {
	if t == nil || random.IntN(2) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	table := t.present[random.IntN(len(t.present))]
	t.lastIDs[table]++
	e.id = fmt.Sprint(table, ":", t.lastIDs[table])
}

// place returns the table that an event is inserted into, and its id there.
func (e outboxEvent) place() (table, id string) {
	if table, id, isTenants := strings.Cut(e.id, ":"); isTenants {
		return table, id
	}
	return "outbox", e.id
}

// insertEachSQL inserts the events in their order, each into its own table.
func (l layout) insertEachSQL(partition string, events []outboxEvent) string {
	var sql strings.Builder
	for len(events) > 0 {
		table, _ := events[0].place()
		run := slices.IndexFunc(events, func(e outboxEvent) bool { other, _ := e.place(); return other != table })
		if run < 0 {
			run = len(events)
		}
		sql.WriteString(l.insertSQL(table, partition, events[:run]))
		events = events[run:]
	}
	return sql.String()
}

// rowsSQL adds to a query the listed ids of all the rows that the tenants have.
func (t *tenants) rowsSQL() (sql string) {
	if t == nil {
		return ""
	}
	for _, table := range t.present {
		sql += fmt.Sprintf(" UNION ALL SELECT '%[1]s:' || id FROM %[1]s", table)
	}
	return sql
}
