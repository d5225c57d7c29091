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

func (b *bench) serveGroup(ctx context.Context) error {
	latency, err := b.runTarn(ctx, task{Name: "tarn-serve-latency"})
	if err != nil {
		return err
	}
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

	rates, err := b.runTarn(ctx, task{Name: "tarn-serve-writes"})
	if err != nil {
		return err
	}
	one, many := rates.Values["one"], rates.Values["many"]
	b.add(row{work: "Single-row writes, 1 client", unit: rateUnit, tarn: one}, row{
		work: fmt.Sprintf("Single-row writes, %d clients", manyClients), unit: rateUnit, tarn: many, tarnPeak: rates.PeakBytes,
		against: "Tarn, 1 client", other: one, target: faster(10),
	})
	b.note("For the write rates, a sync of the changelog is made to take at least %s. Each client has its own connection and waits for each "+
		"reply, the table has one bucket, and every acknowledged row is read back. Among %d clients, %s writes share a sync.",
		slowSync, manyClients, threeDigits(rates.Values["writes_per_sync"]))
	return nil
}

// connections are the clients of a server or a cluster, which are closed together.
type connections []*tarn.DB

func (all *connections) connect(ctx context.Context, address string, options ...tarn.Option) (*tarn.DB, error) {
	db, err := tarn.Connect(ctx, address, options...)
	if err == nil {
		*all = append(*all, db)
	}
	return db, err
}

// open opens the table over a connection of its own.
func (all *connections) open(ctx context.Context, address string, options ...tarn.Option) (*tarn.Table, error) {
	db, err := all.connect(ctx, address, options...)
	if err != nil {
		return nil, err
	}
	return db.Table(ctx, tableName)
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
func (c *child) serve(ctx context.Context, adjust func(*engine.Config), measure func(*served, *tarn.Table) error) (err error) {
	dir := c.Table + "-served"
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	running, err := server.Start(server.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: warningLogger(), Adjust: adjust})
	if err != nil {
		return err
	}
	s := &served{address: running.Addr()}
	defer func() { err = errors.Join(err, s.close(), running.Shutdown(ctx)) }()
	db, err := s.connect(ctx, s.address)
	if err != nil {
		return err
	}
	table, err := db.CreateTable(ctx, tableName, tarn.TableSpec{Schema: ordersSchema, Key: []string{keyColumn}})
	if err != nil {
		return err
	}
	return measure(s, table)
}

func warningLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (c *child) serveLatency(ctx context.Context) error {
	rows := min(c.Rows, maxServedRows)
	maker := newOrderMaker(rows)
	return c.serve(ctx, nil, func(s *served, writer *tarn.Table) error {
		if err := fill(ctx, writer, maker, rows); err != nil {
			return err
		}
		reader, err := s.open(ctx, s.address)
		if err != nil {
			return err
		}
		// The first pass is a warm-up, whose figures the second replaces.
		for range 2 {
			err := c.percentiles(ctx, "get", sample(rows, lookupKeys, 0), func(ctx context.Context, index int) error {
				return getOne(ctx, reader, orderKey(index))
			})
			if err != nil {
				return err
			}
		}
		changed := sample(rows, 2*timedWrites, 1)
		if err := c.timeUntilDelivered(ctx, writer, reader, maker, changed[:timedWrites]); err != nil {
			return err
		}
		return c.timeUntilFound(ctx, writer, reader, maker, changed[timedWrites:])
	})
}

// fill loads the table and tiers it, so that no large round runs beside the timed calls.
func fill(ctx context.Context, table *tarn.Table, maker *orderMaker, rows int) error {
	batches := array.ReaderFromIter(ordersSchema, func(yield func(arrow.RecordBatch, error) bool) {
		for chunk := range slices.Chunk(ascending(rows), rowGroupRows) {
			if !yield(maker.batch(chunk, 0), nil) {
				return
			}
		}
	})
	defer batches.Release()
	loaded, err := table.Load(ctx, batches, tarn.LoadOptions{})
	if err != nil {
		return err
	}
	_, err = table.Tier(ctx)
	return errors.Join(err, expectRows("the load inserted", loaded.Inserted, rows))
}

// percentiles times work on each index, and records p50 and p99 under the step's name.
func (c *child) percentiles(ctx context.Context, name string, indexes []int, work func(context.Context, int) error) (err error) {
	times := make([]float64, len(indexes))
	for i, index := range indexes {
		if times[i], err = (step{name, func(ctx context.Context) error { return work(ctx, index) }}).time(ctx); err != nil {
			return err
		}
	}
	c.Values[name+" p50"], c.Values[name+" p99"] = percentile(times, 50), percentile(times, 99)
	return nil
}

// percentile returns the least value that the given percentage of the values do not exceed.
func percentile(values []float64, percent float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(percent*float64(len(values))/100))-1]
}

// timeUntilDelivered times updates until a subscription has them, which may be before their replies come.
func (c *child) timeUntilDelivered(ctx context.Context, writer, reader *tarn.Table, maker *orderMaker, indexes []int) error {
	status, err := reader.Status(ctx)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	calls, ctx := errgroup.WithContext(ctx)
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
	calls.Go(func() error {
		defer stop()
		var replies errgroup.Group
		err := c.percentiles(ctx, "subscribe", indexes, func(ctx context.Context, index int) error {
			row := maker.batch([]int{index}, 1)
			replies.Go(func() error { return upsertAndRelease(ctx, writer, row) })
			select {
			case key := <-delivered:
				if key != orderKey(index) {
					return fmt.Errorf("the subscription gave key %d, not %d", key, orderKey(index))
				}
				return nil
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(visibleWithin):
				return fmt.Errorf("the subscription did not give key %d", orderKey(index))
			}
		})
		return errors.Join(err, replies.Wait())
	})
	return calls.Wait()
}

// timeUntilFound times updates until a lookup shows them. The first lookup after the reply must.
func (c *child) timeUntilFound(ctx context.Context, writer, reader *tarn.Table, maker *orderMaker, indexes []int) error {
	return c.percentiles(ctx, "write-get", indexes, func(ctx context.Context, index int) error {
		row := maker.batch([]int{index}, 1)
		defer row.Release()
		if _, err := writer.Upsert(ctx, row); err != nil {
			return err
		}
		found, err := reader.Get(ctx, orderKey(index))
		if err != nil {
			return err
		}
		defer found.Release()
		if !array.Equal(columnOf(found, "o_comment"), columnOf(row, "o_comment")) {
			return fmt.Errorf("a lookup of key %d did not show its acknowledged write", orderKey(index))
		}
		return nil
	})
}

func columnOf(batch arrow.RecordBatch, name string) arrow.Array {
	return batch.Column(batch.Schema().FieldIndices(name)[0])
}
