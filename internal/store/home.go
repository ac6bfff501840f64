package store

import (
	"context"
	"fmt"

	"cdcrelay/route"
)

// A copy of the database has the original's head, and so its names in Kafka. Two exactly-once relays with the same
// names would fence each other, and remove each other's topic entries. So the head records its home, and takes new
// names when it finds itself in a copy. A restore or an upgrade looks just like a copy, and gets new names too.
//
// A promoted standby must keep the names, because they are what fences a relay on the old primary. Nothing in Postgres
// tells it from a physical copy, so that is told by its purpose: it is another server, and publishes to other topics.

// homeSQL computes the head's home for the settings that an SQL expression gives as JSON.
func homeSQL(routing string) string {
	return fmt.Sprintf(`(SELECT jsonb_build_object('system', system_identifier::text, 'database', d.oid,
      'server', extract(epoch FROM pg_postmaster_start_time()),
      'topics', jsonb_build_array(settings -> 'topic', settings -> 'topic_regex', settings -> 'topic_replacement'))
    FROM pg_control_system(), pg_database d, (SELECT %s::jsonb) given (settings) WHERE datname = current_database())`, routing)
}

// isCopySQL compares the head's home with here. A relay that has yet to start may still have init's default topics.
const isCopySQL = `coalesce((home -> 'system', home -> 'database') <> (here -> 'system', here -> 'database')
	OR home -> 'topics' <> here -> 'topics' AND home -> 'server' IS DISTINCT FROM here -> 'server' AND state NOT IN ('new', 'adopting'), false)`

// IsCopy reports whether SettleHome would give the relay new names in Kafka.
func (s *Store) IsCopy(ctx context.Context, routing route.Settings) (isCopy bool, err error) {
	err = s.conn.QueryRow(ctx, "SELECT "+isCopySQL+" FROM cdcrelay.head, "+homeSQL("$2")+" now (here) WHERE slot = $1", s.slot, routing).Scan(&isCopy)
	return isCopy, err
}

// KafkaNames are the UUIDs in the names of the transactional id and the ledger topic.
type KafkaNames struct {
	TransactionsID string
	// InheritsFrom is the former TransactionsID, until its topic entries have been carried over. Otherwise it is "".
	InheritsFrom string
}

// kafkaNamesSQL selects KafkaNames from the head.
const kafkaNamesSQL = "coalesce(transactions_id, relay_id), coalesce(inherits_from::text, '')"

// SettleHome records where the relay is about to publish from, and returns its names, which are new if that is a copy.
// It writes nothing if the home is the same as before. Call it on a claimed ledger.
func (s *Store) SettleHome(ctx context.Context, routing route.Settings) (names KafkaNames, err error) {
	_, err = s.conn.Exec(ctx, `
		UPDATE cdcrelay.head SET home = here,
			transactions_id = CASE WHEN `+isCopySQL+` THEN gen_random_uuid() ELSE transactions_id END,
			inherits_from = CASE WHEN `+isCopySQL+` THEN coalesce(inherits_from, transactions_id, relay_id) ELSE inherits_from END
		FROM `+homeSQL("$3")+` now (here) WHERE slot = $1 AND generation = $2 AND home IS DISTINCT FROM here`, s.slot, s.generation, routing)
	if err != nil {
		return names, fmt.Errorf("writing the ledger's head: %w", err)
	}
	// A stale claim has changed nothing, and must not go on with the original's names.
	if _, err := s.Signals(ctx); err != nil {
		return names, err
	}
	err = s.conn.QueryRow(ctx, "SELECT "+kafkaNamesSQL+" FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&names.TransactionsID, &names.InheritsFrom)
	return names, err
}

// FinishInheritance records that the new ledger topic has the former one's entries.
func (s *Store) FinishInheritance(ctx context.Context) error {
	return s.updateHead(ctx, "inherits_from = NULL")
}
