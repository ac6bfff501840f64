//go:build servers && long

package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestDemoWithRabbitMQ(t *testing.T) {
	dir := t.TempDir()
	demo, screen := startDemo(t, dir, "-broker", "rabbitmq")
	terminal := openTerminal(t, dir)
	for _, command := range []string{
		"source bin/demo.env", "cdcrelay dlq retry --all", "demo stop-rabbitmq",
		`psql -c "INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'mine', 'OrderPlaced', '{}')"`,
		"demo start-rabbitmq",
	} {
		if output, failed := terminal.run(t, command); failed {
			t.Fatalf("$ %s\n%s", command, output)
		}
	}
	for key, want := range map[string][]string{"mine": {"OrderPlaced"}, "inv-1": {"InvoiceIssued", "InvoicePaid"}} {
		eventually(t, func() error {
			// The consumer gets a message again if the node was killed before it had stored the acknowledgement.
			if got := received(screen(), key); len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
				return fmt.Errorf("the consumer got %q for the key %s, want %q", got, key, want)
			}
			return nil
		})
	}
	demo.Signal(syscall.SIGINT)
	if code := demo.Wait(); code != 0 || !strings.Contains(screen(), "the consumer received them all") || strings.Contains(screen(), "Kafka") {
		t.Errorf("the demo exited with %d, or has named Kafka", code)
	}
}
