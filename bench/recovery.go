package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/tarn-db/tarn"
)

func (b *bench) recoveryGroup(ctx context.Context) {
	loaded := b.medianRun(func() result { return b.loadTarn(ctx) })
	b.loaded = nil
	b.withoutPeers(ctx, "tenth", newDataset(b.dir, randomOrders, b.rows/10), func(tenth *bench) { b.afterCrashes(ctx, tenth) })
	b.loadedTableToWrite(ctx)
	for _, source := range []struct {
		work, prepare string
		target        target
	}{
		{"Rebuilding all local state from the lake", "tarn-expire", atMost(1)},
		{"Restoring it from a checkpoint", "tarn-checkpoint", nil},
	} {
		b.runTarn(ctx, task{Name: source.prepare})
		rebuilt := b.medianRun(func() result {
			check(os.RemoveAll(b.path("tarn", "state")))
			return b.runTarn(ctx, task{Name: "tarn-rebuild", Changes: paths(b.data.lookups())})
		})
		b.addTimes(source.work, rebuilt, "Tarn, the first load", loaded, source.target)
	}
	b.note("A rebuild starts with no `state/` and an expired changelog, and with no checkpoint unless it restores one. " +
		"It is timed from opening the table, through a lookup and a count of the index, to closing it.")
}

// afterCrashes compares the loaded table with one of a tenth of its rows. They take turns, so that noise hits them alike.
func (b *bench) afterCrashes(ctx context.Context, tenth *bench) {
	tenth.loadTarn(ctx)
	tailRows := tenth.rows / 10
	var lookups, counts [2][]float64
	for run := range b.runs {
		for i, sized := range []*bench{b, tenth} {
			reopened := sized.crashAndReopen(ctx, tailRows, run+1)
			lookups[i], counts[i] = append(lookups[i], reopened.Values["lookup"]), append(counts[i], reopened.Seconds)
		}
	}
	for i, times := range [][2][]float64{lookups, counts} {
		b.add(row{
			work: "Reopening after a crash, to the first " + []string{"lookup", "count"}[i], unit: timeUnit, tarn: median(times[0]),
			against: "Tarn, a tenth of the rows", other: median(times[1]), target: atMost(1.5),
		})
	}
	b.note("Before each crash a process updates %d random keys, does not tier, and is killed. Reopening is the median of %d such crashes, "+
		"with the files in the page cache. The count follows the lookup, and its time includes it.", tailRows, b.runs)
}

func (b *bench) crashAndReopen(ctx context.Context, tailRows, version int) result {
	tail := []string{b.path("tail.parquet")}
	check(writeRows(ctx, tail[0], newOrderMaker(b.rows), sample(b.rows, tailRows, version), version))
	// If the task ends for another reason, the next one misses its rows.
	var killed *exec.ExitError
	if err := attempt(func() { b.runTarn(ctx, task{Name: "tarn-crash", Changes: tail}) }); !errors.As(err, &killed) {
		check(errors.Join(errors.New("the writer was not killed"), err))
	}
	return b.runTarn(ctx, task{Name: "tarn-reopen", Changes: tail})
}

// crash writes the changes, and kills its own process.
func (c *child) crash(ctx context.Context, table *tarn.Table) {
	c.change(ctx, table)
	self := must(os.FindProcess(os.Getpid()))
	check(self.Kill())
	<-ctx.Done()
}

// reopen ends with a round, so that the next crash leaves a tail of the same size.
func (c *child) reopen(ctx context.Context, table *tarn.Table) {
	looking := step{"get", func(ctx context.Context) { check(getOne(ctx, table, orderKey(0))) }}.time(ctx)
	counting := step{"count", func(ctx context.Context) {
		rows := must(table.Count(ctx, tarn.Query{}))
		check(expectRows("the table has", rows, c.Rows))
	}}.time(ctx)
	c.Values["lookup"], c.Seconds = c.Values["open"]+looking, c.Values["open"]+looking+counting
	checkLookups(ctx, table, readBatch(ctx, c.Changes[0]))
	must(table.Tier(ctx))
}

// expire leaves the lake as the only source of the rows.
func (c *child) expire(ctx context.Context, table *tarn.Table) {
	// The first gc ends the changelog's newest file, and the second removes it.
	for range 2 {
		must(table.GC(ctx, tarn.GCOptions{OlderThan: new(time.Duration)}))
	}
	if tablet := must(table.Status(ctx)).Tablets[0]; tablet.Oldest != tablet.Visible {
		check(fmt.Errorf("the changelog still has offsets %d to %d", tablet.Oldest, tablet.Visible))
	}
	check(os.RemoveAll(filepath.Join(c.Table, "lake", "_tarn", "default", tableName, "checkpoints")))
}

func (c *child) checkpoint(ctx context.Context, table *tarn.Table) { must(table.Checkpoint(ctx)) }

func (c *child) rebuild(ctx context.Context, table *tarn.Table) {
	c.Seconds = c.Values["open"] + step{"rebuild", func(ctx context.Context) {
		check(getOne(ctx, table, orderKey(0)))
		status := must(table.Status(ctx))
		check(expectRows("the index has", status.RowPosEntries, c.Rows))
		check(c.db.Close())
	}}.time(ctx)
	c.db = must(tarn.Open(c.Table))
	checkLookups(ctx, must(c.db.Table(ctx, tableName)), readBatch(ctx, c.Changes[0]))
}
