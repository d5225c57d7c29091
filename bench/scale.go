package main

import (
	"context"
	"fmt"
	"maps"
	"runtime"
)

const scaleFactor = 10

// scaleGroup does on ten times the rows what the other groups do, with batches of the same size.
func (b *bench) scaleGroup(ctx context.Context) error {
	var small, large sized
	if err := b.withoutPeers(ctx, "small", b.data, func(s *bench) error {
		if err := s.scanAndLive(ctx, &small); err != nil {
			return err
		}
		if b.upserted != nil {
			small.upsert = *b.upserted
			return nil
		}
		return s.upsertAfterLive(ctx, &small)
	}); err != nil {
		return err
	}
	data := newDataset(b.dir, randomOrders, scaleFactor*b.rows)
	data.batchRows = b.data.batchRows
	if err := b.withoutPeers(ctx, "large", data, func(l *bench) error {
		if err := l.scanAndLive(ctx, &large); err != nil {
			return err
		}
		if err := l.upsertAfterLive(ctx, &large); err != nil || runtime.GOOS != "linux" {
			return err
		}
		return l.upsertCold(ctx, &large)
	}); err != nil {
		return err
	}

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
	return nil
}

// sized is what the group measures at one size.
type sized struct {
	load, scan, live, upsert, cold result
	localBytes                     float64
}

// per divides a result's time.
func per(r result, count int) result {
	r.Seconds /= float64(count)
	return r
}

func (b *bench) scanAndLive(ctx context.Context, got *sized) (err error) {
	if got.load, err = b.loadedTableToWrite(ctx); err != nil {
		return err
	}
	if got.localBytes, err = b.localBytes(); err != nil {
		return err
	}
	if got.scan, err = b.runTarn(ctx, task{Name: "tarn-scan"}); err != nil {
		return err
	}
	if err := b.matchGeneratedChecksum(nil, got.scan); err != nil {
		return err
	}
	got.live, err = b.runTarn(ctx, task{Name: "tarn-live"})
	return err
}

func (b *bench) upsertAfterLive(ctx context.Context, got *sized) (err error) {
	upserts := b.data.upserts(b.batches)
	if got.upsert, err = b.runChanges(ctx, "tarn-upsert", upserts...); err != nil {
		return err
	}
	return b.matchAfterLive(upserts, got.upsert)
}

func (b *bench) upsertCold(ctx context.Context, got *sized) (err error) {
	upserts := b.data.upserts(b.batches + coldRuns)
	if err := b.data.write(ctx, upserts...); err != nil {
		return err
	}
	if got.cold, err = b.runTarn(ctx, task{Name: "tarn-upsert", Changes: paths(upserts[b.batches:]...), Cold: true}); err != nil {
		return err
	}
	return b.matchAfterLive(upserts, got.cold)
}

func (b *bench) matchAfterLive(upserts []rowFile, got result) error {
	versions := map[int]int{}
	for _, index := range liveIndexes(b.rows) {
		versions[index] = liveVersion
	}
	maps.Copy(versions, latest(upserts))
	return b.matchGeneratedChecksum(versions, got)
}
