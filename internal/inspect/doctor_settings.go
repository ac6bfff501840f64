package inspect

import (
	"context"
	"strings"

	"cdcrelay/internal/preflight"
)

// checkSettings compares the settings that doctor was given with those that the relay last started with.
func (d *doctor) checkSettings(context.Context) (string, error) {
	if changes := d.Columns().SettingsChanges(d.Head, d.cfg); len(changes) > 0 {
		d.note(Warning, "these settings are not the ones that the relay last started with: "+strings.Join(changes, "; "), preflight.SettingsFix)
	}
	return "these are the settings that the relay last started with", nil
}
