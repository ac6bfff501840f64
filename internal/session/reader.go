package session

import (
	"context"
	"slices"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// OpenReader streams the inserts into the head's tables, and into any others that are given, from where the head stands.
// It takes over the connection. ctx must last as long as the reading does.
func OpenReader(ctx context.Context, cfg config.Config, server *replication.Conn, head *store.Head, others ...decode.Table) (*pipeline.Reader, error) {
	tables := make([]decode.Table, 0, len(head.Tables)+len(others))
	for _, record := range head.Tables {
		tables = append(tables, periodOf(record))
	}
	var joiner decode.Joiner
	if head.Several() {
		joiner = &selectorJoiner{selectors: head.Selectors, record: func(oid uint32, name sqltext.TableName, at event.Position) (joined store.TableRecord, err error) {
			ctx, cancel := context.WithTimeout(ctx, StatementLimit)
			defer cancel()
			err = database.WithStore(ctx, cfg, func(ledger *store.Store) (err error) {
				joined, err = ledger.JoinTable(ctx, oid, name, at)
				return err
			})
			return joined, err
		}}
	}
	starting, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	return pipeline.OpenReader(starting, server, cfg.Slot, head, append(tables, others...), joiner)
}

func periodOf(record *store.TableRecord) decode.Table {
	return decode.Table{OID: record.OID, Label: record.Label, From: record.From, Until: record.Until}
}

// selectorJoiner takes a table in when the stream shows an insert under a name that matched --table at the time.
type selectorJoiner struct {
	selectors []store.Selector
	record    func(oid uint32, name sqltext.TableName, at event.Position) (store.TableRecord, error)
}

func (j *selectorJoiner) MayMatch(name sqltext.TableName) bool {
	return slices.ContainsFunc(j.selectors, func(selector store.Selector) bool { return selector.Tables.Matches(name) })
}

func (j *selectorJoiner) Join(oid uint32, name sqltext.TableName, at event.Position) (*decode.Table, error) {
	matches := false
	for _, selector := range j.selectors {
		if !at.Before(selector.From) {
			matches = selector.Tables.Matches(name)
		}
	}
	if !matches {
		return nil, nil
	}
	joined, err := j.record(oid, name, at)
	if err != nil {
		return nil, err
	}
	return new(periodOf(&joined)), nil
}
