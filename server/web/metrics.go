package web

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// serveMetrics serves the process's metrics even when no table can be read.
func (s site) serveMetrics(w http.ResponseWriter, r *http.Request) {
	states, err := s.states(r.Context())
	gatherers := prometheus.Gatherers{s.Metrics, tableGauges(states, err == nil)}
	promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// tableGauges is made anew for each scrape, so a dropped table leaves no series behind.
func tableGauges(states []tableState, listed bool) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	gauge("tarn_catalog_up", "1 if the tables could be listed.").WithLabelValues().Set(oneIf(listed))
	up := gauge("tarn_table_up", "1 if the table's status could be read.", "table")
	rows := gauge("tarn_table_rows", "Rows that a read of the table returns.", "table")
	tiering := gauge("tarn_table_tiering", "1 for the state that the table's tiering is in.", "table", "state")
	compaction := gauge("tarn_table_compaction", "1 for the state that the table's compaction is in.", "table", "state")
	gcFailing := gauge("tarn_table_gc_failing", "1 if the last gc or checkpoint that nobody asked for failed.", "table")
	oldest := gauge("tarn_tablet_oldest_offset", "The first changelog offset that has not expired.", "table", "bucket")
	offset := gauge("tarn_tablet_offset", "The changelog offset that has reached a milestone.", "table", "bucket", "milestone")
	bytes := gauge("tarn_tablet_untiered_bytes", "Changelog that is not in the lake.", "table", "bucket")
	seconds := gauge("tarn_tablet_untiered_seconds", "The age of the oldest change that is not in the lake.", "table", "bucket")
	for _, table := range states {
		up.WithLabelValues(table.Name).Set(oneIf(table.Err == nil))
		if table.Err != nil {
			continue
		}
		rows.WithLabelValues(table.Name).Set(float64(table.Status.Rows))
		for _, state := range []string{"running", "paused", "stopped"} {
			tiering.WithLabelValues(table.Name, state).Set(oneIf(table.Status.Tiering == state))
		}
		for _, state := range []string{"off", "idle", "queued", "running", "failing"} {
			compaction.WithLabelValues(table.Name, state).Set(oneIf(table.Status.Compaction == state))
		}
		gcFailing.WithLabelValues(table.Name).Set(oneIf(table.Status.GCFailure != ""))
		for _, t := range table.Status.Tablets {
			bucket := strconv.Itoa(t.Bucket)
			for _, m := range milestonesOf(t) {
				offset.WithLabelValues(table.Name, bucket, m.Name).Set(float64(m.Offset))
			}
			oldest.WithLabelValues(table.Name, bucket).Set(float64(t.Oldest))
			bytes.WithLabelValues(table.Name, bucket).Set(float64(t.UntieredBytes))
			seconds.WithLabelValues(table.Name, bucket).Set(t.UntieredSeconds)
		}
	}
	return registry
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
