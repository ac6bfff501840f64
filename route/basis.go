package route

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// basisOf sums up all that decides a record besides the row's values: the settings, and which of the
// columns that they use exist in this layout, with their types. The table's name counts if the record has it.
func basisOf(settings Settings, columns *binding, table sqltext.TableName) event.Basis {
	text, _ := json.Marshal(settings) // Strings and booleans always marshal.
	if columns.tableName != nil || bytes.Contains(text, []byte(schemaPlaceholder)) || bytes.Contains(text, []byte(tablePlaceholder)) {
		text = append(text, table.String()...)
	}
	used := []field{
		columns.id.field, columns.key.field, columns.payload.field, columns.eventType,
		columns.headers, columns.partition, columns.timestamp, columns.trace,
	}
	for _, column := range slices.Concat(columns.columnHeaders, columns.envelope) {
		used = append(used, column.field)
	}
	for _, member := range columns.members {
		used = append(used, member.document) // json and jsonb spell one value differently.
	}
	for _, column := range used {
		if column.index < 0 {
			column.Type = 0
		}
		text = binary.BigEndian.AppendUint32(text, column.Type)
	}
	// The lowest bit is set because 0 stands for a basis that is not known.
	return event.Basis{Routing: crc32.Checksum(text, castagnoli) | 1, PayloadType: columns.payload.Type}
}
