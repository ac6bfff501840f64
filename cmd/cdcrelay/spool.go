package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"cdcrelay/internal/display"
	"cdcrelay/internal/repair"
)

func newSpoolCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "spool",
		Short:       "Store the unsent events in Postgres, to free the slot's WAL",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Store the events that the slot holds in Postgres, and let the slot move on, so that its WAL can be removed.

Use it when delivery has stopped and the disk is filling. A running relay goes on spooling until it can publish,
and then publishes the spooled events first, in commit order. With no relay running, this command spools
what the slot holds now, and exits. It needs no broker, and loses no event even if services delete their rows.`,
		Example: "  cdcrelay spool --config relay.yaml",
		Args:    cobra.NoArgs,
	}
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		progress := newProgress("spooling", unknownTotal)
		result, err := repair.Spool(cmd.Context(), app.config, app.log, progress.add)
		progress.finish()
		if err != nil {
			return explainUnfinished(cmd, err)
		}
		return output.print(result, func(w io.Writer) { printSpooled(w, result) })
	}
	return cmd
}

func printSpooled(w io.Writer, result repair.Spooled) {
	fmt.Fprintf(w, "Events in the spool: %d (%s).\n", result.Spool.Events, display.FormatBytes(result.Spool.Bytes))
	if result.WALBytes < result.WALBytesBefore {
		fmt.Fprintf(w, "The slot %s held %s of WAL, and now holds %s. To free the rest now, run CHECKPOINT; in Postgres.\n",
			result.Slot, display.FormatBytes(result.WALBytesBefore), display.FormatBytes(result.WALBytes))
	} else {
		fmt.Fprintf(w, "The slot %s holds %s of WAL.\n", result.Slot, display.FormatBytes(result.WALBytes))
	}
	switch result.KeptFor {
	case repair.OpenTransaction:
		fmt.Fprintln(w, "It keeps the WAL since the oldest open transaction began. To find that: "+
			"SELECT pid, xact_start FROM pg_stat_activity WHERE backend_xid IS NOT NULL ORDER BY xact_start;")
	case repair.RestartPoint:
		fmt.Fprintln(w, "It can let go of more only at Postgres's next restart point, because no slot of max_replication_slots is free. "+
			"Run CHECKPOINT; in Postgres, and then this command again.")
	}
	if result.ByRunningRelay {
		fmt.Fprintln(w, "The relay goes on spooling until it can publish again, and then sends the spooled events first.")
	} else {
		fmt.Fprintln(w, "No relay was streaming, so the slot holds WAL again from now on. Next: cdcrelay run, unless one is up and blocked. It goes on spooling until it can publish.")
	}
}
