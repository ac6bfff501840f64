package store

import (
	"context"
	"fmt"
	"time"
)

// Unsearched says which events a search by key cannot find, so that its result is not taken for all that there were.
type Unsearched struct {
	// Unhashed is set if the history lists published events without a key hash, as the first release did.
	Unhashed bool `json:"unhashed"`
	// ForgottenUpTo is the latest commit time among the published events that have left the history.
	ForgottenUpTo *time.Time `json:"forgotten_up_to"`
	// InSlot is set if the relay is not up to date, and the search has not read the slot.
	InSlot bool `json:"in_slot"`
	// KeyedOtherwise is set by erase if it leaves events that were published with the key's text, but from another column
	// or member than today's, and that have no row or copy to show that they are the key's.
	KeyedOtherwise bool `json:"keyed_otherwise,omitempty"`
}

// Unsearched finds out what a search of the history and the outbox would miss now.
func (s *Store) Unsearched(ctx context.Context) (u Unsearched, err error) {
	// cdcrelay.locate has the same condition for a relay that is behind.
	err = s.conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM cdcrelay.history WHERE slot = $1 AND outcome = 'published' AND key_hashes IS NULL), forgotten_commit,
		       EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = head.slot AND wal_status <> 'lost' AND CASE WHEN NOT pg_is_in_recovery()
		         THEN NOT active OR delay_for <> '' OR pg_current_wal_lsn() - confirmable > pg_size_bytes('16 MB') END)
		FROM cdcrelay.head WHERE slot = $1`, s.slot).Scan(&u.Unhashed, &u.ForgottenUpTo, &u.InSlot)
	if err != nil {
		return u, fmt.Errorf("reading how much the ledger covers: %w", err)
	}
	return u, nil
}

// Sentences puts each of the limits into words. It returns none if the search has covered everything.
func (u Unsearched) Sentences() (sentences []string) {
	if u.InSlot {
		sentences = append(sentences, "The relay is not up to date, so events whose rows were deleted may still be in the slot, which was not searched.")
	}
	if u.Unhashed {
		sentences = append(sentences, "Events from before the upgrade have no key hash, so those whose rows were deleted could not be searched.")
	}
	if u.KeyedOtherwise {
		sentences = append(sentences, "Some events were published with this text as their key, but from another column or member. "+
			"Their rows are gone and they may be somebody else's, so they are left. cdcrelay trace --key lists them.")
	}
	if u.ForgottenUpTo != nil {
		sentences = append(sentences, fmt.Sprintf("Events committed up to %s may have left the ledger with their rows, and could not be searched.",
			u.ForgottenUpTo.UTC().Format(time.RFC3339Nano)))
	}
	return sentences
}
