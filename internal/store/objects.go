package store

import (
	"slices"
	"strings"
)

// objectKind is the word by which DROP names a kind of object.
type objectKind string

const (
	tableKind    objectKind = "TABLE"
	viewKind     objectKind = "VIEW"
	functionKind objectKind = "FUNCTION"
)

// object is a table, a view or a function of the cdcrelay schema.
type object struct {
	kind objectKind
	name string
	// since is the format whose migration creates it.
	since int
	// rights are those that the relay's role needs on it. The role may DELETE from exactly those
	// tables that hold a relay's records, each of which has a slot column.
	rights []string
}

var (
	readWrite = []string{"SELECT", "INSERT", "UPDATE", "DELETE"}
	execute   = []string{"EXECUTE"}
)

// objects lists everything that the migrations create. Grants, ownership after a migration, doctor's
// check of the rights and teardown all follow from it, so a new object needs only its line here.
var objects = []object{
	{tableKind, "format", 1, []string{"SELECT"}},
	{tableKind, "head", 1, []string{"SELECT", "UPDATE"}},
	{tableKind, "ledger", 1, readWrite},
	{tableKind, "dead_letters", 1, readWrite},
	{functionKind, "trace", 1, execute},
	{tableKind, "doubts", 2, readWrite},
	{tableKind, "spool", 2, readWrite},
	{functionKind, "count_unlisted", 2, execute},
	{functionKind, "locate", 2, execute},
	{tableKind, "topic_ends", 2, readWrite},
	{tableKind, "losses", 2, readWrite},
	{tableKind, "archive", 2, readWrite},
	{tableKind, "retired", 2, readWrite},
	{tableKind, "routings", 2, readWrite},
	{tableKind, "tables", 2, readWrite},
	{viewKind, "history", 2, []string{"SELECT"}},
}

// String names the object for GRANT or ALTER, such as "TABLE cdcrelay.head". GRANT calls a view a table too.
func (o object) String() string {
	if o.kind == viewKind {
		o.kind = tableKind
	}
	return string(o.kind) + " cdcrelay." + o.name
}

// holdsRecords reports whether the object is a table with rows that go when their relay is removed.
func (o object) holdsRecords() bool {
	return slices.Contains(o.rights, "DELETE")
}

// namesOf lists the matching objects, each with its schema.
func namesOf(matches func(object) bool) []string {
	var names []string
	for _, o := range objects {
		if matches(o) {
			names = append(names, "cdcrelay."+o.name)
		}
	}
	return names
}

// dropObjectsSQL drops the tables in one statement, so that keys between them need no order.
func dropObjectsSQL() string {
	var statements string
	for _, kind := range []objectKind{functionKind, viewKind, tableKind} {
		names := namesOf(func(o object) bool { return o.kind == kind })
		statements += "DROP " + string(kind) + " " + strings.Join(names, ", ") + ";"
	}
	return statements
}
