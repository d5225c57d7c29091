package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

const (
	lifecycleRows   = 200_000
	lifecycleRounds = 1000
	// trialRounds, for a smaller table, are enough to start a compaction.
	trialRounds = 15
	// roundPeriod paces the rounds. Retention is by time, so a faster machine would otherwise keep more of them.
	roundPeriod        = 100 * time.Millisecond
	lifecycleRetention = 4 * time.Second
	fifths             = 5
	// gaugeEvery is how many rounds lie between readings of the sizes.
	gaugeEvery = 3
	// levelWithin is how far the last fifth may lie above the third.
	levelWithin = 1.2
)

// lifecycleSize returns the table's rows, the rounds, and the keys that each updates.
func lifecycleSize(asked int) (rows, rounds, keys int) {
	if asked < lifecycleRows {
		return asked, trialRounds, asked / 200
	}
	return lifecycleRows, lifecycleRounds, lifecycleRows / 200
}

func (b *bench) lifecycleGroup(ctx context.Context) {
	run := b.runTarn(ctx, task{Name: "tarn-lifecycle"})
	rows, rounds, keys := lifecycleSize(b.rows)
	b.note("The lifecycle is %d rounds, one each %s at most, that each update %d random keys of %d. A server compacts and collects by itself meanwhile, "+
		"with `snapshot.retention`, `changelog.retention` and `gc.grace` at %s. It finished %.0f compactions and lost %.0f. The means of each fifth of the run:",
		rounds, roundPeriod, keys, rows, lifecycleRetention, run.Values["compacted"], run.Values["rewritten"]-run.Values["compacted"])
	for _, gauge := range []struct {
		name, text string
		format     func(float64) string
	}{
		{"files", "Data files", threeDigits},
		{"metadata", "Iceberg metadata", formatBytes},
		{"lake", "`lake/`", formatBytes},
		{"changelog", "`changelog/`", formatBytes},
		{"state", "`state/`", formatBytes},
		{"heap", "Live heap", formatBytes},
		{"tier", "Round time", formatSeconds},
	} {
		var texts []string
		for fifth := range fifths {
			texts = append(texts, gauge.format(run.Values[inFifth(gauge.name, fifth)]))
		}
		verdict := "level"
		if rounds < lifecycleRounds {
			verdict = "too short to tell"
		} else if run.Values[inFifth(gauge.name, fifths-1)] > levelWithin*run.Values[inFifth(gauge.name, fifths/2)] {
			verdict = fmt.Sprintf("**not level**: the last is over %g× the third", levelWithin)
		}
		b.note("%s: %s (%s).", gauge.text, strings.Join(texts, ", "), verdict)
	}
	b.add(row{
		work: "A round of the lifecycle, in its last fifth", unit: timeUnit, tarn: run.Values[inFifth("tier", fifths-1)], tarnPeak: run.PeakBytes,
		against: "Tarn, in the third fifth", other: run.Values[inFifth("tier", fifths/2)], target: atMost(levelWithin),
	})
}

func inFifth(gauge string, fifth int) string { return fmt.Sprint(gauge, " ", fifth) }

// compactionCounter counts the compactions that wrote their files, and those that a round then took in.
type compactionCounter struct {
	dir                  string
	rewritten, compacted atomic.Int64
	waiting              atomic.Bool
}

func (n *compactionCounter) install(config *engine.Config) {
	n.dir = config.Dir
	config.AfterStep = func(step snapshot.Step) error {
		if step == snapshot.Rewrite {
			n.rewritten.Add(1)
			n.waiting.Store(true)
		}
		return nil
	}
	observe := config.OnRound
	config.OnRound = func(table catalog.Name, round api.TierResult, took time.Duration, err error) {
		// Random updates never empty a file, so only a compaction removes one.
		if err == nil && round.RemovedFiles > 0 && n.waiting.Swap(false) {
			n.compacted.Add(1)
		}
		observe(table, round, took, err)
	}
}

func (c *child) lifecycle(ctx context.Context) {
	rows, rounds, keys := lifecycleSize(c.Rows)
	maker, versions := newOrderMaker(rows), make([]int, rows)
	var counter compactionCounter
	c.serve(ctx, counter.install, func(_ *served, table *tarn.Table) {
		keep := lifecycleRetention.String()
		check(table.SetOptions(ctx, map[string]string{"snapshot.retention": keep, "changelog.retention": keep, "gc.grace": keep}))
		fill(ctx, table, maker, rows)
		readings, pace := map[string][]float64{}, time.Tick(roundPeriod)
		for round := range rounds {
			<-pace
			record := func(gauge string, value float64) {
				name := inFifth(gauge, round*fifths/rounds)
				readings[name] = append(readings[name], value)
			}
			update(ctx, table, maker, sample(rows, keys, round), round+1, versions)
			record("tier", tierStep(table).time(ctx))
			if round%gaugeEvery == 0 {
				readGauges(ctx, table, counter.dir, record)
			}
		}
		for name, values := range readings {
			for _, value := range values {
				c.Values[name] += value / float64(len(values))
			}
		}
		timeMaintenance(ctx, table)
		c.Values["rewritten"], c.Values["compacted"] = float64(counter.rewritten.Load()), float64(counter.compacted.Load())
		checkOrders(ctx, table, maker, versions)
	})
}

func readGauges(ctx context.Context, table *tarn.Table, dir string, record func(string, float64)) {
	record("files", float64(len(must(table.Files(ctx)))))
	for gauge, folder := range map[string]string{
		"metadata": filepath.Join("lake", "default", tableName, "metadata"), "lake": "lake", "changelog": "changelog", "state": "state",
	} {
		size, err := folderBytes(filepath.Join(dir, folder))
		// A gc may remove a file from under the walk.
		for retries := 10; retries > 0 && errors.Is(err, fs.ErrNotExist); retries-- {
			size, err = folderBytes(filepath.Join(dir, folder))
		}
		check(err)
		record(gauge, size)
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	record("heap", float64(memory.HeapAlloc))
}
