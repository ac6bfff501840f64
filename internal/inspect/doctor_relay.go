package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
	"cdcrelay/route"
)

func (d *doctor) checkPublication(ctx context.Context) (string, error) {
	switch {
	case d.Head == nil && len(d.found) == 0:
		return "init will make the publication " + d.cfg.Publication, nil
	case !d.tableFits() && len(d.Waiting) == 0:
		d.note(Skipped, "not checked until the table is mended", "")
		return "", nil
	case d.Head == nil && d.cfg.AdoptSlot:
		return "init will adopt the publication " + d.cfg.Publication, preflight.CheckAdoptablePublication(ctx, d.db, d.cfg, d.found)
	case d.Head != nil:
		_, err := d.CheckCatalog(ctx, d.db)
		for _, table := range d.Changes().Detaching {
			if table.Detaching {
				d.note(Warning, fmt.Sprintf("the partition %s is being detached, and cleanup waits until that has finished", table.Name),
					fmt.Sprintf("if that statement is no longer running: ALTER TABLE %s DETACH PARTITION %s FINALIZE;", d.TableWithOID(table.Root).ParentOf(table).Name, table.Name))
			}
		}
		return d.Head.Publication + " has carried every insert", err
	}
	if exists, err := preflight.CheckNewPublication(ctx, d.db, d.cfg, d.found); !exists || err != nil {
		return "init will make the publication " + d.cfg.Publication, err
	}
	return "init will adopt the publication " + d.cfg.Publication, nil
}

func (d *doctor) checkSlot(ctx context.Context) (string, error) {
	if d.Head == nil && d.cfg.AdoptSlot {
		if err := preflight.CheckAdoptableSlot(d.cfg, d.Slot); err != nil {
			return "", err
		}
		if active := preflight.CheckReaderStopped(d.Slot); active != nil {
			d.note(Warning, active.Cause, active.Fix)
		}
		return "init will adopt the slot " + d.cfg.Slot, nil
	}
	if d.Head == nil {
		return "", d.checkSlotBeforeInit(ctx)
	}
	if d.Head.State != store.StateReady {
		seen, err := watchDelivery(ctx, d.ledger, d.cfg)
		if err != nil {
			return "", err
		}
		if seen.recovering() {
			severity := Failure
			if d.Head.State == store.StateNew {
				severity = Warning // A backfill is an ordinary part of the first run.
			}
			d.note(severity, seen.wait.Detail, seen.wait.Fix)
			return "", nil
		}
	}
	if d.Head.State == store.StateNew {
		d.note(Warning, "the slot, or the publishing of the rows from before it, is left to the first run", "run `cdcrelay run`")
		return "", d.Slot.CheckOwnership()
	}
	return d.cfg.Slot + " continues where the ledger ends", d.CheckPosition(d.server).Err()
}

func (d *doctor) checkSlotBeforeInit(ctx context.Context) error {
	if err := cmp.Or(d.Slot.CheckOwnership(), preflight.CheckSlotNameFree(d.Slot)); err != nil {
		return err
	}
	others, err := d.ledger.OtherRelays(ctx)
	if err != nil {
		return err
	}
	sharesTable := func(other store.OtherRelay) bool {
		set, err := sqltext.ParseTableSet(other.Tables)
		return err == nil && slices.ContainsFunc(d.found, func(table *replication.Table) bool { return set.Matches(table.Name) })
	}
	if slices.ContainsFunc(others, sharesTable) {
		found := preflight.OtherSlotProblem(d.cfg, others)
		d.note(Warning, found.Cause, found.Fix)
		return nil
	}
	fix := "run `cdcrelay init`"
	if d.tableFits() {
		// If the rows cannot be read, the check of the rights has said why.
		var hasRows bool
		_ = d.readOutbox(ctx, func(ctx context.Context, reader *store.Store) (err error) {
			for i := 0; i < len(d.Tables) && !hasRows && err == nil; i++ {
				hasRows, err = reader.HasEvents(ctx, d.Tables[i].Rows)
			}
			return err
		})
		if hasRows {
			fix = "the table has rows: run `cdcrelay init --existing publish` to send them too, or give --existing skip"
		}
	}
	d.note(Warning, "this database has no relay with the slot "+d.cfg.Slot+" yet", fix)
	return nil
}

func (d *doctor) checkRecovery(ctx context.Context) (string, error) {
	if at := slices.IndexFunc(d.Tables, func(table *preflight.Table) bool { return table.Rows.OrderColumn == "" }); at >= 0 {
		fix := "name a column that rises with each insert in --order-column"
		if d.Tables[at].Column("seq") == nil {
			fix += fmt.Sprintf("; or add one, which rewrites the table: ALTER TABLE %s ADD COLUMN seq bigint GENERATED ALWAYS AS IDENTITY;", d.Tables[at].Name)
		}
		d.note(Warning, "the outbox has no order column, which recover needs to publish a key's missed events in order", fix)
	}
	if d.Head != nil {
		if doubts, err := d.ledger.CountDoubts(ctx); err != nil {
			return "", err
		} else if doubts > 0 {
			doubt := reconcile.DoubtProblem(doubts)
			d.note(Warning, doubt.Cause, doubt.Fix)
		}
	}
	deletes, err := d.deletesSeen(ctx)
	if deletes {
		d.note(Warning, "something other than the relay has deleted outbox rows. Their events are relayed, but recover needs the rows kept",
			"have the service stop deleting its rows, and let the relay delete them: give it --retention 7d")
	}
	return fmt.Sprintf("a recovery should be exact: %s orders the rows, and nothing is deleting recent ones", d.Tables[0].Rows.OrderColumn), err
}

func (d *doctor) deletesSeen(ctx context.Context) (deletes bool, err error) {
	if d.Head != nil {
		var deletes bool
		err := d.readOutbox(ctx, func(ctx context.Context, reader *store.Store) (err error) {
			deletes, err = evidence.GapWouldLose(ctx, reader, &d.Outbox)
			return err
		})
		return deletes, err
	}
	// Before there is a ledger, only the statistics can tell.
	usage, err := d.usage(ctx)
	return usage.HasDeletes, err
}

func (d *doctor) checkRetention(ctx context.Context) (string, error) {
	pruner, err := d.ledger.Pruner(ctx, cmp.Or(d.Head, new(store.Head)), d.Rows())
	if err != nil {
		return "", err
	}
	if rows := pruner.Unindexed; rows != nil {
		d.note(Warning, "the outbox's id column has no index, so cleanup, replay and trace read the whole table",
			d.TableWithOID(rows.OID).IndexAdvice(rows.IDColumn))
	}
	if d.cfg.Retention != nil {
		return "published rows are deleted after " + display.FormatDuration(*d.cfg.Retention), pruner.CheckNoCascade(ctx)
	}
	if d.Head != nil {
		if emptied, err := d.ledger.OthersExpireRows(ctx); emptied || err != nil {
			return "something other than the relay deletes the old rows", err
		}
	}
	usage, err := d.usage(ctx)
	d.note(Warning, fmt.Sprintf("--retention is not set, so the outbox (now %s) and the ledger grow for ever, unless something else removes old rows", display.FormatBytes(usage.DiskBytes)),
		"give the relay --retention 7d, or as long as you may want to replay")
	return "", err
}

// sampledTables is the most tables whose recent rows are routed.
const sampledTables = 50

// checkRecentEvents routes a sample of recent rows. That also tells which topics the relay needs, and how large their events are.
func (d *doctor) checkRecentEvents(ctx context.Context) (string, error) {
	router, err := d.cfg.NewRouter(cmp.Or(d.Head, &store.Head{}).RelayID)
	if err != nil {
		return "", err
	}
	var sampled, faulty, keyed, huge int
	var fault *event.Fault
	visit := func(row event.Event) error {
		record, err := router.Route(row)
		if err == nil {
			err = d.encodeSampled(ctx, record)
		}
		if err != nil {
			return err
		}
		if sampled++; record.Fault != nil {
			faulty, fault = faulty+1, record.Fault
			return nil
		}
		if record.KeyHash != event.NoKeyHash {
			keyed++
		}
		need := d.needs[record.Topic]
		d.needs[record.Topic] = publish.TopicNeed{Largest: max(need.Largest, record.WireSize()), Keyless: need.Keyless || record.Key == nil}
		return nil
	}
	err = d.readOutbox(ctx, func(ctx context.Context, reader *store.Store) (err error) {
		sampled, faulty, keyed, huge = 0, 0, 0, 0
		// Of many tables the newest are sampled, since a new tenant's topics are the likeliest to be missing.
		for _, table := range d.Tables[max(0, len(d.Tables)-sampledTables):] {
			declared, err := preflight.Declarations(ctx, reader.Conn(), d.cfg, table.Table)
			if err != nil {
				return err
			}
			router.SetTables(len(d.Tables) > 1, route.Table{Label: table.Record.Label, Name: table.Name, Declared: declared})
			unread, err := reader.SampleNewest(ctx, table.Table, table.Rows, visit)
			if huge += unread; err != nil {
				return err
			}
		}
		return nil
	})
	if huge > 0 {
		d.note(Skipped, fmt.Sprintf("%d of %d sampled rows hold over %s each, and were not read", huge, huge+sampled, display.FormatBytes(store.MaxSampledRowBytes)),
			"such events are parked unless the broker's size limit takes them; see `cdcrelay dlq list`")
	}
	if fault != nil {
		d.note(Warning, fmt.Sprintf("%d of %d sampled rows cannot be sent (%s)", faulty, sampled, fault.Cause), fault.Detail)
	}
	// A misspelt column is refused, but a misspelt member is only NULL.
	if key := d.cfg.Routing.Key(); key.Member != "" && sampled > faulty && keyed == 0 {
		d.note(Warning, fmt.Sprintf("no sampled row has %s, so their records get no key, and keep no order", key),
			"check the member's spelling and letter case in --key-column")
	}
	return fmt.Sprintf("no sampled row is unfit to send (rows: %d, topics: %d)", sampled, len(d.needs)), err
}

func (d *doctor) checkDelivery(ctx context.Context) (string, error) {
	seen, err := watchDelivery(ctx, d.ledger, d.cfg)
	if err == nil {
		d.published, err = d.ledger.RecentTopics(ctx)
	}
	if err != nil {
		return "", err
	}
	switch state, wait := seen.state, seen.wait; {
	case state == Stalled:
		d.note(Failure, "delivery is stalled: "+wait.Detail, wait.Fix)
	case state == Blocked && seen.block != nil && !seen.recovering():
		d.note(Failure, wait.Detail, wait.Fix)
	case state == Blocked:
		d.note(Skipped, "nothing is delivered until the slot is mended", "")
	case wait != nil:
		d.note(Warning, wait.Detail, wait.Fix)
	}
	return "a relay is active, and waits for nothing", nil
}

func (d *doctor) checkDeadLetters(ctx context.Context) (string, error) {
	groups, err := d.ledger.ParkedGroups(ctx, store.ParkedFilter{})
	// Held events that have nothing left ahead of them are about to be published.
	groups = slices.DeleteFunc(groups, func(group store.ParkedGroup) bool { return group.Cause == event.Held })
	for i, group := range groups {
		if group.Cause.OfTopic() {
			d.needTopic(group.Topic)
		}
		if i < namedThings {
			d.note(Warning, fmt.Sprintf("%d parked and %d held for the topic %q: %s", group.Events, group.Held, group.Topic, group.Detail),
				fmt.Sprintf("mend that, and run `cdcrelay dlq retry --only-cause %s`; or discard them", group.Cause))
		}
	}
	if more := len(groups) - namedThings; more > 0 {
		d.note(Warning, fmt.Sprintf("%d more causes and topics have parked events", more), "see `cdcrelay dlq list`")
	}
	return "no event is parked", err
}
