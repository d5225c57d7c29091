// Package servertest runs a server for tests, behind a relay that can break its connections.
package servertest

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"maps"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/server"
)

// Ample is how long a test waits for what must happen.
const Ample = 2 * time.Minute

// Rig is a server on a folder, behind a relay whose address outlasts restarts.
type Rig struct {
	*testing.T
	Ctx    context.Context
	Config server.Config
	Server *server.Server
	Relay  *Relay
}

// Main runs a package's tests, and fails them if a goroutine is left at the end.
func Main(m *testing.M) {
	code := m.Run()
	err := goleak.Find()
	for began := time.Now(); code == 0 && err != nil && time.Since(began) < Ample/4; {
		err = goleak.Find()
	}
	if code == 0 && err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// Start serves a new folder until the test ends.
func Start(t *testing.T, config server.Config) *Rig {
	config.Dir, config.Listen, config.Logger = t.TempDir(), "127.0.0.1:0", slog.New(slog.DiscardHandler)
	r := &Rig{T: t, Ctx: t.Context(), Config: config, Relay: newRelay(t)}
	r.Start()
	t.Cleanup(r.Halt)
	return r
}

// OK fails the test on an error.
func (r *Rig) OK(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Done is OK for a call that also has a result.
func (r *Rig) Done(_ any, err error) {
	r.Helper()
	r.OK(err)
}

// WantClass requires an error of a class.
func (r *Rig) WantClass(err, class error) {
	r.Helper()
	if !errors.Is(err, class) {
		r.Fatalf("got %v, want an error of class %q", err, class)
	}
}

// Await polls until something has happened.
func (r *Rig) Await(what string, happened func() bool) {
	r.Helper()
	for began := time.Now(); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > Ample {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Start starts the server again after Halt.
func (r *Rig) Start() {
	var err error
	r.Server, err = server.Start(r.Config)
	r.OK(err)
	r.Relay.target.Store(new(r.Server.Addr()))
}

// Halt stops the server without letting its calls finish.
func (r *Rig) Halt() {
	if stopping := r.Server; stopping != nil {
		r.Server = nil
		r.Relay.target.Store(nil)
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		r.OK(stopping.Shutdown(ended))
	}
}

// Restart halts the server, and starts it.
func (r *Rig) Restart() {
	r.Halt()
	r.Start()
}

// Connect returns a DB that goes through the relay.
func (r *Rig) Connect(options ...tarn.Option) *tarn.DB {
	db, err := tarn.Connect(r.Ctx, r.Relay.Addr().String(), append([]tarn.Option{tarn.WithRetryFor(Ample)}, options...)...)
	r.OK(err)
	r.Cleanup(func() { r.OK(db.Close()) })
	return db
}

// Create makes the table t, keyed by id, which is tiered only when the test asks.
func (r *Rig) Create(spec tarn.TableSpec) *tarn.Table {
	spec.Schema, spec.Key = PairSchema, []string{"id"}
	table, err := r.Connect().CreateTable(r.Ctx, "t", spec)
	r.OK(err)
	r.OK(table.PauseTiering(r.Ctx))
	return table
}

// Open returns t on a connection of its own.
func (r *Rig) Open(options ...tarn.Option) *tarn.Table {
	table, err := r.Connect(options...).Table(r.Ctx, "t")
	r.OK(err)
	return table
}

// Put upserts PairBatch(from, to, v).
func (r *Rig) Put(table *tarn.Table, from, to, v int64) {
	r.Helper()
	r.Done(table.Upsert(r.Ctx, PairBatch(from, to, v), tarn.WithPartial()))
}

// Tier runs a round, and returns the readable snapshot.
func (r *Rig) Tier(table *tarn.Table) int64 {
	r.Helper()
	round, err := table.Tier(r.Ctx)
	r.OK(err)
	return round.SnapshotID
}

// WantRows requires the table to have exactly these pairs.
func (r *Rig) WantRows(table *tarn.Table, want map[int64]int64) {
	r.Helper()
	got, err := ReadPairs(table.Scan(r.Ctx, tarn.Query{}))
	r.OK(err)
	if !maps.Equal(got, want) {
		r.Fatalf("the table has %v, want %v", got, want)
	}
}

// LakeRows counts the rows that are in the lake.
func (r *Rig) LakeRows(table *tarn.Table) int64 {
	count, err := table.Count(r.Ctx, tarn.Query{LakeOnly: true})
	r.OK(err)
	return count
}
