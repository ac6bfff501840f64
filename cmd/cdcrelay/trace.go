package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

const catchUpFix = "let the relay catch up (see `cdcrelay status`), and ask again"

func newTraceCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "trace ID | --key KEY",
		Short:       "Say what became of one event, or of a key's events",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Say whether an event is published, parked, spooled, discarded, erased, skipped, pending or unknown, with its LSN
and times, and its topic, partition and offset. With --key, list the events of that key, oldest first.
It exits 1 if it finds nothing.

A service can ask the same in SQL: SELECT * FROM cdcrelay.locate('ID');`,
		Example: "  cdcrelay trace 0b9c1c0e-5f0b-4c56-9d5e-3a1f6f1d2c44\n  cdcrelay trace --key 42",
		Args:    cobra.MaximumNArgs(1),
	}
	var query store.KeyQuery
	cmd.Flags().StringVar(&query.Key, "key", "", "list the events whose key column has this `value`")
	cmd.Flags().IntVar(&query.Limit, "limit", 10_000, "with --key, list only this many of the newest `events`; 0 lists all")
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch byKey := cmd.Flags().Changed("key"); {
		case byKey == (len(args) == 1):
			return problem.New(problem.Usage, "trace takes either an event's id or --key").WithFix("run `cdcrelay trace ID` or `cdcrelay trace --key KEY`")
		case query.Limit < 0:
			return problem.New(problem.Usage, "--limit is negative").WithFix("give a number of events, or 0 for all")
		case byKey:
			query.OrderColumn = app.config.OrderColumn
			return traceKey(cmd, app, output, query)
		}
		return traceID(cmd, app, output, args[0])
	}
	return cmd
}

func traceID(cmd *cobra.Command, app *app, output *output, id string) error {
	var trace store.TraceResult
	var unsearched store.Unsearched
	err := preflight.WithRelay(cmd.Context(), app.config, func(ledger *store.Store) (err error) {
		if trace, err = ledger.Trace(cmd.Context(), id); err == nil && trace.Status == "unknown" {
			unsearched, err = ledger.Unsearched(cmd.Context())
		}
		return err
	})
	if err != nil {
		return explainUnfinished(cmd, err)
	}
	if err := output.print(trace, func(w io.Writer) { printTrace(w, trace) }); err != nil || trace.Status != "unknown" {
		return err
	}
	if unsearched.InSlot {
		return problem.New(problem.Setup, "neither the outbox nor the ledger has this id so far, but the relay is not up to date").
			WithFix("%s; if it is a key, use `cdcrelay trace --key`", catchUpFix)
	}
	return problem.New(problem.Setup, "neither the outbox nor the ledger has this id").
		WithFix("if it is a key, such as an order's number, use `cdcrelay trace --key`; otherwise check the id, --database-url and --slot")
}

func traceKey(cmd *cobra.Command, app *app, output *output, query store.KeyQuery) error {
	var trace store.KeyTrace
	var head *store.Head
	err := database.WithStore(cmd.Context(), app.config, func(ledger *store.Store) (err error) {
		if head, err = preflight.RequireHead(cmd.Context(), ledger, app.config); err != nil {
			return err
		}
		trace, err = ledger.TraceKey(cmd.Context(), head, query)
		return err
	})
	if err != nil {
		return explainUnfinished(cmd, err)
	}
	if err := output.print(trace, func(w io.Writer) { printKeyTrace(w, trace) }); err != nil || len(trace.Events) > 0 {
		return err
	}
	switch {
	case trace.NotOfType != "":
		return problem.New(problem.Setup, "the key is not a valid %s, and the ledger has no event with it", trace.NotOfType).
			WithFix("give the value as the column %q has it", head.Routing.Key())
	case trace.Unsearched.InSlot:
		return problem.New(problem.Setup, "no event has this key in the column %q so far, but the relay is not up to date", head.Routing.Key()).
			WithFix(catchUpFix)
	case trace.Unsearched != store.Unsearched{}:
		return problem.New(problem.Setup, "no event was found with this key in the column %q, but not every event could be searched", head.Routing.Key()).
			WithFix("trace an event by its id, or look for the key in the topics")
	}
	return problem.New(problem.Setup, "neither the outbox nor the ledger has an event with this key").
		WithFix("give the value as the column %q has it, and check --database-url and --slot", head.Routing.Key())
}

func printTrace(w io.Writer, trace store.TraceResult) {
	text := func(label string, value *string) {
		if value != nil {
			fmt.Fprintf(w, "%-10s %s\n", label, printable(*value))
		}
	}
	text("Event:", &trace.ID)
	text("Status:", &trace.Status)
	text("Topic:", trace.Topic)
	text("Partition:", numberText(trace.Partition))
	text("Offset:", numberText(trace.Offset))
	text("LSN:", trace.LSN)
	text("Committed:", timeText(trace.CommittedAt))
	text("Recorded:", timeText(trace.RecordedAt))
	text("Detail:", trace.Detail)
}

func printKeyTrace(w io.Writer, trace store.KeyTrace) {
	cell := func(value *string) string {
		if value == nil {
			return "-"
		}
		return printable(*value)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(trace.Events) > 0 {
		fmt.Fprintln(table, "EVENT\tSTATUS\tCOMMITTED\tLSN\tTOPIC\tPARTITION\tOFFSET\tDETAIL")
	}
	for _, e := range trace.Events {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", printable(e.ID), e.Status, cell(timeText(e.CommittedAt)), cell(e.LSN),
			cell(e.Topic), cell(numberText(e.Partition)), cell(numberText(e.Offset)), cell(e.Detail))
	}
	_ = table.Flush() // The caller reports a failed write.
	if trace.More {
		fmt.Fprintln(w, "Older events are left out. Pass --limit 0 to list them all.")
	}
	if trace.Incomplete != "" {
		fmt.Fprintf(w, "Pending events and those from before the upgrade are not listed: %s.\n", printable(trace.Incomplete))
	}
	for _, limit := range trace.Unsearched.Sentences() {
		fmt.Fprintln(w, limit)
	}
}

func numberText[T int32 | int64](number *T) *string {
	if number == nil {
		return nil
	}
	return new(fmt.Sprint(*number))
}

func timeText(at *time.Time) *string {
	if at == nil {
		return nil
	}
	return new(at.UTC().Format(time.RFC3339Nano))
}
