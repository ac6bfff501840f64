package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

type parkedList struct {
	// Total counts the events of all groups, the held ones included.
	Total  int64               `json:"total"`
	Groups []store.ParkedGroup `json:"groups"`
	store.ParkedPage
}

func newDLQListCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Group the parked events by cause and topic, and list their ids",
		Long: `Group the parked events by cause and topic, with the number held behind each group and what to do
about it. Then list the oldest of them. An event without an id goes by its position.`,
		Example: `  cdcrelay dlq list
  cdcrelay dlq list --only-key order-17 --include-held`,
		Args: cobra.NoArgs,
	}
	var filter store.ParkedFilter
	addParkedFilterFlags(cmd, &filter)
	cmd.Flags().BoolVar(&filter.IncludeHeld, "include-held", false, "also list the events that only wait behind others")
	limit := cmd.Flags().Int("limit", 20, "the most events to list")
	after := cmd.Flags().String("after", "", "list the events after this `position`, which ends the previous page")
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *limit < 1 {
			return problem.New(problem.Usage, "--limit is %d", *limit).WithFix("give 1 or more")
		}
		return preflight.WithRelay(cmd.Context(), app.config, func(parking *store.Store) (err error) {
			var list parkedList
			if list.ParkedPage, err = parking.ParkedEvents(cmd.Context(), filter, *after, *limit); err != nil {
				return err
			}
			if list.Groups, err = parking.ParkedGroups(cmd.Context(), filter); err != nil {
				return err
			}
			for _, group := range list.Groups {
				list.Total += group.Events + group.Held
			}
			return output.print(list, func(w io.Writer) { printParkedList(w, list, filter) })
		})
	}
	return cmd
}

func printParkedList(w io.Writer, list parkedList, filter store.ParkedFilter) {
	if list.Total == 0 && len(list.Events) == 0 {
		if filter.Narrows() {
			fmt.Fprintln(w, "No parked event matches.")
		} else {
			fmt.Fprintln(w, "Nothing is parked.")
		}
		return
	}
	printParkedGroups(w, list.Groups)
	if len(list.Events) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nID\tCAUSE\tTOPIC\tKEY\tSIZE\tREQUEST")
	for _, e := range list.Events {
		fmt.Fprintf(table, "%s\t%s\t%s\t%.60s\t%s\t%s\n",
			printable(e.ID), e.Cause, cell(e.Topic), nullable(e.Key), humanize.IBytes(uint64(e.Bytes)), e.Request)
	}
	_ = table.Flush() // output.print reports a failed write.
	if list.Next != "" {
		fmt.Fprintf(w, "For more, add --after '%s'\n", list.Next)
	}
}

func printParkedGroups(w io.Writer, groups []store.ParkedGroup) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CAUSE\tTOPIC\tEVENTS\tHELD BEHIND\tSINCE")
	for _, g := range groups {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\n", g.Cause, cell(g.Topic), g.Events, g.Held, humanize.Time(g.Since))
	}
	_ = table.Flush() // output.print reports a failed write.

	explained := map[string]bool{}
	for _, g := range groups {
		if g.Events > 0 && !explained[string(g.Cause)] {
			explained[string(g.Cause)] = true
			fmt.Fprintf(w, "\n%s: %s\n", g.Cause, printable(g.Detail))
		}
	}
}

func nullable(text *string) string {
	if text == nil {
		return "(null)"
	}
	return cell(*text)
}
