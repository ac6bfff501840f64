package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/event"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// dlqRequest holds the arguments of dlq retry or dlq discard, which differ in little but their request.
type dlqRequest struct {
	request          event.Request
	filter           store.ParkedFilter
	all, dryRun, yes bool
	wait             time.Duration
	output           *output
}

type dlqResult struct {
	Request  event.Request `json:"request"`
	DryRun   bool          `json:"dry_run"`
	Selected int           `json:"selected"`
	Behind   int           `json:"behind"`
	store.RequestStatus
}

func newDLQRetryCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry [ID...]",
		Short: "Send parked events again",
		Long: `Have the running relay route the parked copies under its present settings, and send them again.
The events held behind them follow in order. It exits 1 if one fails again or stays held.
If no relay is running, the request is kept for the next one.`,
		Example: `  cdcrelay dlq retry 0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2
  cdcrelay dlq retry --only-topic outbox.event.order
  cdcrelay dlq retry --all`,
	}
	r := &dlqRequest{request: event.Retry, filter: store.ParkedFilter{IncludeHeld: true}}
	r.attach(app, cmd)
	return cmd
}

func newDLQDiscardCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discard [ID...]",
		Short: "Give parked events up, and release those behind them",
		Long: `Give events up for good. Their parked copies are wiped, the ledger records them as discarded, and the
events held behind them are published in order.

An event that is merely held is given up only by its id, or with --include-held. Without ids it asks
first, so without a terminal it needs --yes. If no relay is running, the request is kept for the next one.`,
		Example: `  cdcrelay dlq discard 0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2
  cdcrelay dlq discard --only-cause too_large --dry-run
  cdcrelay dlq discard --only-topic outbox.event.typo --include-held --yes`,
	}
	r := &dlqRequest{request: event.Discard}
	r.attach(app, cmd)
	cmd.Flags().BoolVar(&r.filter.IncludeHeld, "include-held", false, "also give up the events that only wait behind others")
	cmd.Flags().BoolVarP(&r.yes, "yes", "y", false, "do not ask")
	return cmd
}

// attach gives cmd the flags and the RunE that retry and discard share.
func (r *dlqRequest) attach(app *app, cmd *cobra.Command) {
	addParkedFilterFlags(cmd, &r.filter)
	cmd.Flags().BoolVar(&r.all, "all", false, "every parked event")
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "count the events, and change nothing")
	cmd.Flags().DurationVar(&r.wait, "wait", 15*time.Second, "the longest to wait for the relay's answer")
	r.output = addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		r.filter.Names = ids
		if err := r.check(cmd); err != nil {
			return err
		}
		return preflight.WithRelay(cmd.Context(), app.config, func(parking *store.Store) error { return r.run(cmd.Context(), parking) })
	}
}

func (r *dlqRequest) check(cmd *cobra.Command) error {
	ways := 0
	for _, given := range []bool{len(r.filter.Names) > 0, r.filter.Narrows(), r.all} {
		if given {
			ways++
		}
	}
	if ways != 1 {
		return problem.New(problem.Usage, "say in one way which events to %s", r.request).
			WithFix("give ids, or --only-topic, --only-key and --only-cause, or --all")
	}
	// Every command accepts --topic. Here a user could take it for a filter, and act on far more than was meant.
	if cmd.Flags().Changed("topic") && r.all {
		return problem.New(problem.Usage, "--topic is the relay's routing, and does not narrow --all").
			WithFix("use --only-topic to pick a topic; to reroute events, restart the relay with the new --topic")
	}
	// This is refused even if nothing is parked, so that a script without --yes fails on its first run
	// and not during an incident.
	if r.needsConsent() && !canAsk() {
		return noTerminal("dlq discard")
	}
	return nil
}

// needsConsent reports whether to ask before discarding. Events that the operator named by id need no question.
func (r *dlqRequest) needsConsent() bool {
	return r.request == event.Discard && len(r.filter.Names) == 0 && !r.dryRun && !r.yes
}

func (r *dlqRequest) run(ctx context.Context, parking *store.Store) error {
	selection, err := parking.SelectParked(ctx, r.filter)
	if err != nil {
		return err
	}
	result := dlqResult{Request: r.request, DryRun: r.dryRun, Selected: selection.Picked(), Behind: selection.Behind()}
	var handle store.RequestHandle
	if !r.dryRun && result.Selected > 0 {
		if r.needsConsent() && confirm(ctx, discardQuestion(selection)) != agreed {
			return errors.New("nothing was discarded")
		}
		if handle, err = parking.SubmitRequest(ctx, r.request, selection); err != nil {
			return err
		}
	}
	if result.RequestStatus, err = parking.AwaitRequest(ctx, handle, r.wait); err != nil {
		return err
	}
	if err := r.output.print(result, func(w io.Writer) { printDLQResult(w, result) }); err != nil {
		return err
	}
	if r.request == event.Retry && (len(result.Failed) > 0 || result.Held > 0) {
		return problem.New(problem.Setup, "some events are still parked").
			WithFix("mend the cause that `cdcrelay dlq list` gives and retry, or discard them")
	}
	return nil
}

func discardQuestion(selection store.Selection) string {
	return fmt.Sprintf("Events to give up for good: %d. Held events that this releases: %d. Discard?", selection.Picked(), selection.Released)
}

func printDLQResult(w io.Writer, result dlqResult) {
	switch {
	case result.Selected == 0:
		fmt.Fprintln(w, "No parked event matches. Nothing was changed.")
		return
	case result.DryRun:
		fmt.Fprintf(w, "Events to %s: %d. Held behind them: %d. Nothing was changed.\n", result.Request, result.Selected, result.Behind)
		return
	}
	count := func(format string, n int) {
		if n > 0 {
			fmt.Fprintf(w, format+"\n", n)
		}
	}
	count("Discarded: %d.", result.Discarded)
	count("Published: %d.", result.Published)
	count("No longer parked, and already cleaned off the ledger: %d.", result.Unlisted)
	for _, f := range result.Failed {
		fmt.Fprintf(w, "Failed: %d for %s, such as %s. %s: %s\n", f.Events, cell(f.Topic), printable(f.ID), f.Cause, printable(f.Detail))
	}
	count("Still held behind a parked event: %d.", result.Held)
	if result.Request == event.Retry {
		count("Not retried, because a discard came first: %d.", result.ToDiscard)
	}
	if result.RelayRunning {
		count("No answer yet: %d. The relay keeps trying; see its log, and cdcrelay dlq list.", result.Pending)
	} else {
		fmt.Fprintln(w, "No relay is running. The request is stored, and the next `cdcrelay run` carries it out.")
	}
}
