package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"cdcrelay/internal/inspect"
	"cdcrelay/internal/problem"
)

// doctorReport is what --json prints.
type doctorReport struct {
	OK       bool              `json:"ok"`
	Failures int               `json:"failures"`
	Warnings int               `json:"warnings"`
	Findings []inspect.Finding `json:"findings"`
}

func newDoctorCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "doctor",
		Short:       "Check Postgres and the broker, and say how to mend what is wrong",
		Annotations: showSettings("config", "database-url", "slot", "table", "brokers", "topic"),
		Long: `Check the settings, rights, table, publication and slot in Postgres, and Kafka's brokers and topics
or RabbitMQ's nodes and exchange.
Each finding comes with its fix. Give it the relay's own settings, since it judges by them.

It changes nothing, and works before init. It exits 1 on a failure, and 0 on warnings.`,
		Example: "  cdcrelay doctor --brokers localhost:9092\n  cdcrelay doctor --config relay.yaml --json",
		Args:    cobra.NoArgs,
	}
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := doctorReport{Findings: inspect.Doctor(cmd.Context(), app.config, app.log)}
		if err := cmd.Context().Err(); err != nil {
			return explainUnfinished(cmd, err)
		}
		counts := map[inspect.Severity]int{}
		for _, finding := range report.Findings {
			counts[finding.Severity]++
		}
		report.Failures, report.Warnings = counts[inspect.Failure], counts[inspect.Warning]
		report.OK = report.Failures == 0
		if err := output.print(report, func(w io.Writer) { printFindings(w, report) }); err != nil || report.OK {
			return err
		}
		return problem.New(problem.Setup, "doctor found failures: %d", report.Failures).WithFix("apply the fix beside each, and run it again")
	}
	return cmd
}

var severityLabels = map[inspect.Severity]string{
	inspect.Passed: "ok", inspect.Skipped: "skip", inspect.Warning: "WARN", inspect.Failure: "FAIL",
}

func printFindings(w io.Writer, report doctorReport) {
	const line = "%-4s  %-13s  %s\n"
	for _, finding := range report.Findings {
		fmt.Fprintf(w, line, severityLabels[finding.Severity], finding.Check, printable(finding.What))
		if finding.Fix != "" {
			fmt.Fprintf(w, line, "", "", "Fix: "+printable(finding.Fix))
		}
	}
	fmt.Fprintf(w, "\nFailures: %d. Warnings: %d.\n", report.Failures, report.Warnings)
}
