package kafkacheck

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
)

// Progress is told how many more events have been checked, and about how many there are in all.
type Progress func(checked int, total int64)

// Verify checks every published event of the range that the history lists when it begins. It writes nothing.
func Verify(ctx context.Context, ledger *store.Store, options kafka.Options, selected store.Range, progress Progress) (*Report, error) {
	pages, err := ledger.Paginate(ctx, selected)
	if err != nil {
		return nil, err
	}
	checker, err := NewChecker(ctx, ledger, options)
	if err != nil {
		return nil, err
	}
	defer checker.Close()
	report := NewReport()
	return report, ledger.EachPage(ctx, pages, func(receipts []event.Receipt) error {
		if _, err := checker.CheckInto(ctx, report, receipts); err != nil {
			return err
		}
		progress(len(receipts), pages.Events)
		return nil
	})
}
