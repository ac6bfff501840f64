package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/kafkacheck"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/replay"
	"cdcrelay/internal/store"
)

// progressLogInterval is how often a check logs its progress where there is no terminal for a bar.
const progressLogInterval = 10 * time.Second

// verifyKafka is `verify --kafka`.
type verifyKafka struct {
	wanted, dismiss bool
}

// kafkaVerdict is the result of `verify --kafka`.
type kafkaVerdict struct {
	*kafkacheck.Report
	// ForgottenUpTo is set if the ledger no longer lists the events that were committed up to then, so that they were not checked.
	ForgottenUpTo *time.Time `json:"forgotten_up_to,omitempty"`
	// Reported are the topics about which the relay's own report of a loss stands, and Dismissed those about which it was ended.
	Reported  []string `json:"reported,omitempty"`
	Dismissed []string `json:"dismissed,omitempty"`
}

func addVerifyKafkaFlags(cmd *cobra.Command) *verifyKafka {
	v, flags := &verifyKafka{}, cmd.Flags()
	flags.BoolVar(&v.wanted, "kafka", false, "check that Kafka still has each published event")
	flags.String("from", "", "with --kafka, the `start`: an LSN, a time, a date or an age such as 2h (default: all that the ledger lists)")
	flags.String("to", "", "with --kafka, the `end`, written like --from")
	flags.BoolVar(&v.dismiss, "dismiss", false, "with --kafka, end the relay's reports of lost events without sending them again")
	return v
}

func (v *verifyKafka) checkUse(cmd *cobra.Command) error {
	for _, flag := range []string{"from", "to", "dismiss"} {
		if cmd.Flags().Changed(flag) && !v.wanted {
			return problem.New(problem.Usage, "--%s applies only to the check of Kafka", flag).WithFix("add --kafka, or leave --%s out", flag)
		}
	}
	if v.dismiss && (cmd.Flags().Changed("from") || cmd.Flags().Changed("to")) {
		return problem.New(problem.Usage, "--dismiss ends every report of lost events, so it does not go with a range").WithFix("leave --from and --to out")
	}
	if cmd.Flags().Changed("wait") && v.wanted {
		return problem.New(problem.Usage, "the check of Kafka does not wait for the relay").WithFix("leave --wait out")
	}
	return nil
}

func (v *verifyKafka) run(cmd *cobra.Command, app *app, output *output) error {
	from, to, err := readRangeFlags(cmd)
	if err != nil {
		return err
	}
	if err := app.config.RequireOffsets("verify --kafka"); err != nil {
		return err
	}
	var verdict kafkaVerdict
	err = database.WithStore(cmd.Context(), app.config, func(ledger *store.Store) (err error) {
		verdict, err = v.check(cmd, app, ledger, from, to)
		return err
	})
	if err != nil {
		return explainUnfinished(cmd, err)
	}
	if err := output.print(verdict, func(w io.Writer) { printKafkaVerdict(w, verdict) }); err != nil {
		return err
	}
	return verdict.Problem()
}

func (v *verifyKafka) check(cmd *cobra.Command, app *app, ledger *store.Store, from, to replay.Bound) (verdict kafkaVerdict, err error) {
	ctx := cmd.Context()
	head, err := preflight.RequireHead(ctx, ledger, app.config)
	if err != nil {
		return verdict, err
	}
	selected, err := replay.ResolveRange(ctx, ledger, head, from, to)
	if err != nil {
		return verdict, err
	}
	bar, logging := newProgress("checking", unknownTotal), rate.Sometimes{Interval: progressLogInterval}
	defer bar.finish()
	logging.Do(func() {}) // A short check logs nothing.
	var checked int64
	verdict.Report, err = kafkacheck.Verify(ctx, ledger, app.config.KafkaOptions(app.log, head.ClusterID), selected, func(events int, total int64) {
		bar.total, checked = total, checked+int64(events)
		bar.add(events)
		if !isTerminal(os.Stderr) {
			logging.Do(func() { app.log.Info("checking Kafka", "checked", checked, "events", total) })
		}
	})
	if err != nil {
		return verdict, err
	}
	if verdict.ForgottenUpTo, err = ledger.ForgottenUpTo(ctx); err != nil {
		return verdict, err
	}
	if v.dismiss {
		verdict.Dismissed, err = ledger.EndLosses(ctx, nil)
		return verdict, err
	}
	losses, err := ledger.Losses(ctx)
	for _, loss := range losses {
		verdict.Reported = append(verdict.Reported, loss.Topic)
	}
	return verdict, err
}

func printKafkaVerdict(w io.Writer, v kafkaVerdict) {
	count := func(label string, events int64, belongs func(kafkacheck.Finding) bool) {
		fmt.Fprintf(w, "%-12s %d\n", label, events)
		for _, group := range v.Groups {
			if belongs(group.Finding) {
				fmt.Fprintf(w, "  %d in %s: %s\n", group.Events, printable(group.Topic), group.Finding.Explain())
			}
		}
	}
	fmt.Fprintf(w, "%-12s %d\n", "In Kafka:", v.Present)
	count("Expired:", v.Expired, kafkacheck.Finding.Expired)
	count("Not checked:", v.Unchecked, func(f kafkacheck.Finding) bool { return !f.Expired() && !f.Lost() })
	count("Lost:", v.Lost, kafkacheck.Finding.Lost)
	for _, lost := range v.LostEvents {
		fmt.Fprintf(w, "  %s  %s  %s", printable(lost.ID), lost.Position, printable(lost.Topic))
		if lost.Offset != nil {
			fmt.Fprintf(w, "  partition %d, offset %d", *lost.Partition, *lost.Offset)
		}
		fmt.Fprintln(w)
	}
	if more := v.Lost - int64(len(v.LostEvents)); more > 0 {
		fmt.Fprintf(w, "  and %d more\n", more)
	}
	switch {
	case !v.OK:
	case v.Unchecked > 0:
		fmt.Fprintf(w, "No loss was found, but nothing is known of the %s not checked.\n", display.Count(v.Unchecked, "event that was", "events that were"))
	case !v.Proven:
		fmt.Fprintln(w, "The ledger lists no published event in this range, so nothing was checked.")
	case v.Expired > 0:
		fmt.Fprintln(w, "Kafka has every listed event that has not expired.")
	default:
		fmt.Fprintln(w, "Kafka has every listed event.")
	}
	if v.ForgottenUpTo != nil {
		fmt.Fprintf(w, "Events committed up to %s may have left the ledger, and cannot be checked.\n", *timeText(v.ForgottenUpTo))
	}
	if len(v.Dismissed) > 0 {
		fmt.Fprintf(w, "The relay no longer reports a loss in %s.\n", printable(strings.Join(v.Dismissed, ", ")))
	}
	if slices.ContainsFunc(v.Reported, v.HasUnchecked) && v.OK {
		printKeptLosses(w, v.Reported)
	} else if len(v.Reported) > 0 && v.OK {
		fmt.Fprintf(w, "The relay still reports a loss in %s. To end that, run `cdcrelay replay --only-missing` without a range.\n",
			printable(strings.Join(v.Reported, ", ")))
	}
}

// printKeptLosses is for the reports that `replay --only-missing` cannot end.
func printKeptLosses(w io.Writer, topics []string) {
	fmt.Fprintf(w, "The relay still reports a loss in %s, and events that could not be checked may be among the lost.\n"+
		"Send them again with `cdcrelay replay --from`, if need be. Then end the report with `cdcrelay verify --kafka --dismiss`.\n",
		printable(strings.Join(topics, ", ")))
}
