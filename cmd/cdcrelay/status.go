package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/internal/display"
	"cdcrelay/internal/inspect"
	"cdcrelay/internal/problem"
)

const (
	watchInterval = 2 * time.Second
	clearScreen   = "\x1b[H\x1b[2J"
	// shownGroups limits the groups of parked events, so that the status fits on one screen.
	shownGroups = 3
)

func newStatusCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "status",
		Short:       "Show whether events flow, and what they wait for",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `Show whether a relay is active, what delivery waits for, the lag, the WAL that the slot holds,
the range that can be replayed, and the parked events.

It asks Postgres alone, so it works with the relay down. It exits 1 if no relay is active, if delivery is stalled, if a table is not relayed, or if the relay has seen a topic lose events.

With --fleet it prints a line for each relay, the worst first, and exits 1 if any needs attention.`,
		Example: "  cdcrelay status\n  cdcrelay status --watch\n  cdcrelay status --json\n  cdcrelay status --fleet /etc/cdcrelay/fleet",
		Args:    cobra.NoArgs,
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "refresh every 2 seconds, until Ctrl-C")
	wait := addFleetFlags(cmd)
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if app.fleet != nil {
			return showFleet(cmd, app, output, *wait, *watch)
		}
		if *watch {
			var latest inspect.Status
			return watchReport(cmd, app, output, func(ctx context.Context) (_ inspect.Status, err error) {
				latest, err = inspect.ReadStatus(ctx, app.config, &latest)
				return latest, err
			}, printStatus)
		}
		status, err := inspect.ReadStatus(cmd.Context(), app.config, nil)
		if err != nil {
			return explainUnfinished(cmd, err)
		}
		if err := output.print(status, func(w io.Writer) { printStatus(w, status) }); err != nil {
			return err
		}
		return status.Problem()
	}
	return cmd
}

// watchReport reads and prints a report again and again until Ctrl-C. It reports a failed read and carries on,
// because people watch the status most during an outage.
func watchReport[T any](cmd *cobra.Command, app *app, output *output, read func(context.Context) (T, error), text func(io.Writer, T)) error {
	ctx := cmd.Context()
	for {
		report, err := read(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case problem.KindOf(err) == problem.Usage:
			return err
		case isTerminal(os.Stdout) && !output.json:
			fmt.Fprint(cmd.OutOrStdout(), clearScreen)
		}
		if err != nil {
			app.report(err)
		} else if err := output.print(report, func(w io.Writer) { text(w, report); fmt.Fprintln(w) }); err != nil {
			return err
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

func printStatus(w io.Writer, s inspect.Status) {
	row := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%-14s %s\n", label, printable(fmt.Sprintf(format, args...)))
	}
	row("Relay:", "%s, for %s in %s", s.Slot, s.Table, s.Database)
	if s.Partial {
		row("State:", "%s", s.State)
	} else if s.Active {
		row("State:", "%s; a relay is active (Postgres process %d)", s.State, s.PID)
	} else {
		row("State:", "%s; no relay is active", s.State)
	}
	if wait := s.WaitingFor; wait != nil {
		lasted := ""
		if wait.Seconds >= 1 {
			lasted = " (for " + display.FormatSeconds(wait.Seconds) + ")"
		}
		on := wait.For
		if wait.Cause != "" {
			on += " (" + string(wait.Cause) + ")"
		}
		row("Waiting for:", "%s: %s%s", on, wait.Detail, lasted)
		row("Fix:", "%s", wait.Fix)
	}
	if s.Partial {
		row("WAL held:", "%s; the rest cannot be read while that lock is held", display.FormatBytes(s.WALHeldBytes))
		return
	}
	if s.LastProgress == nil {
		row("Last progress:", "none yet")
	} else {
		row("Last progress:", "%s ago (%s)", display.FormatDuration(s.At.Sub(*s.LastProgress)), s.LastProgress.UTC().Format(time.RFC3339))
	}
	row("Lag:", "%s of WAL; %s", display.FormatBytes(s.LagBytes), s.FormatLagTime())
	if s.Spool.Events > 0 {
		row("Spooled:", "%d events (%s) wait in Postgres, and are not published yet", s.Spool.Events, display.FormatBytes(s.Spool.Bytes))
	}
	row("WAL held:", "%s; the server writes %s/s", display.FormatBytes(s.WALHeldBytes), display.FormatBytes(int64(s.WALBytesPerSecond)))
	row("Slot lost:", "%s", s.FormatSlotLoss())
	if r := s.Replayable; r == nil {
		row("Replayable:", "nothing")
	} else {
		row("Replayable:", "%s to %s", r.From, r.To)
		row("", "%s to %s", r.FromTime.Format(time.RFC3339), r.ToTime.Format(time.RFC3339))
	}
	if a := s.Archive; a != nil {
		row("Archive:", "%d events in %s, kept for %s", a.Events, display.FormatBytes(a.Bytes), display.FormatSeconds(a.AgeSeconds))
		row("", "%s to %s", a.From, a.To)
		row("", "%s to %s", a.FromTime.Format(time.RFC3339), a.ToTime.Format(time.RFC3339))
	}
	if loss := s.Loss(); loss != nil {
		row("Lost events:", "%s; noticed at %s", loss.Cause, s.Losses[0].NoticedAt.UTC().Format(time.RFC3339))
		row("", "%s", loss.Fix)
	}
	if s.Tables > 0 || len(s.TableProblems) > 0 {
		row("Tables:", "%d, and %s", s.Tables, display.Count(len(s.TableProblems), "problem", "problems"))
	}
	for _, found := range s.TableProblems[:min(len(s.TableProblems), shownGroups)] {
		row("", "%s", found.Cause)
		row("", "  fix: %s", found.Fix)
	}
	if s.InDoubt > 0 {
		row("In doubt:", "%d rows, which are neither sent nor deleted: see `cdcrelay verify`", s.InDoubt)
	}
	row("Parked:", "%d, and %d held behind them", s.Parked, s.Held)
	for _, group := range s.ParkedGroups[:min(len(s.ParkedGroups), shownGroups)] {
		row("", "%d %s, %d held: %s", group.Events, group.Cause, group.Held, group.Topic)
	}
	if more := len(s.ParkedGroups) - shownGroups; more > 0 {
		row("", "and %d more groups: see `cdcrelay dlq list`", more)
	}
}
