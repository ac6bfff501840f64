package relay

import (
	"context"
	"sync"

	"cdcrelay/internal/problem"
	"cdcrelay/publish/kafka"
)

// kafkaTrial has a standby find out now whether Kafka takes its credentials. It runs in the background,
// so that a slow broker cannot delay a takeover, and leaves outages to the leader to report.
type kafkaTrial struct {
	// refused has room for the one problem that ends the trial.
	refused chan error
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// start does nothing the second time.
func (t *kafkaTrial) start(ctx context.Context, options kafka.Options) {
	if t.cancel != nil {
		return
	}
	ctx, t.cancel = context.WithCancel(ctx)
	t.running.Go(func() {
		for !options.Admitted.Load() {
			cluster, err := kafka.Dial(ctx, options)
			switch {
			case err == nil:
				cluster.Close()
			case problem.KindOf(err) != 0:
				t.refused <- err
				return
			case !sleep(ctx, 2*standbyInterval):
				return
			}
		}
	})
}

func (t *kafkaTrial) stop() {
	if t.cancel != nil {
		t.cancel()
		t.running.Wait()
	}
}
