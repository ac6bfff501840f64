package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Catalog is the table and the publication as they were when they last could be trusted. A relay of several tables has
// only the publication here.
type Catalog struct {
	Table            sqltext.TableName
	TableOID         uint32
	PublicationMark  string
	PublicationOwner uint32
}

// Signals are what a command changes in the head to get the attention of the active instance.
type Signals struct {
	Handovers, Requests int64
	// Spool is set from `cdcrelay spool` until the broker takes events again.
	Spool bool
}

// Pruned is the latest position and commit time of the published events that the ledger no longer lists.
// A replay is whole only above both. CommitTime is nil while nothing has been pruned.
type Pruned struct {
	Epoch      uint32
	LSN        event.LSN
	CommitTime *time.Time
}

// Head is the relay's one permanent row: its state, its position, and what it last knew of the database and of Kafka.
type Head struct {
	RelayID string
	State   State
	// Gap is why the state is StateGap. GapFix is what to do about it, or "" if that was not recorded.
	Gap, GapFix string
	Signals

	// Restored is set if a relay of several tables was restored from a dump, and has yet to find its tables again by name.
	Restored bool
	// SystemID, Timeline and ClusterID are zero until the relay has first seen them.
	SystemID  string
	Timeline  int32
	ClusterID string
	// Eras keep ce_sequence rising through promotions and restores.
	Eras event.Eras
	KafkaNames

	Catalog
	// Tables has one record for a relay of one table. Selectors is empty then.
	Tables    []*TableRecord
	Selectors []Selector
	// Where is the relay's --where, or nil.
	Where              *sqltext.Condition
	Reconcile          ReconcileRequest
	Publication        string
	PublicationAdopted bool
	SlotAdopted        bool
	Routing            route.Settings
	ExactlyOnce        bool

	// UnorderedBackfill is set if the rows from before the first slot may be published without an order column.
	UnorderedBackfill bool
	// EarlierRouting and EarlierPayloadType are the basis of the entries that were written in format 1, if there are any.
	EarlierRouting     *route.Settings
	EarlierPayloadType uint32
	// DeletesSeen is set once a row has been found deleted by others than the relay.
	DeletesSeen bool
	Pruned      Pruned

	Progress     event.Progress
	ProgressedAt *time.Time
	// ErasedInSlot are the events that no reader of the slot may pass on.
	ErasedInSlot []ErasedEvent
	// Erasures rises each time that events are erased which a replay could send.
	Erasures int64
	// LastWrite is the WriteID of the latest ledger transaction.
	LastWrite int64
}

// Epoch returns the epoch of the positions that the stream gives today.
func (h *Head) Epoch() uint32 {
	return h.Progress.Next.Epoch
}

// Head reads the head. It returns nil if `init` has not made this relay.
func (s *Store) Head(ctx context.Context) (*Head, error) {
	if installed, err := s.installed(ctx); !installed {
		return nil, err
	}
	h := &Head{}
	next, spool := &h.Progress.Next, &h.Progress.Spool
	var lsns, indexes []int64
	var where string
	err := s.conn.QueryRow(ctx, `
		SELECT `+kafkaNamesSQL+`, `+restoredSQL+`,
		       relay_id, last_write, state, gap, gap_fix, handovers, requests, system_id, timeline, cluster_id, eras, selectors, row_filter, publication_mark, publication_owner,
		       publication, publication_adopted, slot_adopted, routing, exactly_once, deletes_seen, pruned_epoch, pruned_lsn, pruned_commit,
		       epoch, next_lsn, next_index, unsettled_lsns, unsettled_indexes, confirmable, progressed_at, unordered_backfill,
		       spool_next_lsn, spool_next_index, spool_reached, spool_events, spool_asked, `+erasedInSlotSQL+`, erasures, reconcile_asked, reconcile_done, reconcile_doubts, earlier_routing, coalesce(earlier_payload_type, 0)
		FROM cdcrelay.head WHERE slot = $1`, s.slot).Scan(
		&h.TransactionsID, &h.InheritsFrom, &h.Restored,
		&h.RelayID, &h.LastWrite, &h.State, &h.Gap, &h.GapFix, &h.Handovers, &h.Requests, &h.SystemID, &h.Timeline, &h.ClusterID, &h.Eras, &h.Selectors, &where, &h.PublicationMark, &h.PublicationOwner,
		&h.Publication, &h.PublicationAdopted, &h.SlotAdopted, &h.Routing, &h.ExactlyOnce, &h.DeletesSeen, &h.Pruned.Epoch, &h.Pruned.LSN, &h.Pruned.CommitTime,
		&next.Epoch, &next.LSN, &next.Index, &lsns, &indexes, &h.Progress.Confirmable, &h.ProgressedAt, &h.UnorderedBackfill,
		&spool.Next.LSN, &spool.Next.Index, &spool.Reached, &spool.Events, &h.Spool, &h.ErasedInSlot, &h.Erasures,
		&h.Reconcile.Asked, &h.Reconcile.Done, &h.Reconcile.Doubts, &h.EarlierRouting, &h.EarlierPayloadType)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the ledger's head: %w", err)
	}
	if h.Tables, err = s.tableRecords(ctx); err != nil || len(h.Tables) == 0 && !h.Several() {
		return nil, err // Without an error, a teardown has just removed the relay.
	}
	if !h.Several() {
		h.Table, h.TableOID = h.Tables[0].Name, h.Tables[0].OID
	}
	if where != "" {
		condition, err := sqltext.ParseCondition(where)
		if err != nil {
			return nil, fmt.Errorf("the row_filter in cdcrelay.head %w", err)
		}
		h.Where = &condition
	}
	spool.Next.Epoch = next.Epoch
	for i, lsn := range lsns {
		h.Progress.Unsettled = append(h.Progress.Unsettled, event.Position{Epoch: next.Epoch, LSN: event.LSN(lsn), Index: uint32(indexes[i])})
	}
	return h, nil
}

// Claim makes this Store the relay's only writer. It raises the generation, so no write of an earlier holder of the lock can commit.
func (s *Store) Claim(ctx context.Context) error {
	err := s.conn.QueryRow(ctx, "UPDATE cdcrelay.head SET generation = generation + 1, delay_for = '' WHERE slot = $1 RETURNING generation", s.slot).
		Scan(&s.generation)
	if err != nil {
		return fmt.Errorf("claiming the relay: %w", err)
	}
	return nil
}

// Signals reads the counters. That also shows that the connection is alive, and it fails with ErrSuperseded if the claim is stale.
func (s *Store) Signals(ctx context.Context) (signals Signals, err error) {
	err = s.conn.QueryRow(ctx, "SELECT handovers, requests, spool_asked FROM cdcrelay.head WHERE slot = $1 AND generation = $2", s.slot, s.generation).
		Scan(&signals.Handovers, &signals.Requests, &signals.Spool)
	if errors.Is(err, pgx.ErrNoRows) {
		return signals, ErrSuperseded
	}
	return signals, err
}

// SetServer records the first Postgres that the slot's positions belong to. After that, use FollowServer.
func (s *Store) SetServer(ctx context.Context, server replication.Identity) error {
	return s.updateHead(ctx, "system_id = $3, timeline = $4", server.SystemID, server.Timeline)
}

// SetCluster records the id of the Kafka cluster that the listed events were published to.
func (s *Store) SetCluster(ctx context.Context, id string) error {
	return s.updateHead(ctx, "cluster_id = $3", id)
}

// RecordStartup records the catalog and the settings that the relay is about to stream with. The settings and the column
// history are stored together, so that the history's latest names always say which columns the stored settings meant.
func (s *Store) RecordStartup(ctx context.Context, catalog Catalog, routing route.Settings, columns map[int64]TableColumns, exactlyOnce bool) error {
	return s.atomically(ctx, func() error {
		return cmp.Or(s.SetCatalog(ctx, catalog), s.updateHead(ctx, "routing = $3, exactly_once = $4", routing, exactlyOnce), s.setColumns(ctx, columns))
	})
}

// SetCatalog records a table and publication that have been found sound.
// A new owner hides any other change of the publication that was undone meanwhile, so it asks for a reconciliation.
func (s *Store) SetCatalog(ctx context.Context, c Catalog) error {
	var claimed bool
	err := s.conn.QueryRow(ctx, `
		WITH head AS (
			UPDATE cdcrelay.head SET publication_mark = $6, publication_owner = $7,
				reconcile_asked = reconcile_asked + (publication_owner <> $7 AND state = 'ready')::integer
			WHERE slot = $1 AND generation = $2 RETURNING selectors
		), one AS (
			UPDATE cdcrelay.tables SET table_schema = $3, table_name = $4, table_oid = $5 FROM head
			WHERE slot = $1 AND selectors = '[]' AND (table_schema, table_name, table_oid) <> ($3, $4, $5)
		)
		SELECT EXISTS (TABLE head)`, s.slot, s.generation, c.Table.Schema, c.Table.Name, c.TableOID, c.PublicationMark, c.PublicationOwner).Scan(&claimed)
	if err != nil {
		return fmt.Errorf("writing the ledger's head: %w", err)
	}
	if !claimed {
		return ErrSuperseded
	}
	return nil
}

func (s *Store) setProgress(ctx context.Context, progress event.Progress, newEvents int, writeID int64) error {
	// A position that came from the table is stored only if it is spooled, because the stream will not send that row.
	// Otherwise a reconciliation finds it again.
	spool := progress.Spool
	unsettled := columnsOf(slices.DeleteFunc(slices.Clone(progress.Unsettled), func(at event.Position) bool {
		return at.FromTable() && !at.Before(spool.Next)
	}))
	// Storing events in the spool does not count as progress.
	return s.updateHead(ctx, `epoch = $3, next_lsn = $4, next_index = $5, unsettled_lsns = $6, unsettled_indexes = $7,
		confirmable = $8, inserts_known = inserts_known + $9, spool_next_lsn = $10, spool_next_index = $11, spool_reached = $12, spool_events = $13,
		last_write = $14, progressed_at = CASE WHEN $13::bigint > 0 AND $9::bigint = 0 THEN progressed_at ELSE clock_timestamp() END`,
		progress.Next.Epoch, progress.Next.LSN, progress.Next.Index, unsettled.lsns, unsettled.indexes, progress.Confirmable, newEvents,
		spool.Next.LSN, spool.Next.Index, spool.Reached, spool.Events, writeID)
}

// positionColumns is a list of positions, as SQL takes it.
type positionColumns struct {
	epochs        []int32
	lsns, indexes []int64
}

// positionsSQL turns positionColumns, given as $2 to $4, into rows (epoch, lsn, index).
const positionsSQL = "SELECT e, '0/0'::pg_lsn + l, i FROM unnest($2::integer[], $3::bigint[], $4::bigint[]) p (e, l, i)"

func columnsOf(positions []event.Position) positionColumns {
	n := len(positions)
	c := positionColumns{epochs: make([]int32, n), lsns: make([]int64, n), indexes: make([]int64, n)}
	for i, position := range positions {
		c.epochs[i], c.lsns[i], c.indexes[i] = int32(position.Epoch), int64(position.LSN), int64(position.Index)
	}
	return c
}
