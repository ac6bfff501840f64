package inspect

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/kafkacheck"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

const (
	// rateWindow is the least time over which the WAL's growth is measured.
	rateWindow = time.Second
	// rangeLife is how long the replayable range is reused, so that a watcher does not sum up a long ledger at each refresh.
	rangeLife = 15 * time.Second
)

// State is the one word for how delivery stands.
type State string

const (
	// Healthy relays are active and wait for nothing, whether or not there are events.
	Healthy State = "healthy"
	// Waiting relays are behind, and have moved lately.
	Waiting State = "waiting"
	// Stalled relays are active, and do not move.
	Stalled State = "stalled"
	// Down means that no relay streams, and that one could.
	Down State = "down"
	// Blocked means that no relay can stream before a recovery has ended, or that one is running and needs a person.
	Blocked State = "blocked"
)

// Wait is what delivery is waiting for.
type Wait struct {
	// For is kafka, rabbitmq, topic, registry, backlog, parking, ledger, standby, postgres, frozen_relay, relay or recover.
	For string `json:"for"`
	// Cause says more exactly why, where there is more to say. The metric cdcrelay_waiting has the same two names.
	Cause  event.WaitCause `json:"cause,omitempty"`
	Detail string          `json:"detail"`
	Fix    string          `json:"fix,omitempty"`
	// Seconds is how long nothing has moved, or 0 if that is not known.
	Seconds float64 `json:"seconds,omitempty"`
}

// Status is a relay's state as Postgres shows it. Times are by the database's clock.
type Status struct {
	At       time.Time `json:"at"`
	Database string    `json:"database"`
	Slot     string    `json:"slot"`
	Table    string    `json:"table"`
	State    State     `json:"state"`
	// Active is set if a relay holds the lock and the slot. PID is the lock's holder in Postgres, or 0.
	Active bool  `json:"active"`
	PID    int32 `json:"pid"`
	// WaitingFor is nil when the State is Healthy, and only then.
	WaitingFor   *Wait      `json:"waiting_for"`
	LastProgress *time.Time `json:"last_progress"`

	// LagBytes is the WAL, of every table and database, that the relay has not recorded as passed.
	LagBytes int64 `json:"lag_bytes"`
	// LagSeconds is the age of the oldest unsettled event. If no relay says, it is the time since the last progress, and LagIsBound is set.
	LagSeconds float64 `json:"lag_seconds"`
	LagIsBound bool    `json:"lag_is_bound"`

	WALPosition       int64   `json:"wal_position"`
	WALHeldBytes      int64   `json:"wal_held_bytes"`
	WALBytesPerSecond float64 `json:"wal_bytes_per_second"`
	// WALRoomBytes can be written before the slot is lost. It is nil without a slot, or without max_slot_wal_keep_size.
	WALRoomBytes *int64 `json:"wal_room_bytes"`
	// SecondsUntilLost is how long that room lasts at the present rate, if the slot stands still. It is nil if that is for ever.
	SecondsUntilLost *float64 `json:"seconds_until_lost"`
	// HasSlot is false if the slot is missing or lost already.
	HasSlot bool `json:"has_slot"`

	// Spool holds events that the slot has passed, and that are not published yet. They count as lag.
	Spool store.SpoolContents `json:"spool"`

	Replayable *store.Replayable `json:"replayable"`
	// Archive is nil while the archive is empty.
	Archive *store.ArchiveSummary `json:"archive"`
	// Parked events have a cause of their own. Held ones wait behind them.
	Parked       int64               `json:"parked"`
	Held         int64               `json:"held"`
	ParkedGroups []store.ParkedGroup `json:"parked_groups"`
	// InDoubt counts the rows that wait for an operator's decision, as of the last comparison with the ledger.
	InDoubt int64 `json:"in_doubt"`
	// Losses are the topics that the relay has seen lose events, and that have not been mended since.
	Losses []store.TopicLoss `json:"losses"`
	// Tables counts those of a relay of several. TableProblems says which of them are not relayed, or have lost rows.
	Tables        int            `json:"tables,omitempty"`
	TableProblems []TableProblem `json:"table_problems,omitempty"`
	// Partial is set if a lock kept the schema from being read. The replayable range and the counts of events are then unknown.
	Partial bool `json:"partial,omitempty"`

	rangeReadAt time.Time
}

// TableProblem is what keeps one table of several from being relayed, or has cost it events.
type TableProblem struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

func tableProblemsOf(problems []*problem.Error) (plain []TableProblem) {
	for _, found := range problems {
		plain = append(plain, TableProblem{found.Cause, found.Fix})
	}
	return plain
}

// firstTableProblem stands for them all, or is nil if there are none.
func firstTableProblem(problems []TableProblem) *problem.Error {
	if len(problems) == 0 {
		return nil
	}
	cause := problems[0].Cause
	if more := len(problems) - 1; more > 0 {
		cause += "; " + display.Count(more, "more table needs", "more tables need") + " attention"
	}
	return problem.New(problem.Setup, "%s", cause).WithFix("%s", problems[0].Fix)
}

// TableProblem puts the TableProblems into words, or is nil if there are none.
func (s Status) TableProblem() *problem.Error { return firstTableProblem(s.TableProblems) }

// Problem returns the error that `status` exits with. It is nil if a relay is active, delivery is not stalled, every table
// is relayed, and no topic has lost events.
func (s Status) Problem() error {
	switch s.State {
	case Healthy, Waiting:
		if loss := cmp.Or(s.Loss(), s.TableProblem()); loss != nil {
			return loss
		}
		return nil
	case Stalled:
		return problem.New(problem.Setup, "delivery is stalled: %s", s.WaitingFor.Detail).WithFix("%s", s.WaitingFor.Fix)
	default:
		return problem.New(problem.Setup, "%s", s.WaitingFor.Detail).WithFix("%s", s.WaitingFor.Fix)
	}
}

// Loss puts the Losses into words, or is nil if there are none.
func (s Status) Loss() *problem.Error { return kafkacheck.LossProblem(s.Losses) }

// ReadStatus reports how delivery stands. It needs only SELECT on the cdcrelay schema, and reads neither the broker nor the
// outbox. It measures the WAL's rate since an earlier Status. Given none, it takes a second to do that.
func ReadStatus(ctx context.Context, cfg config.Config, earlier *Status) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	conn, err := connectToRead(ctx, cfg)
	if err != nil {
		return Status{}, err
	}
	defer database.Close(conn)
	ledger := store.New(conn, cfg.Slot)
	status, err := readStatus(ctx, ledger, cfg, earlier)
	if wait := lockedOut(ctx, ledger, err); wait != nil {
		return lockedStatus(ctx, ledger, cfg, wait)
	}
	return status, database.Explain(err)
}

func readStatus(ctx context.Context, ledger *store.Store, cfg config.Config, earlier *Status) (Status, error) {
	if earlier == nil || earlier.At.IsZero() {
		first, err := observe(ctx, ledger, cfg)
		if err != nil {
			return Status{}, err
		}
		earlier = &Status{At: first.wal.At, WALPosition: int64(first.wal.Flushed)}
		if err := poll.Sleep(ctx, rateWindow); err != nil {
			return Status{}, err
		}
	}
	seen, err := watchDelivery(ctx, ledger, cfg)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		At: seen.wal.At.UTC(), Database: seen.wal.Database, Slot: cfg.Slot, Table: seen.head.TableSet().String(),
		State: seen.state, Active: seen.streaming(), PID: seen.holder.PID, WaitingFor: seen.wait, LastProgress: seen.head.ProgressedAt,
		Replayable: earlier.Replayable, Archive: earlier.Archive, rangeReadAt: earlier.rangeReadAt,
	}
	if s.Spool, err = ledger.SpoolContents(ctx); err != nil {
		return Status{}, err
	}
	s.countTables(seen.head)
	s.measureLag(seen)
	s.measureWAL(seen, earlier)

	if s.At.Sub(s.rangeReadAt) > rangeLife || s.Replayable == nil {
		s.rangeReadAt = s.At
		if s.Replayable, err = ledger.Replayable(ctx, seen.head); err != nil {
			return Status{}, err
		}
		if s.Archive, err = ledger.ArchiveSummary(ctx, seen.head); err != nil {
			return Status{}, err
		}
	}
	if s.Losses, err = ledger.Losses(ctx); err != nil {
		return Status{}, err
	}
	if s.InDoubt, err = ledger.CountDoubts(ctx); err != nil {
		return Status{}, err
	}
	s.ParkedGroups, err = ledger.ParkedGroups(ctx, store.ParkedFilter{})
	for _, group := range s.ParkedGroups {
		s.Parked, s.Held = s.Parked+group.Events, s.Held+group.Held
	}
	return s, err
}

// countTables takes the problems that the relay has recorded, since this role's own rights on the tables say nothing.
func (s *Status) countTables(head *store.Head) {
	if !head.Several() {
		return
	}
	s.Tables, s.TableProblems = len(head.PresentTables()), tableProblemsOf(preflight.LostRowsProblems(head))
	for _, record := range head.Tables {
		if record.Waiting != "" {
			s.TableProblems = append(s.TableProblems, TableProblem{record.Waiting, record.WaitingFix})
		}
	}
}

func (s *Status) measureLag(seen observation) {
	s.LagBytes = seen.lagBytes()
	switch {
	case s.State == Healthy:
	case s.Active && seen.delay.For != "" && !seen.delay.Oldest.IsZero():
		s.LagSeconds = max(0, s.At.Sub(seen.delay.Oldest).Seconds())
	case s.Spool.Oldest != nil:
		s.LagSeconds = max(0, s.At.Sub(*s.Spool.Oldest).Seconds())
	case s.LastProgress != nil:
		s.LagSeconds, s.LagIsBound = max(0, s.At.Sub(*s.LastProgress).Seconds()), true
	}
}

func (s *Status) measureWAL(seen observation, earlier *Status) {
	s.WALPosition = int64(seen.wal.Flushed)
	if elapsed := s.At.Sub(earlier.At).Seconds(); elapsed > 0 {
		s.WALBytesPerSecond = float64(max(0, s.WALPosition-earlier.WALPosition)) / elapsed
	}
	if s.HasSlot = seen.wal.Usable && seen.slot != nil && !seen.slot.Lost; !s.HasSlot {
		return
	}
	s.WALHeldBytes = seen.wal.Retained
	if seen.wal.Safe == nil {
		return
	}
	// Past the limit, a slot lasts until the next checkpoint.
	s.WALRoomBytes = new(max(0, *seen.wal.Safe))
	if *s.WALRoomBytes == 0 {
		s.SecondsUntilLost = new(0.0)
	} else if s.WALBytesPerSecond > 0 {
		s.SecondsUntilLost = new(float64(*s.WALRoomBytes) / s.WALBytesPerSecond)
	}
}

// FormatLagTime says how old the lag is, as far as that is known.
func (s Status) FormatLagTime() string {
	switch {
	case s.LagIsBound:
		return "up to about " + display.FormatSeconds(s.LagSeconds)
	case s.LagSeconds > 0:
		return "the oldest unsettled event is " + display.FormatSeconds(s.LagSeconds) + " old"
	case s.State == Healthy:
		return "0s"
	}
	return "its age is not known"
}

// FormatSlotLoss says when Postgres would give the slot up.
func (s Status) FormatSlotLoss() string {
	switch {
	case !s.HasSlot:
		return "there is no usable slot"
	case s.WALRoomBytes == nil:
		return "never: without max_slot_wal_keep_size, the disk fills instead"
	case *s.WALRoomBytes == 0:
		return "at the next checkpoint: it is past max_slot_wal_keep_size"
	case s.SecondsUntilLost == nil:
		return "after " + display.FormatBytes(*s.WALRoomBytes) + " more WAL; none is being written"
	}
	return fmt.Sprintf("in %s at this rate (%s more), if it stands still", display.FormatSeconds(*s.SecondsUntilLost), display.FormatBytes(*s.WALRoomBytes))
}
