package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/sqltext"
)

// OwnedObjects says what a teardown would remove with this relay, and what the relay shares with others.
type OwnedObjects struct {
	Parked int64
	// Last is set if no other relay uses the schema.
	Last bool
	// OwnsPublication is set if the publication exists, was made by this relay, and serves no other.
	OwnsPublication bool
	// MayDropPublication is set if the session's role has the right to drop the publication.
	MayDropPublication bool
}

// OwnedObjects reads what belongs to the relay. It fails if the relay has no head.
func (s *Store) OwnedObjects(ctx context.Context) (b OwnedObjects, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT (SELECT count(*) FROM cdcrelay.dead_letters WHERE slot = $1), NOT EXISTS (SELECT FROM cdcrelay.head WHERE slot <> $1),
		       p.oid IS NOT NULL AND NOT publication_adopted AND NOT EXISTS (SELECT FROM cdcrelay.head WHERE slot <> $1 AND publication = pubname),
		       coalesce(pg_has_role(pubowner, 'USAGE'), false)
		FROM cdcrelay.head LEFT JOIN pg_publication p ON pubname = publication WHERE slot = $1`, s.slot).
		Scan(&b.Parked, &b.Last, &b.OwnsPublication, &b.MayDropPublication)
	return b, err
}

// CheckMayRemove fails if the session's role may not delete the relay's state. It deletes nothing.
func (s *Store) CheckMayRemove(ctx context.Context) error {
	for _, table := range append(namesOf(object.holdsRecords), "cdcrelay.head") {
		if _, err := s.conn.Exec(ctx, "DELETE FROM "+table+" WHERE false"); err != nil {
			return fmt.Errorf("nothing was removed: %w", err)
		}
	}
	return nil
}

// Remove deletes the relay's state and its own publication, all or nothing. It returns what there was.
func (s *Store) Remove(ctx context.Context, publication string) (b OwnedObjects, err error) {
	err = s.atomically(ctx, func() error {
		// init takes the same lock, so no relay is added to a schema that is being dropped.
		if _, err := s.conn.Exec(ctx, "SET LOCAL lock_timeout = '20s'; SELECT "+SchemaLockSQL); err != nil {
			return err
		}
		if b, err = s.OwnedObjects(ctx); err != nil {
			return err
		}
		for _, table := range namesOf(object.holdsRecords) {
			if _, err := s.conn.Exec(ctx, "DELETE FROM "+table+" WHERE slot = $1", s.slot); err != nil {
				return err
			}
		}
		if _, err := s.conn.Exec(ctx, dropTriggerSQL(s.slot)); err != nil {
			return err
		}
		// Another relay that adopted this one's publication inherits it.
		_, err := s.conn.Exec(ctx, `
			WITH gone AS (DELETE FROM cdcrelay.head WHERE slot = $1 RETURNING publication, publication_adopted)
			UPDATE cdcrelay.head h SET publication_adopted = false FROM gone
			WHERE h.slot <> $1 AND h.publication = gone.publication AND NOT gone.publication_adopted`, s.slot)
		if err != nil || !b.OwnsPublication {
			return err
		}
		_, err = s.conn.Exec(ctx, "DROP PUBLICATION "+sqltext.Identifier(publication))
		return err
	})
	if err != nil {
		return b, fmt.Errorf("removing the relay's state: %w", err)
	}
	return b, nil
}

// DropSchema drops the schema unless a relay uses it. It never cascades: if the schema holds or supports
// something of the user's, or belongs to another role, it stays, and Postgres's reason is returned.
func (s *Store) DropSchema(ctx context.Context) (keptBecause string, err error) {
	_, err = s.conn.Exec(ctx, `DO $$ BEGIN
		SET LOCAL lock_timeout = '20s';
		PERFORM `+SchemaLockSQL+`;
		IF EXISTS (SELECT FROM cdcrelay.head) THEN
			RAISE dependent_objects_still_exist USING MESSAGE = 'another relay uses it';
		END IF;
		`+dropObjectsSQL()+`
		DROP SCHEMA cdcrelay;
	END $$`)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok &&
		(answer.Code == pgerrcode.DependentObjectsStillExist || answer.Code == pgerrcode.InsufficientPrivilege) {
		return answer.Message, nil
	}
	return "", err
}
