package checkpoint_test

import (
	"fmt"
	"testing"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
)

func TestATopicPastTheLimitWaitsUntilAnotherIsIdle(t *testing.T) {
	limits := checkpoint.DefaultLimits()
	state := checkpoint.New(event.Progress{}, limits)
	var lsn event.LSN
	send := func(topic string) (*event.Record, bool) {
		lsn++
		record := recordAt(lsn, topic, "k", 1)
		admitted := state.Admit(record)
		if admitted {
			state.Acknowledge(record)
		}
		return record, admitted
	}
	for n := range 10_000 {
		if _, admitted := send(fmt.Sprint("topic", n)); !admitted {
			t.Fatalf("topic %d is parked", n)
		}
	}
	extra, admitted := send("extra")
	if admitted || extra.Fault.Cause != event.TooManyTopics {
		t.Fatalf("one topic more: admitted %t, fault %v", admitted, extra.Fault)
	}
	for range limits.IdleProbes {
		state.Probe()
		if _, admitted := send("topic0"); !admitted || state.Retrying() {
			t.Fatalf("at the limit: a known topic is admitted %t, and the extra one is tried %t", admitted, state.Retrying())
		}
	}

	state.Probe()
	if due := state.NextRetries(); len(due) != 1 || !state.Resend(recordAt(due[0].LSN, "extra", "k", 1)) {
		t.Fatalf("with the other topics idle, %v are due, or the extra one is not sent", due)
	}
}

func TestShortHeadersAreChargedForTheirMemory(t *testing.T) {
	plain, many := recordAt(1, "t", "k", 5000), recordAt(2, "t", "k", 5000)
	many.Headers = make([]event.Header, 1000)
	const sizeOfHeader = 48
	if extra := checkpoint.Cost(many) - checkpoint.Cost(plain); extra < 1000*sizeOfHeader {
		t.Errorf("1,000 headers cost %d bytes", extra)
	}
}
