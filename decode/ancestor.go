package decode

import "cdcrelay/internal/problem"

// ancestorWatch notices an outbox that is a partition, and whose rows come under the name of a table above it.
//
// The catalog shows that only while it lasts, and the slot may hold rows from a time that is over. Before the first
// such row, Postgres describes the ancestor and then the partition, and nothing else gives that sequence of messages.
type ancestorWatch struct {
	// other is the table that was described last, unless that was the outbox. It is 0 once a change has followed.
	other uint32
	// ancestor is the table that was described just before the outbox, until a change follows.
	ancestor uint32
	// outbox is set if the outbox was described last. partition is the table that was described just after it,
	// which is the one that the next row of a partitioned outbox went to.
	outbox    bool
	partition uint32
}

func (w *ancestorWatch) described(table uint32, isOutbox bool) {
	if isOutbox {
		*w = ancestorWatch{ancestor: w.other, outbox: true}
	} else if w.outbox {
		*w = ancestorWatch{other: table, partition: table}
	} else {
		*w = ancestorWatch{other: table}
	}
}

// changed notes an insert, an update or a delete in this table. It reports a gap if that was a row of the outbox.
func (w *ancestorWatch) changed(table uint32) error {
	viaAncestor := table == w.ancestor && table != 0
	*w = ancestorWatch{}
	if !viaAncestor {
		return nil
	}
	return problem.New(problem.Gap, "the outbox is or was a partition, and publish_via_partition_root made the publication send its rows under a parent's name").
		WithFix("detach the outbox, or turn publish_via_partition_root off in that publication; then run `cdcrelay recover`")
}
