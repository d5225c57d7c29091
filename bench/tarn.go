package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/storage/store"
)

const tableName = "orders"

// tarnTasks are Tarn's side of the benchmark. They use the public API with its defaults, and package server.
var tarnTasks = map[string]func(*child, context.Context) error{
	"tarn-load":       (*child).load,
	"tarn-scan":       onTable((*child).scan),
	"tarn-lookup":     onTable((*child).lookup),
	"tarn-change":     onTable((*child).change),
	"tarn-read":       onTable((*child).read),
	"tarn-first-read": onTable(firstScan(tarn.Query{})),
	"tarn-first-scan": onTable(firstScan(tarn.Query{LakeOnly: true})),

	"tarn-upsert":        (*child).upsert,
	"tarn-upsert-client": (*child).sendUpserts,

	"tarn-live":          (*child).live,
	"tarn-serve-latency": (*child).serveLatency,
	"tarn-serve-writes":  (*child).serveWrites,
	"tarn-lifecycle":     (*child).lifecycle,

	"tarn-load-csv":   loadFiles(tarn.LoadOptions{}),
	"tarn-delete-csv": loadFiles(tarn.LoadOptions{Delete: true}),

	"tarn-crash":      onTable((*child).crash),
	"tarn-reopen":     onTable((*child).reopen),
	"tarn-expire":     onTable((*child).expire),
	"tarn-rebuild":    onTable((*child).rebuild),
	"tarn-checkpoint": onTable((*child).checkpoint),
}

type tableTask func(*child, context.Context, *tarn.Table) error

// onTable opens the table for a task, and records how long that took.
func onTable(measure tableTask) func(*child, context.Context) error {
	return func(c *child, ctx context.Context) (err error) {
		var table *tarn.Table
		c.Values["open"], err = step{"open", func(ctx context.Context) (err error) {
			table, err = c.db.Table(ctx, tableName)
			return err
		}}.time(ctx)
		if err != nil {
			return err
		}
		return measure(c, ctx, table)
	}
}

// load does what "tarn upsert --key" does, up to closing the table.
func (c *child) load(ctx context.Context) (err error) {
	c.Seconds, err = step{"load", func(ctx context.Context) error {
		db, err := tarn.Open(c.Table)
		if err != nil {
			return err
		}
		files, err := ingest.OpenFiles(ctx, c.Files, ingest.FileOptions{})
		if err != nil {
			return errors.Join(err, db.Close())
		}
		loaded, err := files.Create(ctx, db, tableName, tarn.TableSpec{Key: []string{keyColumn}, Format: c.Format}, tarn.LoadOptions{})
		if err := errors.Join(err, loaded.TieringStopped, files.Close(), db.Close()); err != nil {
			return err
		}
		return expectRows("the load inserted", loaded.Inserted, c.Rows)
	}}.time(ctx)
	if err != nil {
		return err
	}
	return onTable((*child).listLake)(c, ctx)
}

func (c *child) listLake(ctx context.Context, table *tarn.Table) error {
	files, err := table.Files(ctx)
	if err != nil {
		return err
	}
	var rows int64
	for _, file := range files {
		if file.Deleted > 0 {
			return fmt.Errorf("%s has a deletion vector, which the peers would not apply", file.Path)
		}
		rows += file.Rows
		c.LakeFiles = append(c.LakeFiles, store.WithoutScheme(file.Path))
		c.Values["parquet_bytes"] += float64(file.Bytes)
	}
	return expectRows("the lake has", rows, c.Rows)
}

func (c *child) scan(ctx context.Context, table *tarn.Table) error {
	query := tarn.Query{Columns: c.Columns, LakeOnly: true}
	c.outputScan(ctx, table, query)
	return c.repeat(ctx, c.scanStep(table, query))
}

func (c *child) read(ctx context.Context, table *tarn.Table) error {
	union, lake := tarn.Query{Columns: c.Columns}, tarn.Query{Columns: c.Columns, LakeOnly: true}
	c.outputScan(ctx, table, union)
	// A round would have made deletion vectors, and the steps the same.
	if err := c.listLake(ctx, table); err != nil {
		return err
	}
	steps := []step{c.scanStep(table, union), c.scanStep(table, lake)}
	if c.Baseline != "" {
		steps = append(steps, c.sortMergeStep())
	}
	if err := c.repeat(ctx, steps...); err != nil || c.Changes == nil {
		return err
	}
	return c.readAfterWrites(ctx, table, union, lake)
}

// readAfterWrites changes a row and changes it back before each read, so that no read repeats another.
func (c *child) readAfterWrites(ctx context.Context, table *tarn.Table, union, lake tarn.Query) error {
	changed, err := readBatch(ctx, c.Changes[0])
	if err != nil {
		return err
	}
	current := changed.NewSlice(0, 1)
	index := orderIndex(current.Column(0).(*array.Int64).Value(0))
	write := step{"write", func(ctx context.Context) error {
		_, err := table.Upsert(ctx, newOrderMaker(c.Rows).batch([]int{index}, 0))
		if err == nil {
			_, err = table.Upsert(ctx, current)
		}
		return err
	}}
	busy := child{task: c.task, result: result{Values: map[string]float64{}}}
	err = busy.repeat(ctx, write, c.scanStep(table, union), c.scanStep(table, lake))
	c.Values["busy_union"], c.Values["busy_lake"] = busy.Values["union"], busy.Values["lake"]
	return err
}

func firstScan(query tarn.Query) tableTask {
	return func(c *child, ctx context.Context, table *tarn.Table) (err error) {
		c.Seconds, err = c.scanStep(table, query).time(ctx)
		return err
	}
}

func (c *child) scanStep(table *tarn.Table, query tarn.Query) step {
	name, want := "union", c.Rows+c.Added
	if query.LakeOnly {
		name, want = "lake", c.Rows
	}
	return step{name, func(ctx context.Context) error {
		batches, err := table.Scan(ctx, query)
		if err != nil {
			return err
		}
		var rows int64
		err = stream.Each(batches, func(batch arrow.RecordBatch) error {
			rows += batch.NumRows()
			return nil
		})
		return errors.Join(err, expectRows("the scan returned", rows, want))
	}}
}

func (c *child) outputScan(ctx context.Context, table *tarn.Table, query tarn.Query) {
	c.output = func() (array.RecordReader, error) { return table.Scan(ctx, query) }
}

// change leaves the changes in the changelog.
func (c *child) change(ctx context.Context, table *tarn.Table) error {
	for _, path := range c.Changes {
		batch, err := readBatch(ctx, path)
		if err != nil {
			return err
		}
		_, err = upsertStep(table, batch).time(ctx)
		batch.Release()
		if err != nil {
			return err
		}
	}
	return nil
}
