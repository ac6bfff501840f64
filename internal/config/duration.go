package config

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
	errNotDuration = errors.New("not a number with a unit of ms, s, m, h, d or w")
)

// parseAgeOrNone returns nil for "none".
func parseAgeOrNone(text string) (*time.Duration, error) {
	if strings.EqualFold(text, "none") {
		return nil, nil
	}
	age, err := ParseDuration(text)
	return &age, err
}

// ParseDuration reads a length of time such as 7d, 12h, 0s, 1d12h or "30 days". A day is 24 hours.
// Even 0 needs its unit, because many tools read a bare 0 as "never".
func ParseDuration(text string) (time.Duration, error) {
	var total time.Duration
	for rest := strings.TrimSpace(text); ; {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil {
			return 0, errNotDuration
		}
		if term[2] == "M" {
			return 0, errors.New("the unit M could be minutes or months: use m or d")
		}
		unit, known := durationUnits[strings.ToLower(term[2])]
		if !known {
			return 0, errNotDuration
		}
		count, err := strconv.ParseFloat(term[1], 64)
		length := math.Round(count * float64(unit))
		if err != nil || length >= float64(math.MaxInt64-total) {
			return 0, errors.New("longer than 292 years")
		}
		total += time.Duration(length)
		if rest = rest[len(term[0]):]; rest == "" {
			return total, nil
		}
	}
}
