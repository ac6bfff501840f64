package route

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

func registrySettings(subject string) Settings {
	return Settings{Topic: "orders", IDColumn: "id", PayloadColumn: "payload", ValueFormat: Registry, Subject: subject}
}

func TestASubjectComesFromTheTopicAndTheRow(t *testing.T) {
	layout := &event.Layout{Columns: []event.Column{
		{Name: "id", Type: pgtype.TextOID}, {Name: "type", Type: pgtype.TextOID}, {Name: "payload", Type: pgtype.JSONBOID},
	}}
	for _, c := range []struct {
		template  string
		eventType []byte
		want      string
	}{
		{DefaultSubject, nil, "orders-value"},
		{"{ @Topic }-{type}", []byte("shop.Bestätigt"), "orders-shop.Bestätigt"},
		{":.eu:{payload->>kind}", nil, ":.eu:paid"},
		{"{type}", nil, "illegal_subject"},
		{"{type}", []byte(".."), "illegal_subject"},
		{"{type}", []byte("a/versions/1?"), "illegal_subject"},
		{"{type}", []byte(strings.Repeat("a", 256)), "illegal_subject"},
	} {
		router, err := New(registrySettings(c.template), "relay")
		if err != nil {
			t.Fatal(err)
		}
		record, err := router.Route(event.Event{Layout: layout, Values: [][]byte{[]byte("1"), c.eventType, []byte(`{"kind": "paid"}`)}})
		if err != nil {
			t.Fatal(err)
		}
		got := record.Subject
		if record.Fault != nil {
			got = string(record.Fault.Cause)
		}
		if got != c.want {
			t.Errorf("%s with the type %q gives %q, want %q", c.template, c.eventType, got, c.want)
		}
	}
}

func TestSettingsThatGiveNoSubjectAreRefused(t *testing.T) {
	withEnvelope, withoutRegistry := registrySettings(DefaultSubject), registrySettings(DefaultSubject)
	withEnvelope.Envelope, withoutRegistry.ValueFormat = []Placement{{Name: "kind", Column: "type"}}, Raw
	for mention, settings := range map[string]Settings{
		"need a JSON value": withEnvelope, "needs --value-format": withoutRegistry,
		"without its }": registrySettings("{type"), "not allowed in a subject": registrySettings("a/b"), "only dots": registrySettings(".."),
	} {
		if err := settings.Check(); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %q", err, mention)
		}
	}
}
