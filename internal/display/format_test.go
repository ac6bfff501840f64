package display

import "testing"

func TestFormatSeconds(t *testing.T) {
	for seconds, want := range map[float64]string{-1: "0s", 59.9: "59s", 61: "1m01s", 3720: "1h02m", 604800: "7d", 90000: "1d1h", 864e9: "10000000d"} {
		if got := FormatSeconds(seconds); got != want {
			t.Errorf("%v is %q, want %q", seconds, got, want)
		}
	}
}
