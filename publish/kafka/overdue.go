package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// A request without an answer may be on a slow link, with a frozen broker, or lost, and its own socket cannot tell which:
// a proxy accepts bytes long before it passes them on, if it ever does. So an overdue request is compared with probes on a
// second connection. While those are slow or unanswered too, the request keeps its whole timeout. Once they have carried
// twice its bytes, the link cannot be what holds it up.

var (
	// errOvertaken ends a request that has waited long, although the link and the broker are quick.
	errOvertaken = fmt.Errorf("no answer, although later requests get theirs: %w", os.ErrDeadlineExceeded)
	// errSwallowed ends a request whose size is shown to be the reason.
	errSwallowed = fmt.Errorf("requests of this size get no answer, although smaller ones do: %w", os.ErrDeadlineExceeded)
)

// firstProbeBytes is small enough for the slowest link.
const firstProbeBytes = 1 << 10

// probeTopic is as long as a topic's name may be. A probe is a metadata request that repeats it, and creates nothing.
var probeTopic = "cdcrelay-probe" + strings.Repeat("-", 235)

// produceWatched sends a produce request on the current connection, and cuts that if the request proves to be lost.
func (s *sender) produceWatched(ctx context.Context, request *produceRequest, built *sarama.ProduceRequest) (*sarama.ProduceResponse, error) {
	conn, start := s.current, time.Now()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	verdict := make(chan error, 1)
	overdue := time.AfterFunc(s.timing.read/3, func() {
		w := watcher{sender: s, request: request, socket: conn.dialer.socket.Load(), start: start}
		lost := w.watch(ctx)
		if lost != nil {
			conn.cut()
		}
		verdict <- lost
	})
	response, err := conn.produce(built)
	if overdue.Stop() {
		return response, err
	}
	cancel()
	if lost := <-verdict; lost != nil {
		s.disconnect()
		if err != nil {
			return nil, lost
		}
	}
	return response, err
}

// watcher probes the link beside one overdue request.
type watcher struct {
	sender  *sender
	request *produceRequest
	// socket is the request's, and start is when it was sent.
	socket *measuredSocket
	start  time.Time
	// control is the connection for small probes. carried is the bytes of those that were answered, and took their time.
	control *connection
	carried int
	took    time.Duration
}

// watch returns why the request should be given up, or nil once ctx ends. It pauses between rounds of probes, so that they
// take little from a slow link.
func (w *watcher) watch(ctx context.Context) error {
	defer func() { w.control.close() }()
	timing, sizeTested := w.sender.timing, false
	for {
		if size := int(w.socket.lastWrite.Load()); size > 0 && w.overtakes(ctx, size) {
			if !sizeTested && size > smallRequestBytes && w.isSwallowed(ctx, min(size, maxRequestBytes)) {
				return errSwallowed
			}
			sizeTested = true
			if ctx.Err() == nil && time.Since(w.start) >= max(timing.read, timing.overtaken) {
				return errOvertaken
			}
		}
		select {
		case <-time.After(timing.read / 3):
		case <-ctx.Done():
			return nil
		}
	}
}

// overtakes sends one round of small probes, and reports whether all the rounds together have carried twice this size.
func (w *watcher) overtakes(ctx context.Context, size int) bool {
	if w.control == nil {
		var err error
		if w.control, err = w.sender.open(ctx, w.request); err != nil {
			return false
		}
	}
	timing := w.sender.timing
	end := time.Now().Add(timing.read / 5)
	for bytes := firstProbeBytes; w.carried < 2*size && time.Now().Before(end); bytes = min(2*bytes, smallRequestBytes) {
		sent := time.Now()
		if w.control.sendProbe(bytes, timing.read) != nil {
			w.control.close()
			w.control = nil
			return false
		}
		w.carried, w.took = w.carried+bytes, w.took+time.Since(sent)
	}
	return w.carried >= 2*size
}

// isSwallowed reports whether a probe of this size gets no answer, while the small ones before and after it do. A broker
// that is frozen fails the small ones too, and one that is only slow to write answers the large one.
func (w *watcher) isSwallowed(ctx context.Context, size int) bool {
	trial, err := w.sender.open(ctx, w.request)
	if err != nil {
		return false
	}
	defer trial.close()
	timing := w.sender.timing
	err = trial.sendProbe(size, max(timing.hangUp, 2*w.took))
	return errors.Is(err, os.ErrDeadlineExceeded) && w.control.sendProbe(firstProbeBytes, timing.hangUp/2) == nil
}

// sendProbe sends a request of at least this size that changes nothing, and waits for its answer.
func (c *connection) sendProbe(bytes int, timeout time.Duration) error {
	request := sarama.NewMetadataRequest(c.version(), slices.Repeat([]string{probeTopic}, bytes/len(probeTopic)+1))
	request.AllowAutoTopicCreation = false
	c.setTimeout(timeout)
	_, err := c.broker.GetMetadata(request)
	return err
}
