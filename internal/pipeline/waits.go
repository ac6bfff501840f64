package pipeline

import (
	"fmt"
	"log/slog"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
)

// The obstacles that the pipeline sees for itself. The publisher and the store have the words for the others.
var (
	noAnswer = event.Obstacle{
		Cause: event.NoAnswer, Detail: "events wait for the broker to acknowledge them",
		Fix: "see the relay's log, and `cdcrelay doctor` with its settings",
	}
	parkingFull = event.Obstacle{
		Cause: event.ParkingFull, Detail: "parking is full, so the relay reads no further", Fix: "see `cdcrelay dlq list`, then retry or discard",
	}
	slowLedger = event.Obstacle{
		Cause: event.LedgerSlow, Detail: "Postgres is slow to record what the broker has acknowledged",
		Fix: "look for a lock, a trigger, or a slow disk or link; `cdcrelay status` names the holder of a lock",
	}
	backlog = event.Obstacle{Detail: "the relay is working through older events", Fix: "none is needed while the lag falls"}
)

func standbyBehind(setting string) event.Obstacle {
	return event.Obstacle{
		Cause: event.StandbyBehind, Detail: "events wait until a standby in " + setting + " has their commits, so that no failover can undo them",
		Fix: "start the standby; or, if it is gone for good, take it off " + setting,
	}
}

func unavailableTopic(fault *event.Fault) event.Obstacle {
	return event.Obstacle{Cause: event.WaitCause(fault.Cause), Detail: "events wait for a topic, and will be parked if it stays so", Fix: fault.Detail}
}

// slowStatement is many times what a ledger write takes.
const slowStatement = 3 * time.Second

// WaitOfSession says what the session that holds the relay's lock is waiting for inside Postgres, or returns "". The pipeline
// cannot see that, because it is waiting for this very session. So `status` and the metrics look from outside.
func WaitOfSession(holder replication.Session) (Wait, event.Obstacle) {
	switch {
	case holder.AwaitsStandby:
		return ForStandby, event.Obstacle{
			Cause: event.StandbyBehind, Detail: "the ledger's commit waits for a synchronous standby",
			Fix: "start the standby, or take it off synchronous_standby_names",
		}
	case holder.Blocker.Known():
		return ForLedger, store.WriteFault{Blocker: holder.Blocker}.Obstacle()
	case holder.Working && holder.Silent >= slowStatement:
		obstacle := slowLedger
		obstacle.Fix = fmt.Sprintf("look for a slow disk or link, or a trigger: SELECT wait_event, query FROM pg_stat_activity WHERE pid = %d;", holder.PID)
		return ForLedger, obstacle
	}
	return "", event.Obstacle{}
}

// blockageLife is how long a blockage stands against others that are no more certain. The publisher repeats it more often.
const blockageLife = 8 * time.Second

// brokerObstacles keeps the publisher's best explanation of a wait. It sticks to one while that is repeated, so that several
// do not take turns in the head.
type brokerObstacles struct {
	blockage  publish.Blockage
	blockedAt time.Time
	slowdown  event.Obstacle
	slowUntil time.Time
}

func (o *brokerObstacles) note(report publish.Report, now time.Time) {
	if b := report.Blockage; b != nil && (*b == o.blockage || b.Certainty > o.blockage.Certainty || now.Sub(o.blockedAt) > blockageLife) {
		o.blockage, o.blockedAt = *b, now
	}
	if s := report.Slowdown; s != nil && (s.Obstacle == o.slowdown || s.Cause != o.slowdown.Cause || now.After(o.slowUntil)) {
		o.slowdown = s.Obstacle
		if until := now.Add(s.Lasts); until.After(o.slowUntil) {
			o.slowUntil = until
		}
	}
}

// forgetBefore drops a blockage that events have got past since that time.
func (o *brokerObstacles) forgetBefore(at time.Time) {
	if o.blockedAt.Before(at) {
		o.blockage, o.blockedAt = publish.Blockage{}, time.Time{}
	}
}

func (o *brokerObstacles) slows(now time.Time) bool { return now.Before(o.slowUntil) }

// explain says why the broker has not answered for an event.
func (o *brokerObstacles) explain(now time.Time) event.Obstacle {
	switch {
	case o.slows(now) && o.blockage.Certainty <= publish.Possible:
		return o.slowdown
	case o.blockage.Cause != "":
		return o.blockage.Obstacle
	}
	return noAnswer
}

const (
	// vagueAfter is how long a wait must last to be logged without a known reason.
	vagueAfter = 10 * time.Second
	// waitLogInterval is the least time between two lines about one cause.
	waitLogInterval = 30 * time.Second
)

// waitLog logs a wait for the broker or the ledger in the words that `status` shows. The waits for parking and for a standby
// have lines of their own.
type waitLog struct {
	cause    event.WaitCause
	since    time.Time
	loggedAt map[event.WaitCause]time.Time
}

func (w *waitLog) note(log *slog.Logger, broker string, wait Wait, obstacle event.Obstacle, now time.Time) {
	if obstacle.Cause != w.cause {
		w.cause, w.since = obstacle.Cause, now
	}
	patience := noteAfter
	if obstacle == noAnswer || obstacle == slowLedger {
		patience = vagueAfter
	}
	if wait != ForBroker && wait != ForTopic && wait != ForRegistry && wait != ForLedger || now.Sub(w.since) < patience || now.Sub(w.loggedAt[w.cause]) < waitLogInterval {
		return
	}
	if w.loggedAt == nil {
		w.loggedAt = map[event.WaitCause]time.Time{}
	}
	w.loggedAt[w.cause] = now
	log.Warn("delivery is waiting", "for", wait.Label(broker), "cause", obstacle.Cause, "detail", obstacle.Detail, "fix", obstacle.Fix)
}
