package preflight

import (
	"cmp"
	"context"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// Soundness answers "is this relay sound?". Each error is nil, or says why that part is not, or could not be read.
// An error of the kind problem.Gap means that events may have been missed.
type Soundness struct {
	State, Server, Slot, Catalog error
	// Current is the table and the publication as they are now, if they were found sound.
	Current store.Catalog
}

// Err returns the first thing that is wrong, or nil for a sound relay.
func (s Soundness) Err() error {
	return cmp.Or(s.State, s.Server, s.Slot, s.Catalog)
}

// Check finds out whether the stream can go on from the head without having missed an event. It needs an Outbox from Open.
// A caller without a replication connection passes a nil server, and that part is then left out.
func (o *Outbox) Check(ctx context.Context, db replication.Querier, server *replication.Conn) Soundness {
	s := o.CheckPosition(server)
	// The OIDs in the head mean nothing in another cluster's catalog.
	if s.Server == nil {
		s.Current, s.Catalog = o.CheckCatalog(ctx, db)
	}
	return s
}

// CheckPosition is Check without the table and the publication. It runs no query, and an Outbox from Read is enough.
func (o *Outbox) CheckPosition(server *replication.Conn) Soundness {
	s := Soundness{State: o.CheckState(), Slot: o.CheckSlot(o.SlotName, o.Slot)}
	if server != nil {
		s.Server = o.CheckServer(server)
	}
	return s
}

// CheckState refuses a head that says that its slot cannot be trusted.
func (o *Outbox) CheckState() error {
	switch o.Head.State {
	case store.StateNew:
		return replication.GapProblem("the rows from before the relay's slot have not been published yet")
	case store.StateAdopting:
		return problem.New(problem.Gap, "the adoption of the slot has begun and not finished").WithFix("run `cdcrelay init` with the relay's settings")
	case store.StateGap:
		gap := replication.GapProblem("events may have been missed: %s", o.Head.Gap)
		if o.Head.GapFix != "" {
			gap.Fix = o.Head.GapFix
		}
		return gap
	case store.StateRecovering:
		return replication.GapProblem("a recovery has begun and not finished")
	case store.StateReleased:
		return replication.GapProblem("the slot was dropped by `cdcrelay release`")
	case store.StateReady:
	}
	return nil
}

// CheckServer refuses another Postgres cluster than the head's, in which the head's LSNs and OIDs mean nothing. Connect to
// the server after reading the head. Otherwise a running relay may have moved the head past the WAL end that the
// connection saw.
func (o *Outbox) CheckServer(server *replication.Conn) error {
	if known := o.Head.SystemID; known != "" && known != server.SystemID {
		return replication.GapProblem("the database has moved to another Postgres cluster, by a restore or an upgrade (system id %s, not %s)",
			server.SystemID, known)
	}
	if o.Head.Restored {
		return replication.GapProblem("the database has been restored from a dump")
	}
	if confirmable := o.Head.Progress.Resume(); confirmable > server.Flushed {
		return replication.GapProblem("the server's WAL ends at %s, below the ledger's %s: the database was restored", server.Flushed, confirmable)
	}
	return nil
}

// CheckSlot refuses a slot, nil if there is none, that cannot give everything from where the ledger ends.
func (o *Outbox) CheckSlot(name string, slot *replication.Slot) error {
	if err := slot.CheckOwnership(); err != nil {
		return err
	}
	switch confirmable := o.Head.Progress.Resume(); {
	case slot == nil:
		return replication.GapProblem("the slot %s is missing: it was dropped, or left behind by a failover", name)
	case slot.LostBy == "idle_timeout":
		lost := replication.GapProblem("Postgres has invalidated the slot %s, because nothing read it for longer than idle_replication_slot_timeout", name)
		return lost.WithFix("so that it does not happen again: %s Then %s", sqltext.SetAndReload("idle_replication_slot_timeout", "0"), lost.Fix)
	case slot.Lost && slot.LostBy != "" && slot.LostBy != "wal_removed":
		return replication.GapProblem("Postgres has invalidated the slot %s, with the reason %s "+
			"(while the server was a standby, it needed hot_standby_feedback, and wal_level = logical on its primary)", name, slot.LostBy)
	case slot.Lost:
		return replication.GapProblem("Postgres has invalidated the slot %s, and the WAL that it held is gone (see max_slot_wal_keep_size)", name)
	case slot.Confirmed > confirmable && o.Head.SlotAdopted:
		return problem.New(problem.Gap, "the adopted slot %s is at %s, past the ledger's %s", name, slot.Confirmed, confirmable).
			WithFix("if its earlier reader has run again, stop that, then run `cdcrelay teardown --force` and `cdcrelay init`; " +
				"otherwise run `cdcrelay recover`, which publishes every row that this relay has not")
	case slot.Confirmed > confirmable:
		return replication.GapProblem("the slot %s is at %s, past the ledger's %s: it was made anew, or moved by something else",
			name, slot.Confirmed, confirmable)
	}
	return nil
}

// CheckCatalog refuses a table or publication that could have let an insert bypass the stream since the
// head was written, and can go on doing so. Otherwise it returns them as they are now.
// Changes of storage and of partitions are no reason to refuse: see Changes.
func (o *Outbox) CheckCatalog(ctx context.Context, db replication.Querier) (store.Catalog, error) {
	if o.Replaced() {
		return store.Catalog{}, replication.GapProblem("the table %s has been replaced by another of the same name", o.Name())
	}
	if unfit := o.CheckStreamable(); unfit != nil {
		return store.Catalog{}, problem.New(problem.Gap, "%s", unfit.Cause).WithFix("%s then run `cdcrelay recover`", unfit.Fix)
	}
	publication, err := o.InspectPublication(ctx, db)
	if err != nil {
		return store.Catalog{}, err
	}
	if err := o.checkPublication(publication); err != nil {
		return store.Catalog{}, err
	}
	return o.CatalogWith(publication), nil
}

// CheckStreamable refuses a relay's only table if the stream could miss its rows. One of several is among the Waiting then.
func (o *Outbox) CheckStreamable() *problem.Error {
	if o.Head.Several() {
		return nil
	}
	return o.Tables[0].CheckStreamable()
}

// InspectPublication reads what the publication does with a relay's only table, or the publication alone for a relay of
// several. It returns nil if there is none.
func (o *Outbox) InspectPublication(ctx context.Context, db replication.Querier) (*replication.Publication, error) {
	if o.Head.Several() {
		return replication.InspectPublicationAlone(ctx, db, o.Head.Publication)
	}
	byTable, err := replication.InspectPublication(ctx, db, o.Head.Publication, o.Head.Where != nil, o.Tables[0].OID)
	return byTable[o.Tables[0].OID], err
}

func (o *Outbox) checkPublication(publication *replication.Publication) error {
	name := sqltext.Identifier(o.Head.Publication)
	switch {
	case publication == nil:
		return replication.GapProblem("the publication %s is missing", name)
	case publication.Defect != "":
		return replication.GapProblem("the publication %s %s, so inserts into %s can be lost", name, publication.Defect, o.Name())
	case publication.Fingerprint != o.Head.PublicationMark && !o.onlyOwnerChanged(publication):
		return replication.GapProblem("the publication %s was altered or made anew, and may have left out inserts meanwhile", name)
	}
	return nil
}

// onlyOwnerChanged reports whether a new owner explains the new fingerprint, whose last part is the version of the catalog row.
func (o *Outbox) onlyOwnerChanged(publication *replication.Publication) bool {

	return publication.Owner != o.Head.PublicationOwner && strings.HasPrefix(o.Head.PublicationMark, publication.Membership())
}

// PublicationUnaltered reports whether the publication has kept its identity and its options, whatever its tables.
func (o *Outbox) PublicationUnaltered(ctx context.Context, db replication.Querier) (bool, error) {
	publication, err := o.InspectPublication(ctx, db)
	if publication == nil {
		return false, err
	}
	then, now := strings.Split(o.Head.PublicationMark, "/"), strings.Split(publication.Fingerprint, "/")
	return then[0] == now[0] && then[len(then)-1] == now[len(now)-1], nil
}

// CatalogWith describes the table and this publication for the head.
func (o *Outbox) CatalogWith(publication *replication.Publication) store.Catalog {
	catalog := store.Catalog{PublicationMark: publication.Fingerprint, PublicationOwner: publication.Owner}
	if !o.Head.Several() {
		catalog.Table, catalog.TableOID = o.Tables[0].Name, o.Tables[0].OID
	}
	return catalog
}
