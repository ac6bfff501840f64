package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// parkInvoice has the broker refuse an invoice as too large, and then raises the limit, so that a retry succeeds.
func parkInvoice(ctx context.Context, databaseURL string, b broker) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := b.limitInvoices(ctx, invoiceSizeLimit); err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES
		('invoice', 'inv-1', 'InvoiceIssued', jsonb_build_object('invoice', 1, 'scanned_pdf', repeat('JVBERi0xLjcK', 400))),
		('invoice', 'inv-1', 'InvoicePaid', '{"invoice": 1}')`)
	for parked := 0; err == nil && parked < 2; time.Sleep(100 * time.Millisecond) {
		err = conn.QueryRow(ctx, "SELECT count(*) FROM cdcrelay.dead_letters").Scan(&parked)
	}
	if err != nil {
		return fmt.Errorf("waiting for the relay to park it: %w", err)
	}
	return b.limitInvoices(ctx, usualSizeLimit)
}
