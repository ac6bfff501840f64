package store

import (
	"context"
	"fmt"
	"time"

	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// TableCounters are Postgres's statistics for one table. They count the rows of rolled-back transactions too.
type TableCounters struct {
	Inserts int64 `json:"inserts"`
	Updates int64 `json:"updates"`
	Deletes int64 `json:"deletes"`
	// Bound is the text of a range partition's upper bound, if that looks like a date.
	Bound string `json:"bound"`
}

// SequenceCounter counts inserts independently of the statistics: it also moves for those that are never reported.
type SequenceCounter struct {
	OID  uint32 `json:"oid"`
	Last int64  `json:"last"`
	// Drawn is how many numbers it has given out since its start.
	Drawn int64 `json:"drawn"`
}

// Counters are the statistics of the outbox's tables at one moment. They are stored as JSON.
type Counters struct {
	// StatsRun changes whenever the statistics start from zero again: after a crash, a promotion or a reset by hand.
	// It is empty if the server keeps none. Despite its stored name, it has nothing to do with event.Era.
	StatsRun string    `json:"era"`
	At       time.Time `json:"at"`
	// XID is no younger than any transaction that was open, or had yet to begin.
	XID string `json:"xid"`
	// Tables has those that hold rows, by OID.
	Tables map[uint32]TableCounters `json:"tables"`
	// Sequence is one that the outbox owns and that counts up by one, or nil if there is none that this role may read.
	// With several tables it is the sum of one for each.
	Sequence *SequenceCounter `json:"sequence"`
	// Unpublished counts the times that a table has left any publication of this database, as a dropped one does.
	Unpublished int64 `json:"unpublished"`
	// Tally is the head's at the same moment.
	Tally Tally `json:"tally"`

	// Erased is how many of the deletes are those of `erase`. It is kept only while the stored counters are of an earlier StatsRun.
	Erased int64 `json:"-"`
}

// Total sums the counters of all the tables.
func (c *Counters) Total() (total TableCounters) {
	for _, table := range c.Tables {
		total.Inserts += table.Inserts
		total.Updates += table.Updates
		total.Deletes += table.Deletes
	}
	return total
}

// Continues reports whether every count in the earlier counters is still part of these. It is false if those are nil.
func (c *Counters) Continues(earlier *Counters) bool {
	if earlier == nil || c.StatsRun == "" || c.StatsRun != earlier.StatsRun {
		return false
	}
	for oid, then := range earlier.Tables {
		// One table's counters can be reset by themselves.
		if now, stays := c.Tables[oid]; !stays || now.Inserts < then.Inserts || now.Deletes < then.Deletes {
			return false
		}
	}
	return true
}

// Uncounted is how much further the sequence has moved since the earlier counters than the statistics' inserts have.
// It is 0 if they do not have the same sequence.
func (c *Counters) Uncounted(earlier *Counters) int64 {
	if !c.hasSequenceOf(earlier) {
		return 0
	}
	return c.SequenceMoved(earlier) - (c.Total().Inserts - earlier.Total().Inserts)
}

// SequenceMoved is how far the sequence has moved since the earlier counters, or 0 if they do not have the same one.
func (c *Counters) SequenceMoved(earlier *Counters) int64 {
	if !c.hasSequenceOf(earlier) {
		return 0
	}
	return c.Sequence.Last - earlier.Sequence.Last
}

func (c *Counters) hasSequenceOf(other *Counters) bool {
	return c.Sequence != nil && other.Sequence != nil && c.Sequence.OID == other.Sequence.OID
}

// Tally is how much of the counters the relay can account for.
type Tally struct {
	// InsertsKnown rises with each event that is listed, and DeletesKnown with each row that retention deletes.
	// Both also rise to the counters whenever nothing has been missed, so a counter above them tells of a later write.
	InsertsKnown int64 `json:"inserts_known"`
	DeletesKnown int64 `json:"deletes_known"`
	// DeletesMatched rises with each line that leaves the ledger because its row was deleted. It leaves out
	// what others deleted from the entries up to the head's tally_seq, whose rows may have gone uncounted.
	DeletesMatched int64 `json:"deletes_matched"`
}

// statsRunSQL computes Counters.StatsRun.
const statsRunSQL = `CASE WHEN current_setting('track_counts')::boolean THEN concat_ws('/', left(pg_walfile_name(pg_current_wal_lsn()), 8),
    (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver),
    (SELECT extract(epoch FROM pg_stat_get_db_stat_reset_time(oid)) FROM pg_database WHERE datname = current_database())) END`

// CountersSQL computes Counters, without the Tally, for the tables whose OIDs a query gives.
// It takes no lock on the tables.
func CountersSQL(oidsQuery string) string {
	return `(SELECT jsonb_build_object(
  'era', ` + statsRunSQL + `,
  'at', clock_timestamp(), 'xid', pg_snapshot_xmin(pg_current_snapshot())::xid::text,
  'unpublished', pg_stat_get_tuples_deleted('pg_publication_rel'::regclass),
  'sequence', (SELECT jsonb_build_object('oid', sum(seqrelid::bigint) % 4294967296, 'last', sum(last), 'drawn', sum(last - seqstart + 1))
    FROM (SELECT DISTINCT ON (coalesce(pg_partition_root(refobjid), refobjid)) seqrelid, seqstart
      FROM pg_sequence JOIN pg_depend ON (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)
      WHERE refobjid IN (` + oidsQuery + `) AND seqincrement = 1 AND seqcache = 1 AND has_sequence_privilege(seqrelid, 'SELECT, USAGE')
      ORDER BY coalesce(pg_partition_root(refobjid), refobjid), seqrelid) owned,
      coalesce(pg_sequence_last_value(seqrelid), seqstart - 1) last HAVING count(*) > 0),
  'tables', coalesce(jsonb_object_agg(oid, jsonb_build_object(
    'inserts', pg_stat_get_tuples_inserted(oid), 'updates', pg_stat_get_tuples_updated(oid), 'deletes', pg_stat_get_tuples_deleted(oid),
    'bound', substring(pg_get_expr(relpartbound, 0) FROM ' TO [(]''([0-9]{4}-[^'']*)''[)]$'))), '{}'))
  FROM pg_class WHERE relkind = 'r' AND oid IN (` + oidsQuery + `))`
}

// startCountingSQL gives a new head its first counters. All that they count so far is from before the relay.
func startCountingSQL(slot string) string {
	slot = sqltext.Literal(slot)
	return fmt.Sprintf(`UPDATE cdcrelay.head h SET inserts_known = inserts, deletes_known = deletes, deletes_matched = deletes,
  counters = reading || jsonb_build_object('tally', jsonb_build_object('inserts_known', inserts, 'deletes_known', deletes, 'deletes_matched', deletes))
FROM (SELECT %[2]s OFFSET 0) now (reading),
  LATERAL (SELECT coalesce(sum((value -> 'inserts')::bigint), 0), coalesce(sum((value -> 'deletes')::bigint), 0) FROM jsonb_each(reading -> 'tables')) total (inserts, deletes)
WHERE slot = %[1]s;`, slot, CountersSQL(familiesSQL(slot)))
}

// familiesSQL is a query for the OIDs of a relay's tables and of their partitions.
func familiesSQL(slot string) string {
	return "SELECT family.oid FROM cdcrelay.tables t, LATERAL (" + replication.FamilySQL("t.table_oid") + ") family WHERE t.slot = " + slot
}

// ReadCounters reads the statistics of these tables. Call it outside a transaction, within which Postgres caches them.
func (s *Store) ReadCounters(ctx context.Context, tables []uint32) (Counters, error) {
	var c Counters
	var tally Tally
	var erased int64
	err := s.conn.QueryRow(ctx, "SELECT "+CountersSQL("SELECT unnest($2::oid[])")+", inserts_known, deletes_known, deletes_matched, "+
		erasedRowsSQL+" FROM cdcrelay.head WHERE slot = $1",
		s.slot, tables).Scan(&c, &tally.InsertsKnown, &tally.DeletesKnown, &tally.DeletesMatched, &erased)
	if err != nil {
		return c, fmt.Errorf("reading the outbox's statistics: %w", err)
	}
	c.Tally, c.Erased = tally, erased
	return c, nil
}

// StoredCounters are the latest at which nothing had been missed, or nil if there are none.
func (s *Store) StoredCounters(ctx context.Context) (counters *Counters, err error) {
	err = s.conn.QueryRow(ctx, "SELECT counters FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&counters)
	return counters, err
}

// SetCounters stores counters, once every event that had committed when they were read is listed.
// If restart is set, the tally starts again from them, because they do not continue the stored ones.
func (s *Store) SetCounters(ctx context.Context, c Counters, restart bool) error {
	// The tally has gone on rising since the counters were read, so it is moved by differences.
	total := c.Total()
	unknownDeletes, unmatchedDeletes := max(0, total.Deletes-c.Tally.DeletesKnown), int64(0)
	if restart {
		unknownDeletes, unmatchedDeletes = total.Deletes-c.Tally.DeletesKnown, total.Deletes-c.Tally.DeletesMatched
	}
	c.Tally.DeletesMatched += unmatchedDeletes
	return s.updateHead(ctx, `counters = $3, erased_rows = NULL, inserts_known = CASE WHEN $4 THEN $5 ELSE greatest(inserts_known, $5) END,
		deletes_known = deletes_known + $6, deletes_matched = deletes_matched + $7, tally_seq = CASE WHEN $4 THEN `+lastSeqSQL+` ELSE tally_seq END`,
		c, restart, total.Inserts, unknownDeletes, unmatchedDeletes)
}

const lastSeqSQL = "(SELECT coalesce(max(seq), 0) FROM cdcrelay.ledger WHERE slot = $1)"

// Baseline is the outbox at a moment up to which every row has been accounted for.
type Baseline struct {
	// Marks has those of the tables that have changed, by the record's number.
	Marks    map[int64]Marks
	Counters Counters
	// RestartTally is for SetCounters. StorageChanged is set if rows may have left the outbox without a DELETE.
	RestartTally, StorageChanged bool
	// Gone, if it is known, is the number of events in the whole ledger that have no row. With it, a tally
	// that starts again can go on matching the deletes of older rows.
	Gone *int64
}

// SetBaseline records it. Call it within a transaction.
func (s *Store) SetBaseline(ctx context.Context, b Baseline) error {
	if err := s.SetCounters(ctx, b.Counters, b.RestartTally); err != nil {
		return err
	}
	if b.Gone != nil {
		err := s.updateHead(ctx, `tally_seq = 0, deletes_matched = deletes_matched - $3,
			counters = jsonb_set(counters, '{tally,deletes_matched}', to_jsonb((counters #> '{tally,deletes_matched}')::bigint - $3))`, *b.Gone)
		if err != nil {
			return err
		}
	}
	if err := s.setMarks(ctx, b.Marks); err != nil {
		return fmt.Errorf("recording the relay's tables: %w", err)
	}
	// Rows from the table were listed without the stream, so the inserts are counted afresh.
	return s.updateHead(ctx, "inserts_known = $3, storage_seq = CASE WHEN $4 THEN "+lastSeqSQL+" ELSE storage_seq END", b.Counters.Total().Inserts, b.StorageChanged)
}

// Deletions is what the ledger shows of rows that others than the relay have deleted.
type Deletions struct {
	// Gone counts the events that are listed or parked, and have no row. Counted are those of them whose rows can only
	// have gone by a DELETE that the tally has yet to match, and Old are the deleted ones that are over an hour old.
	Gone, Counted, Old int64
	// Recent counts the gone ones that were committed after the stored counters were read.
	Recent int64
	// Latest are the commit times of the two latest events whose rows were deleted, the latest first.
	// They leave out rows that may have gone with a partition or by TRUNCATE.
	Latest []time.Time
	// Newest is the commit time of the newest event, or nil if there has been none. NewestGone is set if its row is gone, by any means.
	Newest     *time.Time
	NewestGone bool
}

// Deletions compares the newest entries of the ledger with the outbox, or all of them if entries is nil.
func (v *Snapshot) Deletions(ctx context.Context, entries *int) (d Deletions, err error) {
	err = v.tx.QueryRow(ctx, fmt.Sprintf(`
		WITH head AS (SELECT * FROM cdcrelay.head WHERE slot = $1), gone AS MATERIALIZED (
			SELECT committed, seq FROM (
				SELECT unnest(ids), unnest(commit_times), seq FROM (SELECT * FROM cdcrelay.ledger WHERE slot = $1 ORDER BY seq DESC LIMIT $2) entry
				UNION ALL SELECT event_id, committed_at, NULL FROM cdcrelay.dead_letters WHERE slot = $1
			) line (id, committed, seq) WHERE id <> '' AND NOT EXISTS (SELECT FROM %s WHERE o.id = line.id)
		), newest (committed) AS (
			SELECT greatest((SELECT pruned_commit FROM head), max(max_commit), max(holes_max_commit),
				(SELECT max(max_commit) FROM cdcrelay.retired WHERE slot = $1 AND gone_at IS NULL),
				(SELECT max(committed_at) FROM cdcrelay.dead_letters WHERE slot = $1)) FROM cdcrelay.ledger WHERE slot = $1
		)
		SELECT (SELECT count(*) FROM gone), (SELECT count(*) FROM gone WHERE seq IS NULL OR seq > tally_seq),
		       (SELECT count(*) FROM gone WHERE seq > storage_seq AND committed < now() - interval '1 hour'),
		       (SELECT count(*) FROM gone WHERE committed > (counters ->> 'at')::timestamptz),
		       ARRAY(SELECT committed FROM gone WHERE committed IS NOT NULL AND (seq IS NULL OR seq > storage_seq)
		               AND committed <> ALL (deleted_commits) UNION ALL SELECT unnest(deleted_commits) ORDER BY 1 DESC LIMIT 2),
		       newest.committed, coalesce(greatest((SELECT max(committed) FROM gone), deleted_commits[1]) >= newest.committed, false)
		FROM head, newest`, v.tables.everyRowSQL()), v.slot, entries).Scan(&d.Gone, &d.Counted, &d.Old, &d.Recent, &d.Latest, &d.Newest, &d.NewestGone)
	if err != nil {
		return d, fmt.Errorf("looking for rows that were deleted from %s: %w", v.tables, err)
	}
	return d, nil
}

// HasPages reports whether any of the outbox's tables takes up room, which shows that it has held a row.
func (v *Snapshot) HasPages(ctx context.Context) (found bool, err error) {
	err = v.tx.QueryRow(ctx, "SELECT coalesce(sum(pg_relation_size(oid)), 0) > 0 FROM unnest($1::text[]) name, LATERAL ("+replication.FamilySQL("to_regclass(name)")+") family",
		v.tables.names()).Scan(&found)
	return found, err
}
