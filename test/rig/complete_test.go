//go:build servers

package rig

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func recordOf(id, topic, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}}
}

func TestHarnessCatchesWrongDeliveries(t *testing.T) {
	t.Parallel()
	const md5OfX = "9dd4e461268c8034f5c8564e155c67a6"
	want := []Expected{{"1", "t", "a", md5OfX}, {"2", "t", "a", md5OfX}, {"3", "t", "a", md5OfX}}
	moved := recordOf("3", "t", "a", "x")
	moved.Partition = 1
	for complaint, wrong := range map[string]*kgo.Record{
		"out of order": recordOf("1", "t", "a", "x"),
		"duplicate":    recordOf("2", "t", "a", "x"),
		"split":        moved,
		"unexpected":   recordOf("4", "t", "a", "x"),
		"altered":      recordOf("3", "t", "a", "y"),
	} {
		a := newAudit(want)
		Must(t, a.add(recordOf("2", "t", "a", "x")))
		if err := a.add(wrong); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
	}
}
