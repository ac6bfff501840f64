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

// letterRequest is a command line of retry or discard.
type letterRequest struct {
	request          event.Request
	filter           store.ParkedFilter
	all, dryRun, yes bool
	wait             time.Duration
	output           *output
}

type letterRequestResult struct {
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
	r := &letterRequest{request: event.Retry, filter: store.ParkedFilter{IncludeHeld: true}}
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
	r := &letterRequest{request: event.Discard}
	r.attach(app, cmd)
	cmd.Flags().BoolVar(&r.filter.IncludeHeld, "include-held", false, "also give up the events that only wait behind others")
	cmd.Flags().BoolVarP(&r.yes, "yes", "y", false, "do not ask")
	return cmd
}

func (r *letterRequest) attach(app *app, cmd *cobra.Command) {
	addLetterFilterFlags(cmd, &r.filter)
	cmd.Flags().BoolVar(&r.all, "all", false, "every parked event")
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "count the events, and change nothing")
	cmd.Flags().DurationVar(&r.wait, "wait", 15*time.Second, "the longest to wait for the relay's answer")
	r.output = addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		r.filter.Names = ids
		if err := r.check(cmd); err != nil {
			return err
		}
		return preflight.WithRelay(cmd.Context(), app.config, func(letters *store.Store) error { return r.run(cmd.Context(), letters) })
	}
}

func (r *letterRequest) check(cmd *cobra.Command) error {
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
	// Every command takes --topic, and here it looks like a filter.
	if cmd.Flags().Changed("topic") && r.all {
		return problem.New(problem.Usage, "--topic is the relay's routing, and does not narrow --all").
			WithFix("use --only-topic to pick a topic; to reroute events, restart the relay with the new --topic")
	}
	// Even if nothing is parked, so that a script fails on its first run and not on the night that it matters.
	if r.needsConsent() && !canAsk() {
		return problem.New(problem.Usage, "dlq discard asks first, and there is no terminal").WithFix("add --yes, or look first with --dry-run")
	}
	return nil
}

// needsConsent is false for events that are named one by one: the operator has already said which.
func (r *letterRequest) needsConsent() bool {
	return r.request == event.Discard && len(r.filter.Names) == 0 && !r.dryRun && !r.yes
}

func (r *letterRequest) run(ctx context.Context, letters *store.Store) error {
	selection, err := letters.SelectParked(ctx, r.filter)
	if err != nil {
		return err
	}
	result := letterRequestResult{Request: r.request, DryRun: r.dryRun, Selected: selection.Picked(), Behind: selection.Behind()}
	var ticket store.RequestHandle
	if !r.dryRun && result.Selected > 0 {
		if r.needsConsent() && confirm(ctx, discardQuestion(result)) != agreed {
			return errors.New("nothing was discarded")
		}
		if ticket, err = letters.SubmitRequest(ctx, r.request, selection); err != nil {
			return err
		}
	}
	if result.RequestStatus, err = letters.AwaitRequest(ctx, ticket, r.wait); err != nil {
		return err
	}
	if err := r.output.print(result, func(w io.Writer) { printLetterAnswer(w, result) }); err != nil {
		return err
	}
	if r.request == event.Retry && (len(result.Failed) > 0 || result.Held > 0) {
		return problem.New(problem.Setup, "some events are still parked").
			WithFix("mend the cause that `cdcrelay dlq list` gives and retry, or discard them")
	}
	return nil
}

func discardQuestion(result letterRequestResult) string {
	return fmt.Sprintf("Events to give up for good: %d. Held events that this releases: %d. Discard?", result.Selected, result.Behind)
}

func printLetterAnswer(w io.Writer, result letterRequestResult) {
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
