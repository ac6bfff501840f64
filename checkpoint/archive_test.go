package checkpoint_test

import (
	"testing"

	"pgregory.net/rapid"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
)

// archiveModel is the part of the world that watches the rows on their way to the archive.
type archiveModel struct {
	// limit is 0 in a world without an archive.
	limit int
	// held is the size of the rows that Kafka has acknowledged, and whose ledger transaction has not committed.
	held int
}

func (a *archiveModel) checkAdmission(t *rapid.T) {
	if a.limit > 0 && a.held >= a.limit {
		t.Fatalf("an event is admitted while %d bytes wait for the archive", a.held)
	}
}

// commit checks that a published event is written with its own row exactly if there is an archive.
func (a *archiveModel) commit(t *rapid.T, receipt event.Receipt, published row) {
	a.held -= published.size
	if (receipt.Row != nil) != (a.limit > 0) {
		t.Fatalf("%s is listed with the row %v, under an archive limit of %d", receipt.Position, receipt.Row, a.limit)
	}
	if receipt.Row != nil && (receipt.Row.Position != published.position || receipt.Row.Size() != published.size) {
		t.Fatalf("%s is archived with the row of %s", receipt.Position, receipt.Row.Position)
	}
}

func TestRowsThatFillTheArchivesBudgetAskForTheWriteThatFreesIt(t *testing.T) {
	limits := checkpoint.DefaultLimits()
	limits.ArchiveBytes = checkpoint.DefaultArchiveBytes
	state := checkpoint.New(event.Progress{}, limits)
	next := recordAt(1, "t", "k", 100_000)
	for state.Backpressure(next) == checkpoint.NoBackpressure {
		state.Admit(next)
		state.Acknowledge(next)
		next = recordAt(next.Position.LSN+1, "t", "k", 100_000)
	}
	if state.Unrecorded() != 42 || !state.ArchiveDue() {
		t.Fatalf("%d rows are held, and ArchiveDue is %t", state.Unrecorded(), state.ArchiveDue())
	}
	if state.TakeChanges(); state.Backpressure(next) != checkpoint.LedgerBehind || state.ArchiveDue() {
		t.Fatal("rows that are being written hold no memory, or ask for a second write")
	}
	if state.Committed(); state.Backpressure(next) != checkpoint.NoBackpressure {
		t.Fatal("the commit did not free the rows")
	}
}
