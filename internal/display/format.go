package display

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// FormatBytes writes a size for people.
func FormatBytes(size int64) string {
	return humanize.IBytes(uint64(max(0, size)))
}

// FormatDuration writes a duration for people, in its two largest units.
func FormatDuration(d time.Duration) string {
	return FormatSeconds(d.Seconds())
}

// FormatSeconds is FormatDuration for spans that may be too long for a time.Duration.
func FormatSeconds(seconds float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch s := int64(max(0, seconds)); {
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm%02ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh%02dm", s/hour, s%hour/minute)
	case s%day < hour:
		return fmt.Sprintf("%dd", s/day)
	default:
		return fmt.Sprintf("%dd%dh", s/day, s%day/hour)
	}
}
