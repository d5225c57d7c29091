package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/server"
)

const (
	maxServedRows = 1_000_000
	// timedWrites leaves a few samples above the 99th percentile.
	timedWrites = 300
	// visibleWithin is how long a write may stay unseen before the run fails.
	visibleWithin = 30 * time.Second
)

func (b *bench) serveGroup(ctx context.Context) {
	latency := b.runTarn(ctx, task{Name: "tarn-serve-latency"})
	for _, measure := range []struct{ work, step string }{
		{"Point lookup, served", "get"},
		{"Write to visible, by a subscription", "subscribe"},
		{"Write to visible, by a lookup", "write-get"},
	} {
		for _, rank := range []string{"p50", "p99"} {
			b.add(row{work: measure.work + ", " + rank, unit: timeUnit, tarn: latency.Values[measure.step+" "+rank]})
		}
	}
	b.note("The server and its clients share one process and talk over loopback, and the table has %d rows. Percentiles are of %d lookups "+
		"and of %d single-row upserts, each timed from its sending until a second client sees it, with the disk's own sync.",
		min(b.rows, maxServedRows), lookupKeys, timedWrites)

	rates := b.runTarn(ctx, task{Name: "tarn-serve-writes"})
	one, many := rates.Values["one"], rates.Values["many"]
	b.add(row{work: "Single-row writes, 1 client", unit: rateUnit, tarn: one}, row{
		work: fmt.Sprintf("Single-row writes, %d clients", manyClients), unit: rateUnit, tarn: many, tarnPeak: rates.PeakBytes,
		against: "Tarn, 1 client", other: one, target: faster(10),
	})
	b.note("For the write rates, a sync of the changelog is made to take at least %s. Each client has its own connection and waits for each "+
		"reply, the table has one bucket, and every acknowledged row is read back. Among %d clients, %s writes share a sync.",
		slowSync, manyClients, threeDigits(rates.Values["writes_per_sync"]))
}

// connections are the clients of a server or a cluster, which are closed together.
type connections []*tarn.DB

func (all *connections) connect(ctx context.Context, address string, options ...tarn.Option) *tarn.DB {
	db := must(tarn.Connect(ctx, address, options...))
	*all = append(*all, db)
	return db
}

// open opens the table over a connection of its own.
func (all *connections) open(ctx context.Context, address string, options ...tarn.Option) *tarn.Table {
	return must(all.connect(ctx, address, options...).Table(ctx, tableName))
}

func (all *connections) close() (err error) {
	for _, db := range *all {
		err = errors.Join(err, db.Close())
	}
	return err
}

// served is a server with one table, and the clients that are connected to it.
type served struct {
	connections
	address string
}

// serve runs measure against a new server, in a folder of its own beside the embedded table's.
func (c *child) serve(ctx context.Context, adjust func(*engine.Config), measure func(*served, *tarn.Table)) {
	c.serveWith(ctx, server.Config{Adjust: adjust}, measure)
}

func (c *child) serveWith(ctx context.Context, config server.Config, measure func(*served, *tarn.Table)) {
	config.Dir, config.Listen, config.Logger = c.Table+"-served", "127.0.0.1:0", warningLogger()
	defer cleanUp(func() error { return os.RemoveAll(config.Dir) })
	running := must(server.Start(config))
	defer cleanUp(func() error { return running.Shutdown(ctx) })
	s := &served{address: running.Addr()}
	defer cleanUp(s.close)
	db := s.connect(ctx, s.address)
	measure(s, must(db.CreateTable(ctx, tableName, tarn.TableSpec{Schema: ordersSchema, Key: []string{keyColumn}})))
}

func warningLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (c *child) serveLatency(ctx context.Context) {
	rows := min(c.Rows, maxServedRows)
	maker := newOrderMaker(rows)
	c.serve(ctx, nil, func(s *served, writer *tarn.Table) {
		fill(ctx, writer, maker, rows)
		reader := s.open(ctx, s.address)
		// The first pass is a warm-up, whose figures the second replaces.
		for range 2 {
			c.percentiles(ctx, "get", sample(rows, lookupKeys, 0), func(ctx context.Context, index int) { check(getOne(ctx, reader, orderKey(index))) })
		}
		changed := sample(rows, 2*timedWrites, 1)
		c.timeUntilDelivered(ctx, writer, reader, maker, changed[:timedWrites])
		c.timeUntilFound(ctx, writer, reader, maker, changed[timedWrites:])
	})
}

// fill loads the table and tiers it, so that no large round runs beside the timed calls.
func fill(ctx context.Context, table *tarn.Table, maker *orderMaker, rows int) {
	loadOrders(ctx, table, maker, rows)
	must(table.Tier(ctx))
}

func loadOrders(ctx context.Context, table *tarn.Table, maker *orderMaker, rows int) {
	batches := array.ReaderFromIter(ordersSchema, func(yield func(arrow.RecordBatch, error) bool) {
		for chunk := range slices.Chunk(ascending(rows), rowGroupRows) {
			if !yield(maker.batch(chunk, 0), nil) {
				return
			}
		}
	})
	defer batches.Release()
	loaded := must(table.Load(ctx, batches, tarn.LoadOptions{}))
	check(expectRows("the load inserted", loaded.Inserted, rows))
}

// percentiles times work on each index, and records p50 and p99 under the step's name.
func (c *child) percentiles(ctx context.Context, name string, indexes []int, work func(context.Context, int)) {
	times := make([]float64, len(indexes))
	for i, index := range indexes {
		times[i] = step{name, func(ctx context.Context) { work(ctx, index) }}.time(ctx)
	}
	c.Values[name+" p50"], c.Values[name+" p99"] = percentile(times, 50), percentile(times, 99)
}

// percentile returns the least value that the given percentage of the values do not exceed.
func percentile(values []float64, percent float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(percent*float64(len(values))/100))-1]
}

// timeUntilDelivered times updates until a subscription has them, which may be before their replies come.
func (c *child) timeUntilDelivered(ctx context.Context, writer, reader *tarn.Table, maker *orderMaker, indexes []int) {
	status := must(reader.Status(ctx))
	ctx, stop := context.WithCancel(ctx)
	calls, ctx := errgroup.WithContext(ctx)
	defer cleanUp(calls.Wait)
	defer stop()
	delivered := make(chan int64, len(indexes))
	calls.Go(func() error {
		err := reader.Subscribe(ctx, 0, status.Tablets[0].Visible, func(changes arrow.RecordBatch) error {
			ops, keys := columnOf(changes, "_op"), columnOf(changes, keyColumn).(*array.Int64)
			for i := range ops.Len() {
				if ops.ValueStr(i) == "+U" {
					delivered <- keys.Value(i)
				}
			}
			return nil
		})
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	var replies errgroup.Group
	defer cleanUp(replies.Wait)
	c.percentiles(ctx, "subscribe", indexes, func(ctx context.Context, index int) {
		row := maker.batch([]int{index}, 1)
		replies.Go(func() error { return upsertAndRelease(ctx, writer, row) })
		select {
		case key := <-delivered:
			if key != orderKey(index) {
				check(fmt.Errorf("the subscription gave key %d, not %d", key, orderKey(index)))
			}
		case <-ctx.Done():
			check(ctx.Err())
		case <-time.After(visibleWithin):
			check(fmt.Errorf("the subscription did not give key %d", orderKey(index)))
		}
	})
}

// timeUntilFound times updates until a lookup shows them. The first lookup after the reply must.
func (c *child) timeUntilFound(ctx context.Context, writer, reader *tarn.Table, maker *orderMaker, indexes []int) {
	c.percentiles(ctx, "write-get", indexes, func(ctx context.Context, index int) {
		row := maker.batch([]int{index}, 1)
		defer row.Release()
		must(writer.Upsert(ctx, row))
		found := must(reader.Get(ctx, orderKey(index)))
		defer found.Release()
		if !array.Equal(columnOf(found, "o_comment"), columnOf(row, "o_comment")) {
			check(fmt.Errorf("a lookup of key %d did not show its acknowledged write", orderKey(index)))
		}
	})
}

func columnOf(batch arrow.RecordBatch, name string) arrow.Array {
	return batch.Column(batch.Schema().FieldIndices(name)[0])
}
