//go:build servers

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"cdcrelay/test/chaos/checker"
)

const (
	archiveFlag = "--archive"
	// replayedSpan is how far back a replay reaches, which takes in the events of the last twenty or so faults.
	replayedSpan = 30 * time.Second
)

var replayArchived = fault{"replay deleted rows from the archive", relayLane | postgresLane | commandLane, 2, (*strike).replayArchived}

// replayArchived switches the archive on if it is off. It sometimes switches it off afterwards, so that a run has both.
func (s *strike) replayArchived() error {
	if s.archivedSince.IsZero() {
		if err := s.setArchive("1h"); err != nil {
			return err
		}
		s.archivedSince = time.Now()
	}
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	if _, err := s.commit(s.deletedEvents); err != nil {
		return err
	}
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	from := time.Now().Add(-replayedSpan)
	if from.Before(s.archivedSince) {
		from = s.archivedSince
	}
	if err := await(s.ctx, "a replay succeeds", func(ctx context.Context) (bool, error) { return true, s.operator.replay(ctx, from) }); err != nil {
		return err
	}
	if s.random.IntN(4) > 0 {
		return nil
	}
	s.archivedSince = time.Time{}
	return s.setArchive("none")
}

func (s *strike) setArchive(age string) error {
	s.settings.set(archiveFlag, archiveFlag, age)
	return s.restartRelays()
}

// replay runs that command once, with no --allow flag, and gives a run that succeeds to the checker.
func (o *operator) replay(ctx context.Context, from time.Time) error {
	newest, err := o.witness.newestEntry(ctx)
	if err != nil {
		return err
	}
	result := o.command(ctx, "replay", "--yes", "--json", "--from", from.UTC().Format("2006-01-02T15:04:05.000000Z"))
	if result.err != nil {
		sleep(ctx, 500*time.Millisecond) // Each run costs a process and a read of the archive.
		return result.err
	}
	// The log's lines are mixed with the result, and each is a JSON object too.
	var printed struct{ Run string }
	for objects := json.NewDecoder(strings.NewReader(result.output)); printed.Run == ""; {
		if err := objects.Decode(&printed); err != nil {
			return fmt.Errorf("replay did not name its run: %w: %.2000s", err, result.output)
		}
	}
	o.witness.record(func() {
		o.witness.replays = append(o.witness.replays, checker.Replay{Run: printed.Run, From: from, Newest: newest})
	})
	return nil
}
