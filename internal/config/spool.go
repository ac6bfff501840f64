package config

import (
	"errors"
	"math"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
)

// SpoolAbove is --spool-above. Its zero value is auto.
type SpoolAbove struct {
	never bool
	// size is nil for auto and never.
	size *int64
}

// Bytes returns the WAL that the slot may hold before events are spooled, or false if there is no such limit.
// keepSize is max_slot_wal_keep_size, which is negative if that is unlimited.
func (s SpoolAbove) Bytes(keepSize int64) (bytes int64, limited bool) {
	switch {
	case s.never:
		return 0, false
	case s.size != nil:
		return *s.size, true
	}
	return keepSize / 2, keepSize >= 0
}

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])(?:i?b)?|b)$`)

// parseSpoolAbove counts 1024 bytes to the kB, as Postgres does, so that a size means here what it does in postgresql.conf.
// A bare number is refused, because Postgres would take it for megabytes and other tools for bytes.
func parseSpoolAbove(text string) (SpoolAbove, error) {
	text = strings.ToLower(text)
	size := sizeSyntax.FindStringSubmatch(text)
	switch {
	case text == "auto" || text == "never":
		return SpoolAbove{never: text == "never"}, nil
	case size == nil:
		return SpoolAbove{}, errors.New("not auto, never, or a number with a unit of kB, MB, GB or TB")
	case size[2] != "":
		text = size[1] + size[2] + "ib"
	}
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64 {
		return SpoolAbove{}, errors.New("too large")
	}
	return SpoolAbove{size: new(int64(bytes))}, nil
}
