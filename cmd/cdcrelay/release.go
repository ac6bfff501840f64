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
		Short:       "Drop the slot to free its WAL, and keep the ledger",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Idle every instance and drop the slot, so that Postgres can remove the WAL that it holds.

Use it when Kafka is down and the disk is filling, and before a major upgrade of Postgres. Services keep
writing. Nothing is relayed until "cdcrelay recover" publishes their rows from the table. It needs no Kafka.

If the slot holds events whose rows have been deleted, it refuses. With --allow-missing it parks them first.`,
		Example: "  cdcrelay release --config relay.yaml",
		Args:    cobra.NoArgs,
	}
	var consent repair.Consent
	addConsentFlags(cmd, &consent)
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := repair.Release(cmd.Context(), app.config, consent)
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
			if result.Parked > 0 {
				fmt.Fprintf(w, "Parked %d events from the slot. The recovery publishes them first.\n", result.Parked)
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
