package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReadAtTellsWhatEachOffsetHolds(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	f.refuse(kmsg.EndTxn, "", kerr.InvalidTxnState, 1)
	d.add(orders, "a", 1)
	d.drain()
	reader, err := NewReader(Options{Brokers: f.ListenAddrs()})
	must(t, err)
	defer reader.Close()

	wanted := []struct {
		at      Address
		holding Holding
	}{
		{Address{orders, 0, 2}, CommittedRecord},
		{Address{orders, 0, 0}, AbortedRecord},
		{Address{orders, 0, 1}, Marker},
		{Address{orders, 0, 3}, Marker},
		{Address{orders, 0, 2}, CommittedRecord},
		{Address{orders, 0, 4}, BeyondEnd},
		{Address{orders, 7, 0}, BeyondEnd},
		{Address{"missing", 0, 0}, BeyondEnd},
	}
	var addresses []Address
	for _, w := range wanted {
		addresses = append(addresses, w.at)
	}
	read := func() []Holding {
		logs, err := reader.Logs(t.Context(), []string{orders, "missing"})
		must(t, err)
		holdings := make([]Holding, len(addresses))
		reader.ReadAt(t.Context(), logs, addresses, func(i int, content Content) { holdings[i] = content.Holding })
		return holdings
	}
	for i, holding := range read() {
		if holding != wanted[i].holding {
			t.Errorf("%v holds %d, want %d", wanted[i].at, holding, wanted[i].holding)
		}
	}

	// A new leader that is not sure of its end yet must not make the log look cut short.
	f.refuse(kmsg.ListOffsets, orders, kerr.OffsetNotAvailable, always)
	equal(t, "with an unsure leader", read()[5], Unreadable)
}
