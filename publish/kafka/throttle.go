package kafka

import (
	"slices"
	"time"
)

// A broker enforces a quota by taking a request, and naming a time for which it will ignore that connection. The publisher
// waits that time out before it dispatches, and not with a request in flight, so that a transaction can commit meanwhile.
//
// Kafka does not tell when a quota is raised or deleted, and the connection stays muted even then. So no pause lasts longer
// than timing.longestPause. One request then goes out on a new connection, and earns the next pause if the quota stands.

// throttle pauses a broker as it has asked, and shrinks its requests so that the next pause is short.
func (p *Publisher) throttle(request *produceRequest, now time.Time) {
	worker, pause := request.broker, request.response.ThrottleTime
	worker.throttledUntil = p.noteThrottle(pause, now)
	p.throttled = append(p.throttled, worker)
	for size := request.bytes; pause > p.timing.throttle; size, pause = size/2, pause/2 {
		worker.limit.shrinkIfLarge(size)
	}
}

// noteThrottle logs a pause that Kafka has asked for, and has Handle called at its end, which it returns.
func (p *Publisher) noteThrottle(pause time.Duration, now time.Time) time.Time {
	p.throttleWarning.warn(p.Log, "Kafka throttles the relay; delivery goes on at the quota", "pause", pause.String(), "fix", quota.Fix)
	pause = min(pause, p.timing.longestPause)
	p.slowDown(quota, pause)
	time.AfterFunc(pause, p.wake)
	return now.Add(pause)
}

// endThrottles lets the brokers whose pause is over have requests again.
func (p *Publisher) endThrottles(now time.Time) {
	p.throttled = slices.DeleteFunc(p.throttled, func(worker *brokerWorker) bool {
		if now.Before(worker.throttledUntil) {
			return false
		}
		worker.throttledUntil = time.Time{}
		p.markReady(worker)
		return true
	})
}

// staysMuted reports whether a request on this connection would first have to wait out a long throttle.
func (c *connection) staysMuted() bool {
	return !c.mutedUntil.IsZero() && time.Until(c.mutedUntil) > c.timing.throttle
}

// throttledPast reports whether the partition's leader takes no request until after the given time.
func (part *partition) throttledPast(at time.Time) bool {
	return part.leader != nil && part.leader.throttledUntil.After(at)
}
