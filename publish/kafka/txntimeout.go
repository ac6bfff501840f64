package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// Kafka aborts a transaction that outlasts its timeout. A short timeout is better, because it is also how long a dead relay
// holds up read_committed consumers. But one large record on a slow link can need more, and cannot be split. So each
// producer epoch asks for as long as the slowest broker's requests may take at that time.

// neededTimeout covers a request that is sent at the last moment of a transaction, and the commit after it.
func (p *Publisher) neededTimeout() time.Duration {
	needed := p.timing.transactionTimeout
	for _, worker := range p.brokers {
		if worker.timeout > p.timing.read {
			needed = max(needed, p.timing.transaction+worker.timeout+p.timing.read)
		}
	}
	return needed
}

// hasNeedlessTimeout reports whether the producer epoch has a long timeout although requests are quick again.
func (p *Publisher) hasNeedlessTimeout() bool {
	usual := p.timing.transactionTimeout
	return p.txn.timeout > usual && p.txn.retry == nil && p.neededTimeout() == usual
}

// noteTimeout takes in the timeout of a new producer epoch.
func (p *Publisher) noteTimeout(reply *epochRequest) {
	if p.txn.timeout = reply.granted; reply.granted >= reply.timeout {
		return
	}
	obstacle := event.Obstacle{
		Cause: event.SlowLink, Detail: "a request to Kafka may take longer than the brokers let a transaction last",
		Fix: fmt.Sprintf("raise the brokers' transaction.max.timeout.ms to %d or more; or give the link more bandwidth, or set --compression",
			reply.timeout.Milliseconds()),
	}
	p.blame(publish.Certain, obstacle)
	p.timeoutWarning.warn(p.Log, obstacle.Detail, "fix", obstacle.Fix)
}

// takeEpochWithin takes a producer epoch with the wanted timeout, or with about the longest that the brokers allow.
func (c *txnClient) takeEpochWithin(ctx context.Context, wanted time.Duration) error {
	for c.timeout = wanted; ; c.timeout = max(c.timeout*7/8, c.timing.transactionTimeout) {
		if err := c.takeEpoch(ctx); !errors.Is(err, sarama.ErrInvalidTransactionTimeout) || c.timeout == c.timing.transactionTimeout {
			return err
		}
	}
}
