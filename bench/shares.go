package main

import (
	"context"
	"fmt"
	"os"
)

// shares are the percentages of the keys that are changed, and how many such batches are upserted.
var shares = []struct {
	percent float64
	batches int
}{{0.1, 20}, {1, 10}, {10, 4}, {50, 1}}

func (b *bench) keysIn(percent float64) int { return int(float64(b.rows) * percent / 100) }

func (b *bench) sharesGroup(ctx context.Context) {
	b.readShares(ctx)
	b.withoutPeers(ctx, "shares", b.data, func(own *bench) {
		for _, share := range shares {
			own.data.batchRows = b.keysIn(share.percent)
			upserts := own.data.upserts(min(share.batches, b.batches))
			ours := own.upsertAfterLoad(ctx, upserts)
			own.matchGeneratedChecksum(latest(upserts), ours)
			work := fmt.Sprintf("Upsert of %g%% of the keys, committed, a key (mean of %d, with %.0f compactions)", share.percent, len(upserts), ours.Values["compactions"])
			b.addTimes(work, per(ours, own.data.batchRows), "", result{}, nil)
		}
		b.note("Each size of batch starts from a newly loaded table, on a server. A batch is sent in calls of at most %d rows, and committed by one round.", mostCallRows)
	})
}

// readShares changes more and more keys of one table.
func (b *bench) readShares(ctx context.Context) {
	loaded := b.loadedTableToWrite(ctx)
	lines := []plotLine{{name: "Union read"}, {name: "Lake alone"}, {name: "Sort-merge"}, {name: "DuckDB anti-join"}}
	var changes []rowFile
	var percents []float64
	changed := 0
	for _, share := range shares {
		more := b.data.changed(changed, b.keysIn(share.percent))
		changes = append(changes, more)
		percents = append(percents, share.percent)
		changed = b.keysIn(share.percent)
		b.runChanges(ctx, "tarn-change", more)
		run := b.writeSortedRun(changes)
		ours := b.runTarn(ctx, task{Name: "tarn-read", Baseline: run})
		theirs := b.runPeerAndCompare(ctx, task{Name: "duckdb-anti-join", Files: loaded.LakeFiles, Changes: paths(changes...)}, ours)
		work := fmt.Sprintf("Union read, all columns, %g%% of the keys changed", share.percent)
		b.addTimes(work, ours, "Tarn, the lake alone", result{Seconds: ours.Values["lake"]}, nil)
		b.addTimes(work, ours, sortMergeName, result{Seconds: ours.Values["merge"]}, nil)
		b.addTimes(work, ours, "DuckDB anti-join", theirs, nil)
		for i, seconds := range []float64{ours.Seconds, ours.Values["lake"], ours.Values["merge"], theirs.Seconds} {
			if seconds > 0 {
				lines[i].seconds = append(lines[i].seconds, seconds)
			}
		}
	}
	b.note(sortMergeNote)
	if b.plot != "" {
		check(os.WriteFile(b.plot, []byte(plot(fmt.Sprintf("Time to read all columns of %d rows", b.rows), percents, lines)), 0o644))
	}
}
