package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// readLockClass is the class of the advisory lock that a session holds, under its own process id, while it reads the
// outbox. It spells "cdcw".
const readLockClass = 0x63646377

// exportLockClass is the class of the advisory lock that a reader holds while it uses a slot's snapshot. The lock's key is
// the id of the process that exported the snapshot. It spells "cdcx".
const exportLockClass = 0x63646378

// BeginRead marks the session as one that is reading the outbox, and returns its process id for WatchRead.
// The id in the startup message would not do, because it may be a proxy's invention.
func (s *Store) BeginRead(ctx context.Context) (pid int32, err error) {
	err = s.conn.QueryRow(ctx, "SELECT pg_backend_pid() FROM pg_advisory_lock($1, pg_backend_pid())", readLockClass).Scan(&pid)
	return pid, err
}

// EndRead removes the mark, which ends the session's WatchRead.
func (s *Store) EndRead(ctx context.Context) error {
	_, err := s.conn.Exec(ctx, "SELECT pg_advisory_unlock($1, pg_backend_pid())", readLockClass)
	return err
}

// WatchRead lasts until the session with this process id calls EndRead or ends. If that session keeps a migration
// waiting, WatchRead ends it, and reports that it did.
//
// The loop runs in the server, so it also works while this process is frozen, cut off or dead. If the migration waits for
// a table, it acts within half a second, which is below the default deadlock_timeout: if the reader and a migration lock
// partitions in opposite orders, it is the reader that loses.
//
// A statement with CONCURRENTLY waits for whole transactions instead, by their virtual ids. No insert queues behind it, so
// the read is given a second in which to finish. The statement also waits for the process that exported the reader's
// snapshot, so that is ended too. It does not wait for this loop, which commits as it goes.
func (s *Store) WatchRead(ctx context.Context, pid int32) (ended bool, err error) {
	// Only the role that logged in may end its sessions, whatever role they have been set to.
	_, err = s.conn.Exec(ctx, fmt.Sprintf(`DO $$
		DECLARE turn bigint := 0; in_the_way int[];
		BEGIN
			WHILE NOT pg_try_advisory_xact_lock_shared(%[1]d, %[2]d) LOOP
				turn := turn + 1;
				IF turn %% 10 = 0 THEN
					WITH locks AS MATERIALIZED (SELECT * FROM pg_locks), own (pids) AS (
						SELECT %[2]d || ARRAY(SELECT objid::int FROM locks WHERE pid = %[2]d AND locktype = 'advisory' AND classid = %[3]d))
					SELECT CASE locktype WHEN 'relation' THEN ARRAY[%[2]d] ELSE pids END INTO in_the_way FROM locks, own
					WHERE CASE
						WHEN granted THEN false
						WHEN locktype = 'relation' AND waitstart < clock_timestamp() - interval '250 ms' THEN %[2]d = ANY (pg_blocking_pids(pid))
						WHEN locktype = 'virtualxid' AND waitstart < clock_timestamp() - interval '1 s' THEN pids && pg_blocking_pids(pid) END;
					IF FOUND THEN
						SET LOCAL ROLE NONE;
						PERFORM pg_terminate_backend(process) FROM unnest(in_the_way) process;
						RAISE lock_not_available USING MESSAGE = 'cdcrelay has ended its own read of the outbox, to let a migration go first';
					END IF;
					COMMIT;
				END IF;
				PERFORM pg_sleep(0.02);
			END LOOP;
		END $$`, readLockClass, pid, exportLockClass))
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.LockNotAvailable {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("watching for migrations of the outbox: %w", err)
	}
	return false, nil
}
