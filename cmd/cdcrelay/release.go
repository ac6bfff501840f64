package main

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"cdcrelay/internal/database"
	"cdcrelay/internal/repair"
)

func newReleaseCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "release",
		Short:       "Drop the slot before an upgrade of Postgres, and keep the ledger",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Idle every instance, store the slot's unsent events in the spool, and drop the slot.

Use it before a major upgrade of Postgres. To free WAL while the broker is down, use "cdcrelay spool" instead.
Services can keep writing. Nothing is relayed until "cdcrelay recover" publishes the spool, and then their
rows from the table. It needs no broker.

An event whose row is deleted while there is no slot is lost. So if services delete rows, it needs --allow-missing.`,
		Example: "  cdcrelay release --config relay.yaml",
		Args:    cobra.NoArgs,
	}
	var consent repair.Consent
	addConsentFlags(cmd, &consent)
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := repair.Release(cmd.Context(), app.config, app.log, consent)
		if err != nil {
			return database.Explain(err)
		}
		return output.print(result, func(w io.Writer) {
			if result.Dropped {
				fmt.Fprintf(w, "Dropped the slot %s, which held %s of WAL. To free it now, run CHECKPOINT; in Postgres.\n",
					result.Slot, humanize.IBytes(result.WALBytes))
			} else {
				fmt.Fprintf(w, "The slot %s was gone already.\n", result.Slot)
			}
			if result.Spooled > 0 {
				fmt.Fprintf(w, "Events in the spool: %d. The recovery publishes them first.\n", result.Spooled)
			}
			printInexact(w, result.Inexact)
			resume := "cdcrelay recover"
			if result.NeedsUnordered() {
				resume += " --unordered"
			}
			fmt.Fprintln(w, "Nothing is relayed now. Keep the outbox's rows, and to resume run:", resume)
		})
	}
	return cmd
}
