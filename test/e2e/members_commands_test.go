//go:build servers

package e2e

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// newMemberRig has an outbox whose topic, key, type and one header are all within its text column meta.
func newMemberRig(t *testing.T) *Rig {
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id bigserial PRIMARY KEY, meta text, payload jsonb)`)
	nameMembersOf(r, "meta")
	return r
}

func nameMembersOf(r *Rig, column string) {
	r.Env["CDCRELAY_TOPIC"], r.Env["CDCRELAY_HEADER"] = r.Topic("{"+column+"->>kind}"), "buyer="+column+"->>buyer"
	r.Env["CDCRELAY_KEY_COLUMN"], r.Env["CDCRELAY_TYPE_COLUMN"] = column+"->order->>'id'", column+"->>type"
}

// orderOf is a document with this key, which is given as JSON. Its buyer is always alice.
func orderOf(key string) string {
	return `{"kind": "order", "type": "Paid", "buyer": "` + alice + `", "order": {"id": ` + key + `}}`
}

func insertDocument(r *Rig, document string) string {
	r.T.Helper()
	return Value[string](r, `INSERT INTO outbox VALUES (DEFAULT, $1, '{}') RETURNING id::text`, document)
}

// wantTraced compares the "id status" of each of a key's events.
func wantTraced(r *Rig, key, want string) {
	r.T.Helper()
	var got []string
	for _, e := range tracedKey(r, key).Events {
		got = append(got, e.ID+" "+e.Status)
	}
	if got := strings.Join(got, ", "); got != want {
		r.T.Errorf("the key's events are %q, want %q", got, want)
	}
}

func TestMembersRouteAlikeOnEveryWayToKafka(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.Env["CDCRELAY_ARCHIVE"], r.Env["CDCRELAY_KEY_FORMAT"] = "1h", "json"
	insertDocument(r, orderOf(`42`))
	r.MustRun("init", "--existing", "publish")
	insertDocument(r, orderOf(`"42"`))
	mustSpool(r, 1)
	insertDocument(r, orderOf(`"\u00342"`))
	r.Exec(`ALTER TABLE outbox RENAME meta TO context`)
	r.MustExit(1, []string{`renamed to \"context\"`}, "run")
	nameMembersOf(r, "context")
	relay := r.StartRelay()
	r.WaitPublished(3)
	relay.Stop()
	r.DropSlot()
	insertDocument(r, orderOf(`42`))
	r.MustRecover(1)

	sent := r.WaitRecords(4)
	for i, record := range sent {
		got := []string{record.Topic, string(record.Key), Header(record, "id"), Header(record, "ce_type"), Header(record, "buyer")}
		if want := []string{r.Topic("order"), `"42"`, fmt.Sprint(i + 1), "Paid", alice}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	wantTraced(r, `"42"`, "1 published, 2 published, 3 published, 4 published")
	r.Verify(0, "--kafka")

	// A replay goes by the members that were recorded, for the archive's copies and for the outbox's rows.
	r.WantFinding("settings", inspect.Warning, `--key-column is "context->>buyer" here, and "context->order->>id"`, "--key-column", "context->>buyer")
	for _, source := range []string{"archive", "outbox"} {
		replayed := recordsOfReplay(r, r.Replay("--from", "0/0", "--key-column", "context->>buyer").Run)
		if !reflect.DeepEqual(replayableParts(replayed), replayableParts(sent)) {
			t.Errorf("the replay from the %s differs", source)
		}
		r.Exec(`DELETE FROM cdcrelay.archive`)
	}
}

func TestRetentionKeepsARowWhoseMemberHasChanged(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.MustRun("init")
	relay := r.StartRelay()
	changed := insertDocument(r, orderOf(`1`))
	insertDocument(r, orderOf(`2`))
	r.WaitPublished(2)
	relay.Stop()
	r.Exec(`UPDATE outbox SET meta = $1 WHERE id = 1`, orderOf(`3`))
	r.StartRelay("--retention", "0s")
	awaitOutboxIDs(r, changed)
	if verdict := r.Verify(1); !slices.Equal(verdict.InDoubt.IDs, []string{changed}) {
		t.Errorf("got %+v", verdict)
	}
}

func TestTextThatIsNotJSONIsParkedUntilTheSettingsChange(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.Env["CDCRELAY_TOPIC"] = r.Topic("order")
	r.MustRun("init")
	relay := r.StartRelay()
	broken := insertDocument(r, `not JSON`)
	insertDocument(r, `{"kind": "order"}`)
	r.WaitParked(1)
	if record := r.WaitRecords(1)[0]; record.Key != nil || Header(record, "ce_type") != record.Topic {
		t.Errorf("missing members give %+v", record)
	}
	r.WantParkedGroups("bad_json order 1+0")
	r.AskDLQ(1, "failed bad_json", "retry", "--only-cause", "bad_json")
	findings := r.DoctorFindings()
	r.WantFindingAmong(findings, "recent-events", inspect.Warning, "bad_json")
	r.WantFindingAmong(findings, "recent-events", inspect.Warning, "no sampled row has meta->order->>id")
	relay.Stop()

	// The parked event is found under its new key, even once its row is gone.
	r.Exec(`DELETE FROM outbox WHERE id = 1`)
	r.StartRelay("--key-column", "meta", "--type-column", "", "--header", "")
	Eventually(t, "the parked event has its new key", func() bool { return Value[bool](r, `SELECT key IS NOT NULL FROM cdcrelay.dead_letters`) })
	wantTraced(r, "not JSON", "1 parked")
	r.AskDLQ(0, "published 1", "retry", broken)
}

func TestTraceAndEraseFindOnlyTheMembersKey(t *testing.T) {
	t.Parallel()
	quoted := `"` + alice + `"`
	for _, columnType := range []string{"text", "json", "jsonb"} {
		t.Run(columnType, func(t *testing.T) {
			t.Parallel()
			r := newMemberRig(t)
			r.Exec(`ALTER TABLE outbox ALTER meta TYPE ` + columnType + ` USING meta::` + columnType)
			r.Env["CDCRELAY_ARCHIVE"] = "1h"
			r.MustRun("init")
			relay := r.StartRelay()
			insertDocument(r, orderOf(quoted))
			insertDocument(r, `{"kind": "order", "order": {"id": "\u0061lice\u0040example.org"}}`)
			insertDocument(r, strings.Replace(orderOf(quoted), `"kind": "order"`, `"kind": "no topic"`, 1))
			others := []string{
				insertDocument(r, orderOf(`"bob"`)), insertDocument(r, orderOf(quoted+`, "id": "bob"`)), insertDocument(r, orderOf(`null`)),
				insertDocument(r, orderOf(`"x`+alice+`"`)), insertDocument(r, orderOf(strings.ToUpper(quoted))),
			}
			r.WaitPublished(7)
			r.WaitParked(1)
			relay.Stop()
			pending := insertDocument(r, orderOf(quoted))
			// Postgres's own operator would fail on these.
			if columnType != "jsonb" {
				others = append(others, insertDocument(r, orderOf(`"bob", "note": "\u0000"`)))
			}
			if columnType == "text" {
				others = append(others, insertDocument(r, strings.TrimSuffix(orderOf(quoted), "}")))
			}

			wantTraced(r, alice, "1 published, 2 published, 3 parked, "+pending+" pending")
			wantErased(r, mustErase(r, alice), "4 rows, 4 marked, 1 parked, 2 archived, 1 in slot, 2 in Kafka")
			if left := Column[string](r, `SELECT o.id::text FROM outbox o ORDER BY o.id`); !slices.Equal(left, others) {
				t.Errorf("the rows %q are left, want %q", left, others)
			}
			r.MustExit(1, []string{"meta->order->>id"}, "trace", "--key", alice)
			wantErased(r, mustErase(r, "' OR true --"), "")
		})
	}
}

func TestEraseLeavesTheEventsThatAnotherMemberKeyed(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.MustRun("init")
	relay := r.StartRelay("--key-column", "meta->>buyer")
	insertDocument(r, orderOf(`"bob"`))
	r.WaitPublished(1)
	relay.Stop()
	r.StartRelay()
	insertDocument(r, orderOf(`"`+alice+`"`))
	r.WaitPublished(2)

	wantErased(r, mustErase(r, alice), "1 rows, 1 marked, 1 in Kafka")
	r.MustExit(0, []string{"published"}, "trace", "1")
}

func TestInitChecksTheColumnsOfMembers(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.Exec(`ALTER TABLE outbox ADD "meta->>key" text DEFAULT 'column'`)
	r.MustExit(1, []string{"is of type bigint"}, "init", "--key-column", "id->>a")
	r.MustExit(1, []string{`no column \"absent\"`}, "init", "--type-column", "absent->>a")
	r.MustExit(1, []string{"write COLUMN->>MEMBER"}, "init", "--key-column", "meta->a")
	r.MustExit(2, []string{"--key-column", "needs quotes"}, "init", "--key-column", "meta->>a.b")

	r.Env["CDCRELAY_KEY_COLUMN"] = `"meta->>key"`
	r.MustRun("init")
	r.StartRelay()
	insertDocument(r, `{"kind": "order", "key": "member"}`)
	r.WaitPublished(1)
	wantTraced(r, "column", "1 published")
}

func TestAsyncAPISamplesMembersAndShowsNoKey(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	insertDocument(r, orderOf(`"private"`))
	insertDocument(r, `private`)
	for _, payload := range []string{"payload", "meta"} {
		r.Env["CDCRELAY_PAYLOAD_COLUMN"] = payload
		for topic, mentions := range map[string][]string{
			"shop.{meta->>kind}":        {"topic: shop.order", "name: Paid", "column meta->order->>id.", "column meta->>buyer,"},
			"shop.{meta->order->>'id'}": {"address: shop.{meta-_order-__id_", "name: Paid"},
		} {
			if document := r.MustExit(0, mentions, "asyncapi", "--topic", topic).Stdout; strings.Contains(document, "private") || strings.Contains(document, alice) {
				t.Errorf("the document has a row's data:\n%s", document)
			}
		}
	}
}

func TestEraseSaysWhenItLeavesEventsFromBeforeTheKeyWasAMember(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.Exec(`ALTER TABLE outbox ADD customer text DEFAULT '` + alice + `'`)
	r.MustRun("init")
	relay := r.StartRelay("--key-column", "customer")
	insertDocument(r, orderOf(`"`+alice+`"`))
	insertDocument(r, orderOf(`"`+alice+`"`))
	insertDocument(r, orderOf(`"bob"`))
	r.WaitPublished(3)
	relay.Stop()
	r.StartRelay()
	insertDocument(r, orderOf(`"carol"`))
	r.WaitPublished(4)

	// While the rows are there, they say whose each event is.
	const left = "another column or member"
	if output := r.MustRun("erase", "--key", alice, "--dry-run").Stdout; strings.Contains(output, left) {
		t.Errorf("got %s", output)
	}
	r.Exec(`DELETE FROM outbox WHERE id = 1`)
	r.MustExit(0, []string{"1 row of", left}, "erase", "--key", alice, "--yes")
	r.MustExit(0, []string{"published"}, "trace", "1")
}

func TestTraceByKeyKnowsThatARowsEventIsParked(t *testing.T) {
	t.Parallel()
	r := newMemberRig(t)
	r.MustRun("init")
	r.StartRelay()
	insertDocument(r, `not JSON`)
	insertDocument(r, `{"kind": "no topic", "order": {"id": "bob"}}`)
	r.WaitParked(2)
	r.Exec(`UPDATE outbox SET meta = $1`, orderOf(`42`))

	wantTraced(r, "42", "1 parked, 2 unknown")
}

func TestTraceAndEraseFindAMemberThatTheEncodingCanOnlyEscape(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Database: "ENCODING 'LATIN1'"})
	r.Exec(`CREATE TABLE outbox (id bigserial PRIMARY KEY, meta text, payload jsonb)`)
	nameMembersOf(r, "meta")
	r.MustRun("init")
	r.StartRelay()
	insertDocument(r, orderOf(`"\u0141ukasz"`))
	r.Exec(`INSERT INTO outbox VALUES (DEFAULT, replace($1, '?', chr(233)), '{}')`, orderOf(`"Ren?"`))
	r.WaitPublished(2)

	for i, key := range []string{"Łukasz", "René"} {
		wantTraced(r, key, fmt.Sprint(i+1, " published"))
		wantErased(r, mustErase(r, key), "1 rows, 1 marked, 1 in Kafka")
	}
}
