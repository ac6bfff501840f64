package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// TopicEnds says how far the relay has written a topic.
type TopicEnds struct {
	Topic    string
	Instance event.TopicInstance
	// Offsets has, for each partition, the offset after its last event, or 0.
	Offsets []int64
	// Seq is the last entry that lists the topic.
	Seq int64
}

// EndsVersion says how far the saved ends go, and lets a relay tell that somebody else has changed them.
type EndsVersion struct {
	// Seq is the entry up to which they go.
	Seq int64
	// Mends counts the calls of NoteMended.
	Mends int64
}

// ErrMended means that a topic has been mended since the ends were read, so that they must be read again.
var ErrMended = errors.New("a topic has been mended meanwhile")

// EndsVersion reads the version of the saved ends. Call it before TopicEnds.
func (s *Store) EndsVersion(ctx context.Context) (v EndsVersion, err error) {
	err = s.conn.QueryRow(ctx, "SELECT topic_ends_seq, topics_mended FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&v.Seq, &v.Mends)
	return v, err
}

// TopicEnds returns what was last saved.
func (s *Store) TopicEnds(ctx context.Context) ([]TopicEnds, error) {
	rows, _ := s.conn.Query(ctx, "SELECT topic, cluster_id, topic_id, end_offsets, seq FROM cdcrelay.topic_ends WHERE slot = $1", s.slot)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (e TopicEnds, err error) {
		err = row.Scan(&e.Topic, &e.Instance.Cluster, (*[16]byte)(&e.Instance.ID), &e.Offsets, &e.Seq)
		return e, err
	})
}

// writeEnds locks the rows in the order of their names, so that two writers cannot deadlock.
func (s *Store) writeEnds(ctx context.Context, ends []TopicEnds) error {
	slices.SortFunc(ends, func(a, b TopicEnds) int { return strings.Compare(a.Topic, b.Topic) })
	return sendInBatches(ctx, s.conn, ends, func(batch *pgx.Batch, e TopicEnds) {
		batch.Queue(`INSERT INTO cdcrelay.topic_ends VALUES ($1, $2, $3, $4, coalesce($5::bigint[], '{}'), $6) ON CONFLICT (slot, topic)
			DO UPDATE SET (cluster_id, topic_id, end_offsets, seq) = ($3, $4, excluded.end_offsets, $6)`,
			s.slot, e.Topic, e.Instance.Cluster, [16]byte(e.Instance.ID), e.Offsets, e.Seq)
	})
}

// SaveTopicEnds stores the ends that have changed up to version.Seq, together with the losses that they have shown. It
// forgets the topics and the losses of entries below oldest, which have left the history. It can fail with ErrMended.
func (s *Store) SaveTopicEnds(ctx context.Context, changed []TopicEnds, losses []TopicLoss, version EndsVersion, oldest int64) error {
	return s.atomically(ctx, func() error {
		err := s.writeEnds(ctx, changed)
		if err != nil {
			return err
		}
		err = sendInBatches(ctx, s.conn, losses, func(batch *pgx.Batch, loss TopicLoss) {
			// A report that the whole topic has gone says more than a later one that it was cut short.
			batch.Queue(`INSERT INTO cdcrelay.losses (slot, topic, finding, seq) VALUES ($1, $2, $3, $4) ON CONFLICT (slot, topic)
				DO UPDATE SET (finding, seq, noticed_at) = (CASE WHEN $3 = 'truncated' THEN losses.finding ELSE $3 END, $4, DEFAULT)`,
				s.slot, loss.Topic, loss.Finding, loss.Seq)
		})
		if err != nil {
			return err
		}
		_, err = s.conn.Exec(ctx, `WITH forgotten AS (DELETE FROM cdcrelay.topic_ends WHERE slot = $1 AND seq < $2)
			DELETE FROM cdcrelay.losses WHERE slot = $1 AND seq < $2`, s.slot, oldest)
		if err != nil {
			return err
		}
		// The head is written last, because delivery writes it too and would wait for its row lock.
		if err := s.updateHead(ctx, "topic_ends_seq = $3", version.Seq); err != nil {
			return err
		}
		now, err := s.EndsVersion(ctx)
		if err == nil && now != version {
			return ErrMended
		}
		return err
	})
}

// OldestPublished returns the first entry in the history that lists published events, or nil if there is none.
func (s *Store) OldestPublished(ctx context.Context) (seq *int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT (SELECT seq FROM cdcrelay.history WHERE slot = $1 AND outcome = 'published' ORDER BY seq LIMIT 1)", s.slot).Scan(&seq)
	return seq, err
}

// TopicLoss is the relay's report that a topic has lost events.
type TopicLoss struct {
	Topic string `json:"topic"`
	// Finding is a kafkacheck.Finding.
	Finding   string    `json:"finding"`
	NoticedAt time.Time `json:"noticed_at"`
	// Seq is the last entry that may list a lost event.
	Seq int64 `json:"-"`
}

// Losses returns the reports that stand, by topic. Before `init` there are none.
func (s *Store) Losses(ctx context.Context) ([]TopicLoss, error) {
	if installed, err := s.installed(ctx); !installed {
		return nil, err
	}
	rows, _ := s.conn.Query(ctx, "SELECT topic, finding, noticed_at, seq FROM cdcrelay.losses WHERE slot = $1 ORDER BY topic", s.slot)
	losses, err := pgx.CollectRows(rows, pgx.RowToStructByPos[TopicLoss])
	if err != nil {
		return nil, fmt.Errorf("reading the reports of lost events: %w", err)
	}
	return losses, nil
}

// staleSQL is true if a line's offset may no longer be its event's: a loss is reported that reaches up to its entry, or the
// relay has since seen its topic deleted or under another id. It takes the slot as $1. cdcrelay.locate has the same condition.
func staleSQL(topic, topicID, seq string) string {
	return fmt.Sprintf(`(EXISTS (SELECT FROM cdcrelay.losses x WHERE x.slot = $1 AND x.topic = %[1]s AND x.seq >= %[3]s)
		OR EXISTS (SELECT FROM cdcrelay.topic_ends x WHERE x.slot = $1 AND x.topic = %[1]s AND x.seq >= %[3]s
			AND CASE WHEN x.topic_id = %[4]s THEN x.cluster_id = '' ELSE x.topic_id <> nullif(%[2]s, %[4]s) END))`,
		topic, topicID, seq, "'00000000-0000-0000-0000-000000000000'")
}

// EndLosses removes the reports about these topics, or about all if they are nil. It needs no claim.
func (s *Store) EndLosses(ctx context.Context, topics []string) (ended []string, err error) {
	rows, _ := s.conn.Query(ctx, "DELETE FROM cdcrelay.losses WHERE slot = $1 AND ($2::text[] IS NULL OR topic = ANY ($2)) RETURNING topic", s.slot, topics)
	if ended, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
		return nil, fmt.Errorf("ending the reports of lost events: %w", err)
	}
	return ended, nil
}

// NoteMended has the relay watch these topics afresh, from after each one's Seq. Otherwise a relay that had not noticed their
// loss yet would report it once it was over. It needs no claim.
func (s *Store) NoteMended(ctx context.Context, mended []TopicEnds) error {
	if len(mended) == 0 {
		return nil
	}
	return s.atomically(ctx, func() error {
		if err := s.writeEnds(ctx, mended); err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, "UPDATE cdcrelay.head SET topics_mended = topics_mended + 1 WHERE slot = $1", s.slot)
		return err
	})
}
