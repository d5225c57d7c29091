package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/testbed"
)

const (
	liveChanges = 1000
	// liveLoads follow each other with no round, so some of them merge staged files.
	liveLoads = 20
	// liveVersion is the last of the versions that the task writes, above those of any upsert.
	liveVersion = 1 << 20
)

//go:embed live.py
var livePython string

func (b *bench) liveGroup(ctx context.Context) {
	live := task{Name: "tarn-live"}
	if b.peers {
		live.Files = []string{b.python}
	}
	b.loadedTableToWrite(ctx)
	ours := b.runTarn(ctx, live)
	b.addLiveLoad(liveWork(b.rows), ours, atMost(1))
	b.add(
		row{work: "Load from `/live`, the slowest of those", unit: timeUnit, tarn: ours.Values["slowest"]},
		row{work: "Load from `/live`, unchanged table", unit: timeUnit, tarn: ours.Values["unchanged"]},
	)
	b.note("A load from `/live` is the median of %d in a row, over HTTP, each after updates of random keys. The rounds update the same keys again.", liveLoads)
	if b.peers {
		b.add(
			row{work: "Write to visible in PyIceberg, one row", unit: timeUnit, tarn: ours.Values["visible"]},
			row{work: "Of that, the write and the table's loading", unit: timeUnit, tarn: ours.Values["loaded"]},
		)
		b.note("PyIceberg's time is a median, from sending an update over Flight until a scan filtered on its key has returned it.")
	}
}

func liveWork(rows int) string {
	return fmt.Sprintf("Load from `/live`, %d changes since the last", len(liveIndexes(rows))/liveLoads)
}

func (b *bench) addLiveLoad(work string, ours result, goal target) {
	b.add(row{work: work, unit: timeUnit, tarn: ours.Seconds, against: "Tarn, a round of the same changes", other: ours.Values["tier"], target: goal})
}

// liveIndexes are the rows that the task changes.
func liveIndexes(rows int) []int { return sample(rows, liveLoads*min(liveChanges, rows/liveLoads), 1) }

// live serves the table, which meanwhile tiers only when it is asked to, and does not compact.
func (c *child) live(ctx context.Context) {
	running := serveFolder(c.Table, nil)
	defer cleanUp(func() error { return running.Shutdown(ctx) })
	onServedTable(ctx, running.Addr(), func(table *tarn.Table) {
		catalog := "http://" + running.HTTPAddr() + "/live"
		defer cleanUp(func() error { return table.ResumeTiering(ctx) })
		check(table.PauseTiering(ctx))
		c.timeLoadsAndRounds(ctx, table, catalog)
		if len(c.Files) > 0 {
			c.timePyIceberg(ctx, running.Addr(), catalog)
		}
	})
}

// timePyIceberg uses the Python in Files.
func (c *child) timePyIceberg(ctx context.Context, address, catalog string) {
	python := exec.CommandContext(ctx, c.Files[0], "-c", livePython, address, catalog, fmt.Sprint(orderKey(c.Rows/2)), fmt.Sprint(c.Runs))
	python.Stderr = os.Stderr
	output, err := python.Output()
	if err != nil {
		check(fmt.Errorf("PyIceberg: %w", err))
	}
	check(json.Unmarshal(output, &c.Values))
}

func (c *child) timeLoadsAndRounds(ctx context.Context, table *tarn.Table, catalog string) {
	const passes = 3
	maker, changed, version := newOrderMaker(c.Rows), liveIndexes(c.Rows), liveVersion-passes
	afterEachChange := func(s step) (times []float64) {
		version++
		for indexes := range slices.Chunk(changed, len(changed)/liveLoads) {
			check(upsertAndRelease(ctx, table, maker.batch(indexes, version)))
			times = append(times, s.time(ctx))
		}
		return times
	}
	var offsets string
	load := func(ctx context.Context) { offsets = loadLive(ctx, catalog, c.Rows) }
	round := tierStep(table)
	// The first rounds are a warm-up, and give every file a deletion vector.
	afterEachChange(round)
	c.repeat(ctx, step{"unchanged", load})
	loads := afterEachChange(step{"live", func(ctx context.Context) {
		before := offsets
		load(ctx)
		if offsets == before {
			check(errors.New("a load did not show the writes before it"))
		}
	}})
	round.work(ctx)
	rounds := afterEachChange(round)
	c.Seconds, c.Values["slowest"], c.Values["tier"] = median(loads), slices.Max(loads), median(rounds)
}

// loadLive checks the table's count of rows, and returns the offsets that its snapshot has reached.
func loadLive(ctx context.Context, catalog string, rows int) (offsets string) {
	body, err := testbed.Get(ctx, catalog+"/v1/namespaces/default/tables/"+tableName)
	var loaded struct {
		Metadata struct {
			Snapshots []struct {
				Summary struct {
					Rows    int64  `json:"total-records,string"`
					Masked  int64  `json:"total-position-deletes,string"`
					Offsets string `json:"tarn.offsets"`
				}
			}
		}
	}
	if err != nil || json.Unmarshal([]byte(body), &loaded) != nil || len(loaded.Metadata.Snapshots) != 1 {
		check(errors.Join(err, fmt.Errorf("a load gave %.300s", body)))
	}
	summary := loaded.Metadata.Snapshots[0].Summary
	check(expectRows("a staged snapshot has", summary.Rows-summary.Masked, rows))
	return summary.Offsets
}
