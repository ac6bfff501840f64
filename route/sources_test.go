package route

import (
	"strings"
	"testing"

	"cdcrelay/event"
)

var modelSettings = Settings{Topic: "t", IDColumn: "id", KeyColumn: "key", PayloadColumn: "payload"}

func startedModelTable() *modelTable {
	table := newModelTable("id", "key", "payload", "note")
	table.observe(modelSettings)
	return table
}

// write takes pairs of a column and its value.
func (m *modelTable) write(pairs string) event.Event {
	values := map[string]string{"id": "1"}
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return m.insert(values)
}

// wantRouted compares each row's "key=value", or the cause of its fault.
func wantRouted(t *testing.T, router *Router, want string, rows ...event.Event) {
	t.Helper()
	var got []string
	for _, e := range rows {
		if record := mustRoute(t, router, e); record.Fault != nil {
			got = append(got, string(record.Fault.Cause))
		} else {
			got = append(got, string(record.Key)+"="+string(record.Value))
		}
	}
	if got := strings.Join(got, " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDefaultOfAReplacingColumnIsNotSent(t *testing.T) {
	table := startedModelTable()
	table.add("payload_new")
	table.column("payload_new").HasDefault = true
	onlyOld, onlyNew := table.write("key=a payload=1 payload_new=default"), table.write("key=a payload_new=2")
	table.column("payload").Name = "payload_old"
	table.column("payload_new").Name = "payload"
	tombstone := table.write("key=a payload_old=stale")

	wantRouted(t, table.router(t, modelSettings), "a=1 a=2 a=", onlyOld, onlyNew, tombstone)
}

func TestSettingThatMovesToANewColumn(t *testing.T) {
	moved := modelSettings
	moved.KeyColumn = "tenant"
	table := startedModelTable()
	before := table.write("key=a payload=1")
	table.add("tenant")
	wantRouted(t, table.router(t, moved), "=1", before)

	table.column("key").Dropped = true
	wantRouted(t, table.router(t, moved), "a=1", before)
}

func TestFollowedSwapKeepsANull(t *testing.T) {
	table := startedModelTable()
	before := table.write("payload=1 note=x")
	key, note := table.column("key"), table.column("note")
	key.Name, note.Name = "note", "key"
	followed := modelSettings
	followed.KeyColumn = "note"
	wantRouted(t, table.router(t, followed), "=1", before)

	table.observe(followed)
	wantRouted(t, table.router(t, followed), "=1", before)
}

func TestRowThatFitsTwoWaysIsParkedOnlyIfTheValuesDiffer(t *testing.T) {
	table := startedModelTable()
	table.add("first")
	set, unset := table.write("key=a payload=1 first=x"), table.write("key=a payload=2")
	table.column("first").Dropped = true
	table.add("tenant")
	settings := modelSettings
	settings.Headers = []Placement{{Name: "tenant", Column: "tenant"}}

	wantRouted(t, table.router(t, settings), "missing_column a=2", set, unset)
}

func TestPositionTellsApartLayoutsWithTheSameNames(t *testing.T) {
	table := startedModelTable()
	table.observe(modelSettings)
	before := table.write("key=a payload=1 note=x")
	table.column("payload").Dropped = true
	table.column("note").Name = "payload"
	table.add("note")
	router := table.router(t, modelSettings)
	after := table.write("key=a payload=2 note=x")
	after.Layout = before.Layout

	wantRouted(t, router, "missing_column a=2 missing_column", before, after, before)
}

func TestRowsOfAnotherTableGoByName(t *testing.T) {
	table := startedModelTable()
	reordered, lacking := newModelTable("payload", "id", "key").write("key=a payload=1"), newModelTable("id", "payload").write("payload=2")
	reordered.Layout.Table, lacking.Layout.Table = modelOID+1, modelOID+1

	wantRouted(t, table.router(t, modelSettings), "a=1 missing_column", reordered, lacking)
}

func TestRowThatLacksAGeneratedColumnIsParked(t *testing.T) {
	table := newModelTable("id", "key", "payload")
	sent := table.write("key=a payload=1")
	table.column("key").Generated = true
	leftOut := table.write("payload=2")

	wantRouted(t, table.router(t, modelSettings), "a=1 missing_column", sent, leftOut)
}
