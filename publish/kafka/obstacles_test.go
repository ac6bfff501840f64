package kafka

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

func (d *driver) untilBlamed(cause event.WaitCause, mentions ...string) {
	d.t.Helper()
	d.until("a report to name "+string(cause), func() bool { return d.obstacles[cause].Cause != "" })
	contains(d.t, d.obstacles[cause].Detail+d.obstacles[cause].Fix, mentions...)
}

func TestReportsNameWhatRecordsWaitFor(t *testing.T) {
	refusing := func(code *kerr.Error) func(*fake) {
		return func(f *fake) { f.refuse(kmsg.Produce, orders, code, always) }
	}
	for cause, c := range map[event.WaitCause]struct {
		spoil   func(*fake)
		mention string
	}{
		event.Unreachable:    {(*fake).stop, "start"},
		event.TooFewReplicas: {refusing(kerr.NotEnoughReplicas), "--describe --topic orders"},
		event.NoLeader:       {refusing(kerr.LeaderNotAvailable), "replicas"},
		event.BrokerError:    {refusing(kerr.KafkaStorageError), "Disk error"},
		event.Quota:          {func(f *fake) { f.throttleMillis.Store(10) }, "producer_byte_rate"},
		event.RequestLimit:   {func(f *fake) { f.limitRequests(50_000) }, "socket.request.max.bytes"},
		event.HangUps:        {func(f *fake) { f.breakProduce(func(size int) bool { return size > 50_000 }) }, "proxy"},
	} {
		t.Run(string(cause), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
				f := newTransactionalFake(t)
				d := f.drive(mode, retrySoon)
				d.add(orders, "a", 1)
				d.drain()
				equal(t, "obstacles on a sound broker", d.obstacles[cause].Cause, "")
				c.spoil(f)
				d.addBacklog(100)
				d.add(orders, "large", 100_000)
				d.untilBlamed(cause, c.mention)
			})
		})
	}
}

func TestRecordThatAProxyAlwaysHangsUpOnIsRefusedInTheEnd(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newTransactionalFake(t)
		f.breakProduce(func(size int) bool { return size > 70_000 })
		d := f.drive(mode, retrySoon, func(_ *Options, timing *timing) { timing.hangUp, timing.patience = time.Millisecond, 0 })
		d.add(orders, "a", 1)
		d.add(orders, "large", 100_000)
		d.add(orders, "a", 1)
		d.drain()
		equal(t, "refusals", len(d.refused), 1)
		equal(t, "cause", d.refused[0].Fault.Cause, event.TooLarge)
		contains(t, d.refused[0].Fault.Detail, "proxy")
		f.wantIDs(orders, "0 2")
	})
}

func TestRecordIsNotBlamedWhileSmallRequestsBreakToo(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	var largeTries atomic.Int32
	f.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if len(request.AppendTo(nil)) > smallRequestBytes && largeTries.Add(1) > proofRounds+3 {
			return nil, nil, false
		}
		f.KeepControl()
		return nil, errors.New("reset"), true
	})
	d := f.drive(retrySoon, func(_ *Options, timing *timing) { timing.hangUp, timing.patience = time.Millisecond, 0 })
	d.add(orders, "large", 100_000)
	d.drain()
	equal(t, "refusals", len(d.refused), 0)
}

func TestConnectionsThatTheBrokerClosedWhileIdleAreNoFailure(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newTransactionalFake(t)
		d := f.drive(mode)
		d.add(orders, "a", 1)
		d.drain()
		fences := d.fences
		f.resetConnections()
		time.Sleep(checkAfter) // This is the idle time.
		d.add(orders, "a", 1)
		d.drain()
		equal(t, "new producer epochs", d.fences-fences, 0)
		equal(t, "warnings", d.log.count("WARN"), 0)
	})
}

func TestMissingTopicNamesTheLookalikeThatIsInItsWay(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, "shop_orders"))
	d := f.drive(warnSoon)
	d.add("shop.orders", "a", 1)
	d.untilLogged("differs from it only in")
	contains(t, d.untilUnavailableFor(0).Fault.Detail, `"shop_orders"`)
}
