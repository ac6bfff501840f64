package preflight

import (
	"context"
	"slices"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// checkGenerated refuses settings that name a generated column which the publication leaves out of the stream.
// head is nil before `init`.
func checkGenerated(ctx context.Context, db replication.Querier, cfg config.Config, head *store.Head, table *replication.Table) error {
	publication := cfg.Publication
	if head != nil {
		publication = head.Publication
	}
	for _, use := range cfg.Routing.Uses() {
		if column := table.Column(use.Name); column == nil || !column.Generated {
			continue
		}
		found, err := replication.InspectGenerated(ctx, db, publication, table, use.Name)
		switch {
		case err != nil:
			return err
		case !found.CanBePublished:
			return problem.New(problem.Setup, "the column %q of %s (%s) is generated, and Postgres leaves it out of the stream; "+
				"it sends only STORED ones, and only from version 18", use.Name, table.Name, use.Flag).
				WithFix("point %s at a column that is not generated, or at a JSON member of one: %s. Or, if this one is STORED, have a BEFORE INSERT trigger set it, "+
					"and then make it an ordinary column: ALTER TABLE %s ALTER COLUMN %s DROP EXPRESSION;", use.Flag, streamedColumns(table), table.Name, sqltext.Identifier(use.Name))
		case found.PublishSQL != "":
			return problem.New(problem.Setup, "the column %q of %s (%s) is generated, and the publication %q does not send such columns",
				use.Name, table.Name, use.Flag, publication).
				WithFix("as the table's owner: %s then %s", found.PublishSQL, stepAfterPublishing(head, use))
		}
	}
	return nil
}

// stepAfterPublishing says what to do once the publication sends generated columns. Altering it makes a gap, and the events
// from before that lack the column.
func stepAfterPublishing(head *store.Head, use route.ColumnUse) string {
	switch {
	case head == nil:
		return "run `cdcrelay init`"
	case slices.Contains(head.Routing.Uses(), use):
		return "run `cdcrelay recover`"
	}
	return "go through `cdcrelay recover` with the relay's old settings, and change " + use.Flag + " only after that"
}
