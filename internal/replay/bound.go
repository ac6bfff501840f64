package replay

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/config"
)

type boundKind int

const (
	unbounded boundKind = iota
	earliest
	atPosition
	atTime
	onDate
	ago
)

// Bound is one end of a range, as the user wrote it. The zero Bound is an open end.
type Bound struct {
	kind               boundKind
	position           event.Position
	hasEpoch, hasIndex bool
	time               time.Time
	age                time.Duration
}

var (
	timeSyntax = regexp.MustCompile(`(?i)^(\d{4}-\d\d-\d\d)(?:T|\s+)(\d\d:\d\d)(:\d\d(?:\.\d+)?)?\s*(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$`)

	errNotBound = errors.New("not an LSN, a time with a numeric zone or none, a date, an age or earliest")
)

// ParseBound reads [epoch:]LSN[#index], a time, a date, an age such as 2h, or "earliest".
func ParseBound(text string) (Bound, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "earliest") {
		return Bound{kind: earliest}, nil
	}
	if position, parts, err := event.ParsePosition(text); !errors.Is(err, strconv.ErrSyntax) {
		if err != nil || position.LSN > endOfTime.LSN {
			return Bound{}, errors.New("too large for an LSN")
		}
		return Bound{kind: atPosition, position: position, hasEpoch: parts.Epoch, hasIndex: parts.Index}, nil
	}
	if parts := timeSyntax.FindStringSubmatch(text); parts != nil {
		return parseTime(parts[1], parts[2], parts[3], parts[4])
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return Bound{kind: onDate, time: day}, nil
	}
	if age, err := config.ParseDuration(strings.TrimSuffix(text, " ago")); err == nil {
		return Bound{kind: ago, age: age}, nil
	}
	return Bound{}, errNotBound
}

func parseTime(date, minute, second, zone string) (Bound, error) {
	if second == "" {
		second = ":00"
	}
	offset := "+0000"
	if strings.ContainsAny(zone, "+-") {
		offset = (strings.ReplaceAll(zone, ":", "") + "00")[:len(offset)]
	}
	moment, err := time.Parse("2006-01-02 15:04:05-0700", date+" "+minute+second+offset)
	if moment = moment.UTC(); err != nil || moment.Year() < 0 || moment.Year() > 9999 {
		return Bound{}, errors.New("not a time that exists")
	}
	return Bound{kind: atTime, time: moment}, nil
}

// moment is the Bound's time, or nil if it has none. As the end of a range, a date is its last microsecond.
func (b Bound) moment(now time.Time, isEnd bool) *time.Time {
	switch {
	case b.kind == ago:
		return new(now.Add(-b.age).UTC())
	case b.kind == onDate && isEnd:
		return new(b.time.AddDate(0, 0, 1).Add(-time.Microsecond))
	case b.kind == onDate, b.kind == atTime:
		return &b.time
	}
	return nil
}

// endOfTime is above every event. The ledger keeps LSNs as signed numbers.
var endOfTime = event.Position{Epoch: math.MaxInt32, LSN: math.MaxInt64, Index: math.MaxUint32}

// formatPosition is what ParseBound reads back. The epoch is left out for a relay that has had only one.
func formatPosition(position event.Position, currentEpoch uint32) string {
	return position.Text(event.PositionParts{Epoch: currentEpoch > 0, Index: position.Index > 0 && position.Index < endOfTime.Index})
}

func formatTime(moment time.Time) string {
	return moment.UTC().Format(time.RFC3339Nano)
}
