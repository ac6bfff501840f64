package main

import (
	"github.com/spf13/cobra"

	"cdcrelay/internal/metrics"
	"cdcrelay/internal/relay"
)

func newRunCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:         "run",
		Short:       "Relay outbox inserts to Kafka or RabbitMQ",
		Annotations: showSettings("config", "database-url", "brokers", "table", "slot", "topic", "delivery", "retention", "on-slot-loss", "listen", "log-level"),
		Long: `Relay outbox inserts to Kafka or RabbitMQ until stopped.

Outages of Postgres or the broker are waited out. An event that the broker will not take is parked: see
"cdcrelay dlq". A second instance on the same slot stands by, and takes over when the first ends.
SIGTERM settles what is in flight and exits 0 within 10 seconds; a second signal exits at once.

A problem that needs a person, such as a lost slot, exits 1. With --listen the relay stays up instead,
blocked, so that its metrics do too, and carries on once the problem is mended.`,
		Example: `  cdcrelay run --database-url postgres://relay@db/shop --brokers kafka-1:9092,kafka-2:9092
  cdcrelay run --config relay.yaml --retention 7d --listen :8080`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := app.config.RequireBrokers(); err != nil {
				return err
			}
			running := &relay.Relay{Config: app.config, Log: app.log}
			if app.config.Listen != "" {
				stop, err := metrics.Serve(app.config, app.log, &running.Monitor, currentBuild().Version)
				if err != nil {
					return err
				}
				defer stop()
			}
			go followLoad(cmd.Context())
			return running.Run(cmd.Context())
		},
	}
}
