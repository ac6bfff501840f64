package inspect

import (
	"fmt"

	"cdcrelay/internal/display"
)

// FormatLagTime says how old the lag is, as far as that is known.
func (s Status) FormatLagTime() string {
	switch {
	case s.LagIsBound:
		return "up to about " + display.FormatSeconds(s.LagSeconds)
	case s.LagSeconds > 0:
		return "the oldest unsettled event is " + display.FormatSeconds(s.LagSeconds) + " old"
	case s.State == Healthy:
		return "0s"
	}
	return "its age is not known"
}

// FormatSlotLoss says when Postgres would give the slot up.
func (s Status) FormatSlotLoss() string {
	switch {
	case !s.HasSlot:
		return "there is no usable slot"
	case s.WALRoomBytes == nil:
		return "never: without max_slot_wal_keep_size, the disk fills instead"
	case *s.WALRoomBytes == 0:
		return "at the next checkpoint: it is past max_slot_wal_keep_size"
	case s.SecondsUntilLost == nil:
		return "after " + display.FormatBytes(*s.WALRoomBytes) + " more WAL; none is being written"
	}
	return fmt.Sprintf("in %s at this rate (%s more), if it stands still", display.FormatSeconds(*s.SecondsUntilLost), display.FormatBytes(*s.WALRoomBytes))
}
