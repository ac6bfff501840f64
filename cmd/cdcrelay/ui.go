package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"cdcrelay/internal/ui"
)

func newUICommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:         "ui",
		Short:       "Serve a console for the browser",
		Annotations: showSettings("config", "database-url", "slot", "brokers"),
		Long: `Serve a console with the status, the throughput, the doctor's findings, the dead letters,
a search for events and a replay page, until Ctrl-C. Give it the relay's own settings, or --fleet to
open on a list of many relays. It works whether or not a relay is running.

It prints a link with a random token. Whoever has the link can read parked payloads and, without
--read-only, retry, discard and replay. To use it from another machine, forward the port with ssh or kubectl.`,
		Example: "  cdcrelay ui --config relay.yaml\n  cdcrelay ui --addr 8081 --read-only\n  cdcrelay ui --fleet /etc/cdcrelay/fleet",
		Args:    cobra.NoArgs,
	}
	var options ui.Options
	cmd.Flags().StringVar(&options.Addr, "addr", "127.0.0.1:0", "the `address` to listen on; a port alone is on loopback, and port 0 is any free one")
	cmd.Flags().BoolVar(&options.ReadOnly, "read-only", false, "leave out retry, discard and replay")
	wait := addFleetFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.Fleet, options.FleetWait = app.fleet, *wait
		return ui.Serve(cmd.Context(), app.config, app.log, options, func(link string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), link)
			return err
		})
	}
	return cmd
}
