package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/outbox"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/relay"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// slotWait outlasts the 30 s after which the server drops a frozen relay's stream.
const slotWait = 40 * time.Second

// errSlotChanged means that somebody else made, moved or dropped the slot, or that Postgres invalidated it.
var errSlotChanged = errors.New("the slot has changed")

// cut divides all events in two: the view has the rows of those below start, and the slot will give the rest.
type cut struct {
	start event.LSN
	view  *store.View
	// madeSlot is set if the relay's slot was made for this cut. Otherwise the slot is older, and was kept.
	madeSlot bool
}

// catchUp can be called again after errSlotChanged.
func (r *recovery) catchUp(ctx context.Context) (err error) {
	catalog, err := r.mendPublication(ctx)
	if err != nil {
		return err
	}
	reader, err := database.Connect(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer database.Close(reader)

	var at cut
	defer func() {
		if err != nil && at.madeSlot && !errors.Is(err, errSlotChanged) {
			r.dropUnfinishedSlot(ctx)
		}
	}()
	r.log.Info("taking a snapshot")
	if err := r.ledger.KeepLock(ctx, func(ctx context.Context) error { return r.takeCut(ctx, r.ledger.On(reader), &at) }); err != nil {
		return err
	}
	r.log.Info("publishing the missed rows", "below", at.start)
	if err := r.publishUnlisted(ctx, at); err != nil {
		return err
	}
	if !at.madeSlot {
		r.log.Info("looking in the old slot for events whose rows are gone")
		if err := untilDescribed(func() error { return r.drain(ctx, &at) }); err != nil {
			return err
		}
	}
	r.log.Info("moving the head")
	return r.finish(ctx, at.start, catalog)
}

// mendPublication comes before the snapshot, so that the stream misses nothing after it.
func (r *recovery) mendPublication(ctx context.Context) (store.Catalog, error) {
	db, name := r.ledger.Conn(), r.Head.Publication
	publication, err := replication.InspectPublication(ctx, db, name, r.Table)
	if err != nil {
		return store.Catalog{}, err
	}
	if publication != nil && publication.Defect == "" {
		return r.CatalogWith(publication), nil
	}

	mend := replication.CreatePublicationSQL(name, r.Table.Name)
	if publication != nil {
		mend = replication.ResetPublicationSQL(name, r.Table.Name)
	}
	if r.Head.PublicationAdopted {
		return store.Catalog{}, problem.New(problem.Setup, "the publication %q needs mending, and is not the relay's own to alter", name).
			WithFix("make it publish every insert into %s, then run `cdcrelay recover` again. If nothing else uses it: %s", r.Table.Name, mend)
	}
	r.log.Info("mending the publication")
	_, err = db.Exec(ctx, mend)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.InsufficientPrivilege {
		return store.Catalog{}, problem.New(problem.Setup, "the publication %q needs mending, and this role may not (%s)", name, answer.Message).
			WithFix("as the table's owner: %s then run `cdcrelay recover` again", mend)
	}
	if err != nil {
		return store.Catalog{}, fmt.Errorf("mending the publication: %w", err)
	}
	if publication, err = replication.InspectPublication(ctx, db, name, r.Table); err != nil {
		return store.Catalog{}, err
	}
	if publication == nil || publication.Defect != "" {
		return store.Catalog{}, errors.New("the publication was changed again while it was being mended")
	}
	return r.CatalogWith(publication), nil
}

// idleSlot returns nil if there is no slot.
func (r *recovery) idleSlot(ctx context.Context, db replication.Querier) (*replication.Slot, error) {
	pause := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(slotWait))
	return backoff.RetryWithData(func() (*replication.Slot, error) {
		slot, err := replication.InspectSlot(ctx, db, r.cfg.Slot)
		if err == nil {
			err = slot.CheckOwnership()
		}
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		return slot, slot.CheckIdle()
	}, backoff.WithContext(pause, ctx))
}

// takeCut keeps a slot that still works, whoever made it, since it can stream from any later point.
func (r *recovery) takeCut(ctx context.Context, reader *store.Store, at *cut) error {
	slot, err := r.idleSlot(ctx, reader.Conn())
	if err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if slot != nil && slot.Lost {
		if err := server.DropSlot(ctx, slot.Name); err != nil {
			return err
		}
		slot = nil
	}

	name := r.cfg.Slot
	if slot != nil {
		name = snapshotSlot(server)
	}
	snapshot, err := server.CreateSlot(ctx, reader.Conn(), name, slot != nil)
	if errors.Is(err, replication.ErrSlotExists) {
		return errSlotChanged
	}
	if err != nil {
		return err
	}
	at.start, at.madeSlot = snapshot.Start, slot == nil
	at.view, err = reader.ViewAt(ctx, r.Rows, &snapshot)
	return err
}

// dropUnfinishedSlot keeps a failed recovery from holding WAL that nobody will read.
func (r *recovery) dropUnfinishedSlot(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	// Without the lock, the slot may already be serving another recovery.
	_, err := r.ledger.Signals(ctx)
	if err == nil {
		_, err = r.ledger.Conn().Exec(ctx, "SELECT pg_drop_replication_slot($1)", r.cfg.Slot)
	}
	if err != nil {
		r.log.Warn("the unfinished slot remains, and holds WAL", "error", err.Error(), "fix", "run `cdcrelay recover` again, or `cdcrelay release`")
	}
}

// pipeline reads the head afresh, since every step moves it.
func (r *recovery) pipeline(ctx context.Context) (relay.Pipeline, error) {
	box, err := outbox.Open(ctx, r.ledger, r.cfg)
	if err != nil {
		return relay.Pipeline{}, err
	}
	return relay.Pipeline{
		Config: r.cfg, Log: r.log, Ledger: r.ledger, Head: box.Head, Outbox: box,
		// Otherwise an instance that waits for Kafka here would keep `release` from freeing the disk.
		GivesWay: r.Unattended,
		OnCommit: func(changes event.Changes) {
			r.result.Published += int64(len(changes.Published))
			r.result.Parked += int64(len(changes.Parked))
			if r.Progress != nil {
				r.Progress(len(changes.Published) + len(changes.Parked))
			}
		},
	}, nil
}

func (r *recovery) publishUnlisted(ctx context.Context, at cut) error {
	pipeline, err := r.pipeline(ctx)
	if err != nil {
		return err
	}
	// A commit can start exactly at the cut, but none starts one byte before it: records are aligned.
	position := event.Position{Epoch: pipeline.Head.Epoch(), LSN: at.start - 1}
	// The commit times are unknown. The ledger keeps microseconds, and a replay must give the same record.
	now := time.Now().Truncate(time.Microsecond)
	pipeline.Source = func(ctx context.Context, feed *relay.Feed) error {
		return at.view.EachUnlisted(ctx, func(row event.Event) error {
			if r.Rows.OrderColumn == "" && !r.Unordered {
				return r.check("cdcrelay recover", []Concession{unordered})
			}
			row.Position, row.CommitTime = position, now
			position = position.Successor()
			return feed.Add(ctx, row)
		})
	}
	return pipeline.Run(ctx)
}

// untilDescribed carries a drain on with a new stream. Where publish_via_partition_root was set in the middle of
// a stream, Postgres 14 sends rows under the root's name and never describes the root.
func untilDescribed(drain func() error) (err error) {
	const streams = 3
	for range streams {
		if err = drain(); !errors.Is(err, decode.ErrUndescribed) {
			break
		}
	}
	return err
}

// drain publishes from the old slot: everything up to now, or, given a cut, the events below it that its view lacks.
func (r *recovery) drain(ctx context.Context, at *cut) error {
	slot, err := r.idleSlot(ctx, r.ledger.Conn())
	if err != nil {
		return err
	}
	if slot == nil || slot.Lost || at == nil && slot.Confirmed > r.Head.Progress.Confirmable {
		return errSlotChanged
	}
	pipeline, err := r.pipeline(ctx)
	if err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()

	head := pipeline.Head
	until, tables := server.Flushed, []uint32{head.TableOID}
	if at != nil {
		until, tables = at.start, append(tables, r.Table.OID)
		pipeline.Filter = absentFrom(at.view, head.Progress.Confirmable)
	}
	if pipeline.Stream, err = server.Start(ctx, r.cfg.Slot, head.Publication, head.Progress.Confirmable); err != nil {
		return err
	}
	fromSlot := relay.FromStream(pipeline.Stream, decode.New(head.Epoch(), tables...), until, nil)
	pipeline.Source = func(ctx context.Context, feed *relay.Feed) error {
		err := fromSlot(ctx, feed)
		if unreadable, ok := errors.AsType[*problem.Error](err); ok {
			r.log.Warn("the old slot can be read no further, so the rest comes from the table alone", "cause", unreadable.Cause)
			return nil
		}
		return err
	}
	return pipeline.Run(ctx)
}

// absentFrom keeps the events that the view has no row for, unless an unfinished recovery published
// the row before it was deleted. Such a recovery's positions lie above from.
func absentFrom(view *store.View, from event.LSN) relay.Filter {
	return func(ctx context.Context, records []*event.Record) ([]*event.Record, error) {
		ids := make([]string, 0, len(records))
		for _, record := range records {
			if record.ID != "" {
				ids = append(ids, record.ID)
			}
		}
		present, err := view.Present(ctx, ids)
		if err != nil {
			return nil, err
		}
		listed, err := view.ListedByRecovery(ctx, slices.DeleteFunc(ids, func(id string) bool { return present[id] }), from)
		return slices.DeleteFunc(records, func(record *event.Record) bool { return present[record.ID] || listed[record.ID] }), err
	}
}

func (r *recovery) finish(ctx context.Context, start event.LSN, catalog store.Catalog) error {
	slot, err := replication.InspectSlot(ctx, r.ledger.Conn(), r.cfg.Slot)
	if err != nil {
		return err
	}
	if slot == nil || slot.Lost || slot.Confirmed == 0 || slot.Confirmed > start {
		return errSlotChanged
	}
	return r.ledger.Resume(ctx, start, catalog)
}
