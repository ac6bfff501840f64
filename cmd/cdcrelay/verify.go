package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/internal/inspect"
	"cdcrelay/internal/store"
)

func newVerifyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "verify",
		Short:       "Check that every outbox row was published",
		Annotations: showSettings("config", "database-url", "slot", "brokers"),
		Long: `Compare the outbox with the ledger, and list the rows that were missed, are parked or are in doubt.

It exits 0 only if every event that had committed when it began is published, skipped, discarded or erased. It exits 1
if a row was missed or is in doubt, an event is parked or not sent yet, or the slot cannot be trusted.
It is safe under load, and needs no broker.

With --kafka it checks the next step instead: that the record at each offset in the ledger is that event. It exits 1
if Kafka has lost any, or cannot be read. Events that retention or compaction has removed are no failure.`,
		Example: "  cdcrelay verify\n  cdcrelay verify --wait 1m --json\n  cdcrelay verify --kafka --from 2h",
		Args:    cobra.NoArgs,
	}
	var options inspect.VerifyOptions
	cmd.Flags().DurationVar(&options.Wait, "wait", 10*time.Second, "how long a running relay gets to settle the rows on their way")
	kafka := addVerifyKafkaFlags(cmd)
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := kafka.checkUse(cmd); err != nil {
			return err
		}
		if kafka.wanted {
			return kafka.run(cmd, app, output)
		}
		if isTerminal(os.Stderr) {
			options.Step = func(doing string) { fmt.Fprintln(os.Stderr, doing+"…") }
		}
		verdict, err := inspect.Verify(cmd.Context(), app.config, options)
		if err != nil {
			return explainUnfinished(cmd, err)
		}
		if err := output.print(verdict, func(w io.Writer) { printVerdict(w, verdict) }); err != nil {
			return err
		}
		return verdict.Problem()
	}
	return cmd
}

// explainUnfinished words the error of a command that is safe to run again. After Ctrl-C it says so,
// and otherwise it adds the usual fix for an error from Postgres.
func explainUnfinished(cmd *cobra.Command, err error) error {
	if cmd.Context().Err() != nil {
		return fmt.Errorf("%s was interrupted, and can be run again", cmd.Name())
	}
	return err
}

func printVerdict(w io.Writer, v inspect.Verdict) {
	fmt.Fprintf(w, "Published:  %d\nSkipped:    %d\nOn the way: %d\n", v.Published, v.Skipped, v.Pending)
	if v.Spooled > 0 {
		fmt.Fprintf(w, "Spooled:    %d\n", v.Spooled)
	}
	if v.Erased > 0 {
		fmt.Fprintf(w, "Erased:     %d\n", v.Erased)
	}
	printListedIDs(w, "Discarded:", v.Discarded)
	printListedIDs(w, "Parked:", v.Parked)
	printListedIDs(w, "Missed:", v.Missed)
	printListedIDs(w, "In doubt:", v.InDoubt)
	switch {
	case v.Unproven != "":
		fmt.Fprintf(w, "The slot is sound, but it is not proven that every event has been published: %s.\n", printable(v.Unproven))
	case v.OK:
		fmt.Fprintln(w, "Every outbox row is accounted for.")
	}
}

func printListedIDs(w io.Writer, label string, listed store.Listed) {
	fmt.Fprintf(w, "%-11s %d\n", label, listed.Count)
	for _, id := range listed.IDs {
		fmt.Fprintln(w, " ", printable(id))
	}
	if more := listed.Count - int64(len(listed.IDs)); more > 0 {
		fmt.Fprintf(w, "  and %d more\n", more)
	}
}
