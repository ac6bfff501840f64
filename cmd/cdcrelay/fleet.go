package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/internal/config"
	"cdcrelay/internal/display"
	"cdcrelay/internal/fleet"
	"cdcrelay/internal/problem"
)

// addFleetFlags gives a command --fleet, which makes app.load read a fleet in place of one relay's settings. It returns --wait.
func addFleetFlags(cmd *cobra.Command) *time.Duration {
	cmd.Flags().String("fleet", "", "a `folder` with one YAML file of settings for each relay")
	wait := cmd.Flags().Duration("wait", fleet.DefaultWait, "with --fleet, the longest to wait for a database")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case cmd.Flags().Changed("wait") && !cmd.Flags().Changed("fleet"):
			return problem.New(problem.Usage, "--wait applies only to --fleet").WithFix("leave it out")
		case *wait <= 0:
			return problem.New(problem.Usage, "--wait leaves the databases no time").WithFix("give a time such as 10s")
		}
		return nil
	}
	return wait
}

func (a *app) loadFleet(cmd *cobra.Command) error {
	loaded, err := config.LoadFleet(cmd.Flag("fleet").Value.String(), cmd.Root().PersistentFlags())
	if err != nil {
		return err
	}
	a.fleet = loaded.Members
	a.logLevel.Set(loaded.LogLevel)
	if len(loaded.Ignored) > 0 {
		a.log.Warn("--fleet ignores variables that describe one relay", "variables", strings.Join(loaded.Ignored, " "),
			"fix", "put them in that relay's file; a password that relays share can go in ~/.pgpass")
	}
	return nil
}

// showFleet is `status --fleet`.
func showFleet(cmd *cobra.Command, app *app, output *output, wait time.Duration, watching bool) error {
	read := func(ctx context.Context) (fleet.Report, error) { return fleet.Read(ctx, app.fleet, wait), ctx.Err() }
	if watching {
		return watchReport(cmd, app, output, read, printFleet)
	}
	report, err := read(cmd.Context())
	if err != nil {
		return explainUnfinished(cmd, err)
	}
	if err := output.print(report, func(w io.Writer) { printFleet(w, report) }); err != nil || report.NeedAttention == 0 {
		return err
	}
	worst := report.Relays[0]
	return problem.New(problem.Setup, "%s", report.Summary()).WithFix("for %s: %s", worst.Name, worst.Fix)
}

func printFleet(w io.Writer, report fleet.Report) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RELAY\tSTATE\tLAG\tDELAY\tWAL HELD\tSPOOLED\tPARKED\tDETAIL")
	for _, relay := range report.Relays {
		figures := []string{"-", "-", "-", "-", "-"}
		if f := relay.Figures; f != nil {
			figures = []string{display.FormatBytes(f.LagBytes), f.Delay, display.FormatBytes(f.WALHeldBytes), fmt.Sprint(f.Spooled), fmt.Sprint(f.Parked)}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", printable(relay.Name), relay.State, strings.Join(figures, "\t"), printable(relay.Detail))
	}
	table.Flush()
}
