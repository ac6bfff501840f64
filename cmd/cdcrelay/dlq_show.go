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

type shownLetter struct {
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
		return preflight.WithRelay(cmd.Context(), app.config, func(letters *store.Store) (err error) {
			var shown shownLetter
			if shown.ParkedDetail, err = letters.ParkedEvent(cmd.Context(), args[0]); err != nil {
				return err
			}
			if *payload {
				if shown.Row, err = letters.ParkedRow(cmd.Context(), shown.ParkedEvent); err != nil {
					return err
				}
			}
			return output.print(shown, func(w io.Writer) { printLetter(w, shown) })
		})
	}
	return cmd
}

func printLetter(w io.Writer, letter shownLetter) {
	for _, line := range [][2]string{
		{"ID", printable(letter.ID)},
		{"Position", letter.Position},
		{"Cause", string(letter.Cause)},
		{"Detail", printable(letter.Detail)},
		{"Topic", cell(letter.Topic)},
		{"Key", nullable(letter.Key)},
		{"Size", fmt.Sprint(letter.Bytes, " bytes")},
		{"Committed", letter.CommittedAt.UTC().Format(time.RFC3339)},
		{"Parked", letter.ParkedAt.UTC().Format(time.RFC3339)},
		{"Last tried", letter.TriedAt.UTC().Format(time.RFC3339)},
		{"Waits for", printable(letter.WaitsFor)},
		{"Behind it", fmt.Sprint(letter.Behind)},
		{"Request", string(letter.Request)},
	} {
		if line[1] != "" {
			fmt.Fprintf(w, "%-12s%s\n", line[0]+":", line[1])
		}
	}
	if letter.Row != nil {
		fmt.Fprintln(w, "Row:")
	}
	for _, column := range slices.Sorted(maps.Keys(letter.Row)) {
		fmt.Fprintf(w, "  %s: %s\n", printable(column), nullable(letter.Row[column]))
	}
}
