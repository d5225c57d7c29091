package main

import (
	"context"
	"fmt"
	"maps"
	"runtime"
)

const scaleFactor = 10

// scaleGroup does on ten times the rows what the other groups do, with batches of the same size.
func (b *bench) scaleGroup(ctx context.Context) {
	var small, large measured
	b.withoutPeers(ctx, "small", b.data, func(s *bench) {
		small = s.scanAndLive(ctx)
		if b.upserted != nil {
			small.upsert = *b.upserted
		} else {
			small.upsert = s.upsertAfterLive(ctx)
		}
	})
	data := newDataset(b.dir, randomOrders, scaleFactor*b.rows)
	data.batchRows = b.data.batchRows
	b.withoutPeers(ctx, "large", data, func(l *bench) {
		large = l.scanAndLive(ctx)
		large.upsert = l.upsertAfterLive(ctx)
		if runtime.GOOS == "linux" {
			large.cold = l.upsertCold(ctx)
		}
	})

	at, against := fmt.Sprintf(", at %d rows", data.rows), fmt.Sprintf("Tarn, at %d", b.rows)
	b.addTimes("First load, a row"+at, per(large.load, data.rows), against, per(small.load, b.rows), nil)
	b.addTimes(fmt.Sprintf("Upsert of %d random keys, committed%s", data.batchRows, at), large.upsert, against, small.upsert, atMost(2))
	b.addTimes(fmt.Sprintf("The next %d such upserts, with no file in the page cache at first", coldRuns), large.cold, "With all in it", large.upsert, nil)
	b.addTimes("Lake scan, all columns, a row"+at, per(large.scan, data.rows), against, per(small.scan, b.rows), atMost(levelWithin))
	b.addTimes(liveWork(data.rows)+at, large.live, against, small.live, atMost(2))
	b.addLiveLoad(liveWork(data.rows)+at, large.live, atMost(2))
	for _, process := range []struct {
		name string
		peak float64
	}{{"load", large.load.PeakBytes}, {"scan", large.scan.PeakBytes}, {"server", max(large.upsert.PeakBytes, large.live.PeakBytes)}} {
		b.add(row{work: "Peak memory of the " + process.name + at, unit: sizeUnit, tarn: process.peak, target: under(serverMemory)})
	}
	b.add(againstParquet("Local disk after the load"+at, large.localBytes, large.load, nil))
	b.noteUpserts(data.rows, large.upsert)
	b.note("The table of %d rows is loaded once. Its scan and its upserts are checked against the generator.", data.rows)
}

// measured is what a group finds on one of the tables that it compares.
type measured struct {
	load, scan, read, lookup, live, upsert, cold result
	localBytes                                   float64
}

// per divides a result's time.
func per(r result, count int) result {
	r.Seconds /= float64(count)
	return r
}

func (b *bench) scanAndLive(ctx context.Context) (got measured) {
	got.load = b.loadedTableToWrite(ctx)
	got.localBytes = b.localBytes()
	got.scan = b.runTarn(ctx, task{Name: "tarn-scan"})
	b.matchGeneratedChecksum(nil, got.scan)
	got.live = b.runTarn(ctx, task{Name: "tarn-live"})
	return got
}

func (b *bench) upsertAfterLive(ctx context.Context) result {
	upserts := b.data.upserts(b.batches)
	got := b.runChanges(ctx, "tarn-upsert", upserts...)
	b.matchAfterLive(upserts, got)
	return got
}

func (b *bench) upsertCold(ctx context.Context) result {
	upserts := b.data.upserts(b.batches + coldRuns)
	check(b.data.write(ctx, upserts...))
	got := b.runTarn(ctx, task{Name: "tarn-upsert", Changes: paths(upserts[b.batches:]...), Cold: true})
	b.matchAfterLive(upserts, got)
	return got
}

func (b *bench) matchAfterLive(upserts []rowFile, got result) {
	versions := map[int]int{}
	for _, index := range liveIndexes(b.rows) {
		versions[index] = liveVersion
	}
	maps.Copy(versions, latest(upserts))
	b.matchGeneratedChecksum(versions, got)
}
