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

// WatchRead lasts until the session with this process id calls EndRead or ends. If that session keeps another waiting
// for a table, WatchRead ends it, and reports that it did.
//
// The loop runs in the server, so it also works while this process is frozen, cut off or dead. It acts within half a
// second, which is below the default deadlock_timeout: if the reader and a migration lock partitions in opposite
// orders, it is the reader that loses.
func (s *Store) WatchRead(ctx context.Context, pid int32) (ended bool, err error) {
	// Only the role that logged in may end its sessions, whatever role they have been set to.
	_, err = s.conn.Exec(ctx, fmt.Sprintf(`DO $$
		DECLARE turn bigint := 0;
		BEGIN
			SET LOCAL ROLE NONE;
			WHILE NOT pg_try_advisory_xact_lock_shared(%[1]d, %[2]d) LOOP
				turn := turn + 1;
				IF turn %% 10 = 0 THEN
					IF EXISTS (
						SELECT FROM pg_locks WHERE CASE WHEN locktype = 'relation' AND NOT granted AND waitstart < clock_timestamp() - interval '250 ms'
							THEN %[2]d = ANY (pg_blocking_pids(pid)) END
					) THEN
						PERFORM pg_terminate_backend(%[2]d);
						RAISE lock_not_available USING MESSAGE = 'cdcrelay has ended its own read of the outbox, to let a migration go first';
					END IF;
				END IF;
				PERFORM pg_sleep(0.02);
			END LOOP;
		END $$`, readLockClass, pid))
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.LockNotAvailable {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("watching for migrations of the outbox: %w", err)
	}
	return false, nil
}
