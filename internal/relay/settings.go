package relay

import (
	"slices"

	"cdcrelay/internal/preflight"
)

// noteSettings records how a standby's settings differ from the active instance's, and warns each time that changes.
func (r *Relay) noteSettings(changes []string) {
	if len(changes) > 0 && !slices.Equal(changes, r.settingsChanges) {
		r.Log.Warn("standing by with other settings than the relay's", "changes", changes, "fix", preflight.SettingsFix)
	}
	r.settingsChanges = changes
	r.Monitor.update(func(a *Activity) { a.SettingsDiffer = len(changes) > 0 })
}
