package preflight

import (
	"slices"
	"testing"

	"cdcrelay/internal/config"
	"cdcrelay/internal/store"
	"cdcrelay/route/connectfmt"
)

func TestAChangedModeIsNamedByItsFlag(t *testing.T) {
	var head store.Head
	head.Routing.Modes = connectfmt.Modes{Decimal: connectfmt.DecimalString, Binary: connectfmt.Hex}
	cfg := config.Config{Routing: head.Routing}
	cfg.Routing.Modes.Decimal = ""
	want := []string{`--decimal-mode is not set here, and "string" for the relay`}
	if got := (Columns{}).SettingsChanges(&head, cfg); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
