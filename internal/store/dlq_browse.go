package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// ParkedPlace says where a page lies among the parked events that match a filter.
type ParkedPlace struct {
	// Total counts the events that match, and Before those of them that are on earlier pages.
	Total, Before int64
	// Previous is what to give ParkedEvents as after for the page before. It is empty if that is the first.
	Previous string
}

// ParkedPlace places the page that ParkedEvents returns for the same arguments.
func (s *Store) ParkedPlace(ctx context.Context, filter ParkedFilter, after string, limit int) (place ParkedPlace, err error) {
	var last event.Position
	if after != "" {
		if last, err = parsePosition(after); err != nil {
			return place, err
		}
	}
	args := filter.args(s.slot)
	args["epoch"], args["lsn"], args["index"], args["limit"] = last.Epoch, last.LSN, last.Index, limit
	err = s.conn.QueryRow(ctx, `
		WITH matching AS (
		  SELECT epoch, lsn, index, (epoch, lsn, index) <= (@epoch, @lsn, @index) AS earlier
		  FROM cdcrelay.dead_letters WHERE slot = @slot AND `+filterSQL+`)
		SELECT count(*), count(*) FILTER (WHERE earlier), coalesce((
		  SELECT `+parkedPositionSQL+` FROM matching WHERE earlier ORDER BY epoch DESC, lsn DESC, index DESC OFFSET @limit LIMIT 1), '')
		FROM matching`, args).Scan(&place.Total, &place.Before, &place.Previous)
	if err != nil {
		return place, fmt.Errorf("counting the dead letters: %w", err)
	}
	return place, nil
}

// ParkedCauses lists the causes that parked events have, in alphabetical order.
func (s *Store) ParkedCauses(ctx context.Context) ([]event.Cause, error) {
	rows, _ := s.conn.Query(ctx, "SELECT DISTINCT cause FROM cdcrelay.dead_letters WHERE slot = $1 ORDER BY 1", s.slot)
	return pgx.CollectRows(rows, pgx.RowTo[event.Cause])
}

// Among returns those of the events that the selection picked.
func (s Selection) Among(events []ParkedEvent) []ParkedEvent {
	return slices.DeleteFunc(slices.Clone(events), func(e ParkedEvent) bool { return !slices.Contains(s.picked, e.at) })
}

// Fate is what has become of an event that was parked. While it is Parked, its Cause and Request are those of now.
type Fate struct {
	ParkedEvent
	Parked bool
	// Outcome is what the ledger lists for an event that is no longer parked. It is empty if cleanup has taken the event off it.
	Outcome event.Outcome
}

// Fates reads what has become of a few events since they were selected.
func (s *Store) Fates(ctx context.Context, selection Selection, events []ParkedEvent) ([]Fate, error) {
	fates, positions := make([]Fate, len(events)), make([]event.Position, len(events))
	for i, parked := range events {
		fates[i].ParkedEvent, positions[i] = parked, parked.at
	}
	at := columnsOf(positions)
	// One statement, so that an event which leaves the dead letters meanwhile is found in the ledger.
	rows, _ := s.conn.Query(ctx, `
		SELECT epoch, lsn, index, '', cause, coalesce(request, '') FROM cdcrelay.dead_letters WHERE `+atPositionsSQL+`
		UNION ALL
		SELECT epoch, '0/0'::pg_lsn + l, i, outcome, '', '' FROM cdcrelay.ledger, unnest(lsns, indexes) p (l, i)
		WHERE slot = $1 AND seq > $5 AND min_lsn <= '0/0'::pg_lsn + (SELECT max(n) FROM unnest($3::bigint[]) n) AND l = ANY ($3)`,
		s.slot, at.epochs, at.lsns, at.indexes, selection.lastEntry)
	var now Fate
	_, err := pgx.ForEachRow(rows, []any{&now.at.Epoch, &now.at.LSN, &now.at.Index, &now.Outcome, &now.Cause, &now.Request}, func() error {
		if i := slices.Index(positions, now.at); i >= 0 {
			fates[i].Parked, fates[i].Outcome, fates[i].Cause, fates[i].Request = now.Outcome == "", now.Outcome, now.Cause, now.Request
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading what became of the dead letters: %w", err)
	}
	return fates, nil
}
