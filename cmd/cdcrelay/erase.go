package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"cdcrelay/internal/display"
	"cdcrelay/internal/erase"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
)

func newEraseCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "erase --key KEY",
		Short:       "Remove a key's data from every copy in Postgres",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Delete a key's rows from the outbox, and its events from the dead letters, the spool and the archive.
Its events that have not been sent yet never will be. The ledger marks them all as erased, so that verify,
replay and recover do not miss them. This is done for every relay of the table; running ones pause briefly.

It needs no broker, and changes nothing there. It prints the partitions and offsets that remain: keep that list,
because afterwards the ledger no longer knows which events had the key.`,
		Example: "  cdcrelay erase --key 42 --dry-run\n  cdcrelay erase --key 42 --yes --json",
		// Cobra's own check would repeat the argument, which is most likely the key.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return problem.New(problem.Usage, "erase takes no arguments").WithFix("give the key as --key KEY, in quotes if it has spaces")
			}
			return nil
		},
	}
	var options erase.Options
	cmd.Flags().StringVar(&options.Key, "key", "", "erase the events whose key column has this `value`")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show what would be erased, and change nothing")
	onlyTable := cmd.Flags().String("only-table", "", "in a relay of several tables, erase the key only from these `tables`")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	output := addJSONFlag(cmd)
	_ = cmd.MarkFlagRequired("key") // It fails only for a flag that does not exist.

	options.Confirm = func(plan erase.Result) error {
		if *yes {
			return nil
		}
		printErasedCounts(os.Stderr, plan)
		if confirm(cmd.Context(), "Erase this key for good, and any of its events that are still in the slot?") != agreed {
			return errors.New("nothing was erased")
		}
		return nil
	}
	options.Report = func(result erase.Result) error {
		return output.print(result, func(w io.Writer) { printErasure(w, result) })
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !*yes && !options.DryRun && !canAsk() {
			return noTerminal("erase")
		}
		if cmd.Flags().Changed("only-table") {
			tables, err := sqltext.ParseTableSet(*onlyTable)
			if err != nil {
				return problem.New(problem.Usage, "--only-table: %v", err).WithFix("name a table with its schema, such as tenant_7.outbox")
			}
			options.OnlyTable = &tables
		}
		if err := erase.Run(cmd.Context(), app.config, app.log, options); err != nil {
			return explainUnfinished(cmd, err)
		}
		return nil
	}
	return cmd
}

func printErasure(w io.Writer, result erase.Result) {
	printErasedCounts(w, result)
	for _, relay := range result.Relays {
		printRemains(w, relay, result.DryRun)
	}
}

func printErasedCounts(w io.Writer, result erase.Result) {
	if !result.Found() {
		fmt.Fprintf(w, "Found nothing with this key in the column %s.", printable(result.KeyColumn))
		switch {
		case result.NotOfType != "":
			fmt.Fprintf(w, " The key is not a valid %s, which is that column's type.\n", printable(result.NotOfType))
		case slices.ContainsFunc(result.Relays, func(relay erase.RelayResult) bool { return relay.Unsearched != store.Unsearched{} }):
			fmt.Fprintln(w, " But not every event could be searched.")
		default:
			fmt.Fprintln(w, " In a column of text, spaces and letter case count.")
		}
		return
	}
	if result.DryRun {
		fmt.Fprintln(w, "Would erase:")
	} else {
		fmt.Fprintln(w, "Erased:")
	}
	for _, table := range result.Tables {
		fmt.Fprintf(w, "  %s of %s\n", display.Count(table.Rows, "row", "rows"), printable(table.Table))
	}
	for _, relay := range result.Relays {
		fmt.Fprintf(w, "  %s of the relay %s, with their copies: %d parked, %d spooled, %d archived\n",
			display.Count(relay.Marked, "event", "events"), relay.Slot, relay.Parked, relay.Spooled, relay.Archived)
	}
}

// printRemains says what is left for the operator.
func printRemains(w io.Writer, relay erase.RelayResult, dryRun bool) {
	switch {
	case relay.InSlot == nil:
		fmt.Fprintf(w, "\nThe slot %s was not searched, because a relay is reading it. Without --dry-run it is.\n", relay.Slot)
	case *relay.InSlot > 0 && dryRun:
		fmt.Fprintf(w, "\nThe slot %s still holds %s of this key. What is erased is never sent.\n", relay.Slot, display.Count(*relay.InSlot, "event", "events"))
	case *relay.InSlot > 0:
		fmt.Fprintf(w, "\nThe slot %[1]s still holds %[2]s of this key. What is erased is never sent, but stays in the WAL until the slot has\n"+
			"passed it. Let the relay catch up, or if the broker is down run: cdcrelay spool --slot %[1]s\n", relay.Slot, display.Count(*relay.InSlot, "event", "events"))
	}
	var standing, stale []erase.Record
	for _, record := range relay.Kafka {
		if record.Stale {
			stale = append(stale, record)
		} else {
			standing = append(standing, record)
		}
	}
	if len(standing) > 0 {
		fmt.Fprintf(w, "\nThe relay %s published these records, which are yours to remove from the broker:\n", relay.Slot)
		printRecords(w, standing)
	}
	if slices.ContainsFunc(standing, func(record erase.Record) bool { return record.Offset != nil }) {
		fmt.Fprintln(w, "Check a record's id before you remove it: if its topic has been made anew, the offset is another's.")
	}
	if len(stale) > 0 {
		fmt.Fprintf(w, "\nThe relay %s published these records to topics that have lost events since. They may be gone, and other keys'\n"+
			"records may be at their offsets. Remove none unless it has the event's id:\n", relay.Slot)
		printRecords(w, stale)
	}
	if limits := relay.Unsearched.Sentences(); len(limits) > 0 {
		fmt.Fprintf(w, "\nThe relay %s may have had more events of this key, so look for it in the topics too.\n%s\n", relay.Slot, strings.Join(limits, "\n"))
	}
	if relay.Unsent > 0 {
		fmt.Fprintf(w, "\nThe relay %s has no record of publishing %d of the events. The broker can still have one whose acknowledgement was lost.\n",
			relay.Slot, relay.Unsent)
	}
}

func printRecords(w io.Writer, records []erase.Record) {
	cell := func(number *string) string {
		if number == nil {
			return "unknown"
		}
		return *number
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TOPIC\tPARTITION\tOFFSET\tEVENT")
	for _, record := range records {
		remark := ""
		if record.Rekeyed {
			remark = " (its row had this key, but it was published with another)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s%s\n", printable(record.Topic), cell(numberText(record.Partition)), cell(numberText(record.Offset)), printable(record.ID), remark)
	}
	_ = table.Flush() // The caller reports a failed write.
}
