package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

func newTraceCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "trace ID",
		Short:       "Say what became of one event",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Say whether an event is published, parked, discarded, skipped, pending or unknown, with its LSN,
times and topic. It exits 1 for an unknown id. An event whose row has been cleaned up is unknown.

A service can ask the same in SQL: SELECT * FROM cdcrelay.trace('ID');`,
		Example: "  cdcrelay trace 0b9c1c0e-5f0b-4c56-9d5e-3a1f6f1d2c44",
		Args:    cobra.ExactArgs(1),
	}
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var trace store.TraceResult
		err := preflight.WithRelay(cmd.Context(), app.config, func(ledger *store.Store) (err error) {
			trace, err = ledger.Trace(cmd.Context(), args[0])
			return err
		})
		if err != nil {
			return explainUnfinished(cmd, err)
		}
		if err := output.print(trace, func(w io.Writer) { printTrace(w, trace) }); err != nil || trace.Status != "unknown" {
			return err
		}
		return problem.New(problem.Setup, "neither the outbox nor the ledger has this id").WithFix("check the id, --database-url and --slot")
	}
	return cmd
}

func printTrace(w io.Writer, trace store.TraceResult) {
	text := func(label string, value *string) {
		if value != nil {
			fmt.Fprintf(w, "%-10s %s\n", label, printable(*value))
		}
	}
	moment := func(label string, at *time.Time) {
		if at != nil {
			text(label, new(at.UTC().Format(time.RFC3339Nano)))
		}
	}
	text("Event:", &trace.ID)
	text("Status:", &trace.Status)
	text("Topic:", trace.Topic)
	text("LSN:", trace.LSN)
	moment("Committed:", trace.CommittedAt)
	moment("Recorded:", trace.RecordedAt)
	text("Detail:", trace.Detail)
}
