package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/storage/store"
)

const tableName = "orders"

// tarnTasks are Tarn's side of the benchmark. They use the public API with its defaults, and package server.
var tarnTasks = map[string]func(*child, context.Context){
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

	"tarn-commit-disk":      (*child).commitOnDisk,
	"tarn-commit-node":      commitInStore(membership.NewMemory()),
	"tarn-commit-alone":     commitInStore(nil),
	"tarn-read-during-load": (*child).readDuringLoad,

	"tarn-load-csv":   loadFiles(tarn.LoadOptions{}),
	"tarn-delete-csv": loadFiles(tarn.LoadOptions{Delete: true}),

	"tarn-crash":      onTable((*child).crash),
	"tarn-reopen":     onTable((*child).reopen),
	"tarn-expire":     onTable((*child).expire),
	"tarn-rebuild":    onTable((*child).rebuild),
	"tarn-checkpoint": onTable((*child).checkpoint),
}

type tableTask func(*child, context.Context, *tarn.Table)

// onTable opens the table for a task, and records how long that took.
func onTable(measure tableTask) func(*child, context.Context) {
	return func(c *child, ctx context.Context) {
		var table *tarn.Table
		c.Values["open"] = step{"open", func(ctx context.Context) { table = must(c.db.Table(ctx, tableName)) }}.time(ctx)
		measure(c, ctx, table)
	}
}

// load does what "tarn upsert --key" does, up to closing the table.
func (c *child) load(ctx context.Context) {
	c.Seconds = step{"load", func(ctx context.Context) {
		db := must(tarn.Open(c.Table))
		defer cleanUp(db.Close)
		files := must(ingest.OpenFiles(ctx, c.Files, ingest.FileOptions{}))
		loaded, err := files.Create(ctx, db, tableName, tarn.TableSpec{Key: []string{keyColumn}, Format: c.Format}, tarn.LoadOptions{})
		check(errors.Join(err, loaded.TieringStopped, files.Close()))
		check(expectRows("the load inserted", loaded.Inserted, c.Rows))
	}}.time(ctx)
	onTable((*child).listLake)(c, ctx)
}

func (c *child) listLake(ctx context.Context, table *tarn.Table) {
	var rows int64
	for _, file := range must(table.Files(ctx)) {
		if file.Deleted > 0 {
			check(fmt.Errorf("%s has a deletion vector, which the peers would not apply", file.Path))
		}
		rows += file.Rows
		c.LakeFiles = append(c.LakeFiles, store.WithoutScheme(file.Path))
		c.Values["parquet_bytes"] += float64(file.Bytes)
	}
	check(expectRows("the lake has", rows, c.Rows))
}

func (c *child) scan(ctx context.Context, table *tarn.Table) {
	query := tarn.Query{Columns: c.Columns, LakeOnly: true}
	c.output = func() array.RecordReader { return must(table.Scan(ctx, query)) }
	c.repeat(ctx, c.scanStep(table, query))
}

func (c *child) read(ctx context.Context, table *tarn.Table) {
	union, lake := tarn.Query{Columns: c.Columns}, tarn.Query{Columns: c.Columns, LakeOnly: true}
	c.output = func() array.RecordReader { return must(table.Scan(ctx, union)) }
	// A round would have made deletion vectors, and the steps the same.
	c.listLake(ctx, table)
	steps := []step{c.scanStep(table, union), c.scanStep(table, lake)}
	if c.Baseline != "" {
		steps = append(steps, c.sortMergeStep())
	}
	c.repeat(ctx, steps...)
	if c.Changes != nil {
		c.readAfterWrites(ctx, table, union, lake)
	}
}

// readAfterWrites changes a row and changes it back before each read, so that no read repeats another.
func (c *child) readAfterWrites(ctx context.Context, table *tarn.Table, union, lake tarn.Query) {
	current := readBatch(ctx, c.Changes[0]).NewSlice(0, 1)
	index := orderIndex(current.Column(0).(*array.Int64).Value(0))
	write := step{"write", func(ctx context.Context) {
		must(table.Upsert(ctx, newOrderMaker(c.Rows).batch([]int{index}, 0)))
		must(table.Upsert(ctx, current))
	}}
	busy := takeTurns(ctx, c.Runs, write, c.scanStep(table, union), c.scanStep(table, lake))
	c.Values["busy_union"], c.Values["busy_lake"] = busy["union"], busy["lake"]
}

func firstScan(query tarn.Query) tableTask {
	return func(c *child, ctx context.Context, table *tarn.Table) { c.Seconds = c.scanStep(table, query).time(ctx) }
}

func (c *child) scanStep(table *tarn.Table, query tarn.Query) step {
	name, want := "union", c.Rows+c.Added
	if query.LakeOnly {
		name, want = "lake", c.Rows
	}
	return step{name, func(ctx context.Context) {
		var rows int64
		check(stream.Each(must(table.Scan(ctx, query)), func(batch arrow.RecordBatch) error {
			rows += batch.NumRows()
			return nil
		}))
		check(expectRows("the scan returned", rows, want))
	}}
}

// change leaves the changes in the changelog.
func (c *child) change(ctx context.Context, table *tarn.Table) {
	for _, path := range c.Changes {
		batch := readBatch(ctx, path)
		upsertStep(table, batch).time(ctx)
		batch.Release()
	}
}
