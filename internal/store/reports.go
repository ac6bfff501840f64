package store

import (
	"context"
	"slices"
	"time"

	"cdcrelay/internal/poll"
	"cdcrelay/replication"
)

// This file waits for the statistics of other sessions, which reach the counters late.

const (
	// reportLimit is a little over the ten seconds after which an idle session reports its statistics.
	reportLimit = 11 * time.Second
	// reportLimit14 only lets the statistics collector catch up: an idle session of Postgres 14 never reports.
	reportLimit14 = 1500 * time.Millisecond
	collectorLag  = 600 * time.Millisecond
)

// CountersLag is true of Postgres 14, where an idle session never reports.
func (s *Store) CountersLag() bool {
	return replication.MajorVersion(s.conn.PgConn()) < 15
}

// AwaitReports reports whether the counters now include all that had been done before a moment.
func (s *Store) AwaitReports(ctx context.Context, moment time.Time) (reported bool, err error) {
	limit, isOld := reportLimit, s.CountersLag()
	if isOld {
		limit = reportLimit14
		defer time.Sleep(collectorLag)
	}
	// A busy session reports this often, so only a transaction that is open by then can keep it from doing so.
	const reportInterval = 1100 * time.Millisecond
	var early []string
	began := time.Now()
	err = poll.Until(ctx, 100*time.Millisecond, func() (bool, error) {
		sessions, err := s.sessionsYetToReport(ctx, moment)
		if early == nil || time.Since(began) < reportInterval {
			early = sessions.Transactions
		}
		// By the limit every session has reported, except one that has been in the same transaction all along.
		over := time.Since(began) > limit
		stuck := slices.ContainsFunc(sessions.Transactions, func(transaction string) bool { return slices.Contains(early, transaction) })
		reported = sessions.Count == 0 || over && !isOld && !stuck
		return reported || over, err
	})
	return reported, err
}

// unreportedSessions are the other sessions of this database whose statistics may not have reached the counters.
type unreportedSessions struct {
	Count int
	// Transactions identifies the transaction of each that is in one.
	Transactions []string
}

// sessionsYetToReport finds the sessions that may still hold statistics from before a moment. A session reports after a
// transaction, at most once a second, and when it ends. From Postgres 15 it also reports after ten idle seconds.
// Of another role's session, Postgres shows only that it exists, and which transaction it is in.
func (s *Store) sessionsYetToReport(ctx context.Context, moment time.Time) (sessions unreportedSessions, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT count(*), coalesce(array_agg(virtualxid) FILTER (WHERE virtualxid IS NOT NULL), '{}')
		FROM pg_stat_activity LEFT JOIN (SELECT pid, virtualxid FROM pg_locks WHERE virtualxid = virtualtransaction) open USING (pid)
		WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_type IS DISTINCT FROM 'walsender'
		  AND (usename, application_name) <> (session_user, current_setting('application_name'))
		  AND (backend_start > $1
		    OR CASE WHEN state = 'idle' THEN state_change ELSE xact_start END > $1::timestamptz + interval '1.1 s'
		    OR state = 'idle' AND state_change < clock_timestamp() - interval '10.5 s' AND $2) IS NOT TRUE`,
		moment, !s.CountersLag()).Scan(&sessions.Count, &sessions.Transactions)
	return sessions, err
}
