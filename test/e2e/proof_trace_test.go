//go:build servers

package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
)

func tracedKey(r *Rig, key string, flags ...string) (trace store.KeyTrace) {
	r.T.Helper()
	result := r.Run(append([]string{"trace", "--json", "--key", key}, flags...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &trace); err != nil || (result.Code == 0) != (len(trace.Events) > 0) {
		r.T.Fatalf("trace --key exited with %d:\n%s%s", result.Code, result.Stdout, result.Stderr)
	}
	return trace
}

// wantKeyEvents fails unless the key has exactly these events, each written as its id and its status.
func wantKeyEvents(r *Rig, key string, want ...string) store.KeyTrace {
	r.T.Helper()
	trace := tracedKey(r, key)
	var got []string
	for _, e := range trace.Events {
		got = append(got, e.ID+" "+e.Status)
	}
	if !slices.Equal(got, want) {
		r.T.Fatalf("the key %s has the events %q, want %q", key, got, want)
	}
	return trace
}

func TestTraceListsAKeysEventsInOrderWithTheirLocations(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.CreateOutbox()
	skipped := r.Insert("order", "42", "{}")
	r.MustRun("init", "--existing", "skip")
	first, deleted := r.Insert("order", "42", "{}"), r.Insert("invoice", "42", "{}")
	other, parked := r.Insert("order", "420", "{}"), r.Insert("bad name!", "42", "{}")
	last := r.Insert("order", "42", "{}")
	relay := r.StartRelay()
	r.WaitPublished(4)
	relay.Stop()
	r.Exec(`DELETE FROM outbox WHERE id = $1`, deleted)
	spooled := r.Insert("order", "42", "{}")
	r.Exec(`DELETE FROM outbox WHERE id = $1`, spooled)
	r.MustExit(1, []string{"not up to date", "may still be in the slot"}, "trace", spooled)
	r.MustExit(0, []string{"not up to date", "may still be in the slot"}, "trace", "--key", "42")
	r.Insert("order", "420", "{}")
	mustSpool(r, 2)
	pending, later := r.Insert("order", "42", "{}"), r.Insert("order", "42", "{}")

	trace := wantKeyEvents(r, "42", skipped+" skipped", first+" published", deleted+" published", parked+" parked", last+" published",
		spooled+" spooled", pending+" pending", later+" pending")
	if fate := tracedFate(r, spooled); fate.Status != "spooled" || fate.CommittedAt == nil {
		t.Errorf("%+v", fate)
	}
	for _, record := range r.Records() {
		id := Header(record, "id")
		want := fmt.Sprintf("partition %d, offset %d", record.Partition, record.Offset)
		byID := tracedFate(r, id)
		got := []string{
			fmt.Sprintf("partition %d, offset %d", *byID.Partition, *byID.Offset),
			Value[string](r, `SELECT format('partition %s, offset %s', partition, "offset") FROM cdcrelay.locate($1)`, id),
			Value[string](r, `SELECT detail FROM cdcrelay.trace($1)`, id),
		}
		if i := slices.IndexFunc(trace.Events, func(e store.KeyEvent) bool { return e.ID == id }); i >= 0 {
			got = append(got, fmt.Sprintf("partition %d, offset %d", *trace.Events[i].Partition, *trace.Events[i].Offset))
		}
		if slices.ContainsFunc(got, func(location string) bool { return location != want }) {
			t.Errorf("%s is at %s, and is traced to %q", id, want, got)
		}
	}
	if newest := tracedKey(r, "42", "--limit", "3"); !newest.More || len(newest.Events) != 3 || newest.Events[0].ID != spooled {
		t.Errorf("the newest three are %+v", newest)
	}
	r.MustExit(0, []string{"PARTITION", parked, "illegal_topic"}, "trace", "--key", "42")
	r.MustExit(1, []string{"trace --key"}, "trace", "42")
	r.MustExit(1, []string{"aggregateid"}, "trace", "--key", "4")
	r.MustExit(2, []string{"either"}, "trace", first, "--key", "42")

	for _, id := range []string{other, parked, spooled} {
		at, parts, err := event.ParsePosition(*tracedFate(r, id).LSN)
		Must(t, err)
		found, more, err := ledgerOnNewSession(r).TraceLSN(t.Context(), at, parts, 1)
		if err != nil || more || len(found) != 1 || found[0].ID != id {
			t.Errorf("the LSN of %s gives %+v, %t, %v", id, found, more, err)
		}
	}
}

func TestTraceNeverListsAnotherKeysEvent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	own, colliding, rekeyed := r.Insert("order", "a", "{}"), r.Insert("order", "b", "{}"), r.Insert("order", "a", "{}")
	r.Insert("bad name!", "b", "{}")
	relay := r.StartRelay()
	r.WaitPublished(3)
	relay.Stop()
	// No two keys with one hash are known, so the other key's events are given this key's.
	hash := event.HashKey([]byte("a"))
	r.Exec(`UPDATE cdcrelay.ledger SET key_hashes[array_position(ids, $1)] = $2 WHERE $1 = ANY (ids)`, colliding, hash)
	r.Exec(`UPDATE cdcrelay.dead_letters SET key_hash = $1`, hash)
	r.Exec(`UPDATE outbox SET aggregateid = 'c' WHERE id = $1`, rekeyed)

	if trace := wantKeyEvents(r, "a", own+" published", rekeyed+" published"); !trace.Events[0].HasRow || trace.Events[1].HasRow {
		t.Errorf("%+v", trace)
	}
	if e := wantKeyEvents(r, "c", rekeyed+" unknown").Events[0]; e.Offset != nil {
		t.Errorf("the row's new key got the location of the event: %+v", e)
	}
}

func TestTraceReadsAKeyAsPeopleTypeIt(t *testing.T) {
	t.Parallel()
	const uuid = "0b9c1c0e-5f0b-4c56-9d5e-3a1f6f1d2c44"
	for _, c := range []struct {
		columnType, format, value string
		found, notFound           []string
	}{
		{"uuid", "json", uuid, []string{strings.ToUpper(uuid)}, []string{"42"}},
		{"bigint", "json-schema", "42", []string{"042"}, []string{"4", "4.2e1"}},
		{"varchar(2)", "json-schema", "42", []string{`"42"`}, []string{"420"}},
		{"char(4)", "raw", "42", nil, []string{`"42"`}},
		{"numeric(4,2)", "raw", "1.5", nil, []string{"1.499"}},
		{"bytea", "json", "ab", []string{`\x6162`}, []string{"6162"}},
		{"json", "raw", `{"a": 1}`, nil, []string{"{"}},
	} {
		t.Run(c.columnType, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{PlainBinary: true})
			r.Exec(`CREATE TABLE outbox (id serial PRIMARY KEY, aggregatetype text, aggregateid ` + c.columnType + `, payload text)`)
			r.Env["CDCRELAY_KEY_FORMAT"] = c.format
			r.MustRun("init")
			insert := `INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ('order', $1::text::` + c.columnType + `, '')`
			r.Exec(insert, c.value)
			r.MustRecover(1)
			r.Exec(`DELETE FROM outbox`)
			r.Exec(insert, c.value)
			for _, typed := range append(c.found, c.value, string(r.WaitRecords(1)[0].Key)) {
				wantKeyEvents(r, typed, "1 published", "2 pending")
			}
			for _, typed := range c.notFound {
				wantKeyEvents(r, typed)
			}
		})
	}
}

func TestTraceServesTheCallersAndTheEventsOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	r := newShop(t, nil)
	loadFormat1(r)
	r.Exec(`CREATE VIEW fates AS SELECT t.* FROM outbox o, cdcrelay.trace(o.id::text) t; GRANT SELECT ON fates TO shop_service`)
	const fatesSQL = `SELECT fates::text FROM fates ORDER BY id`
	before := Column[string](r, fatesSQL)
	r.ConnectAsRole(url.User("shop_owner"))
	r.MustRun("init", "--no-slot")
	if after := Column[string](r, fatesSQL); !slices.Equal(before, after) {
		t.Errorf("the view gave %q, and now gives %q", before, after)
	}
	r.Exec(`SET LOCAL ROLE shop_service; SELECT * FROM fates; SELECT * FROM cdcrelay.locate('1')`)
	r.Exec(`GRANT EXECUTE ON FUNCTION cdcrelay.trace TO shop_service`)

	r.ConnectAsRole(url.User("shop_relay"))
	for _, key := range Column[string](r, `SELECT DISTINCT aggregateid FROM outbox`) {
		want := Column[string](r, `SELECT f.id || ' ' || status FROM outbox o JOIN fates f ON f.id = o.id::text WHERE aggregateid = $1
			ORDER BY status <> 'skipped', lsn, seq`, key)
		wantKeyEvents(r, key, want...)
	}
}
