package kafka

import (
	"context"
	"math"
	"time"

	"cdcrelay/publish"
)

// neverIdle is the idle limit of a worker that keeps its connections open.
const neverIdle = math.MaxInt64

// worker makes one kind of blocking request to Kafka. Its serve method stores the result in the request.
type worker[Request publish.Reply] interface {
	serve(ctx context.Context, request Request)
	disconnect()
}

// startWorker runs a worker on a goroutine of its own, which sends each request back on Replies once it has its result.
// The worker disconnects when it has had no request for idleLimit.
//
// A request belongs to whichever goroutine received it last, so it needs no lock. The publisher gives a worker its next
// request only after handling the previous one, so a send on the returned channel never blocks.
func startWorker[Request publish.Reply](p *Publisher, w worker[Request], idleLimit time.Duration) chan Request {
	requests := make(chan Request, 1)
	p.workers.Go(func() {
		defer w.disconnect()
		for p.ctx.Err() == nil {
			select {
			case request := <-requests:
				w.serve(p.ctx, request)
				select {
				case p.replies <- request:
				case <-p.ctx.Done():
				}
			case <-time.After(idleLimit):
				w.disconnect()
			case <-p.ctx.Done():
			}
		}
	})
	return requests
}
