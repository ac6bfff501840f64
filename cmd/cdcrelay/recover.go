package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/store"
)

func newRecoverCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "recover",
		Short:       "Mend the slot and the publication, and publish what was missed",
		Annotations: showSettings("config", "database-url", "slot", "brokers", "order-column"),
		Long: `Mend the publication and the slot, and publish the outbox rows that the ledger does not list.

Run it with the relay's own settings. Services can keep writing. If the slot is sound, a running relay
does the comparison itself and goes on delivering; after a gap it stands by until this is done. If it is
interrupted, run it again. Where it cannot be exact, it says why and which flag accepts that.`,
		Example: `  cdcrelay recover --config relay.yaml --dry-run
  cdcrelay recover --config relay.yaml`,
		Args: cobra.NoArgs,
	}
	var options repair.RecoverOptions
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "say what is wrong and count the missed rows, and change nothing")
	addConsentFlags(cmd, &options.Consent)
	cmd.Flags().BoolVar(&options.AllowChanged, "allow-changed", false, "route by these settings, although the relay last ran with others")
	resend := cmd.Flags().Bool("resend-changed", false, "publish the rows in doubt, such as those whose ids were used before")
	skip := cmd.Flags().Bool("skip-changed", false, "record the rows in doubt as skipped, so that they are never sent")
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *resend && *skip:
			return problem.New(problem.Usage, "--resend-changed and --skip-changed contradict each other").WithFix("give one of them")
		case *resend:
			options.Doubts = store.ResendDoubts
		case *skip:
			options.Doubts = store.SkipDoubts
		}
		progress := newProgress("publishing", unknownTotal)
		options.Progress = progress.add
		result, err := repair.Recover(cmd.Context(), app.config, app.log, options)
		progress.finish()
		if err != nil {
			return err
		}
		return output.print(result, func(w io.Writer) { printRecovery(w, result) })
	}
	return cmd
}

func addConsentFlags(cmd *cobra.Command, consent *repair.Consent) {
	cmd.Flags().BoolVar(&consent.Unordered, "unordered", false, "accept that missed events may be out of order, without an order column")
	cmd.Flags().BoolVar(&consent.AllowMissing, "allow-missing", false, "accept that missed events whose rows were deleted are lost")
}

func printRecovery(w io.Writer, result repair.Recovery) {
	for _, found := range result.Found {
		fmt.Fprintf(w, "Found: %s.\n", printable(found))
	}
	if len(result.Found) == 0 {
		fmt.Fprintln(w, "The slot and the publication are sound.")
	}
	printInexact(w, result.Inexact)
	if result.InDoubt.Count > 0 {
		printListedIDs(w, "In doubt:", result.InDoubt)
		fmt.Fprintf(w, "%s.\n", reconcile.DoubtProblem(result.InDoubt.Count))
	}
	for _, table := range result.TablesWithLostRows {
		fmt.Fprintf(w, "Not mended: %s\n", printable(preflight.LostRowsProblem(table).Error()))
	}
	if result.DryRun {
		if result.Spooled > 0 {
			fmt.Fprintf(w, "Events in the spool, which come first and are counted below: %d.\n", result.Spooled)
		}
		fmt.Fprintf(w, "Rows to publish: %d. Nothing was changed.\n", result.Missed)
		return
	}
	printSettled(w, result.Published, result.Parked)
	if result.Resent > 0 {
		fmt.Fprintf(w, "Rows in doubt that were sent: %d. Consumers that drop ids which they have seen may drop those with reused ids.\n", result.Resent)
	}
	if result.SkippedDoubts > 0 {
		fmt.Fprintf(w, "Rows in doubt that were skipped: %d.\n", result.SkippedDoubts)
	}
	if result.NewCluster != "" {
		fmt.Fprintf(w, "The relay now publishes to the cluster %s, which lacks the earlier events. To fill it:\n", printable(result.NewCluster))
		fmt.Fprintln(w, "  "+repair.FillCommand)
	}
	fmt.Fprintln(w, "Next: cdcrelay run. An instance that is standing by resumes by itself.")
}

func printInexact(w io.Writer, concessions []repair.Concession) {
	for _, concession := range concessions {
		fmt.Fprintf(w, "Not exact (%s): %s.\n", concession.Flag, concession.Reason)
	}
}

func printSettled(w io.Writer, published, parked int64) {
	fmt.Fprintf(w, "Events published: %d.\n", published)
	if parked > 0 {
		fmt.Fprintf(w, "Events parked: %d. See cdcrelay dlq list.\n", parked)
	}
}
