package event

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
)

func TestParseLSN(t *testing.T) {
	for text, want := range map[string]LSN{"0/0": 0, "16/b374D848": 0x16_B374D848, "1/00000002": 0x1_00000002, "FFFFFFFF/FFFFFFFF": ^LSN(0)} {
		if got, err := ParseLSN(text); got != want || err != nil {
			t.Errorf("%q: got %s, %v, want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "16", "/1", "1/", "1/2/3", "100000000/0", "0/100000000", "-1/0", "0x1/0", "1/2 3", "G/0"} {
		if got, err := ParseLSN(text); err == nil {
			t.Errorf("%q: got %s, want an error", text, got)
		}
	}
}

func TestPositionReadsBackAsItIsPrinted(t *testing.T) {
	for text, want := range map[string]Position{
		"0/10": {LSN: 16}, "0/10#0": {LSN: 16}, "0:0/10": {LSN: 16}, "2:A/10#7": {Epoch: 2, LSN: 0xA_00000010, Index: 7},
	} {
		if got, parts, err := ParsePosition(text); got != want || err != nil || got.Text(parts) != text {
			t.Errorf("%q: got %#v, %v, which prints as %q", text, got, err, got.Text(parts))
		}
		if got, _, err := ParsePosition(want.String()); got != want || err != nil {
			t.Errorf("%#v prints as %s, which reads as %#v, %v", want, want, got, err)
		}
	}
	for want, texts := range map[error][]string{
		strconv.ErrSyntax: {"", "16", ":0/1", "0/1#", "0/1#-1", "1:2:0/1", "0/1#2 3"},
		strconv.ErrRange:  {"2147483648:0/1", "100000000/0", "0/1#4294967296"},
	} {
		for _, text := range texts {
			if _, _, err := ParsePosition(text); !errors.Is(err, want) {
				t.Errorf("%q: got %v, want %v", text, err, want)
			}
		}
	}
}

func FuzzParseLSN(f *testing.F) {
	f.Add("16/B374D848")
	f.Add("0/100000000")
	f.Fuzz(func(t *testing.T, text string) {
		lsn, err := ParseLSN(text)
		if err != nil {
			return
		}
		if other, err := pglogrepl.ParseLSN(strings.TrimSpace(text)); err != nil || LSN(other) != lsn {
			t.Errorf("%q is %s here, and %s (%v) to pglogrepl", text, lsn, other, err)
		}
		if again, err := ParseLSN(lsn.String()); err != nil || again != lsn {
			t.Errorf("%s reads back as %s (%v)", lsn, again, err)
		}
	})
}
