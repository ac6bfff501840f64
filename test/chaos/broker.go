//go:build servers

package chaos

import (
	"context"
	"sync/atomic"

	"cdcrelay/test/chaos/checker"
	"cdcrelay/test/stack"
)

const (
	firstSizeLimit = 32 << 10
	// sizeLimitStep is more than a record adds to its payload.
	sizeLimitStep = 1 << 10
)

// broker is the test's own way to the destination, past the relays' links. It is topics for Kafka, and queues for RabbitMQ.
type broker interface {
	// newLink makes a way to the destination that a fault can break, and environment sends a command through one.
	newLink(ctx context.Context) (*stack.Proxy, error)
	environment(link *stack.Proxy) []string
	setSizeLimit(ctx context.Context, bytes int64) error
	// ends gives the end offsets of the partitions that answer at once, and says whether those are all.
	ends(ctx context.Context) (ends map[checker.Partition]int64, all bool)
	// read returns all that a consumer finds up to these ends, by the replay that sent it. The relays' records are under "".
	read(ctx context.Context, ends map[checker.Partition]int64) (map[string][]checker.Copy, error)
}

// distrust counts the times that a broker's ends began or ceased to be out of date. So it is odd while they are.
type distrust struct{ changes atomic.Int64 }

// distrustEnds makes ends return nothing for a while, because a broker that has been replaced answers with what it last knew.
func (d *distrust) distrustEnds() (trustAgain func()) {
	d.changes.Add(1)
	return func() { d.changes.Add(1) }
}

// trusted runs look, and drops its answer if that may be out of date.
func (d *distrust) trusted(look func() map[checker.Partition]int64) map[checker.Partition]int64 {
	if before := d.changes.Load(); before%2 == 0 {
		if ends := look(); d.changes.Load() == before {
			return ends
		}
	}
	return nil
}

func (w *world) allEnds(ctx context.Context) (ends map[checker.Partition]int64, err error) {
	err = await(ctx, "every partition has a leader", func(ctx context.Context) (all bool, _ error) {
		ends, all = w.broker.ends(ctx)
		return all, nil
	})
	return ends, err
}

func (w *world) raiseSizeLimit(ctx context.Context) error {
	raised := w.sizeLimit.Load() + sizeLimitStep
	err := w.broker.setSizeLimit(ctx, raised)
	if err == nil {
		w.sizeLimit.Store(raised)
	}
	return err
}
