// Demo starts Postgres, Kafka or RabbitMQ, and the relay, places orders as a service would, and shows each
// event as a consumer receives it. Run it with `make demo`. From a second terminal,
// `demo stop-kafka` and `demo start-kafka` make an outage, or `demo stop-rabbitmq` and `demo start-rabbitmq`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"cdcrelay/test/stack"
)

const database = "shop"

func main() {
	binary := flag.String("relay", "bin/cdcrelay", "the cdcrelay binary")
	brokerName := flag.String("broker", "kafka", "kafka or rabbitmq")
	duration := flag.Duration("duration", 0, "how long to place orders; 0 is until Ctrl-C")
	envFile := flag.String("env-file", "bin/demo.env", "where to write the settings for a second terminal")
	flag.Parse()
	var err error
	if flag.NArg() > 0 {
		err = ask(flag.Arg(0))
	} else if err = demo(*binary, *brokerName, *envFile, *duration); err == nil {
		fmt.Println("The servers are stopped and their data is removed.")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(binary, brokerName, envFile string, duration time.Duration) error {
	product, err := productNamed(brokerName)
	if err != nil {
		return err
	}
	fmt.Printf("Starting Postgres and %s in temporary folders...\n", product.name)
	postgres, err := stack.StartPostgres(stack.PostgresOptions{})
	if err != nil {
		return err
	}
	defer postgres.Close()
	if err := postgres.CreateDatabase(database, ""); err != nil {
		return err
	}
	broker, err := product.start()
	if err != nil {
		return err
	}
	defer broker.close()

	port, err := stack.FreePort()
	if err != nil {
		return err
	}
	listen := fmt.Sprintf("127.0.0.1:%d", port)
	settings := append([]string{"CDCRELAY_DATABASE_URL=" + postgres.URL(database)}, broker.settings()...)
	shell := newShell(binary, settings)
	relay, err := shell.startRelay(listen)
	if err != nil {
		return err
	}
	defer relay.Kill()
	console, link, err := shell.startConsole()
	if err != nil {
		return err
	}
	defer console.Kill()
	if err := parkInvoice(context.Background(), postgres.URL(database), broker); err != nil {
		return fmt.Errorf("parking an invoice: %w", err)
	}
	stopServing, err := serveTerminal(envFile, binary, postgres, settings, func(request string) error { return product.carryOut(request, broker) })
	if err != nil {
		return err
	}
	defer stopServing()
	fmt.Printf(`
The console is at %s

One invoice was too large for the broker, so it is parked, with its payment held behind it.
The limit has been raised since: retry or discard it under "Dead letters".

Metrics are at http://%s/metrics. To follow docs/tutorial.md, type this in another terminal:

  source %s

Placing orders; Ctrl-C stops. The delay is from the commit to the consumer.

`, link, listen, envFile)

	// Until here Ctrl-C simply ends the process, and package stack clears up after it.
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(interrupted, stop) // a second Ctrl-C does not wait
	go remind(interrupted, link)
	if err := trade(interrupted, duration, postgres.URL(database), broker, relay); err != nil {
		return err
	}
	relay.Signal(syscall.SIGTERM)
	if code := relay.Wait(); code != 0 {
		return fmt.Errorf("cdcrelay run exited with %d", code)
	}
	return nil
}

// remind repeats the link, which the orders would otherwise push off the screen.
func remind(ctx context.Context, link string) {
	for reminders := time.Tick(20 * orderInterval); ; {
		select {
		case <-reminders:
			fmt.Println("The console is at", link)
		case <-ctx.Done():
			return
		}
	}
}

// trade places orders until the time is up, then checks that the consumer received them all.
func trade(ctx context.Context, duration time.Duration, databaseURL string, b broker, relay *stack.Process) error {
	var consumer consumer
	stopConsuming, err := b.consume(consumer.show)
	if err != nil {
		return err
	}
	defer stopConsuming()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if duration > 0 {
		defer time.AfterFunc(duration, cancel).Stop()
	}
	go func() {
		<-relay.Exited()
		cancel()
	}()
	written, err := placeOrders(ctx, databaseURL)
	if err != nil {
		return err
	}
	if !relay.Running() {
		return errors.New("cdcrelay run ended early: see its log above")
	}
	if missing := consumer.await(written, 30*time.Second); missing > 0 {
		return fmt.Errorf("%d of %d events did not arrive", missing, len(written))
	}
	fmt.Printf("\nThe service wrote %d events, and the consumer received them all.\n", len(written))
	return nil
}
