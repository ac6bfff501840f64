package config

import "testing"

func TestSpoolAboveReadsSizesAsPostgresDoes(t *testing.T) {
	const keepSize = 256 << 20
	for text, want := range map[string]int64{"auto": 128 << 20, "AUTO": 128 << 20, "10GB": 10 << 30, "1.5 gib": 3 << 29, "64M": 64 << 20, "512kB": 512 << 10, "0B": 0} {
		setting, err := parseSpoolAbove(text)
		if got, limited := setting.Bytes(keepSize); err != nil || !limited || got != want {
			t.Errorf("%q gives %d, %t, %v; want %d", text, got, limited, err, want)
		}
	}
	for text, keepSize := range map[string]int64{"never": keepSize, "auto": -1} {
		setting, err := parseSpoolAbove(text)
		if _, limited := setting.Bytes(keepSize); err != nil || limited {
			t.Errorf("%q sets a limit under a max_slot_wal_keep_size of %d, or fails with %v", text, keepSize, err)
		}
	}
	for _, text := range []string{"", "256", "-1GB", "1,5GB", "half", "99999999999TB"} {
		if _, err := parseSpoolAbove(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
