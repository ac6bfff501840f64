package checkpoint

import (
	"testing"

	"cdcrelay/event"
)

func TestRecordIsNotFreeWhileALedgerWriteMayReadIt(t *testing.T) {
	for name, test := range map[string]struct{ archive, spool, free bool }{
		"plain": {free: true}, "archive": {archive: true}, "spool": {spool: true},
	} {
		limits := DefaultLimits()
		if test.archive {
			limits.ArchiveBytes = DefaultArchiveBytes
		}
		state := New(event.Progress{}, limits)
		record := &event.Record{Event: event.Event{Position: event.Position{LSN: 8}}, Topic: "order"}
		state.Admit(record)
		if test.spool {
			state.StartSpooling(event.Batch{})
			state.TakeChanges()
		}
		if free := state.Acknowledge(record); free != test.free {
			t.Errorf("%s: free is %t", name, free)
		}
	}
}
