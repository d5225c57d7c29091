package main

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

const (
	manyTables  = 50
	slowRequest = 30 * time.Millisecond
	// commitsPerRun is how many of each kind are timed, for each of -runs.
	commitsPerRun = 10
)

func (b *bench) transactionsGroup(ctx context.Context) {
	for _, log := range []struct{ task, name, cost string }{
		{"tarn-commit-disk", fmt.Sprintf("%s syncs", slowSync), "syncs"},
		{"tarn-commit-node", fmt.Sprintf("%s store requests, on a node", slowRequest), "objects"},
		// Such a server asks the store, before each plain write, whether another has taken its place.
		{"tarn-commit-alone", fmt.Sprintf("%s store requests, with no etcd", slowRequest), "objects"},
	} {
		got := b.runTarn(ctx, task{Name: log.task}).Values
		b.add(row{
			work: fmt.Sprintf("A transaction of one row in each of %d tables, with %s", manyTables, log.name), unit: timeUnit, tarn: got["transaction"],
			against: "Tarn, one row", other: got["upsert"], target: atMost(3),
		}, row{work: "Its " + log.cost, unit: countUnit, tarn: got["waits"]})
	}
	b.note("A server and its client share one process. Each time is the median of %d, taken in turns with a plain upsert of one row. "+
		"The registry and the store are in memory, and the store waits before each request. Every table is counted at the end.", b.runs*commitsPerRun)

	reads := b.runTarn(ctx, task{Name: "tarn-read-during-load"})
	for _, read := range []struct{ work, step string }{{"A lookup of 100 keys", "get"}, {"A count", "count"}} {
		for _, rank := range []string{"p50", "p99", "longest"} {
			b.add(row{work: fmt.Sprintf("%s during a load of %d rows, %s", read.work, b.rows, rank), unit: timeUnit, tarn: reads.Values[read.step+" "+rank]})
		}
	}
	b.note("The load goes through a server into a table of %d buckets, and takes %s to commit. %s reads of each kind ran meanwhile, and each showed none of it or all.",
		loadedBuckets, formatSeconds(reads.Seconds), threeDigits(reads.Values["reads"]))
}

func (c *child) commitOnDisk(ctx context.Context) {
	var syncs atomic.Int64
	c.timeCommits(ctx, &syncs, server.Config{Adjust: func(config *engine.Config) {
		config.FS = slowFS{config.FS, filepath.Join(config.Dir, "changelog"), &syncs}
	}})
}

func commitInStore(registry membership.Registry) func(*child, context.Context) {
	return func(c *child, ctx context.Context) {
		var puts atomic.Int64
		c.timeCommits(ctx, &puts, server.Config{
			Cluster: server.ClusterConfig{Changelog: slowStore{store.NewMemory(env.System()), &puts}, Registry: registry, NodeID: "n1"},
			Adjust:  func(config *engine.Config) { config.Lake = store.NewMemory(env.System()) },
		})
	}
}

// timeCommits times a transaction over many tables against a write of one row. waits counts what is slow.
func (c *child) timeCommits(ctx context.Context, waits *atomic.Int64, config server.Config) {
	c.serveWith(ctx, config, func(s *served, first *tarn.Table) {
		db, tables := s.connections[0], []*tarn.Table{first}
		for len(tables) < manyTables {
			tables = append(tables, must(db.CreateTable(ctx, fmt.Sprint(tableName, len(tables)), tarn.TableSpec{Schema: ordersSchema, Key: []string{keyColumn}})))
		}
		maker, rows := newOrderMaker(maxServedRows), 0
		next := func() arrow.RecordBatch {
			rows++
			return maker.batch([]int{rows}, 0)
		}
		var counts []float64
		times := takeTurns(ctx, c.Runs*commitsPerRun,
			step{"upsert", func(ctx context.Context) { check(upsertAndRelease(ctx, first, next())) }},
			step{"transaction", func(ctx context.Context) {
				tx, row, before := db.Begin(tarn.TransactionOptions{}), next(), waits.Load()
				defer row.Release()
				for _, table := range tables {
					tx.Upsert(table, row)
				}
				must(tx.Commit(ctx))
				counts = append(counts, float64(waits.Load()-before))
			}})
		maps.Copy(c.Values, times)
		c.Values["waits"] = median(counts)
		check(expectRows("the first table has", must(first.Count(ctx, tarn.Query{})), rows))
		for _, table := range tables[1:] {
			check(expectRows("another table has", must(table.Count(ctx, tarn.Query{})), len(counts)))
		}
	})
}

// slowStore makes each request that a changelog makes take slowRequest.
type slowStore struct {
	store.Store
	puts *atomic.Int64
}

func (s slowStore) Open(ctx context.Context, key string) (store.Object, error) {
	time.Sleep(slowRequest)
	return s.Store.Open(ctx, key)
}

func (s slowStore) Get(ctx context.Context, key string) ([]byte, error) {
	time.Sleep(slowRequest)
	return s.Store.Get(ctx, key)
}

func (s slowStore) Put(ctx context.Context, key string, data []byte) error {
	s.puts.Add(1)
	time.Sleep(slowRequest)
	return s.Store.Put(ctx, key, data)
}

func (s slowStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	s.puts.Add(1)
	time.Sleep(slowRequest)
	return s.Store.PutIfAbsent(ctx, key, data)
}

func (s slowStore) List(ctx context.Context, dir string) ([]store.Entry, error) {
	time.Sleep(slowRequest)
	return s.Store.List(ctx, dir)
}

func (s slowStore) Delete(ctx context.Context, key string) error {
	time.Sleep(slowRequest)
	return s.Store.Delete(ctx, key)
}

const loadedBuckets = 4

// readDuringLoad looks up keys from all over an input, and counts the table, until the input's load has committed.
func (c *child) readDuringLoad(ctx context.Context) {
	c.serve(ctx, nil, func(s *served, _ *tarn.Table) {
		const name, keysAsked, pause = "loaded", 100, 5 * time.Millisecond
		maker := newOrderMaker(c.Rows)
		writer := must(s.connections[0].CreateTable(ctx, name, tarn.TableSpec{Schema: ordersSchema, Key: []string{keyColumn}, Buckets: loadedBuckets}))
		reader, keys := must(s.connect(ctx, s.address).Table(ctx, name)), maker.batch(sample(c.Rows, keysAsked, 0), 0)
		defer keys.Release()
		loaded := make(chan error, 1)
		go func() {
			loaded <- attempt(func() {
				c.Seconds = step{"load", func(ctx context.Context) { loadOrders(ctx, writer, maker, c.Rows) }}.time(ctx)
			})
		}()
		allOrNone := func(got int64, all int) {
			if got != 0 {
				check(expectRows("a read during the load has", got, all))
			}
		}
		times := map[string][]float64{}
		for ; len(loaded) == 0; time.Sleep(pause) {
			for _, read := range []step{
				{"get", func(ctx context.Context) {
					found := must(reader.Lookup(ctx, keys))
					defer found.Release()
					allOrNone(found.NumRows(), keysAsked)
				}},
				{"count", func(ctx context.Context) { allOrNone(must(reader.Count(ctx, tarn.Query{})), c.Rows) }},
			} {
				times[read.name] = append(times[read.name], read.time(ctx))
			}
		}
		check(<-loaded)
		for name, all := range times {
			c.Values[name+" p50"], c.Values[name+" p99"], c.Values[name+" longest"] = percentile(all, 50), percentile(all, 99), slices.Max(all)
			c.Values["reads"] = float64(len(all))
		}
	})
}
