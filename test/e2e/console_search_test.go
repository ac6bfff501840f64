//go:build servers

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

func TestConsoleFindsEventsByIDKeyOrLSN(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	topic := r.CreateTopic("order", 3, nil)
	relay := r.StartRelay()
	other := r.Insert("order", "420", `0`)
	var ids []string
	for i := range 11 {
		ids = append(ids, r.Insert("order", "42", fmt.Sprint(i)))
	}
	parked := r.InsertBadHeaders("order", "42")
	r.WaitParked(1)
	r.WaitPublished(12)
	relay.Stop()
	pending := r.Insert("order", "42", `12`)

	b, link := openConsole(r, "")
	b.lookUp("42")
	b.see("With this key 13 events", ids[0]+" published", ids[10]+" published", parked+" parked", pending+" pending")
	b.wantUnseen(other, "ever committed")

	for _, record := range r.Records() {
		if Header(record, "id") == ids[7] {
			b.click(ids[7])
			b.see("Committed", "Acknowledged", fmt.Sprintf("Written to the broker %s partition %d, offset %d", topic, record.Partition, record.Offset))
		}
	}
	lsn := Value[string](r, `SELECT lsn::text FROM cdcrelay.trace($1)`, ids[7])
	b.click(lsn)
	b.see("Committed at this LSN 1 event", ids[7])

	b.lookUp(ids[3][:30])
	b.see("This is not an id")
	for typed, shown := range map[string]string{
		`"` + ids[3] + `",`:                    "Written to the broker",
		" “" + strings.ToUpper(ids[3]) + "”":   "Written to the broker",
		"'" + parked + "'":                     "Parked: bad headers",
		`'42'`:                                 "13 events, oldest first",
		strings.ToLower(lsn) + " ":             "Committed at this LSN",
		"FFFFFFFF/FFFFFFFF":                    "No event is listed at this LSN",
		ids[3][:30]:                            "This is not an id</h2>",
		"43":                                   "The relay is not up to date",
		"00000000-0000-4000-8000-000000000000": "the event may still be in the slot",
	} {
		consoleWant(t, "GET", link+"event?id="+url.QueryEscape(typed), http.StatusOK, shown)
	}
}

func TestConsoleShowsBothTheIDAndTheKeyThatANumberIs(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb)`)
	r.MustRun("init")
	r.Exec(`INSERT INTO outbox VALUES (42, 'order', '7', '1'), (43, 'order', '42', '2')`)
	b, _ := openConsole(r, "event?id=42")
	b.see("With this id Id Status Committed Topic Partition Offset 42 pending", "With this key 1 event", "43 pending")
}
