package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/replication"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrTableReplaced means that the outbox's name belongs to another table than the one whose rows the ledger lists.
	ErrTableReplaced = errors.New("the outbox has been replaced")
	// ErrReconciling means that rows have yet to be compared with the ledger, which must keep its lines until then.
	ErrReconciling = errors.New("the outbox is being reconciled with the ledger")
)

// Pruning is the result of pruning one entry.
type Pruning struct {
	// Removed lines left the ledger. Kept ones stay, because their rows do or may.
	Removed, Kept int
	// Changed counts the kept rows that no longer hold what was published.
	Changed int
	// Refusal is why the rows could not be deleted together, or "".
	Refusal string
}

// Expire deletes the entry's rows, and removes the lines of all rows that are gone, in one transaction.
func (p *Pruner) Expire(ctx context.Context, info EntryInfo) (result Pruning, err error) {
	err = p.onEntry(ctx, info, func(entry *entry) error {
		deletion, err := p.deleteRows(ctx, entry)
		if err != nil {
			return err
		}
		// The evidence about others' deletes subtracts these, so Postgres should count them at once and not seconds later.
		if replication.MajorVersion(p.conn.PgConn()) >= 15 {
			if _, err := p.conn.Exec(ctx, "SELECT pg_stat_force_next_flush()"); err != nil {
				return err
			}
		}
		uncertain := entry.ids()
		// A row that DELETE returns is gone, unless a rule replaced the statement. Looking for it again would be expensive.
		if deletion.refusal == "" {
			uncertain = slices.DeleteFunc(uncertain, func(id string) bool { return deletion.tried[id] && !p.tables[p.labelOf(id)].hasRules })
		}
		present, err := p.present(ctx, uncertain)
		if err != nil {
			return err
		}
		result, err = p.pruneEntry(ctx, entry, deletion.tried, present)
		result.Refusal, result.Changed = deletion.refusal, deletion.changed
		return err
	})
	return result, err
}

// Forget removes the lines whose rows somebody else has deleted.
func (p *Pruner) Forget(ctx context.Context, info EntryInfo) (result Pruning, err error) {
	err = p.onEntry(ctx, info, func(entry *entry) error {
		present, err := p.present(ctx, entry.ids())
		if err == nil {
			result, err = p.pruneEntry(ctx, entry, nil, present)
		}
		return err
	})
	return result, err
}

// sampledTables is the most tables that one sample reads. Each costs a query, and the tables of one relay are mostly used alike.
const sampledTables = 2

// Sample looks for a run of up to n of a visible entry's rows, from a random place. It counts those that are gone, and
// those of them that somebody has deleted from a table that is still there.
func (p *Pruner) Sample(ctx context.Context, entry EntryInfo, n int) (gone, deleted int, err error) {
	err = p.atomically(ctx, func() error {
		var run, ids []string
		err := p.conn.QueryRow(ctx, `
			SELECT array_remove(ids[first:first + $3 - 1], '') FROM cdcrelay.ledger,
			LATERAL (SELECT 1 + $3 * floor(random() * ceil(cardinality(ids) / $3::integer::float8))::integer OFFSET 0) run (first)
			WHERE slot = $1 AND seq = $2`, p.slot, entry.Seq, n).Scan(&run)
		if err != nil {
			return err
		}
		groups := p.byTable(run)
		rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
		groups = groups[:min(len(groups), sampledTables)]
		for _, table := range groups {
			ids = append(ids, table.ids...)
		}
		if err := p.lock(ctx, groups); err != nil {
			return err
		}
		present, err := p.present(ctx, ids)
		deleted = len(slices.DeleteFunc(ids, func(id string) bool { return present[id] }))
		gone = deleted + len(slices.DeleteFunc(run, func(id string) bool { return !p.dropped[p.labelOf(id)] }))
		if err != nil || gone == 0 {
			return err
		}
		return p.checkReconciled(ctx, groups)
	})
	return gone, deleted, err
}

// NoteDeletes records that others have deleted this many of the entry's rows, whose lines stay for now.
func (s *Store) NoteDeletes(ctx context.Context, entry EntryInfo, rows int) error {
	var committed time.Time
	if err := s.conn.QueryRow(ctx, "SELECT min_commit FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2", s.slot, entry.Seq).Scan(&committed); err != nil {
		return err
	}
	return s.updateHead(ctx, noteDeletesSQL, entry.Seq, slices.Repeat([]time.Time{committed}, min(rows, 2)))
}

// noteDeletesSQL records that others have deleted rows of the entry $3, whose events were committed at the times $4.
// Rows from before a change of storage do not count: they may have gone with a partition, or by TRUNCATE.
const noteDeletesSQL = `deletes_seen = deletes_seen OR $3 > storage_seq AND cardinality($4::timestamptz[]) > 0,
	deleted_commits = ARRAY(SELECT unnest(deleted_commits) UNION ALL
		SELECT t FROM unnest($4::timestamptz[]) t WHERE $3 > storage_seq AND t <> ALL (deleted_commits) ORDER BY 1 DESC LIMIT 2)`

// onEntry runs work on an entry in a transaction that has locked its tables.
func (p *Pruner) onEntry(ctx context.Context, info EntryInfo, work func(*entry) error) error {
	return p.atomically(ctx, func() error {
		entry, err := p.readEntry(ctx, info)
		if err != nil {
			return err
		}
		if err := p.lock(ctx, p.byTable(entry.ids())); err != nil {
			return err
		}
		return work(entry)
	})
}

// lock makes the open transaction one that gives way to services' locks, and checks that pruning these tables is safe.
func (p *Pruner) lock(ctx context.Context, groups []tableIDs) error {
	// The planner may take a whole entry for a large part of the table, and read all of it.
	_, err := p.conn.Exec(ctx, fmt.Sprintf(`SET LOCAL lock_timeout = '10ms'; SET LOCAL statement_timeout = '1min';
		SET LOCAL enable_seqscan = %t; SET LOCAL jit = off; SET CONSTRAINTS ALL IMMEDIATE; %s`, p.Unindexed != nil, tablesOf(groups).lockSQL("ACCESS SHARE")))
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && (answer.Code == pgerrcode.UndefinedTable || answer.Code == pgerrcode.InvalidSchemaName) {
		return ErrTableReplaced
	}
	if err != nil {
		return err
	}
	return p.checkReconciled(ctx, groups)
}

// reconciledSQL holds for the table t of the head h if it has not changed since its rows were last accounted for.
var reconciledSQL = `(SELECT t.table_marks @> marks AND t.table_marks <@ marks AND h.reconcile_asked = h.reconcile_done
	FROM (SELECT ` + replication.FamilyMarksSQL("t.table_oid") + ` OFFSET 0) now (marks))`

// checkReconciled keeps the ledger whole for a reconciliation, which takes a row without a line for one that was never
// published. The rows of a detached partition look deleted, and a concurrent detach does not wait for our lock.
// So this is called again after rows have been found gone.
func (p *Pruner) checkReconciled(ctx context.Context, groups []tableIDs) error {
	n := len(groups)
	oids, idColumns, idTypes := make([]uint32, n), make([]string, n), make([]uint32, n)
	for i, table := range groups {
		oids[i], idColumns[i], idTypes[i] = table.OID, table.IDColumn, table.idType
	}
	var same, reconciled bool
	var hasRules []bool
	// A change of the id's type since the Pruner was made would have it look for the wrong ids. The next Pruner has the new type.
	// A table that has joined may hold copies of a dropped one's rows, which only the dropped one's lines can tell.
	err := p.conn.QueryRow(ctx, `
		SELECT coalesce(bool_and((t.table_oid = c.oid) IS TRUE), true),
		       coalesce(bool_and(`+reconciledSQL+` AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = id_column AND atttypid = id_type_oid)), true)
		       AND NOT ($6 AND EXISTS (SELECT FROM cdcrelay.tables WHERE slot = $1 AND until_lsn IS NULL AND table_marks = '{}' AND label ~ '~[0-9]+$')),
		       coalesce(array_agg(coalesce(relhasrules, false) ORDER BY place), '{}')
		FROM unnest($2::text[], $3::oid[], $4::text[], $5::oid[]) WITH ORDINALITY given (name, oid, id_column, id_type_oid, place)
		JOIN cdcrelay.head h ON h.slot = $1 LEFT JOIN pg_class c ON c.oid = to_regclass(name)
		LEFT JOIN cdcrelay.tables t ON t.slot = $1 AND t.table_oid = given.oid AND until_lsn IS NULL`,
		p.slot, tablesOf(groups).names(), oids, idColumns, idTypes, len(p.dropped) > 0).Scan(&same, &reconciled, &hasRules)
	switch {
	case err != nil:
		return err
	case !same:
		return ErrTableReplaced
	case !reconciled:
		return ErrReconciling
	}
	for i, table := range groups {
		table.hasRules = hasRules[i]
	}
	return nil
}

// pruneEntry removes the lines whose rows are gone. It keeps those whose rows are present, or may only be invisible so far.
func (p *Pruner) pruneEntry(ctx context.Context, entry *entry, deleted, present map[string]bool) (result Pruning, err error) {
	var (
		staying         []int32
		byRelay, others leaving
		othersCommits   []time.Time
	)
	for i, line := range entry.lines {
		switch {
		case line.ID == "":
			staying = append(staying, int32(i+1))
		case present[line.ID], !deleted[line.ID] && !entry.Visible:
			staying = append(staying, int32(i+1))
			result.Kept++
		case deleted[line.ID]:
			byRelay.add(line, i+1)
		default:
			others.add(line, i+1)
			if !p.dropped[p.labelOf(line.ID)] {
				othersCommits = append(othersCommits, line.CommitTime)
			}
		}
	}
	if result.Removed = len(entry.lines) - len(staying); result.Removed == 0 {
		return result, nil
	}
	if others.count > 0 {
		if err := p.checkReconciled(ctx, p.byTable(entry.ids())); err != nil {
			return result, err
		}
	}
	pruned, err := p.removeLines(ctx, entry, staying, byRelay, others)
	if err != nil {
		return result, fmt.Errorf("pruning the ledger: %w", err)
	}
	deletedByOthers := len(othersCommits)
	if entry.Outcome != event.Published {
		othersCommits = nil
	}
	slices.SortFunc(othersCommits, func(a, b time.Time) int { return b.Compare(a) })
	// The head is written last, because delivery writes it too and would wait for its row lock.
	return result, p.updateHead(ctx, noteDeletesSQL+", "+notePrunedSQL(5)+`,
		deletes_known = deletes_known + $8, deletes_matched = deletes_matched + $8 + CASE WHEN $3 > tally_seq THEN $9 ELSE 0 END`,
		entry.Seq, append([]time.Time{}, othersCommits[:min(len(othersCommits), 2)]...),
		pruned.Epoch, pruned.LSN, pruned.CommitTime, byRelay.count, deletedByOthers)
}

// leaving are lines that are about to leave an entry.
type leaving struct {
	extent
	// places count from 1.
	places []int32
}

func (l *leaving) add(line Line, place int) {
	l.extent.add(extentOf(line))
	l.places = append(l.places, int32(place))
}

// removeLines moves the leaving lines to cdcrelay.retired, and returns how far that has pruned what can be replayed.
// Events that the archive has can still be replayed, so they are counted only when their block expires.
func (p *Pruner) removeLines(ctx context.Context, entry *entry, staying []int32, byRelay, others leaving) (_ Pruned, err error) {
	if _, err := p.conn.Exec(ctx, "SET LOCAL lock_timeout = '2s'"); err != nil {
		return Pruned{}, err
	}
	for _, lines := range []*leaving{&byRelay, &others} {
		if lines.count == 0 {
			continue
		}
		archived, err := p.retireLines(ctx, entry, lines.places, lines == &byRelay)
		if err != nil {
			return Pruned{}, err
		}
		if archived {
			lines.extent = extent{}
		}
	}
	if len(staying) > 0 {
		err = p.shortenEntry(ctx, entry.Seq, staying)
	} else {
		others.extent.add(entry.holes)
		_, err = p.conn.Exec(ctx, "DELETE FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2", p.slot, entry.Seq)
	}
	if err != nil || entry.Outcome != event.Published {
		return Pruned{}, err
	}
	return p.countGone(ctx, entry.Seq, entry.epoch, byRelay.extent, others.extent)
}
