package pipeline

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"cdcrelay/event"
)

func committedAgo(now time.Time, ages ...time.Duration) (records []*event.Record) {
	for _, age := range ages {
		records = append(records, &event.Record{Event: event.Event{CommitTime: now.Add(-age)}})
	}
	return records
}

func TestAcknowledgementsFillTheHistogramWithoutAllocating(t *testing.T) {
	latency := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "latency", Help: "Latency.", Buckets: []float64{0.001, 0.0025, 600}})
	monitor := Monitor{Latency: latency}
	now := time.Now()
	records := committedAgo(now, -time.Hour, time.Millisecond, 2*time.Millisecond, time.Hour)
	monitor.acknowledged(records, now)

	if _, counts := monitor.Snapshot(); counts.Published != 4 {
		t.Errorf("got %+v", counts)
	}
	if err := testutil.CollectAndCompare(latency, strings.NewReader(`# HELP latency Latency.
# TYPE latency histogram
latency_bucket{le="0.001"} 2
latency_bucket{le="0.0025"} 3
latency_bucket{le="600"} 3
latency_bucket{le="+Inf"} 4
latency_sum 3600.003
latency_count 4
`)); err != nil {
		t.Error(err)
	}
	if allocations := testing.AllocsPerRun(10, func() { monitor.acknowledged(records, now) }); allocations > 0 {
		t.Errorf("%v allocations for a report", allocations)
	}
}

func BenchmarkCountingAReportOf256Events(b *testing.B) {
	monitor := Monitor{Latency: prometheus.NewHistogram(prometheus.HistogramOpts{Name: "latency"})}
	now := time.Now()
	records := committedAgo(now, make([]time.Duration, 256)...)
	for b.Loop() {
		monitor.acknowledged(records, now)
	}
}
