package preflight

import (
	"context"
	"maps"
	"slices"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// This file says why a table of a relay of several is not relayed.

// asOwner says who can add a table to a publication.
const asOwner = "as a role that owns both the table and the publication"

// checkAccess returns why the role cannot compare the table's rows with the ledger, or nil.
func (t *Table) checkAccess(role string) *problem.Error {
	switch {
	case !t.Readable:
		return problem.New(problem.Setup, "the role %s may not read the table %s", sqltext.Identifier(role), t.Name).
			WithFix("%s, with the relay's settings: cdcrelay init --no-slot --grant-to %s", asOwner, sqltext.Identifier(role))
	case t.RowSecurity:
		return problem.New(problem.Setup, "row security can hide rows of %s from the role %s", t.Name, sqltext.Identifier(role)).
			WithFix("ALTER ROLE %s BYPASSRLS; or ALTER TABLE %s DISABLE ROW LEVEL SECURITY;", sqltext.Identifier(role), t.Name)
	case t.Record.Number == 0:
		return t.notTakenIn()
	}
	return nil
}

func (t *Table) notTakenIn() *problem.Error {
	return problem.New(problem.Setup, "the table %s is new, and the relay has not taken it in yet", t.Name).
		WithFix("a running relay does that within seconds; otherwise start `cdcrelay run`")
}

// IsMerelyNew reports whether a table waits for nothing but the relay.
func (t *Table) IsMerelyNew() bool {
	return t.Problem != nil && t.Problem.Cause == t.notTakenIn().Cause
}

// IsStreamed reports whether the stream shows all the inserts into a table of a relay of several.
func (t *Table) IsStreamed() bool {
	return t.Publication != nil && t.Publication.Defect == "" && t.CheckStreamable() == nil
}

// readPublication makes each table wait whose inserts could get past the stream. What is wrong with the publication as a
// whole is left to CheckCatalog, which makes it a gap.
func (o *Outbox) readPublication(ctx context.Context, db replication.Querier) error {
	tables, head := o.AllTables(), o.Head
	whole, err := replication.InspectPublicationAlone(ctx, db, head.Publication)
	if err != nil {
		return err
	}
	byTable, err := replication.InspectPublication(ctx, db, head.Publication, head.Where != nil, oidsOf(tables)...)
	if err != nil {
		return err
	}
	for _, table := range tables {
		table.Publication = byTable[table.OID]
		if unfit := table.CheckStreamable(); unfit != nil {
			table.Problem = unfit
		} else if table.Publication != nil && table.Publication.Defect != "" && whole != nil && whole.Defect == "" && table.Readable {
			table.Problem = unpublished(head, table)
		}
	}
	return nil
}

func oidsOf(tables []*Table) []uint32 {
	oids := make([]uint32, len(tables))
	for i, table := range tables {
		oids[i] = table.OID
	}
	return oids
}

func unpublished(head *store.Head, table *Table) *problem.Error {
	name, add := sqltext.Identifier(head.Publication), replication.AddTableSQL(head.Publication, head.Where, table.Name)
	found := problem.New(problem.Setup, "the publication %s %s, so inserts into %s are not relayed", name, table.Publication.Defect, table.Name)
	switch defect := table.Publication.Defect; {
	case defect == replication.NotViaRoot:
		return found.WithFix("as its owner: ALTER PUBLICATION %s SET (publish_via_partition_root = true); then run `cdcrelay recover`", name)
	case defect != replication.NotIncluded:
		return found.WithFix("%s: ALTER PUBLICATION %s DROP TABLE %s; %s", asOwner, name, table.Name, add)
	case head.PublicationAdopted:
		return found.WithFix("%s: %s", asOwner, add)
	case head.Where != nil:
		return found.WithFix("give the table any column of --where that it lacks; then, %s: %s", asOwner, add)
	}
	return found.WithFix("%s, with the relay's settings: cdcrelay init --no-slot", asOwner)
}

// WaitingProblems says why each table of a relay of several is not relayed, by its record. That includes a table which
// --table names in full, and which is gone: a rename must not end its events unnoticed.
func (o *Outbox) WaitingProblems() map[*store.TableRecord]*problem.Error {
	problems, exists := map[*store.TableRecord]*problem.Error{}, map[sqltext.TableName]bool{}
	for _, table := range o.AllTables() {
		if exists[table.Name] = true; table.Problem != nil {
			problems[table.Record] = table.Problem
		}
	}
	named := o.Head.TableSet().Names()
	for _, record := range slices.Backward(o.Head.Tables) {
		if o.Head.Several() && !exists[record.Name] && slices.Contains(named, record.Name) {
			exists[record.Name] = true
			problems[record] = problem.New(problem.Setup, "the table %s, which --table lists, no longer exists", record.Name).
				WithFix("take it off the list, or list its new name, and run `cdcrelay init` with that --table")
		}
	}
	return problems
}

// TableProblems lists all that an operator should know about the tables of a relay of several.
func (o *Outbox) TableProblems() []*problem.Error {
	problems := slices.SortedFunc(maps.Values(o.WaitingProblems()), func(a, b *problem.Error) int { return strings.Compare(a.Cause, b.Cause) })
	return append(LostRowsProblems(o.Head), problems...)
}

// LostRowsProblems are the reports of the tables that lost rows before the relay could take them in.
func LostRowsProblems(head *store.Head) (problems []*problem.Error) {
	for _, table := range head.TablesWithLostRows() {
		problems = append(problems, LostRowsProblem(table))
	}
	return problems
}

// LostRowsProblem is one such report.
func LostRowsProblem(table string) *problem.Error {
	return problem.New(problem.Setup, "rows were deleted from %s, or the table or one of its partitions left the outbox, before the relay had taken the table in, so events may be lost", table).
		WithFix("if it was renamed, detached or left out of --table, undo that; otherwise have the service write the rows again if it can; then end this report with `cdcrelay recover --allow-missing`")
}
