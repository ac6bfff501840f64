package kafka

import (
	"context"
	"errors"
	"os"
	"time"
)

// checkAfter is the pause in a connection's use after which it is checked. A busy connection never pays for that.
const checkAfter = 500 * time.Millisecond

// wentStale reports whether a connection that has no request in flight should be replaced before its next one. Brokers close
// idle connections, and load balancers forget them. A request that found this out would count as a failure of Kafka, and
// would end its transaction. A connection that is muted for long is replaced too.
func (c *connection) wentStale() bool {
	if c.staysMuted() {
		return true
	}
	socket := c.dialer.socket.Load()
	if socket == nil {
		return false
	}
	idle := time.Since(time.Unix(0, socket.writtenAt.Load()))
	if idle < checkAfter {
		return false
	}
	if idle >= c.timing.idle || socket.SetReadDeadline(time.Now().Add(time.Millisecond)) != nil {
		return true
	}
	// A broker sends nothing unasked, so only a closed connection ends this read early. sarama sets its own deadlines anew.
	_, err := socket.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// replaceStale reconnects to the coordinator and to the ledger topic's leader where needed. No request may be unanswered.
func (c *txnClient) replaceStale(ctx context.Context) error {
	for _, conn := range []**connection{&c.coordinator, &c.leader} {
		if stale := *conn; stale.wentStale() {
			stale.close()
			var err error
			if *conn, err = connect(ctx, c.settings, stale.broker.Addr()); err != nil {
				return err
			}
		}
	}
	return nil
}
