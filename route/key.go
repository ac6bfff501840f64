package route

import (
	"encoding/base64"
	"encoding/hex"

	"github.com/tidwall/gjson"

	"cdcrelay/event"
)

// KeyInColumn takes a record's key as a consumer prints it, and returns the key column's value that the JSON formats write
// that way. It reports false if the format writes no JSON, or the text is no such key.
func (s Settings) KeyInColumn(printed string, isBytea bool) (string, bool) {
	if !s.KeyFormat.isJSON() || !gjson.Valid(printed) {
		return "", false
	}
	value := gjson.Parse(printed)
	if s.KeyFormat.HasSchema() && value.IsObject() {
		value = value.Get(envelopePayload)
	}
	switch {
	case value.Type == gjson.String && isBytea:
		decoded, err := base64.StdEncoding.DecodeString(value.Str)
		return `\x` + hex.EncodeToString(decoded), err == nil
	case value.Type == gjson.String:
		return value.Str, true
	}
	return value.Raw, value.Raw != printed && (value.Type == gjson.Number || value.IsBool())
}

// Identify returns a row's id as the relay lists it, its key as Postgres prints it or nil for NULL, and the OID of the type
// that the key had in that row. It finds the columns as Route does, and makes no record.
func (r *Router) Identify(e event.Event) (id string, key []byte, keyType uint32) {
	columns := r.bind(&e)
	values, _ := columns.members.appendTo(e.Values) // A key that cannot be read is NULL.
	return e.Layout.Label.Qualify(columns.id.text(values)), columns.key.text(values), columns.key.Type
}
