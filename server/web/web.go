// Package web is a server's HTTP side: the status pages, Prometheus metrics and
// readiness. It only reads, and its pages run no script and load nothing from elsewhere.
package web

import (
	"context"
	"embed"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/server/auth"
)

//go:embed assets
var assets embed.FS

const (
	// tableTimeout bounds the wait for one table, and keeps a scrape inside Prometheus's default timeout.
	tableTimeout = 5 * time.Second
	tablesAtOnce = 4
)

// Tables lists and describes tables.
type Tables interface {
	List(context.Context) ([]catalog.Name, error)
	Describe(ctx context.Context, name string) (api.Description, error)
}

// Table is what the pages read of one table.
type Table interface {
	Status(context.Context) (api.Status, error)
	Files(context.Context) ([]api.File, error)
	Snapshots(context.Context) ([]api.Snapshot, error)
	Storage(context.Context) ([]api.Usage, error)
}

// read opens a table and calls one of its methods.
func read[V any](ctx context.Context, s site, name string, method func(Table, context.Context) (V, error)) (none V, err error) {
	defer errs.CatchPanic(&err)
	table, err := s.Table(ctx, name)
	if err != nil {
		return none, err
	}
	return method(table, ctx)
}

// Config says what to show, and to whom.
type Config struct {
	Tables Tables
	Table  func(ctx context.Context, name string) (Table, error)
	// Metrics is served beside the tables' gauges.
	Metrics prometheus.Gatherer
	// Draining is closed when shutdown begins.
	Draining <-chan struct{}
	// Unready, if set, says why the server takes no calls.
	Unready func() error
	// Tokens is nil if none is needed.
	Tokens auth.Tokens
	// Loopback says that only this machine can reach the listener.
	Loopback bool
}

type site struct {
	Config
	storage *storageCache
}

// Handler serves every route.
func Handler(config Config) http.Handler {
	s := site{config, &storageCache{surveys: map[string]*survey{}}}
	routes := http.NewServeMux()
	routes.HandleFunc("/{$}", s.serveIndex)
	routes.HandleFunc("/tables/{table}", s.serveTable)
	routes.HandleFunc("/metrics", s.serveMetrics)
	routes.HandleFunc("/healthz", s.serveHealth)
	routes.HandleFunc("/style.css", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/css; charset=utf-8")
		http.ServeFileFS(w, r, assets, "assets/style.css")
	})
	return s.guard(routes)
}

func (s site) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if s.Unready != nil && s.Unready() != nil {
		http.Error(w, s.Unready().Error(), http.StatusServiceUnavailable)
		return
	}
	select {
	case <-s.Draining:
		http.Error(w, "draining", http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "ready\n") // Only the client's leaving fails it.
	}
}

// tableState has a table's status, or else why it could not be read.
type tableState struct {
	Name   string
	Status api.Status
	Err    error
}

// states fails only if the tables cannot be listed.
func (s site) states(ctx context.Context) ([]tableState, error) {
	list, err := s.Tables.List(ctx)
	if err != nil {
		return nil, err
	}
	states := make([]tableState, len(list))
	var reading errgroup.Group
	reading.SetLimit(tablesAtOnce)
	for i, name := range list {
		reading.Go(func() error {
			states[i] = s.state(ctx, name.String())
			return nil
		})
	}
	return states, reading.Wait()
}

func (s site) state(ctx context.Context, name string) (state tableState) {
	ctx, cancel := context.WithTimeout(ctx, tableTimeout)
	defer cancel()
	state.Name = name
	state.Status, state.Err = read(ctx, s, name, Table.Status)
	return state
}
