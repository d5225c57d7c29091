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

func (b *bench) recoveryGroup(ctx context.Context) error {
	loaded, err := medianRun(min(b.runs, coldRuns), func() (result, error) { return b.loadTarn(ctx) })
	if err != nil {
		return err
	}
	b.loaded = nil
	err = b.withoutPeers(ctx, "tenth", newDataset(b.dir, randomOrders, b.rows/10), func(tenth *bench) error { return b.afterCrashes(ctx, tenth) })
	if err != nil {
		return err
	}
	if _, err := b.loadedTableToWrite(ctx); err != nil {
		return err
	}
	for _, source := range []struct {
		work, prepare string
		target        target
	}{
		{"Rebuilding all local state from the lake", "tarn-expire", atMost(1)},
		{"Restoring it from a checkpoint", "tarn-checkpoint", nil},
	} {
		if _, err := b.runTarn(ctx, task{Name: source.prepare}); err != nil {
			return err
		}
		rebuilt, err := medianRun(min(b.runs, coldRuns), func() (result, error) {
			if err := os.RemoveAll(b.path("tarn", "state")); err != nil {
				return result{}, err
			}
			return b.runTarn(ctx, task{Name: "tarn-rebuild", Changes: paths(b.data.lookups())})
		})
		if err != nil {
			return err
		}
		b.addTimes(source.work, rebuilt, "Tarn, the first load", loaded, source.target)
	}
	b.note("A rebuild starts with no `state/` and an expired changelog, and with no checkpoint unless it restores one. " +
		"It is timed from opening the table, through a lookup and a count of the index, to closing it.")
	return nil
}

// afterCrashes compares the loaded table with one of a tenth of its rows. They take turns, so that noise hits them alike.
func (b *bench) afterCrashes(ctx context.Context, tenth *bench) error {
	if _, err := tenth.loadTarn(ctx); err != nil {
		return err
	}
	tailRows := tenth.rows / 10
	var lookups, counts [2][]float64
	for run := range b.runs {
		for i, sized := range []*bench{b, tenth} {
			reopened, err := sized.crashAndReopen(ctx, tailRows, run+1)
			if err != nil {
				return err
			}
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
	return nil
}

func (b *bench) crashAndReopen(ctx context.Context, tailRows, version int) (result, error) {
	tail := []string{b.path("tail.parquet")}
	if err := writeRows(ctx, tail[0], newOrderMaker(b.rows), sample(b.rows, tailRows, version), version); err != nil {
		return result{}, err
	}
	// If the task ends for another reason, the next one misses its rows.
	var killed *exec.ExitError
	if _, err := b.runTarn(ctx, task{Name: "tarn-crash", Changes: tail}); !errors.As(err, &killed) {
		return result{}, errors.Join(errors.New("the writer was not killed"), err)
	}
	return b.runTarn(ctx, task{Name: "tarn-reopen", Changes: tail})
}

// crash writes the changes, and kills its own process.
func (c *child) crash(ctx context.Context, table *tarn.Table) error {
	if err := c.change(ctx, table); err != nil {
		return err
	}
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Kill()
	}
	if err == nil {
		<-ctx.Done()
	}
	return err
}

// reopen ends with a round, so that the next crash leaves a tail of the same size.
func (c *child) reopen(ctx context.Context, table *tarn.Table) error {
	looking, err := step{"get", func(ctx context.Context) error { return getOne(ctx, table, orderKey(0)) }}.time(ctx)
	if err != nil {
		return err
	}
	counting, err := step{"count", func(ctx context.Context) error {
		rows, err := table.Count(ctx, tarn.Query{})
		return errors.Join(err, expectRows("the table has", rows, c.Rows))
	}}.time(ctx)
	if err != nil {
		return err
	}
	c.Values["lookup"], c.Seconds = c.Values["open"]+looking, c.Values["open"]+looking+counting
	if err := checkFileLookups(ctx, table, c.Changes[0]); err != nil {
		return err
	}
	_, err = table.Tier(ctx)
	return err
}

// expire leaves the lake as the only source of the rows.
func (c *child) expire(ctx context.Context, table *tarn.Table) error {
	// The first gc ends the changelog's newest file, and the second removes it.
	for range 2 {
		if _, err := table.GC(ctx, tarn.GCOptions{OlderThan: new(time.Duration)}); err != nil {
			return err
		}
	}
	status, err := table.Status(ctx)
	if err != nil {
		return err
	}
	if tablet := status.Tablets[0]; tablet.Oldest != tablet.Visible {
		return fmt.Errorf("the changelog still has offsets %d to %d", tablet.Oldest, tablet.Visible)
	}
	return os.RemoveAll(filepath.Join(c.Table, "lake", "_tarn", "default", tableName, "checkpoints"))
}

func (c *child) checkpoint(ctx context.Context, table *tarn.Table) error {
	_, err := table.Checkpoint(ctx)
	return err
}

func (c *child) rebuild(ctx context.Context, table *tarn.Table) error {
	seconds, err := step{"rebuild", func(ctx context.Context) error {
		if err := getOne(ctx, table, orderKey(0)); err != nil {
			return err
		}
		status, err := table.Status(ctx)
		return errors.Join(err, expectRows("the index has", status.RowPosEntries, c.Rows), c.db.Close())
	}}.time(ctx)
	c.Seconds = c.Values["open"] + seconds
	if err != nil {
		return err
	}
	if c.db, err = tarn.Open(c.Table); err != nil {
		return err
	}
	if table, err = c.db.Table(ctx, tableName); err != nil {
		return err
	}
	return checkFileLookups(ctx, table, c.Changes[0])
}

func checkFileLookups(ctx context.Context, table *tarn.Table, path string) error {
	want, err := readBatch(ctx, path)
	if err != nil {
		return err
	}
	defer want.Release()
	return checkLookups(ctx, table, want)
}
