package route

import (
	"slices"
	"strings"
	"testing"

	"cdcrelay/event"
)

func withHeaders(t *testing.T, settings Settings, pairs string) Settings {
	t.Helper()
	var err error
	if settings.Headers, err = ParsePlacements(pairs); err != nil {
		t.Fatal(err)
	}
	return settings
}

func TestColumnsBecomeHeaders(t *testing.T) {
	router := newRouter(t, withHeaders(t, defaults, `tenant = Tenant, ce_subject="subject",Content-Type=mime,`))
	got := headerLines(mustRoute(t, router, row("Tenant", "north", "subject", null, "mime", "text/xml", "headers", `{"a":"b","Tenant":"forged"}`)))
	if want := []string{"content-type=text/xml", "tenant=north", "a=b"}; !slices.Equal(got[8:], want) {
		t.Errorf("got %q, want it to end in %q", got, want)
	}
	if fault := mustRoute(t, router, row()).Fault; fault == nil || fault.Cause != event.MissingColumn || !strings.Contains(fault.Detail, "--header") {
		t.Errorf("a missing column gave %v", fault)
	}
}

func TestUnusableHeaderSettingsAreRefused(t *testing.T) {
	for _, pairs := range []string{"tenant", "=tenant", "tenant=", "a\x00=b"} {
		if _, err := ParsePlacements(pairs); err == nil {
			t.Errorf("%q was accepted", pairs)
		}
	}
	if _, err := New(withHeaders(t, defaults, "LSN=type"), relayID); err == nil {
		t.Error("a column may forge the position")
	}
	for _, pairs := range []string{"ID=type", "ID=id->>a", "ID=headers->>ID"} {
		if _, err := New(withHeaders(t, defaults, pairs), relayID); err == nil || !strings.Contains(err.Error(), "ID=id") {
			t.Errorf("%s gave %v", pairs, err)
		}
	}
}
