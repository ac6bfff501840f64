package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"cdcrelay/internal/erase"
	"cdcrelay/internal/problem"
)

func newEraseCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "erase --key KEY",
		Short:       "Remove a key's data from every copy in Postgres",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Delete a key's rows from the outbox, and its events from the dead letters, the spool and the archive.
Its events that have not been sent yet never will be. The ledger marks them all as erased, so that verify,
replay and recover do not miss them. This is done for every relay of the table; running ones pause briefly.

It needs no Kafka, and changes nothing there. It prints the partitions and offsets that remain: keep that list,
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
		fmt.Fprintf(w, "Found nothing with this key in the column %s. In a column of text, spaces and letter case count.\n", printable(result.KeyColumn))
		return
	}
	if result.DryRun {
		fmt.Fprintln(w, "Would erase:")
	} else {
		fmt.Fprintln(w, "Erased:")
	}
	for _, table := range result.Tables {
		fmt.Fprintf(w, "  %d rows of %s\n", table.Rows, printable(table.Table))
	}
	for _, relay := range result.Relays {
		fmt.Fprintf(w, "  %d events of the relay %s, with their copies: %d parked, %d spooled, %d archived\n",
			relay.Marked, relay.Slot, relay.Parked, relay.Spooled, relay.Archived)
	}
}

// printRemains says what is left for the operator.
func printRemains(w io.Writer, relay erase.RelayResult, dryRun bool) {
	switch {
	case relay.InSlot == nil:
		fmt.Fprintf(w, "\nThe slot %s was not searched, because a relay is reading it. Without --dry-run it is.\n", relay.Slot)
	case *relay.InSlot > 0 && dryRun:
		fmt.Fprintf(w, "\nThe slot %s still holds %d events of this key. Once erased, they are never sent.\n", relay.Slot, *relay.InSlot)
	case *relay.InSlot > 0:
		fmt.Fprintf(w, "\nThe slot %[1]s still holds %[2]d events of this key. They will never be sent, but stay in the WAL until the slot has\n"+
			"passed them. Let the relay catch up, or if Kafka is down run: cdcrelay spool --slot %[1]s\n", relay.Slot, *relay.InSlot)
	}
	if len(relay.Kafka) > 0 {
		fmt.Fprintf(w, "\nThe relay %s published these records, which are yours to remove from Kafka:\n", relay.Slot)
		printRecords(w, relay.Kafka)
	}
	if relay.Unsent > 0 {
		fmt.Fprintf(w, "\nThe relay %s has no record of publishing %d of the events. Kafka can still have one whose acknowledgement was lost.\n",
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
