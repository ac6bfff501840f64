package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"cdcrelay/internal/setup"
)

func newTeardownCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "teardown",
		Short:       "Remove the slot, the publication and the relay's state",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Remove the slot, the publication and this relay's ledger, dead letters and spool. Running instances exit.

The outbox, other relays and a slot or publication that the relay adopted are left alone. The
cdcrelay schema goes with its last relay. To free WAL and carry on later, use "cdcrelay spool" instead.`,
		Example: "  cdcrelay teardown --dry-run\n  cdcrelay teardown --yes",
		Args:    cobra.NoArgs,
	}
	var options setup.TeardownOptions
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show what would be removed, and change nothing")
	cmd.Flags().BoolVar(&options.Force, "force", false, "go on although events are undelivered")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	output := addJSONFlag(cmd)

	options.Confirm = func(plan setup.Removal) error {
		if *yes {
			return nil
		}
		question := "Remove " + removedParts(plan)
		if options.Force && plan.Undelivered() != "" {
			question += ", and give up undelivered events (" + plan.Undelivered() + ")"
		}
		switch confirm(cmd.Context(), question+"?") {
		case agreed:
			return nil
		case notAsked:
			return noTerminal("teardown")
		default:
			return errors.New("nothing was removed")
		}
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		removal, err := setup.Teardown(cmd.Context(), app.config, options)
		if err != nil {
			return explainUnfinished(cmd, err)
		}
		return output.print(removal, func(w io.Writer) { printRemoval(w, removal) })
	}
	return cmd
}

func removedParts(r setup.Removal) string {
	parts := []string{"the ledger and dead letters of " + r.Slot}
	if r.DropsSlot {
		parts = append(parts, "its slot")
	}
	if r.DropsPublication {
		parts = append(parts, "the publication "+printable(r.Publication))
	}
	if r.DropsSchema {
		parts = append(parts, "the schema cdcrelay")
	}
	return strings.Join(parts, ", ")
}

func printRemoval(w io.Writer, r setup.Removal) {
	verb, loss := "Removed", "Undelivered events were given up"
	if r.DryRun {
		verb, loss = "Would remove", "Events are undelivered, so this needs --force"
	}
	fmt.Fprintf(w, "%s %s. The outbox stays.\n", verb, removedParts(r))
	if r.KeepsPublication {
		fmt.Fprintf(w, "The publication %s stays, because it was adopted.\n", printable(r.Publication))
	}
	if r.KeepsSlot {
		fmt.Fprintf(w, "The slot %[1]s stays, because it was adopted, and holds WAL until its next reader starts.\n"+
			"If there is none: SELECT pg_drop_replication_slot('%[1]s');\n", r.Slot)
	}
	if r.SchemaKept != "" {
		fmt.Fprintf(w, "The schema cdcrelay stays: %s.\n", printable(r.SchemaKept))
	}
	if r.Undelivered() != "" {
		fmt.Fprintf(w, "%s: %s.\n", loss, r.Undelivered())
	}
}
