package inspect

import (
	"context"
	"fmt"

	"cdcrelay/internal/display"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

func (d *doctor) checkTable(ctx context.Context) (_ string, err error) {
	// Without this right, the look-up of a single table would fail without saying what to grant.
	name, single := d.cfg.Tables.Single()
	if grant, err := replication.MissingSchemaGrant(ctx, d.db, name.Schema); err != nil {
		return "", err
	} else if grant != "" {
		return "", problem.New(problem.Setup, "the role may not use the schema %s", name.Schema).WithFix("%s", grant)
	}
	if d.Head != nil {
		err = d.openTables(ctx)
	} else if err = d.findNewTables(ctx); len(d.found) == 0 && problem.KindOf(err) != 0 && !d.cfg.Explicit.Table {
		return fmt.Sprintf("init will make the table %s", name), nil
	}
	if err != nil {
		return "", err
	}
	d.noteEach(Failure, d.tableProblems())
	if missing := d.MissingTraceColumn(d.cfg); missing != nil {
		d.note(Warning, missing.Cause, missing.Fix)
	}
	var overlooked []*problem.Error
	for _, table := range d.Tables {
		overlooked = append(overlooked, preflight.OverlookedColumns(d.cfg, table.Table)...)
	}
	d.noteEach(Warning, overlooked)
	if single && len(d.Tables) == 1 {
		return fmt.Sprintf("%s can be streamed, and has the columns that the settings name", d.Tables[0].Name), nil
	}
	return display.Count(len(d.Tables), "table matches; it", "tables match; each") + " can be streamed, and has the columns that the settings name", nil
}

func (d *doctor) tableProblems() []*problem.Error {
	if d.Head == nil {
		return nil
	}
	return d.TableProblems()
}

// openTables reads the tables of an existing relay.
func (d *doctor) openTables(ctx context.Context) error {
	opened, err := preflight.Open(ctx, d.ledger, d.cfg)
	if err != nil {
		return err
	}
	for _, table := range opened.Tables {
		d.found = append(d.found, table.Table)
	}
	if unfit := opened.CheckStreamable(); unfit != nil {
		return unfit
	}
	d.Outbox = *opened
	return nil
}

// findNewTables reads the tables that `init` would be given.
func (d *doctor) findNewTables(ctx context.Context) (err error) {
	if d.found, err = preflight.FindNewTables(ctx, d.db, d.cfg); err != nil {
		return err
	}
	var tables []*preflight.Table
	for _, found := range d.found {
		rows, err := preflight.CheckNewTable(ctx, d.db, d.cfg, nil, found)
		if err == nil {
			err = preflight.CheckWhere(ctx, d.db, d.cfg, found)
		}
		if err != nil {
			return err
		}
		tables = append(tables, &preflight.Table{Table: found, Record: new(store.TableRecord), Rows: rows})
	}
	d.Tables = tables
	return nil
}

// noteEach notes the first few problems, and counts the rest.
func (d *doctor) noteEach(severity Severity, problems []*problem.Error) {
	for _, found := range problems[:min(len(problems), namedThings)] {
		d.note(severity, found.Cause, found.Fix)
	}
	if more := len(problems) - namedThings; more > 0 {
		d.note(severity, fmt.Sprintf("and %d more like these", more), "mend these, and run doctor again")
	}
}

// usage adds up that of the tables.
func (d *doctor) usage(ctx context.Context) (total replication.TableUsage, err error) {
	for _, table := range d.Tables {
		usage, err := table.Usage(ctx, d.db)
		if err != nil {
			return total, err
		}
		total.DiskBytes, total.HasDeletes = total.DiskBytes+usage.DiskBytes, total.HasDeletes || usage.HasDeletes
	}
	return total, nil
}
