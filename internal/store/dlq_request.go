package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/poll"
)

const (
	requestPoll = 250 * time.Millisecond
	// ofTopicSQL holds for a cause that lies with the topic, and not with the event. It must agree with event.Cause.OfTopic.
	ofTopicSQL = `cause IN ('` + string(event.TopicMissing) + `', '` + string(event.TopicDenied) + `', '` + string(event.TooManyTopics) + `')`
)

// Selection is a fixed set of parked events, so that a request reaches none that were parked after an operator agreed to it.
type Selection struct {
	picked, behind []event.Position
	// lastEntry is the number of the ledger's newest entry before the selection. Whatever becomes of the events is listed after it.
	lastEntry int64

	// Released counts the events behind the picked ones that would have no parked event left ahead of them.
	Released int
	// Discarding counts the picked events whose discard is already stored. A retry does not undo that.
	Discarding int
	// Blocked counts the other picked events that wait behind a parked event which is not picked. A retry cannot send them yet.
	Blocked int
}

// Picked is the number of parked events that the filter matched.
func (s Selection) Picked() int { return len(s.picked) }

// Behind is the number of others that wait behind those.
func (s Selection) Behind() int { return len(s.behind) }

// SelectParked finds the parked events that match the filter, and those behind them. It fails if a name in the filter matches none.
func (s *Store) SelectParked(ctx context.Context, filter ParkedFilter) (selection Selection, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce(max(seq), 0) FROM cdcrelay.ledger WHERE slot = $1", s.slot).Scan(&selection.lastEntry)
	if err != nil {
		return selection, fmt.Errorf("selecting dead letters: %w", err)
	}
	rows, _ := s.conn.Query(ctx, `
		SELECT epoch, lsn, index, picked, blocked, discarding, `+parkedNameSQL+`, `+parkedPositionSQL+` FROM (
		  SELECT *, keyed AND bool_or(picked) OVER same_key AS follows,
		         keyed AND bool_or(cause <> 'held' AND NOT picked AND NOT discarding) OVER same_key AS blocked
		  FROM (
		    SELECT epoch, lsn, index, event_id, cause, topic COLLATE "C", sha256(key) AS hash, key IS NOT NULL AS keyed,
		           request IS NOT DISTINCT FROM 'discard' AS discarding, (`+filterSQL+`) IS TRUE AS picked
		    FROM cdcrelay.dead_letters WHERE slot = @slot) letters
		  WINDOW same_key AS (PARTITION BY topic, hash ORDER BY epoch, lsn, index)
		) lanes WHERE picked OR follows`, filter.args(s.slot))
	var (
		at                          event.Position
		picked, blocked, discarding bool
		id, position                string
		found                       = map[string]bool{}
	)
	_, err = pgx.ForEachRow(rows, []any{&at.Epoch, &at.LSN, &at.Index, &picked, &blocked, &discarding, &id, &position}, func() error {
		switch {
		case picked && discarding:
			selection.Discarding++
		case picked && blocked:
			selection.Blocked++
		case !picked && !discarding && !blocked:
			selection.Released++
		}
		if !picked {
			selection.behind = append(selection.behind, at)
			return nil
		}
		selection.picked = append(selection.picked, at)
		if len(filter.Names) > 0 {
			found[id], found[position] = true, true
		}
		return nil
	})
	if err != nil {
		return selection, fmt.Errorf("selecting dead letters: %w", err)
	}
	for _, name := range filter.Names {
		if !slices.ContainsFunc(spellings(name), func(spelling string) bool { return found[spelling] }) {
			return selection, notParked(name)
		}
	}
	return selection, nil
}

// RequestHandle identifies a stored request, so that RequestStatus can report on it.
type RequestHandle struct {
	// watched has the positions of the picked events, followed by those of the events behind them.
	watched   []event.Position
	since     time.Time
	lastEntry int64
	// TooLate counts the events picked for a discard that were no longer parked when it was stored.
	TooLate int
}

// SubmitRequest stores a retry or a discard for the relay, whether or not one is running. A retry does not undo a stored discard.
func (s *Store) SubmitRequest(ctx context.Context, request event.Request, selection Selection) (RequestHandle, error) {
	handle := RequestHandle{watched: slices.Concat(selection.picked, selection.behind), lastEntry: selection.lastEntry}
	at := columnsOf(selection.picked)
	err := s.atomically(ctx, func() error {
		// The head comes first, as in the relay's own commits, so that the two cannot deadlock over the parked events.
		err := s.conn.QueryRow(ctx, "UPDATE cdcrelay.head SET requests = requests + 1 WHERE slot = $1 RETURNING clock_timestamp()", s.slot).
			Scan(&handle.since)
		if err != nil {
			return err
		}
		// The relay tries held events, and those of an unavailable topic, as soon as it can. They need no request to retry.
		tag, err := s.conn.Exec(ctx, `
			UPDATE cdcrelay.dead_letters SET request = $5 WHERE `+atPositionsSQL+`
			AND ($5 = 'discard' OR request IS NULL AND cause <> 'held' AND NOT `+ofTopicSQL+`)`,
			s.slot, at.epochs, at.lsns, at.indexes, string(request))
		if request == event.Discard {
			handle.TooLate = len(selection.picked) - int(tag.RowsAffected())
		}
		return err
	})
	if err != nil {
		return handle, fmt.Errorf("storing the request: %w", err)
	}
	return handle, nil
}

// Failure counts the parked events of one cause and topic that did not get through.
type Failure struct {
	Cause  event.Cause `json:"cause"`
	Topic  string      `json:"topic"`
	Events int         `json:"events"`
	// ID and Detail are those of one of them.
	ID     string `json:"id"`
	Detail string `json:"detail"`
}

// RequestStatus is what has become of a request's parked events, and of those that were behind them.
type RequestStatus struct {
	RelayRunning bool      `json:"relay_running"`
	Published    int       `json:"published"`
	Discarded    int       `json:"discarded"`
	Failed       []Failure `json:"failed"`
	// Held events are behind one that is still parked.
	Held int `json:"held"`
	// Pending parked events await the relay or Kafka. ToDiscard of them are to be discarded.
	Pending   int `json:"pending"`
	ToDiscard int `json:"to_discard"`
	// Unlisted events are no longer parked, and the ledger does not say why: cleanup has taken them off it already.
	Unlisted int `json:"unlisted"`
}

// AwaitRequest polls RequestStatus until nothing is pending, no relay is running, or the limit is over.
func (s *Store) AwaitRequest(ctx context.Context, handle RequestHandle, limit time.Duration) (RequestStatus, error) {
	for deadline := time.Now().Add(limit); ; {
		began := time.Now()
		status, err := s.RequestStatus(ctx, handle)
		if err != nil || status.Pending == 0 || !status.RelayRunning || !time.Now().Before(deadline) {
			return status, err
		}
		// With many parked events the query is expensive, and repeating it without a pause would slow the relay down.
		pause := min(max(requestPoll, 2*time.Since(began)), time.Until(deadline))
		if poll.Sleep(ctx, pause) != nil {
			return status, errors.New("interrupted; the request is stored, and the relay will still carry it out")
		}
	}
}

// RequestStatus reports what the relay has done so far about a request. It returns at once; callers poll it.
func (s *Store) RequestStatus(ctx context.Context, handle RequestHandle) (RequestStatus, error) {
	holder, err := s.LockHolder(ctx)
	if err != nil {
		return RequestStatus{}, err
	}
	at := columnsOf(handle.watched)
	// One statement, so that a parked event which leaves meanwhile is counted once. FULL JOIN rules out a nested loop,
	// which the planner would choose for a table that has filled since it was last analysed.
	rows, _ := s.conn.Query(ctx, `
		WITH watched AS (
		  SELECT e AS epoch, '0/0'::pg_lsn + l AS lsn, i AS index, true AS asked
		  FROM unnest($2::integer[], $3::bigint[], $4::bigint[]) p (e, l, i)
		), letters AS (
		  SELECT epoch, lsn, index, event_id, cause, topic COLLATE "C", sha256(key) AS hash, detail, request,
		         -- The relay tries a broken topic with one letter, whose failure stands for all.
		         request IS NULL AND cause <> 'held' AND (NOT `+ofTopicSQL+` OR topic IN (
		           SELECT topic FROM cdcrelay.dead_letters WHERE slot = $1 AND `+ofTopicSQL+` AND parked_at < $5 AND tried_at > $5)) AS failed
		  FROM cdcrelay.dead_letters WHERE slot = $1
		), parked AS (
		  SELECT *, CASE WHEN request = 'discard' THEN 'to discard' WHEN failed THEN 'failed'
		                 WHEN hash IS NOT NULL AND bool_or(failed) OVER (PARTITION BY topic, hash ORDER BY epoch, lsn, index) THEN 'held'
		                 ELSE 'pending' END AS state
		  FROM letters
		), recorded AS (
		  SELECT epoch, '0/0'::pg_lsn + l AS lsn, i AS index, outcome FROM cdcrelay.history, unnest(lsns, indexes) p (l, i)
		  WHERE slot = $1 AND seq > $6 AND min_lsn <= (SELECT lsn FROM watched ORDER BY lsn DESC LIMIT 1)
		)
		SELECT coalesce(state, outcome, 'unlisted'), coalesce(cause, ''), coalesce(topic, ''),
		       count(*), min(ARRAY[`+parkedNameSQL+`, coalesce(detail, '')] COLLATE "C")
		FROM watched FULL JOIN parked USING (epoch, lsn, index) FULL JOIN recorded USING (epoch, lsn, index)
		GROUP BY 1, 2, 3, asked HAVING bool_and(asked IS NOT NULL) ORDER BY 3, 2`,
		s.slot, at.epochs, at.lsns, at.indexes, handle.since, handle.lastEntry)

	status := RequestStatus{RelayRunning: holder != 0, Failed: []Failure{}}
	var state string
	var group Failure
	var example []string
	_, err = pgx.ForEachRow(rows, []any{&state, &group.Cause, &group.Topic, &group.Events, &example}, func() error {
		group.ID, group.Detail = example[0], example[1]
		status.add(state, group)
		return nil
	})
	if err != nil {
		return status, fmt.Errorf("following the request: %w", err)
	}
	return status, nil
}

func (r *RequestStatus) add(state string, group Failure) {
	switch state {
	case "published":
		r.Published += group.Events
	case "discarded":
		r.Discarded += group.Events
	case "unlisted":
		r.Unlisted += group.Events
	case "failed":
		r.Failed = append(r.Failed, group)
	case "held":
		r.Held += group.Events
	case "to discard":
		r.ToDiscard += group.Events
		r.Pending += group.Events
	default:
		r.Pending += group.Events
	}
}
