package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// This file holds the checks of a relay that does not exist yet. `init` refuses with their errors, and `doctor` prints them.

// FindNewTables returns the tables that the settings name. It refuses a name that no table has, and a pattern that none matches.
func FindNewTables(ctx context.Context, db replication.Querier, cfg config.Config) ([]*replication.Table, error) {
	missing := func(name sqltext.TableName) error {
		return problem.New(problem.Setup, "the table %s does not exist", name).
			WithFix("check --table (a name with capitals needs double quotes), or run `cdcrelay init --create-table`")
	}
	if name, single := cfg.Tables.Single(); single {
		table, err := replication.InspectTable(ctx, db, name)
		if table == nil {
			return nil, cmp.Or(err, missing(name))
		}
		return []*replication.Table{table}, nil
	}
	tables, err := replication.InspectMatching(ctx, db, cfg.Tables)
	if err != nil {
		return nil, err
	}
	for _, name := range cfg.Tables.Names() {
		if slices.ContainsFunc(tables, func(table *replication.Table) bool { return table.Name == name }) {
			continue
		}
		if other, err := replication.InspectTable(ctx, db, name); other == nil {
			return nil, cmp.Or(err, missing(name))
		}
		return nil, problem.New(problem.Setup, "%s is a partition or no table, and cannot be one of several in --table", name).WithFix("list its topmost parent instead")
	}
	if len(tables) == 0 {
		return nil, problem.New(problem.Setup, "no table matches --table %s", cfg.Tables).
			WithFix("check the pattern (capitals need double quotes, and a name without a schema means public), or make the first table")
	}
	return tables, nil
}

// CheckNewTable refuses a table that is unfit to be an outbox under these settings. head is nil before `init`.
func CheckNewTable(ctx context.Context, db replication.Querier, cfg config.Config, head *store.Head, table *replication.Table) (store.OutboxTable, error) {
	if unfit := table.CheckStreamable(); unfit != nil {
		return store.OutboxTable{}, unfit
	}
	if err := checkGenerated(ctx, db, cfg, head, table); err != nil {
		return store.OutboxTable{}, err
	}
	return MapColumns(cfg, table)
}

// CheckWhere refuses a --where that the server cannot make a publication's row filter of.
func CheckWhere(ctx context.Context, conn *pgx.Conn, cfg config.Config, table *replication.Table) error {
	if cfg.Where == nil {
		return nil
	}
	if version := replication.MajorVersion(conn.PgConn()); version < 15 {
		return problem.New(problem.Setup, "--where needs the row filters of Postgres 15, and this is Postgres %d", version).
			WithFix("upgrade Postgres, or keep the other rows in a table of their own")
	}
	// The relay's own queries give the table another name, so a column with the table's name before it fails here too.
	_, err := conn.PgConn().Prepare(ctx, "", fmt.Sprintf("SELECT FROM %s o WHERE %s AND true", table.Name, cfg.Where), nil)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return WhereProblem(fmt.Sprintf("on %s, %s", table.Name, answer.Message))
	}
	return err
}

// WhereProblem is the error for a --where that Postgres has refused.
func WhereProblem(reason string) error {
	return problem.New(problem.Usage, "--where: %s", reason).
		WithFix(`give one true-or-false expression of the outbox's bare columns and built-in, immutable functions, such as --where "type <> 'internal'"`)
}

// inspectPublication returns what the settings' publication does with the first table that it mistreats, or else with the
// first table. It returns nil if there is no such publication.
func inspectPublication(ctx context.Context, db replication.Querier, cfg config.Config, tables []*replication.Table) (*replication.Publication, *replication.Table, error) {
	byTable, err := replication.InspectPublication(ctx, db, cfg.Publication, false, replication.OIDs(tables)...)
	at := max(0, slices.IndexFunc(tables, func(table *replication.Table) bool {
		return byTable[table.OID] != nil && byTable[table.OID].Defect != ""
	}))
	publication := byTable[tables[at].OID]
	if publication != nil && publication.Defect == replication.NotIncluded && len(tables) > 1 {
		publication.Defect += " " + tables[at].Name.String()
	}
	if publication != nil && cfg.Where != nil {
		publication.Defect = "is not the relay's own, which --where needs for its row filter"
	}
	return publication, tables[at], err
}

// CheckSlotNameFree refuses to make a new slot if one of that name exists.
func CheckSlotNameFree(slot *replication.Slot) error {
	if slot == nil {
		return nil
	}
	return problem.New(problem.Setup, "a slot named %s exists, and is not a relay's of this database", slot.Name).
		WithFix("choose another --slot; or add --adopt-slot to carry on where its reader stopped; "+
			"or, if nothing uses that one: SELECT pg_drop_replication_slot(%s);", sqltext.Literal(slot.Name))
}

// CheckNewPublication reports whether the publication exists, and refuses one that does not carry all the table's inserts.
func CheckNewPublication(ctx context.Context, db replication.Querier, cfg config.Config, tables []*replication.Table) (exists bool, err error) {
	publication, _, err := inspectPublication(ctx, db, cfg, tables)
	if publication != nil && publication.Defect != "" {
		err = problem.New(problem.Setup, "the publication %q exists already, and %s", cfg.Publication, publication.Defect).
			WithFix("choose another --publication; or, if nothing uses that one: DROP PUBLICATION %s;", sqltext.Identifier(cfg.Publication))
	}
	return publication != nil, err
}

// WithoutAdoption is the advice on how to start when no slot can tell which rows were sent.
const WithoutAdoption = "`cdcrelay init --adopt-slot=false` with --existing publish, which sends every row again, " +
	"or --existing skip, which gives up those that were not sent"

// CheckAdoptableSlot refuses a slot, nil if there is none, that cannot give what its reader has not confirmed.
func CheckAdoptableSlot(cfg config.Config, slot *replication.Slot) error {
	refuse := func(cause string) *problem.Error {
		return problem.New(problem.Setup, "the slot %s cannot be adopted: %s", cfg.Slot, cause)
	}
	const anew = "let its reader catch up with the writes paused, stop it, and run `cdcrelay init --adopt-slot=false --existing skip` with another --slot"
	switch {
	case slot == nil:
		return refuse("it does not exist").WithFix("check --slot and --database-url. If it was dropped (Debezium's slot.drop.on.stop does that), run %s", WithoutAdoption)
	case slot.Plugin != "pgoutput":
		return refuse("it is not a pgoutput slot").WithFix(anew)
	case !slot.InThisDatabase:
		return refuse("it belongs to the database " + sqltext.Identifier(slot.Database)).WithFix("name that one in --database-url")
	case slot.TwoPhase:
		return refuse("it sends prepared transactions before they commit").WithFix(anew)
	case slot.Lost:
		return refuse("Postgres has invalidated it").WithFix("drop it, and run %s", WithoutAdoption)
	}
	return nil
}

// CheckReaderStopped refuses a slot that its earlier reader still streams from.
func CheckReaderStopped(slot *replication.Slot) *problem.Error {
	if slot.ActivePID == 0 {
		return nil
	}
	return problem.New(problem.Setup, "the slot %s is still active, in the Postgres process %d", slot.Name, slot.ActivePID).
		WithFix("stop its reader, then run `cdcrelay init`. For Debezium that is PUT /connectors/NAME/stop: a paused connector keeps the slot")
}

// CheckAdoptablePublication refuses to go on with a slot whose publication does not carry the table's inserts.
// A new publication would not do: Postgres decodes each change under the publication as it was then.
func CheckAdoptablePublication(ctx context.Context, db replication.Querier, cfg config.Config, tables []*replication.Table) error {
	publication, table, err := inspectPublication(ctx, db, cfg, tables)
	switch {
	case err != nil:
		return err
	case publication == nil:
		return problem.New(problem.Setup, "the publication %q does not exist", cfg.Publication).
			WithFix("name in --publication the one that the slot's reader uses; Debezium's default is dbz_publication")
	case publication.Defect == "":
		return nil
	}
	unfit := problem.New(problem.Setup, "the publication %q cannot be adopted: it %s", cfg.Publication, publication.Defect)
	if publication.Defect == replication.ViaAncestor {
		return unfit.WithFix("pass the topmost parent as --table; or leave this slot, and run %s, with another --slot and --publication", WithoutAdoption)
	}
	if publication.Defect == replication.NotViaRoot {
		return unfit.WithFix("with its reader stopped, as its owner: ALTER PUBLICATION %s SET (publish_via_partition_root = true);", sqltext.Identifier(cfg.Publication))
	}
	return unfit.WithFix("check --table and --publication; or make it publish every insert into %s whole, and let its reader get past that change", table.Name)
}
