package server

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server/admission"
)

// metrics counts what the server does. The state of its tables is read when it is scraped.
type metrics struct {
	registry                  *prometheus.Registry
	calls, rows, rounds       *prometheus.CounterVec
	callSeconds, roundSeconds *prometheus.HistogramVec
}

func newMetrics(s *Server) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	seconds := func(name, help string, least float64, label string) *prometheus.HistogramVec {
		return add.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(least, 4, 9)}, []string{label})
	}
	m.calls = counter("tarn_calls_total", "gRPC and Flight calls that have ended.", "method", "code")
	m.rows = counter("tarn_written_rows_total", "Rows of writes, by what became of them.", "table", "outcome")
	m.rounds = counter("tarn_rounds_total", "Rounds, by how they ended.", "table", "outcome")
	m.callSeconds = seconds("tarn_call_seconds", "How long calls took.", 0.0001, "method")
	m.roundSeconds = seconds("tarn_round_seconds", "How long rounds that committed took.", 0.005, "table")
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "tarn_leases", Help: "Snapshots leased to readers."}, func() float64 { return float64(s.leases.count()) })
	for name, pool := range map[string]*admission.Pool{"writes": s.writes, "reads": s.reads} {
		add.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "tarn_admitted_bytes", Help: "Memory set aside for running calls.", ConstLabels: prometheus.Labels{"pool": name},
		}, func() float64 { return float64(pool.Used()) })
	}
	m.observeStore("lake", s.engine.Shared.Store.Counts)
	if s.node != nil {
		m.observeStore("changelog", s.engine.Shared.Logs.Counts)
	}
	return m
}

func (m *metrics) observeStore(name string, counts func() store.Counts) {
	add := func(metric, help string, kinds map[string]func() int64) {
		for kind, count := range kinds {
			m.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
				Name: metric, Help: help, ConstLabels: prometheus.Labels{"store": name, "kind": kind},
			}, func() float64 { return float64(count()) }))
		}
	}
	add("tarn_store_requests_total", "Requests to a store, retries included.", map[string]func() int64{
		"get": func() int64 { return counts().Get }, "put": func() int64 { return counts().Put },
		"list": func() int64 { return counts().List }, "delete": func() int64 { return counts().Delete },
	})
	add("tarn_store_bytes_total", "Bytes from and to a store.", map[string]func() int64{
		"read": func() int64 { return counts().ReadBytes }, "written": func() int64 { return counts().WrittenBytes },
	})
}

func (m *metrics) observeCall(method string, code codes.Code, took time.Duration) {
	m.calls.WithLabelValues(method, code.String()).Inc()
	m.callSeconds.WithLabelValues(method).Observe(took.Seconds())
}

func (m *metrics) observeWrite(table string, c api.WriteResult) {
	count := func(outcome string, rows int64) {
		if rows > 0 {
			m.rows.WithLabelValues(table, outcome).Add(float64(rows))
		}
	}
	count("inserted", c.Inserted)
	count("updated", c.Updated)
	count("deleted", c.Deleted)
	count("unchanged", c.Unchanged)
	count("ignored", c.Ignored)
	count("replayed", c.Replayed)
}

// forget ends the series of a table that has been dropped.
func (m *metrics) forget(table string) {
	for _, series := range []*prometheus.MetricVec{m.rows.MetricVec, m.rounds.MetricVec, m.roundSeconds.MetricVec} {
		series.DeletePartialMatch(prometheus.Labels{"table": table})
	}
}

func (s *Server) observeRound(name catalog.Name, result api.TierResult, took time.Duration, err error) {
	outcome := "failed"
	switch {
	case errors.Is(err, table.ErrDeposed):
		s.log.Info("a round has moved to another node", "table", name.String())
	case err != nil:
		s.log.Error("a round failed", "table", name.String(), "error", err)
	case result.Committed:
		outcome = "committed"
		s.metrics.roundSeconds.WithLabelValues(name.String()).Observe(took.Seconds())
		s.log.Info("tiered", "table", name.String(), "snapshot", result.SnapshotID,
			"added_rows", result.AddedRows, "masked_rows", result.MaskedRows, "took", took.Round(time.Millisecond))
	default:
		outcome = "idle"
	}
	s.metrics.rounds.WithLabelValues(name.String(), outcome).Inc()
}
