package rabbitmq

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

const (
	// maxShared is how many messages the shared channel has in flight. The caller's budget bounds their bytes.
	maxShared = 2048
	// maxSolo is how many channels carry one message each.
	maxSolo = 32
)

// link is one connection with its channels, from the login until it ends.
type link struct {
	*connection
	exchange string
	replies  chan<- publish.Reply
	// ctx ends with the connection, and closing with the publisher.
	ctx, closing context.Context
	workers      sync.WaitGroup

	shared *sender
	solo   []*sender
}

// These are the replies. Those of one link come between its connected and its disconnected.
type (
	connected    struct{ link *link }
	disconnected struct{ reason string }
	dialFailed   struct{ err error }
	alarmChanged amqp.Blocking
	results      []*flight
)

func (connected) IsReply()    {}
func (disconnected) IsReply() {}
func (dialFailed) IsReply()   {}
func (alarmChanged) IsReply() {}
func (results) IsReply()      {}

// keepConnected runs one link after another, until ctx ends or a person is needed.
func keepConnected(ctx context.Context, d *dialer, timing timing, replies chan<- publish.Reply) {
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(timing.retry), backoff.WithMaxInterval(maxRetryDelay),
		backoff.WithRandomizationFactor(0.2), backoff.WithMaxElapsedTime(0))
	for {
		conn, err := d.dial(ctx)
		began := time.Now()
		if err == nil {
			(&link{connection: conn, exchange: d.exchangeName(), replies: replies, closing: ctx}).run()
		} else if reply(ctx, replies, dialFailed{err}); problem.KindOf(err) != 0 {
			return
		}
		if err == nil && time.Since(began) > maxRetryDelay {
			pauses.Reset()
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return
		}
	}
}

func reply(ctx context.Context, replies chan<- publish.Reply, r publish.Reply) {
	select {
	case replies <- r:
	case <-ctx.Done():
	}
}

func (l *link) reply(r publish.Reply) { reply(l.closing, l.replies, r) }

// run returns once the connection has ended, and no goroutine reads its messages any more.
func (l *link) run() {
	ended := l.NotifyClose(make(chan *amqp.Error, 1))
	var cancel context.CancelFunc
	l.ctx, cancel = context.WithCancel(context.WithoutCancel(l.closing))
	l.shared = l.startSender(maxShared)
	for range max(1, min(maxSolo, int(l.Config.ChannelMax)-1)) {
		l.solo = append(l.solo, l.startSender(1))
	}
	l.reply(connected{l})
	end := l.watch(ended)
	l.close()
	cancel()
	l.workers.Wait()
	l.reply(disconnected{describeEnd(end)})
}

// watch passes alarms on until the connection or the publisher ends.
func (l *link) watch(ended <-chan *amqp.Error) *amqp.Error {
	for {
		select {
		case alarm, open := <-l.alarms:
			if !open {
				return <-ended
			}
			l.reply(alarmChanged(alarm))
		case end := <-ended:
			return end
		case <-l.closing.Done():
			return nil
		}
	}
}
