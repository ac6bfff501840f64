package store

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

const (
	// parkedPositionSQL is a position as operators see and type it.
	parkedPositionSQL = `concat(nullif(epoch, 0) || ':', lsn, '#', index)`
	// parkedNameSQL is a parked event's id, or its position if it has no id.
	parkedNameSQL = `coalesce(event_id, ` + parkedPositionSQL + `)`
	// sameKeySQL is the window over the parked events of one topic and key. Keys can be long, and their hashes sort faster.
	sameKeySQL = `PARTITION BY topic COLLATE "C", sha256(key)`
	// blamedSQL is a parked event's own cause or, for a held one, that of the nearest event ahead of it that has one. The
	// greatest array is that of the nearest event.
	blamedSQL = `(max(ARRAY[lpad(epoch::text, 10), lpad((lsn - '0/0')::text, 20), lpad(index::text, 10), cause] COLLATE "C")
		FILTER (WHERE cause <> 'held') OVER (` + sameKeySQL + ` ORDER BY epoch, lsn, index))[4]`
	// filterSQL is the condition that a ParkedFilter stands for. Its arguments come from ParkedFilter.args.
	filterSQL = `(@names::text[] IS NULL OR event_id = ANY (@names) OR ` + parkedPositionSQL + ` = ANY (@names))
		AND (@topic::text IS NULL OR topic = @topic)
		AND (@key::bytea IS NULL OR key = @key OR convert_to('\x' || encode(key, 'hex'), 'UTF8') = @key)
		AND (@cause = '' OR cause = @cause OR @heldByCause AND (epoch, lsn, index) IN (
		  SELECT epoch, lsn, index FROM (SELECT epoch, lsn, index, ` + blamedSQL + ` AS blamed FROM cdcrelay.dead_letters WHERE slot = @slot) every
		  WHERE blamed = @cause))
		AND (@held OR cause <> 'held')`
)

// ParkedFilter picks the parked events that match all of its parts. Its zero value picks all but the held ones.
type ParkedFilter struct {
	// Names are ids or positions. A named parked event is picked even if it is held.
	Names []string
	// Topic and Key are nil for any, since both can be empty. Key is written as in ParkedEvent.
	Topic, Key  *string
	Cause       event.Cause
	IncludeHeld bool
	// HeldByCause makes a Cause, with IncludeHeld, also match the events that are held behind those that have it.
	HeldByCause bool
}

// Narrows reports whether a topic, a key or a cause is given.
func (f ParkedFilter) Narrows() bool {
	return f.Topic != nil || f.Key != nil || f.Cause != ""
}

func (f ParkedFilter) args(slot string) pgx.NamedArgs {
	var names []string
	for _, name := range f.Names {
		names = append(names, spellings(name)...)
	}
	var key []byte
	if f.Key != nil {
		key = []byte(*f.Key)
	}
	return pgx.NamedArgs{
		"slot": slot, "names": names, "topic": f.Topic, "key": key, "cause": string(f.Cause),
		"held": f.IncludeHeld || f.Cause == event.Held || names != nil, "heldByCause": f.HeldByCause && f.IncludeHeld,
	}
}

// spellings returns the forms that a typed name may have in the table. Case matters in a text id, but not in a UUID or an LSN.
func spellings(name string) []string {
	name = strings.ToValidUTF8(name, "\uFFFD")
	trimmed := strings.TrimSpace(name)
	switch {
	case len(trimmed) == 36 && strings.Count(trimmed, "-") == 4:
		return []string{name, trimmed, strings.ToLower(trimmed)}
	case strings.Contains(trimmed, "/") && strings.Contains(trimmed, "#"):
		return []string{name, trimmed, strings.ToUpper(trimmed)}
	}
	return []string{name, trimmed}
}

// ParkedGroup sums up the parked events of one cause and topic. Its cause is event.Held only for events that have nothing
// left ahead of them, and that the relay is about to publish.
type ParkedGroup struct {
	Cause event.Cause `json:"cause"`
	Topic string      `json:"topic"`
	// Events counts those that have this cause themselves, and Held counts those that wait behind them.
	Events int64 `json:"events"`
	Held   int64 `json:"held"`
	// Since and Detail are those of the oldest event.
	Since  time.Time `json:"since"`
	Detail string    `json:"detail"`
}

// ParkedGroups sums up the parked events, oldest group first. Of the filter, only Topic, Key and Cause apply.
func (s *Store) ParkedGroups(ctx context.Context, filter ParkedFilter) ([]ParkedGroup, error) {
	args := ParkedFilter{Topic: filter.Topic, Key: filter.Key, IncludeHeld: true}.args(s.slot)
	args["groupCause"] = string(filter.Cause)
	rows, _ := s.conn.Query(ctx, `
		WITH lanes AS (
		  SELECT topic, cause, parked_at, ARRAY[epoch, lsn - '0/0', index] AS position, `+blamedSQL+` AS blamed
		  FROM cdcrelay.dead_letters WHERE slot = @slot AND `+filterSQL+`
		), groups AS (
		  SELECT coalesce(blamed, 'held') AS cause, topic, min(position) AS first, min(parked_at) AS since,
		         count(*) FILTER (WHERE cause <> 'held') AS events, count(*) FILTER (WHERE cause = 'held') AS held
		  FROM lanes GROUP BY 1, 2
		)
		SELECT g.cause, g.topic, events, held, since, detail
		FROM groups g JOIN cdcrelay.dead_letters
		  ON (slot, epoch, lsn, index) = (@slot, first[1]::integer, '0/0'::pg_lsn + first[2], first[3]::bigint)
		WHERE @groupCause IN ('', g.cause) ORDER BY first`, args)
	groups, err := pgx.CollectRows(rows, pgx.RowToStructByPos[ParkedGroup])
	if err != nil {
		return nil, fmt.Errorf("grouping the dead letters: %w", err)
	}
	return groups, nil
}

// ParkedEvent describes a parked event, without its payload.
type ParkedEvent struct {
	// ID is the position, for an event without an id.
	ID       string      `json:"id"`
	Position string      `json:"position"`
	Cause    event.Cause `json:"cause"`
	Detail   string      `json:"detail"`
	Topic    string      `json:"topic"`
	// Key is nil for none. One that is not text is spelled \x and hex digits.
	Key         *string   `json:"key"`
	Bytes       int64     `json:"bytes"`
	CommittedAt time.Time `json:"committed_at"`
	ParkedAt    time.Time `json:"parked_at"`
	TriedAt     time.Time `json:"tried_at"`
	// Request is a retry or a discard that the relay has yet to carry out.
	Request event.Request `json:"request,omitempty"`

	at event.Position
}

// ParkedPage is a part of the parked events, oldest first.
type ParkedPage struct {
	Events []ParkedEvent `json:"events"`
	// Next is what to give as after for the next page. It is empty on the last.
	Next string `json:"next,omitempty"`
}

// ParkedEvents lists at most limit parked events that come after a position, or from the start if that is empty.
func (s *Store) ParkedEvents(ctx context.Context, filter ParkedFilter, after string, limit int) (page ParkedPage, err error) {
	var from event.Position
	if after != "" {
		if from, err = parsePosition(after); err != nil {
			return page, err
		}
		from = from.Successor()
	}
	args := filter.args(s.slot)
	args["epoch"], args["lsn"], args["index"], args["limit"] = from.Epoch, from.LSN, from.Index, limit
	rows, _ := s.conn.Query(ctx, `
		SELECT `+parkedNameSQL+`, `+parkedPositionSQL+`, cause, detail, topic, key, size,
		       committed_at, parked_at, tried_at, coalesce(request, ''), epoch, lsn, index
		FROM cdcrelay.dead_letters WHERE slot = @slot AND (epoch, lsn, index) >= (@epoch, @lsn, @index) AND `+filterSQL+`
		ORDER BY epoch, lsn, index LIMIT @limit::numeric + 1`, args)
	page.Events, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (e ParkedEvent, err error) {
		var key []byte
		err = row.Scan(&e.ID, &e.Position, &e.Cause, &e.Detail, &e.Topic, &key, &e.Bytes,
			&e.CommittedAt, &e.ParkedAt, &e.TriedAt, &e.Request, &e.at.Epoch, &e.at.LSN, &e.at.Index)
		e.Key = asText(key)
		return e, err
	})
	if err != nil {
		return page, fmt.Errorf("listing the dead letters: %w", err)
	}
	if len(page.Events) > limit {
		page.Events, page.Next = page.Events[:limit], page.Events[limit-1].Position
	}
	return page, nil
}

func parsePosition(text string) (at event.Position, err error) {
	at, parts, err := event.ParsePosition(text)
	if err != nil || !parts.Index {
		return at, problem.New(problem.Usage, "%q is not a position such as 16/B374D848#0", text).
			WithFix("take the one that ends the previous page")
	}
	return at, nil
}

// asText returns a value as text. Bytes that are not text are written in hex, as Postgres does, so that JSON keeps them whole.
func asText(value []byte) *string {
	switch {
	case value == nil:
		return nil
	case !utf8.Valid(value) || bytes.IndexByte(value, 0) >= 0:
		return new(`\x` + hex.EncodeToString(value))
	}
	return new(string(value))
}

// ParkedDetail is one parked event, and its place among those of its topic and key.
type ParkedDetail struct {
	ParkedEvent
	// WaitsFor names the oldest parked event of its key, unless that is this one.
	WaitsFor string `json:"waits_for,omitempty"`
	Behind   int64  `json:"behind"`
}

// ParkedEvent finds the parked event with this id or position.
func (s *Store) ParkedEvent(ctx context.Context, name string) (ParkedDetail, error) {
	page, err := s.ParkedEvents(ctx, ParkedFilter{Names: []string{name}}, "", 2)
	switch {
	case err != nil:
		return ParkedDetail{}, err
	case len(page.Events) == 0:
		return ParkedDetail{}, notParked(name)
	case len(page.Events) > 1:
		return ParkedDetail{}, problem.New(problem.Setup, "several parked events have the id %q", name).
			WithFix("name one by its position, such as %s or %s", page.Events[0].Position, page.Events[1].Position)
	}
	found := ParkedDetail{ParkedEvent: page.Events[0]}
	err = s.conn.QueryRow(ctx, `
		WITH lane AS (
		  SELECT event_id, epoch, lsn, index FROM cdcrelay.dead_letters WHERE slot = $1
		    AND (topic, key) = (SELECT topic, key FROM cdcrelay.dead_letters WHERE (slot, epoch, lsn, index) = ($1, $2, $3, $4)))
		SELECT coalesce((SELECT `+parkedNameSQL+` FROM lane WHERE (epoch, lsn, index) < ($2, $3, $4) ORDER BY epoch, lsn, index LIMIT 1), ''),
		       (SELECT count(*) FROM lane WHERE (epoch, lsn, index) > ($2, $3, $4))`,
		s.slot, found.at.Epoch, found.at.LSN, found.at.Index).Scan(&found.WaitsFor, &found.Behind)
	return found, err
}

func notParked(name string) error {
	return problem.New(problem.Setup, "no parked event has the id %q", name).
		WithFix("`cdcrelay dlq list` gives the ids, and `cdcrelay trace` says what became of an event")
}

// ParkedRow returns the copy of the event's outbox row, payload included, by column name. NULL is nil.
func (s *Store) ParkedRow(ctx context.Context, parked ParkedEvent) (map[string]*string, error) {
	row := map[string]*string{}
	err := s.EachParkedAt(ctx, []event.Position{parked.at}, func(stored ParkedCopy) error {
		for i, column := range stored.Layout.Columns {
			row[column.Name] = asText(stored.Values[i])
		}
		return nil
	})
	if err == nil && len(row) == 0 {
		err = notParked(parked.ID)
	}
	return row, err
}
