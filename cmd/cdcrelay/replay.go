package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/replay"
	"cdcrelay/route"
)

func newReplayCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "replay --from LSN|TIME|earliest | --only-missing",
		Short:       "Publish a range of events again",
		Annotations: showSettings("config", "database-url", "slot", "brokers"),
		Long: `Send the published events of a range again: the same records in the same order for each key,
with a "replay" header that names this run. Every consumer of their topics gets them.

Each event's row comes from the archive (see --archive), or else from the outbox, and is routed as it
was when it was published. Run it with the relay's own settings; the relay keeps running.

It checks the whole range before it sends anything. Both ends are included, and each is an LSN, a time
(UTC unless it has a zone), a date, an age such as 2h, or earliest.
With --only-missing it sends just the events that "cdcrelay verify --kafka" finds lost, and needs no --from.`,
		Example: `  cdcrelay replay --from 2h --dry-run
  cdcrelay replay --from 16/B374D848 --only-topic outbox.event.order --rate 500
  cdcrelay replay --from '2026-03-14 09:00+01' --to 2026-03-14 --into orders.rebuild
  cdcrelay replay --only-missing`,
		Args: cobra.NoArgs,
	}
	var options replay.Options
	flags := cmd.Flags()
	flags.String("from", "", "the `start`: an LSN, a time, a date, an age such as 2h, or earliest")
	flags.String("to", "", "the `end`, written like --from (default: where the ledger ends)")
	flags.StringSliceVar(&options.Topics, "only-topic", nil, "only events that were published to this `topic` (repeatable)")
	flags.StringArrayVar(&options.Keys, "only-key", nil, "only events with this `key` (repeatable)")
	flags.BoolVar(&options.OnlyMissing, "only-missing", false, "only events that Kafka has lost; their new offsets are recorded")
	flags.StringVar(&options.Into, "into", "", "send every event to this `topic` instead of its own")
	flags.IntVar(&options.Rate, "rate", 0, "send at most this many `events` a second (default: no limit)")
	flags.BoolVar(&options.DryRun, "dry-run", false, "check the range and count its events, and send nothing")
	flags.BoolVar(&options.AllowMissing, "allow-missing", false, "send what is still there, and list the rest")
	flags.BoolVar(&options.AllowChanged, "allow-changed", false, "route every event by today's settings, and send outbox rows as they are now")
	flags.BoolVar(&options.Force, "force", false, "send to a compacted topic, where old values can replace newer ones")
	yes := flags.BoolP("yes", "y", false, "do not ask on a terminal")
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := readReplayFlags(cmd, &options); err != nil {
			return err
		}
		checking, sending := newProgress("checking", unknownTotal), newProgress("sending", unknownTotal)
		options.Checked, options.Sent = checking.add, sending.add
		options.Approve = func(plan *replay.Result) error {
			checking.finish()
			sending.total = plan.Events
			if *yes {
				return nil
			}
			return approveReplay(cmd.Context(), plan)
		}
		result, err := replay.Run(cmd.Context(), app.config, app.log, options)
		checking.finish()
		sending.finish()
		if result == nil {
			return err
		}
		return errors.Join(err, output.print(result, func(w io.Writer) { printReplay(w, result) }))
	}
	return cmd
}

// readRangeFlags parses --from and --to. One that is not given is an open end.
func readRangeFlags(cmd *cobra.Command) (from, to replay.Bound, err error) {
	for _, end := range []struct {
		flag  string
		bound *replay.Bound
	}{{"from", &from}, {"to", &to}} {
		if !cmd.Flags().Changed(end.flag) {
			continue
		}
		if *end.bound, err = replay.ParseBound(cmd.Flags().Lookup(end.flag).Value.String()); err != nil {
			return from, to, problem.New(problem.Usage, "--%s is %s", end.flag, err).
				WithFix("write it like 16/B374D848, '2026-03-14 09:00:00+01', 2026-03-14, 2h or earliest")
		}
	}
	return from, to, nil
}

// readReplayFlags parses the range and checks the other flags. It refuses an empty value, because that
// comes from an unset shell variable more often than from a wish for the default.
func readReplayFlags(cmd *cobra.Command, options *replay.Options) (err error) {
	flags := cmd.Flags()
	if options.From, options.To, err = readRangeFlags(cmd); err != nil {
		return err
	}
	for i, topic := range options.Topics {
		options.Topics[i] = strings.TrimSpace(topic)
	}
	notTopic := func(name string) bool { return strings.Contains(name, "{") || route.CheckTopic(name) != nil }
	switch {
	case !flags.Changed("from") && !options.OnlyMissing:
		return problem.New(problem.Usage, "replay needs --from").WithFix("give an LSN, a time, an age such as 2h, or earliest; or pass --only-missing")
	case flags.Changed("into") && options.OnlyMissing:
		return problem.New(problem.Usage, "--only-missing mends the events' own topics, so it does not go with --into").WithFix("leave one of them out")
	case options.Rate < 0:
		return problem.New(problem.Usage, "--rate is negative").WithFix("give a number of events a second, or leave it out")
	case flags.Changed("into") && notTopic(options.Into):
		return problem.New(problem.Usage, "--into is not a topic's name").WithFix("use only letters, digits, '.', '_' and '-'")
	case flags.Changed("only-topic") && (len(options.Topics) == 0 || slices.ContainsFunc(options.Topics, notTopic)):
		return problem.New(problem.Usage, "--only-topic is not a topic's name").WithFix("give whole names, as --dry-run lists them")
	}
	return nil
}

func approveReplay(ctx context.Context, plan *replay.Result) error {
	if canAsk() {
		printReplayPlan(os.Stderr, plan)
	}
	if confirm(ctx, fmt.Sprintf("Send %s again, to every consumer of these topics?", display.Count(plan.Events, "event", "events"))) == declined {
		return problem.New(problem.Setup, "nothing was sent").WithFix("answer y, or pass --yes")
	}
	return nil
}

func printReplay(w io.Writer, result *replay.Result) {
	printReplayPlan(w, result)
	switch {
	case result.DryRun:
		fmt.Fprintf(w, "Events to send: %d. Nothing was sent.\n", result.Events)
	case result.Run == "":
		fmt.Fprintln(w, "Events sent: 0.")
	default:
		fmt.Fprintf(w, "Events sent: %d, with the header replay=%s.\n", result.Sent, result.Run)
	}
	if result.Kafka != nil && result.Sent > 0 {
		fmt.Fprintln(w, "These events now come after later events of their keys, wherever Kafka still had those.")
	}
	if len(result.LossesEnded) > 0 {
		fmt.Fprintf(w, "The relay no longer reports a loss in %s.\n", printable(strings.Join(result.LossesEnded, ", ")))
	}
	if len(result.LossesKept) > 0 {
		printKeptLosses(w, result.LossesKept)
	}
	if result.Resume != "" {
		fmt.Fprintf(w, "Not finished. To resume: --from %s\n", result.Resume)
	}
}

func printReplayPlan(w io.Writer, plan *replay.Result) {
	end := plan.To
	if end == "" {
		end = "the ledger's end"
	}
	fmt.Fprintf(w, "Range: %s to %s.\nThe ledger can replay %s.\n", plan.From, end, plan.Available)
	if plan.OpenEnded {
		fmt.Fprintln(w, "Events that the relay has yet to deliver are left to it.")
	}
	if found := plan.Kafka; found != nil {
		fmt.Fprintf(w, "Lost by Kafka: %d. Left out: %d that it has, %d expired, and %d that could not be checked.\n",
			found.Lost, found.Present, found.Expired, found.Unchecked)
		if plan.Events > 0 && plan.Run == "" {
			fmt.Fprintln(w, "Sent again, they will come after later events of their keys.")
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(plan.Topics)) {
		fmt.Fprintf(w, "%12d  %s\n", plan.Topics[topic], printable(topic))
	}
	if plan.Pruned {
		fmt.Fprintln(w, "Cleanup has removed events from the start of this range. They cannot be listed or sent.")
	}
	for _, note := range []struct {
		count int64
		text  string
	}{
		{plan.Archived, "From the archive"},
		{plan.Changed, "Changed since they were published"},
		{plan.Parked, "Left out, parked and never published (see cdcrelay dlq list)"},
		{plan.Discarded, "Left out, discarded and never published"},
		{plan.Erased, "Left out, erased"},
		{plan.Undelivered, "Left out, not yet delivered by the relay"},
		{plan.Missing, "Left out, with no usable row"},
	} {
		if note.count > 0 {
			fmt.Fprintf(w, "%s: %d.\n", note.text, note.count)
		}
	}
	for _, flawed := range plan.Omitted {
		fmt.Fprintf(w, "  %s  %s  %s  %s\n", printable(flawed.ID), flawed.Position, printable(flawed.Topic), flawed.Reason)
	}
	if more := plan.Missing - plan.Unnamed - int64(len(plan.Omitted)); more > 0 {
		fmt.Fprintf(w, "  and %d more, which --allow-missing logs as \"event left out\".\n", more)
	}
	if plan.Unnamed > 0 {
		fmt.Fprintf(w, "  %s left the ledger, and cannot be listed.\n", display.Count(plan.Unnamed, "id has", "ids have"))
	}
}
