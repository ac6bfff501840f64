package pipeline

import (
	"context"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/registry"
	"cdcrelay/route"
)

// fakeEncoder gives each event the result that is set for its subject, which is its id. Any other event fits.
type fakeEncoder struct {
	*turn
	results   map[string]registry.Result
	fetched   chan struct{}
	rechecked []string
}

var registryDown = registry.Result{Wait: &event.Obstacle{Cause: event.RegistryUnreachable}}

func (w *world) withRegistry(results map[string]registry.Result) *fakeEncoder {
	encoder := &fakeEncoder{turn: w.turn, results: results, fetched: make(chan struct{})}
	w.pipeline.Encoder = encoder
	w.pipeline.NewRouter = func() (*route.Router, error) {
		return route.New(route.Settings{
			Topic: "orders", IDColumn: "id", KeyColumn: "key", PayloadColumn: "payload", ValueFormat: route.Registry, Subject: "{id}",
		}, "relay")
	}
	return encoder
}

func (e *fakeEncoder) Try(record *event.Record, _ time.Time) registry.Result {
	defer e.lock()()
	if result, isSet := e.results[record.Subject]; isSet {
		return result
	}
	return registry.Result{Value: append([]byte("encoded "), record.Value...)}
}

func (e *fakeEncoder) Has(subject string) bool {
	defer e.lock()()
	return e.results[subject].Fault == nil
}

func (e *fakeEncoder) Recheck(subject string) {
	defer e.lock()()
	e.rechecked = append(e.rechecked, subject)
}

func (e *fakeEncoder) Fetched() <-chan struct{} { return e.fetched }
func (e *fakeEncoder) Run(context.Context)      {}

func (e *fakeEncoder) mend(w *world) {
	clear(e.results)
	e.fetched <- struct{}{}
	w.tick(0)
}

func TestAWaitForTheRegistryHoldsOnlyItsKeyAndTheSlot(t *testing.T) {
	inWorld(t, func(w *world) {
		encoder := w.withRegistry(map[string]registry.Result{"a1": registryDown})
		w.start()
		w.transaction(100, "a1", "b1", "a2")
		w.wantInFlight("b1")
		w.acknowledge("b1")
		w.tick(100)
		w.wantConfirmed(0)
		want(w, "the cause in the head", w.db.delay.Cause, event.RegistryUnreachable)
		want(w, "parked", idsOf(w.db.parked), "")

		encoder.mend(w)
		w.wantInFlight("a1 a2")
		want(w, "the value", string(w.broker.inFlight[1].Value), "encoded "+payload)
		w.acknowledge("a1", "a2")
		w.tick(1)
		w.wantConfirmed(100 + commitSize)
	})
}

func TestARefusalTakesAlongTheRecordsThatWaitForTheRegistry(t *testing.T) {
	inWorld(t, func(w *world) {
		encoder := w.withRegistry(map[string]registry.Result{"a2": registryDown})
		w.start()
		w.transaction(100, "a1", "a2", "a3")
		w.refuse("a1")
		encoder.mend(w)
		w.wantInFlight("")
		want(w, "parked", idsOf(w.db.parked), "a1 a2 a3")

		w.request("a1", event.Retry)
		want(w, "the value of the retry", string(w.broker.inFlight[0].Value), "encoded "+payload)
		want(w, "rechecked", strings.Join(encoder.rechecked, " "), idsOf(w.broker.inFlight))
	})
}

func TestEncodedValuesHaveABudgetOfTheirOwn(t *testing.T) {
	inWorld(t, func(w *world) {
		large := registry.Result{Value: make([]byte, w.pipeline.Limits.Bytes/2)}
		w.withRegistry(map[string]registry.Result{"a1": large, "b1": large, "c1": large})
		w.start()
		w.transaction(100, "a1", "b1", "c1")
		w.wantInFlight("a1 b1")
		w.acknowledge("a1")
		w.wantInFlight("b1 c1")
	})
}

func TestExactlyOnceKeepsATransactionWholeWhileItWaitsForTheRegistry(t *testing.T) {
	inWorld(t, func(w *world) {
		w.exactlyOnce()
		encoder := w.withRegistry(map[string]registry.Result{"c1": registryDown})
		w.start()
		w.transaction(100, "a1")
		w.transaction(200, "b1", "c1")
		w.transaction(300, "d1")
		w.wantInFlight("a1")
		w.acknowledge("a1")
		w.tick(20)
		w.wantInFlight("")
		want(w, "the cause in the head", w.db.delay.Cause, event.RegistryUnreachable)

		encoder.mend(w)
		w.wantInFlight("b1 c1 d1")
	})
}
