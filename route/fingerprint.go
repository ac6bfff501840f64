package route

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"

	"cdcrelay/event"
)

// basisOf sums up all that decides a record besides the row's values: the settings, and which of the
// columns that they use exist in this layout, with their types.
func basisOf(settings Settings, layout *event.Layout, columns *binding) event.Basis {
	text, _ := json.Marshal(settings) // Strings and booleans always marshal.
	used := []int{
		columns.id.index, columns.key.index, columns.payload.index, columns.eventType.index,
		columns.headers.index, columns.partition.index, columns.timestamp.index, columns.trace.index,
	}
	for _, placements := range [][]placed{columns.columnHeaders, columns.envelope} {
		for _, column := range placements {
			used = append(used, column.index)
		}
	}
	for _, index := range used {
		var columnType uint32
		if index >= 0 {
			columnType = layout.Columns[index].Type
		}
		text = binary.BigEndian.AppendUint32(text, columnType)
	}
	// Never 0, which stands for a basis that is not known.
	return event.Basis{Routing: crc32.Checksum(text, castagnoli) | 1, PayloadType: columns.payload.Type}
}
