package store

import (
	"slices"

	"cdcrelay/event"
)

// placementsOf is the ledger's column for one entry. It is empty in the usual case, in which no row sets a partition or a timestamp.
func placementsOf(receipts []event.Receipt) []int32 {
	if !slices.ContainsFunc(receipts, func(r event.Receipt) bool { return r.Placement != event.NotPlaced }) {
		return []int32{}
	}
	placements := make([]int32, len(receipts))
	for i, receipt := range receipts {
		placements[i] = int32(receipt.Placement)
	}
	return placements
}
