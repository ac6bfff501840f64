// Package setup makes a relay in a database (`init`), and removes it again (`teardown`).
package setup

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// Existing says what becomes of the rows that the outbox has already.
type Existing string

const (
	// Refuse makes the user choose.
	Refuse Existing = ""
	// Publish sends them, by the order column.
	Publish Existing = "publish"
	// Skip records them as skipped, so that no recovery ever sends them.
	Skip Existing = "skip"
)

// Options are the flags of `init`.
type Options struct {
	CreateTable bool
	Existing    Existing
	// Unsent, if set, narrows Publish. The rows for which it is false are skipped.
	Unsent *sqltext.Condition
	// Unordered allows publishing existing rows without an order column.
	Unordered bool
	// NoSlot stops before all that needs REPLICATION or wal_level = logical, and leaves it to the first `run`.
	NoSlot bool
	// GrantTo is the role that the relay logs in as, or empty.
	GrantTo string
	// Progress, if set, is told how many more existing rows have been settled.
	Progress func(events int)
}

// Result is the relay, and what this run of Init did for it.
type Result struct {
	Table       string `json:"table"`
	Publication string `json:"publication"`
	Slot        string `json:"slot"`
	// LedgerTopic is set for exactly-once delivery.
	LedgerTopic string `json:"ledger_topic,omitempty"`
	// Tables counts those of a relay of several. ChangedTables is set if this run gave an existing relay another --table.
	Tables        int  `json:"tables,omitempty"`
	ChangedTables bool `json:"changed_tables,omitempty"`
	// Waiting says why some of them are not relayed.
	Waiting []string `json:"waiting,omitempty"`
	// Trigger is set if an event trigger adds each new table to the publication, and Pattern if new tables can match.
	Pattern      bool  `json:"pattern,omitempty"`
	Trigger      bool  `json:"trigger,omitempty"`
	CreatedTable bool  `json:"created_table"`
	CreatedRelay bool  `json:"created_relay"`
	Published    int64 `json:"published"`
	Parked       int64 `json:"parked"`
	// SkippedAsSent counts the rows that Unsent left out.
	SkippedAsSent int64 `json:"skipped_as_sent,omitempty"`
	// AdoptedSlot is set if this run finished taking over another reader's slot, which had confirmed Skipped rows.
	AdoptedSlot bool  `json:"adopted_slot"`
	Skipped     int64 `json:"skipped"`
	// BackfillPending is set if rows from before the slot are left for the first `run` to publish.
	BackfillPending bool `json:"backfill_pending"`
	// SlotPending is set if the slot is left for the first `run` to make.
	SlotPending bool   `json:"slot_pending"`
	GrantedTo   string `json:"granted_to,omitempty"`
	// NeedsArchive is set if rows are deleted, and no archive is set to keep their events for a replay.
	NeedsArchive bool `json:"needs_archive,omitempty"`
	// MigratedFrom is the format that the cdcrelay schema had, if this run migrated it.
	MigratedFrom int `json:"migrated_from,omitempty"`
}

type initializer struct {
	script
	log    *slog.Logger
	ledger *store.Store
	result Result
	// adopting is set if an adoption is left to finish.
	adopting bool
}

// Init makes the table, the schema, the publication and the slot, as far as they are missing, and deals with existing
// rows. It is safe to repeat, also beside a running relay, and after it was killed.
func Init(ctx context.Context, cfg config.Config, log *slog.Logger, options Options) (Result, error) {
	if err := cfg.RequireBrokers(); err != nil && cfg.ExactlyOnce && (!options.NoSlot || cfg.HasBrokers()) {
		return Result{}, err
	}
	i := &initializer{script: newScript(cfg, options), log: log}
	err := database.WithStore(ctx, cfg, func(ledger *store.Store) error {
		if i.ledger = ledger; options.NoSlot {
			return i.prepareWithoutSlot(ctx)
		}
		return i.prepare(ctx)
	})
	if err != nil || !i.adopting && (!i.result.BackfillPending || !cfg.HasBrokers()) {
		return i.result, err
	}
	// The first connection is closed by now, so the recovery can take the relay's lock on one of its own.
	backfill, err := repair.Recover(ctx, cfg, log, repair.RecoverOptions{
		// A relay that this command has just made begins with its snapshot. Rows deleted before that were never its events.
		Consent: repair.Consent{Unordered: options.Unordered, AllowMissing: i.result.CreatedRelay}, Progress: options.Progress, FollowSlot: true,
	})
	i.result.Published, i.result.Parked, i.result.BackfillPending = backfill.Published, backfill.Parked, err != nil
	i.result.AdoptedSlot, i.result.Skipped = i.adopting && err == nil, backfill.Skipped
	return i.result, err
}

// prepare does everything except publishing: the owner's part, the ledger topic and the slot.
func (i *initializer) prepare(ctx context.Context) error {
	// Whatever keeps the slot from being made is best found before anything is changed.
	if err := replication.CheckWALLevel(ctx, i.ledger.Conn()); err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, i.cfg)
	if errors.Is(err, database.ErrMayNotReplicate) {
		found, _ := errors.AsType[*problem.Error](err)
		return found.WithFix("add --no-slot, which leaves the slot to the relay's own role; or %s", found.Fix)
	}
	if err != nil {
		return err
	}
	defer server.Close()
	box, err := i.doOwnersPart(ctx)
	if err != nil {
		return err
	}
	i.warnOfTraceColumn(box)
	// This comes before the slot, which would hold WAL while somebody with the rights in Kafka is found.
	if err := i.makeLedgerTopic(ctx, box.Head); err != nil {
		return err
	}
	if box.Head.State == store.StateNew {
		return i.makeSlot(ctx, server)
	}
	if i.adopting = box.Head.State == store.StateAdopting; i.adopting {
		return nil
	}
	return i.checkUnbroken(ctx)
}

func (i *initializer) warnOfTraceColumn(box *preflight.Outbox) {
	if missing := box.MissingTraceColumn(i.cfg); missing != nil {
		i.log.Warn(missing.Cause, "fix", missing.Fix)
	}
}

// prepareWithoutSlot is prepare for --no-slot. It does not check an existing relay's slot either, because a lost slot must
// not fail the deployment that would repair it.
func (i *initializer) prepareWithoutSlot(ctx context.Context) error {
	box, err := i.doOwnersPart(ctx)
	if err != nil {
		return err
	}
	i.warnOfTraceColumn(box)
	i.result.SlotPending = box.Head.State == store.StateNew
	if i.result.SlotPending && box.Rows().Unordered() && !box.Head.UnorderedBackfill {
		i.log.Warn("the table has no order column, so the first run will refuse to publish rows that are written before it",
			"fix", "name one with --order-column, or repeat init with --unordered to accept that they may be out of order")
	}
	if !i.cfg.HasBrokers() {
		return nil
	}
	return i.makeLedgerTopic(ctx, box.Head)
}

// doOwnersPart does what needs the table's owner. After any migration it is one transaction, so a refusal leaves nothing half made.
func (i *initializer) doOwnersPart(ctx context.Context) (box *preflight.Outbox, err error) {
	if err := i.migrate(ctx); err != nil {
		return nil, err
	}
	if err := i.reselect(ctx); err != nil {
		return nil, err
	}
	// The transaction may read the whole outbox, so it has to give way to a service's migration.
	err = database.ReadOutbox(ctx, i.cfg, i.ledger, func(ctx context.Context, reader *store.Store) (err error) {
		try := *i
		try.ledger = reader
		if box, err = try.tryOwnersPart(ctx); err == nil {
			i.result = try.result
		}
		return err
	})
	return box, err
}

func (i *initializer) tryOwnersPart(ctx context.Context) (*preflight.Outbox, error) {
	var head *store.Head
	var box *preflight.Outbox
	err := pgx.BeginFunc(ctx, i.ledger.Conn(), func(tx pgx.Tx) (err error) {
		// The lock comes before any catalog query, because waiting for an advisory lock does not refresh the session's catalog cache.
		if _, err := tx.Exec(ctx, "SELECT "+store.SchemaLockSQL); err != nil {
			return err
		}
		if head, err = i.ledger.Head(ctx); err != nil {
			return err
		}
		if head != nil && i.Unsent != nil && !i.result.ChangedTables {
			i.log.Warn("the relay exists already, so --unsent is not applied: its first init chose which rows to skip")
		}
		if head == nil {
			if err := i.makeRelay(ctx, tx); err != nil {
				return err
			}
		}
		if i.Unordered {
			if _, err := tx.Exec(ctx, i.install.AcceptUnorderedSQL()); err != nil {
				return err
			}
		}
		if head != nil && head.Several() {
			i.install.Tables, i.install.Publication, i.install.Where = head.TableSet(), head.Publication, head.Where
		}
		if err := i.publishNewTables(ctx, tx, head); err != nil {
			return err
		}
		if box, err = preflight.Open(ctx, i.ledger, i.cfg); err != nil {
			return err
		}
		if err := i.describeTables(ctx, box); err != nil {
			return err
		}
		if i.result.NeedsArchive, err = preflight.NeedsArchive(ctx, tx, i.cfg, box.Tables); err != nil {
			return err
		}
		return i.grant(ctx, tx)
	})
	if err != nil {
		return nil, err
	}
	i.result.Table, i.result.Publication, i.result.Slot = box.Name(), box.Head.Publication, i.cfg.Slot
	i.result.CreatedRelay, i.result.GrantedTo = head == nil, i.GrantTo
	return box, nil
}

// checkUnbroken keeps a repeated init from calling a relay ready that `run` would refuse.
func (i *initializer) checkUnbroken(ctx context.Context) error {
	box, err := preflight.Open(ctx, i.ledger, i.cfg)
	if err != nil {
		return err
	}
	return box.Check(ctx, i.ledger.Conn(), nil).Err()
}
