// Command cdcrelay relays the rows that services insert into a Postgres outbox table to Kafka.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	tuneMemory("none")
	app := newApp()
	os.Exit(app.execute(cancelOnSignal(), newRootCommand(app)))
}

// cancelOnSignal asks the command to stop at the first signal, and ends the process at the second.
func cancelOnSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitFailure)
	}()
	return ctx
}
