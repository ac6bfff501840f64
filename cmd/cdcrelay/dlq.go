package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

func newDLQCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "dlq",
		Short:       "List, retry and discard parked events",
		Annotations: showSettings("config", "database-url", "slot"),
		Long: `An event that the broker will not take is parked in Postgres. Later events with the same topic and key
are held behind it, in order, and all others flow. These commands need no broker: the running relay
does the sending.`,
		Example: `  cdcrelay dlq list
  cdcrelay dlq retry --only-topic outbox.event.order`,
	}
	return withSubcommands(cmd, newDLQListCommand(app), newDLQShowCommand(app), newDLQRetryCommand(app), newDLQDiscardCommand(app))
}

var parkingCauses = []event.Cause{
	event.TooLarge, event.IllegalTopic, event.BadHeaders, event.BadJSON, event.NoID, event.BadPartition, event.BadTimestamp,
	event.MissingColumn, event.Invalid, event.TopicMissing, event.TopicDenied,
	event.SchemaMismatch, event.IllegalSubject, event.SubjectMissing, event.BadSchema,
	event.TooManyTopics, event.Held,
}

func addParkedFilterFlags(cmd *cobra.Command, filter *store.ParkedFilter) {
	cmd.Flags().Func("only-topic", "only the events for this `topic`", setOnce(&filter.Topic))
	cmd.Flags().Func("only-key", "only the events with this `key`", setOnce(&filter.Key))
	cmd.Flags().Func("only-cause", "only the events parked for this `cause`, such as too_large", func(text string) error {
		if filter.Cause != "" {
			return errGivenTwice
		}
		filter.Cause = event.Cause(strings.ToLower(strings.ReplaceAll(strings.TrimSpace(text), "-", "_")))
		if !slices.Contains(parkingCauses, filter.Cause) {
			return fmt.Errorf("the causes are %v", parkingCauses)
		}
		return nil
	})
}

var errGivenTwice = errors.New("it takes one value, so run the command once for each")

// setOnce refuses a second value, which would silently replace the first.
func setOnce(target **string) func(string) error {
	return func(text string) error {
		if *target != nil {
			return errGivenTwice
		}
		*target = &text
		return nil
	}
}

// cell makes a topic or a key safe to print, and visible when it is empty.
func cell(text string) string {
	if text == "" {
		return `""`
	}
	return printable(text)
}
