package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

type shownEvent struct {
	store.ParkedDetail
	Row map[string]*string `json:"row,omitempty"`
}

func newDLQShowCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show one parked event",
		Long:  "Show why one event is parked, and what waits for it. ID is the event's id or its position.",
		Example: `  cdcrelay dlq show 0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2
  cdcrelay dlq show 0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2 --payload --json > event.json`,
		Args: cobra.ExactArgs(1),
	}
	payload := cmd.Flags().Bool("payload", false, "also print the parked row, with its payload")
	output := addJSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return preflight.WithRelay(cmd.Context(), app.config, func(parking *store.Store) (err error) {
			var shown shownEvent
			if shown.ParkedDetail, err = parking.ParkedEvent(cmd.Context(), args[0]); err != nil {
				return err
			}
			if *payload {
				if shown.Row, err = parking.ParkedRow(cmd.Context(), shown.ParkedEvent); err != nil {
					return err
				}
			}
			return output.print(shown, func(w io.Writer) { printParkedEvent(w, shown) })
		})
	}
	return cmd
}

func printParkedEvent(w io.Writer, parked shownEvent) {
	for _, line := range [][2]string{
		{"ID", printable(parked.ID)},
		{"Position", parked.Position},
		{"Cause", string(parked.Cause)},
		{"Detail", printable(parked.Detail)},
		{"Topic", cell(parked.Topic)},
		{"Key", nullable(parked.Key)},
		{"Size", fmt.Sprint(parked.Bytes, " bytes")},
		{"Committed", parked.CommittedAt.UTC().Format(time.RFC3339)},
		{"Parked", parked.ParkedAt.UTC().Format(time.RFC3339)},
		{"Last tried", parked.TriedAt.UTC().Format(time.RFC3339)},
		{"Waits for", printable(parked.WaitsFor)},
		{"Behind it", fmt.Sprint(parked.Behind)},
		{"Request", string(parked.Request)},
	} {
		if line[1] != "" {
			fmt.Fprintf(w, "%-12s%s\n", line[0]+":", line[1])
		}
	}
	if parked.Row != nil {
		fmt.Fprintln(w, "Row:")
	}
	for _, column := range slices.Sorted(maps.Keys(parked.Row)) {
		fmt.Fprintf(w, "  %s: %s\n", printable(column), nullable(parked.Row[column]))
	}
}
