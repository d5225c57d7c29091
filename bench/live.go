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

func (b *bench) liveGroup(ctx context.Context) error {
	measured := task{Name: "tarn-live"}
	if b.peers {
		measured.Files = []string{b.python}
	}
	if _, err := b.loadedTableToWrite(ctx); err != nil {
		return err
	}
	ours, err := b.runTarn(ctx, measured)
	if err != nil {
		return err
	}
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
	return nil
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
func (c *child) live(ctx context.Context) error {
	running, err := serveFolder(c.Table, nil)
	if err != nil {
		return err
	}
	err = onServedTable(ctx, running.Addr(), func(table *tarn.Table) error {
		catalog := "http://" + running.HTTPAddr() + "/live"
		err := table.PauseTiering(ctx)
		if err == nil {
			err = c.timeLoadsAndRounds(ctx, table, catalog)
		}
		if err == nil && len(c.Files) > 0 {
			err = c.timePyIceberg(ctx, running.Addr(), catalog)
		}
		return errors.Join(err, table.ResumeTiering(ctx))
	})
	return errors.Join(err, running.Shutdown(ctx))
}

// timePyIceberg uses the Python in Files.
func (c *child) timePyIceberg(ctx context.Context, address, catalog string) error {
	python := exec.CommandContext(ctx, c.Files[0], "-c", livePython, address, catalog, fmt.Sprint(orderKey(c.Rows/2)), fmt.Sprint(c.Runs))
	python.Stderr = os.Stderr
	output, err := python.Output()
	if err != nil {
		return fmt.Errorf("PyIceberg: %w", err)
	}
	return json.Unmarshal(output, &c.Values)
}

func (c *child) timeLoadsAndRounds(ctx context.Context, table *tarn.Table, catalog string) error {
	const passes = 3
	maker, changed, version := newOrderMaker(c.Rows), liveIndexes(c.Rows), liveVersion-passes
	afterEachChange := func(s step) (times []float64, _ error) {
		version++
		for indexes := range slices.Chunk(changed, len(changed)/liveLoads) {
			if err := upsertAndRelease(ctx, table, maker.batch(indexes, version)); err != nil {
				return nil, err
			}
			seconds, err := s.time(ctx)
			times = append(times, seconds)
			if err != nil {
				return nil, err
			}
		}
		return times, nil
	}
	var offsets string
	load := func(ctx context.Context) (err error) {
		offsets, err = loadLive(ctx, catalog, c.Rows)
		return err
	}
	round := tierStep(table)
	// The first rounds are a warm-up, and give every file a deletion vector.
	if _, err := afterEachChange(round); err != nil {
		return err
	}
	if err := c.repeat(ctx, step{"unchanged", load}); err != nil {
		return err
	}
	loads, err := afterEachChange(step{"live", func(ctx context.Context) error {
		before := offsets
		if err := load(ctx); err != nil || offsets != before {
			return err
		}
		return errors.New("a load did not show the writes before it")
	}})
	if err == nil {
		err = round.work(ctx)
	}
	if err != nil {
		return err
	}
	rounds, err := afterEachChange(round)
	if err == nil {
		c.Seconds, c.Values["slowest"], c.Values["tier"] = median(loads), slices.Max(loads), median(rounds)
	}
	return err
}

// loadLive checks the table's count of rows, and returns the offsets that its snapshot has reached.
func loadLive(ctx context.Context, catalog string, rows int) (offsets string, _ error) {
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
		return "", errors.Join(err, fmt.Errorf("a load gave %.300s", body))
	}
	summary := loaded.Metadata.Snapshots[0].Summary
	return summary.Offsets, expectRows("a staged snapshot has", summary.Rows-summary.Masked, rows)
}
