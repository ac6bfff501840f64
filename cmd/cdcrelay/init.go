package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"cdcrelay/internal/display"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/setup"
)

func newInitCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "init",
		Short:       "Make the outbox table, the relay's schema, the publication and the slot",
		Annotations: showSettings("database-url", "table", "adopt-slot", "brokers"),
		Long: `Make the default outbox table if it is absent, the cdcrelay schema, an insert-only publication
and then the replication slot. From then on Postgres keeps WAL for the slot, so start "cdcrelay run" soon.
It is safe to repeat, and after an upgrade it migrates the cdcrelay schema to this version's format.

With --adopt-slot it takes over the stopped slot and the publication of another reader, such as
Debezium, and publishes what that reader had not confirmed.

The table's owner often may not replicate. --no-slot needs no such right: the first "cdcrelay run" then
makes the slot, and publishes what was written in between. With --print-sql it is one statement, which
fits in a migration's transaction.`,
		Example: `  cdcrelay init --database-url postgres://owner@db/shop
  cdcrelay init --table app.events --existing skip
  cdcrelay init --existing publish --unsent "status = 'PENDING'" --brokers kafka:9092
  cdcrelay init --table 'tenant_*.outbox'
  cdcrelay init --print-sql > outbox.sql
  cdcrelay init --no-slot --grant-to relay --retention 7d`,
		Args: cobra.NoArgs,
	}
	var options setup.Options
	flags := cmd.Flags()
	flags.BoolVar(&options.CreateTable, "create-table", false, "create the table that --table names, if it is absent")
	existing := flags.String("existing", "", "what to do with rows that the table has already: publish or skip")
	unsent := flags.String("unsent", "", "with --existing publish, send only the rows that match this SQL `condition`, and skip the others")
	flags.BoolVar(&options.Unordered, "unordered", false, "publish existing rows although the table has no order column")
	flags.BoolVar(&options.NoSlot, "no-slot", false, "leave the slot to the first run, so that this needs no REPLICATION right")
	grantTo := flags.String("grant-to", "", "give this `role` what the relay needs, with DELETE on the outbox only if --retention is set")
	printSQL := flags.Bool("print-sql", false, "print the steps as SQL, and change nothing")
	output := addJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("print-sql", "json")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.Existing = setup.Existing(strings.ToLower(strings.TrimSpace(*existing)))
		if e := options.Existing; e != setup.Refuse && e != setup.Publish && e != setup.Skip {
			return problem.New(problem.Usage, "--existing: %q is not a choice", *existing).WithFix("give publish or skip")
		}
		if flags.Changed("unsent") {
			var err error
			if options.Unsent, err = setup.ParseUnsent(*unsent, options.Existing); err != nil {
				return err
			}
		}
		if flags.Changed("grant-to") {
			var err error
			if options.GrantTo, err = setup.ParseRole(*grantTo); err != nil {
				return err
			}
		}
		if err := options.Check(app.config); err != nil {
			return err
		}
		if *printSQL {
			_, err := io.WriteString(cmd.OutOrStdout(), setup.PrintSQL(app.config, options))
			return err
		}
		progress := newProgress("publishing", unknownTotal)
		options.Progress = progress.add
		result, err := setup.Init(cmd.Context(), app.config, app.log, options)
		progress.finish()
		if err != nil {
			if result.MigratedFrom > 0 {
				app.log.Warn("the cdcrelay schema was migrated before the failure; instances of the earlier release stop now", "from_format", result.MigratedFrom)
			}
			return err
		}
		return output.print(result, func(w io.Writer) { printInit(w, result, app.config.Destination().Traits().Setting) })
	}
	return cmd
}

// printInit reports the result. addressFlag is the one that says where the destination is.
func printInit(w io.Writer, result setup.Result, addressFlag string) {
	if result.MigratedFrom > 0 {
		fmt.Fprintf(w, "Migrated the cdcrelay schema from format %d. Instances of the earlier release stop now, for every relay of this database.\n", result.MigratedFrom)
	}
	if result.CreatedTable {
		fmt.Fprintf(w, "Created the table %s.\n", printable(result.Table))
	}
	state := "was set up already"
	if result.CreatedRelay || result.ChangedTables {
		state = "is set up"
	}
	fmt.Fprintf(w, "The relay for %s %s: publication %s, slot %s.\n", printable(result.Table), state, printable(result.Publication), result.Slot)
	printTables(w, result)
	if result.GrantedTo != "" {
		fmt.Fprintf(w, "The role %s has its grants. It must also be allowed to log in and to replicate.\n", printable(result.GrantedTo))
	}
	if result.LedgerTopic != "" {
		fmt.Fprintf(w, "Its ledger topic, for exactly-once delivery, is %s.\n", result.LedgerTopic)
	}
	if result.SkippedAsSent > 0 {
		fmt.Fprintf(w, "Skipped %d rows that do not match --unsent.\n", result.SkippedAsSent)
	}
	if result.AdoptedSlot {
		fmt.Fprintf(w, "Adopted the slot. Rows that its reader had confirmed, and that are not sent again: %d.\n", result.Skipped)
	}
	if result.Published+result.Parked > 0 {
		printSettled(w, result.Published, result.Parked)
	}
	if result.BackfillPending {
		fmt.Fprintln(w, "The first run will publish the rows from before the slot.")
	}
	if result.NeedsArchive {
		fmt.Fprintf(w, "This outbox's rows get deleted, and their events then cannot be replayed. To change that, %s.\n", preflight.ArchiveAdvice)
	}
	if result.SlotPending {
		fmt.Fprintf(w, "Next: cdcrelay run, with the same settings and %s. It makes the slot, and publishes the rows written until then.\n", addressFlag)
		return
	}
	fmt.Fprintf(w, "Next: cdcrelay run, with the same settings and %s. Until then the slot holds WAL.\n", addressFlag)
}

func printTables(w io.Writer, result setup.Result) {
	if result.Tables > 0 {
		fmt.Fprintf(w, "It has %s.\n", display.Count(result.Tables, "table", "tables"))
	}
	for _, waiting := range result.Waiting {
		fmt.Fprintf(w, "Not relayed yet: %s\n", printable(waiting))
	}
	switch {
	case result.Trigger:
		fmt.Fprintln(w, "An event trigger adds each new table to the publication, in the transaction that makes it.")
	case result.Pattern:
		fmt.Fprintln(w, "Only a superuser can have new tables added to the publication as they are made. So run init again after making one,\n"+
			"before services write to it: a row that is deleted before then is lost.")
	}
	if result.ChangedTables {
		fmt.Fprintln(w, "An instance that was given the old --table publishes nothing until it is given the new one, or none.")
	}
}
