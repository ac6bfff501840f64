package event

import "testing"

func TestCompareTellsAChangedRowFromChangedSettings(t *testing.T) {
	const jsonb, text = 3802, 25
	listed := Receipt{Checksum: 1, PayloadChecksum: 1, Basis: Basis{Routing: 1, PayloadType: jsonb}}
	for name, c := range map[string]struct {
		receipt Receipt
		record  Record
		want    Match
	}{
		"the same record":                    {listed, Record{Value: []byte{}, Checksum: 1, PayloadChecksum: 1, Basis: listed.Basis}, Same},
		"another key under the same basis":   {listed, Record{Value: []byte{}, Checksum: 2, PayloadChecksum: 1, Basis: listed.Basis}, Changed},
		"other settings":                     {listed, Record{Value: []byte{}, Checksum: 2, PayloadChecksum: 1, Basis: Basis{3, jsonb}}, Same},
		"other settings and another payload": {listed, Record{Value: []byte{}, Checksum: 2, PayloadChecksum: 2, Basis: Basis{3, jsonb}}, Changed},
		"a new type that prints alike":       {listed, Record{Value: []byte{}, Checksum: 2, PayloadChecksum: 1, Basis: Basis{3, text}}, Same},
		"a new type that prints otherwise":   {listed, Record{Value: []byte{}, Checksum: 2, PayloadChecksum: 2, Basis: Basis{3, text}}, Unknown},
		"a new type and no value":            {listed, Record{Checksum: 2, PayloadChecksum: 2, Basis: Basis{3, text}}, Changed},
		"an entry without a basis":           {Receipt{Checksum: 1}, Record{Value: []byte{}, Checksum: 2, Basis: listed.Basis}, Unknown},
	} {
		if got := c.receipt.Compare(&c.record); got != c.want {
			t.Errorf("%s gives %d, want %d", name, got, c.want)
		}
	}
}
