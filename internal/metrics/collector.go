package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/relay"
)

// collector makes the series at each scrape, from snapshots.
type collector struct {
	version string
	// broker is the destination's label.
	broker   string
	activity func() relay.Activity
	latest   func() sample
}

// Describe declares nothing, because series come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	now, page := c.activity(), page(out)
	oneOf(page, "build_info", "The release of cdcrelay.", "version", []string{c.version}, c.version)
	last := c.latest()
	// The pipeline knows only that its write is slow. The server has said why.
	if now.Cause == event.LedgerSlow && last.holderWait != "" {
		now.WaitingFor, now.Cause = last.holderWait, last.holderCause
	}
	page.instance(now, c.broker)
	page.topics(now.Topics)
	page.server(last, now.Role)
}

type page chan<- prometheus.Metric

func (p page) instance(now relay.Activity, broker string) {
	p.gauge("active", "1 on the instance that streams, and 0 on every other.", flag(now.Role == relay.Active))
	oneOf(p, "state", "1 for what this instance is doing.", "state", relay.Roles, now.Role)
	var reasons []string
	for _, reason := range relay.BlockReasons {
		reasons = append(reasons, reason.Label(broker))
	}
	oneOf(p, "blocked", "1 for where the problem lies that blocks this instance.", "cause", reasons, now.Block.Label(broker))
	p.waiting(now.WaitingFor, now.Cause, broker)

	p.counter("events_published_total", "Events that the broker has acknowledged.", now.Published)
	p.counter("events_parked_total", "Events that have become dead letters.", now.Parked)
	p.counter("events_discarded_total", "Dead letters that an operator has given up.", now.Discarded)
	p.counter("interruptions_total", "Sessions with Postgres that broke or could not start.", now.Interruptions)
	p.gauge("settings_differ", "1 on a standby whose settings differ from those of the active instance.", flag(now.SettingsDiffer))
	p.counter("settings_changes_total", "Times that this instance took over with other settings than the relay had.", now.SettingsChanges)

	var age time.Duration
	if !now.Oldest.IsZero() {
		age = max(0, time.Since(now.Oldest))
	}
	p.gauge("unsettled_events", "Events that have been read, and are neither acknowledged nor parked.", float64(now.Unsettled))
	p.gauge("oldest_unsettled_age_seconds", "Time since the oldest unsettled event committed, or 0 with none.", age.Seconds())
}

func (p page) topics(counts []pipeline.TopicCount) {
	published := describe("topic_events_published_total", "Events that the broker has acknowledged, by topic.", "topic")
	parked := describe("topic_events_parked_total", "Events that have become dead letters, by topic.", "topic")
	for _, count := range counts {
		p <- prometheus.MustNewConstMetric(published, prometheus.CounterValue, float64(count.Published), count.Topic)
		p <- prometheus.MustNewConstMetric(parked, prometheus.CounterValue, float64(count.Parked), count.Topic)
	}
}

// waiting exports one series for each kind of wait. Only the one that is 1 has a cause.
func (p page) waiting(on pipeline.Wait, cause event.WaitCause, broker string) {
	description := describe("waiting", "1 for what delivery has been waiting for.", "on", "cause")
	for _, wait := range pipeline.Waits {
		if wait == on {
			p <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, 1, wait.Label(broker), string(cause))
		} else {
			p <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, 0, wait.Label(broker), "")
		}
	}
}

// newLatency returns the one metric that the relay updates itself, for each event that the broker acknowledges.
func newLatency() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "cdcrelay_commit_to_ack_seconds", Help: "Time from an event's commit to the broker's acknowledgement.",
		Buckets: []float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600},
	})
}

func (p page) server(last sample, role relay.Role) {
	hasWAL, hasParked := time.Since(last.walAt) <= staleAfter, time.Since(last.parkedAt) <= staleAfter
	p.gauge("database_up", "1 if the figures that come from the database are all at most 15 s old.", flag(hasWAL && hasParked))
	if hasParked {
		p.gauge("dead_letters", "Parked events, with those held behind them.", float64(last.parked))
		p.gauge("spooled_events", "Events that wait in the spool, and are not published yet.", float64(last.spooled))
		p.gauge("topics_with_lost_events", "Topics that were deleted, made anew or cut short, and have not been mended.", float64(last.lossyTopics))
		p.gauge("tables_waiting", "Tables that match --table and are not relayed.", float64(last.tables.Waiting))
		p.gauge("tables_with_lost_rows", "Tables that may have lost rows before the relay had taken them in.", float64(last.tables.LostRows))
	}
	if !hasWAL {
		return
	}
	p.gauge("slot_usable", "0 if the slot is missing or invalidated.", flag(last.wal.Usable))
	p.gauge("slot_retained_wal_bytes", "WAL that the server keeps for the slot.", float64(last.wal.Retained))
	if last.wal.Usable {
		p.gauge("slot_lag_bytes", "WAL between the slot's confirmed position and the server's.", float64(last.wal.Lag))
	}
	if last.wal.Safe != nil {
		p.gauge("slot_safe_wal_bytes", "WAL that may still be written before the slot is lost.", float64(*last.wal.Safe))
	}
	if role == relay.Active {
		p.gauge("lag_seconds", "How long the server has had WAL that the relay has not settled.", last.behindFor.Seconds())
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("cdcrelay_"+name, help, labels, nil)
}

func (p page) gauge(name, help string, value float64) {
	p <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
}

func (p page) counter(name, help string, value uint64) {
	p <- prometheus.MustNewConstMetric(describe(name, help), prometheus.CounterValue, float64(value))
}

// oneOf exports a gauge for every choice, with 1 for the chosen one, so that each series exists before an alert needs it.
func oneOf[T ~string](p page, name, help, label string, choices []T, chosen T) {
	description := describe(name, help, label)
	for _, choice := range choices {
		p <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, flag(choice == chosen), string(choice))
	}
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
