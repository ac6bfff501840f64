package rabbitmq

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/publish"
)

const (
	// pauseStep lets pauses that end at nearly the same time share one pass over them all.
	pauseStep = 10 * time.Millisecond
	// idleLimit is how long an unused topic is remembered.
	idleLimit = 3 * time.Minute
	// warningInterval is the least time between two warnings about the connection.
	warningInterval = 10 * time.Second
)

// timers has what the publisher waits for, apart from RabbitMQ. timer wakes the caller at wakeAt.
type timers struct {
	resting          []*keyQueue
	paused           map[*topic]struct{}
	timer            *time.Timer
	wakeAt, choresAt time.Time
}

func (p *publisher) startTimers() {
	p.paused, p.wakeAt = map[*topic]struct{}{}, time.Now().Add(p.timing.chores)
	p.timer = time.AfterFunc(p.timing.chores, p.wake)
}

func (p *publisher) wakeBy(at time.Time) {
	if at.Before(p.wakeAt) {
		p.wakeAt = at
		p.timer.Reset(time.Until(at))
	}
}

// runTimers ends the pauses that are over, and does the chores if they are due.
func (p *publisher) runTimers(now time.Time) {
	if now.Before(p.wakeAt) {
		return
	}
	if !now.Before(p.choresAt) {
		p.choresAt = now.Add(p.timing.chores)
		p.checkConfirms(now)
		maps.DeleteFunc(p.topics, func(_ string, t *topic) bool { return len(t.all) == 0 && now.Sub(t.usedAt) > idleLimit })
	}
	next := p.choresAt
	isOver := func(wait *pause) bool {
		if wait.until.After(now) {
			if wait.until.Before(next) {
				next = wait.until
			}
			return false
		}
		wait.until = time.Time{}
		return true
	}
	p.resting = slices.DeleteFunc(p.resting, func(q *keyQueue) (over bool) {
		if over = isOver(&q.pause); over {
			p.giveTurn(q)
		}
		return over
	})
	for t := range p.paused {
		if isOver(&t.pause) {
			delete(p.paused, t)
			p.offer(t)
		}
	}
	wait := max(next.Sub(now), pauseStep)
	p.wakeAt = now.Add(wait)
	p.timer.Reset(wait)
}

// checkConfirms gives up a connection on which a confirm is overdue. Its node may be cut off from the rest of the cluster,
// and still answer heartbeats. Under an alarm no confirm is due, and another node would be blocked too.
func (p *publisher) checkConfirms(now time.Time) {
	if p.alarm != nil {
		p.blame(*p.alarm, publish.Certain)
		return
	}
	const mostDoublings = 6
	for f := range p.flights {
		if f.sender == nil {
			continue
		}
		waited := now.Sub(f.sentAt)
		if waited > p.timing.confirm/3 {
			p.blame(overdueObstacle, publish.Possible)
		}
		if waited > p.timing.confirm<<min(f.queue.timeouts, mostDoublings) {
			p.givenUp = true
			p.link.cut()
			return
		}
	}
}

// outageLog keeps a lasting outage from flooding the log, and says when it is over. The zero value is ready.
type outageLog struct {
	throttle rate.Sometimes
	// since is when the first warning was logged that no connection has followed, or zero.
	since time.Time
}

func (o *outageLog) warn(log *slog.Logger, message string, attributes ...any) {
	o.throttle.Interval = warningInterval
	o.throttle.Do(func() {
		if o.since.IsZero() {
			o.since = time.Now()
		}
		log.Warn(message, attributes...)
	})
}

func (o *outageLog) resolve(log *slog.Logger, node string) {
	if !o.since.IsZero() {
		log.Info("connected to RabbitMQ again", "node", node, "after", time.Since(o.since).Round(time.Millisecond).String())
		o.since = time.Time{}
	}
}
