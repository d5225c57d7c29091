package tablet

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Both sizes are tested because a write of groupRows rows syncs on a goroutine of its own.
var batchSizes = []int{2, groupRows}

func TestR1AcknowledgedWriteSurvivesEveryCrash(t *testing.T) {
	t.Parallel()
	for _, crash := range []simdisk.Crash{simdisk.Kill, simdisk.PowerLoss, simdisk.TornPowerLoss} {
		f := newFixture(t, keepLast)
		for keys := 1; keys <= 8; keys++ {
			f.write(filled(keys, int64(keys)).changes()...)
			f.expect(filled(keys, int64(keys)))
			f.restartOn(f.disk.After(crash, uint64(keys)))
			f.expect(filled(keys, int64(keys)))
		}
	}
}

func TestR1NoReadShowsAnUnsyncedWrite(t *testing.T) {
	t.Parallel()
	for _, keys := range batchSizes {
		f := newFixture(t, keepLast)
		f.write(put(1, 1))
		f.tier()
		var during []table
		f.atNextSync(func() simdisk.Fault {
			during = []table{f.lookup(2), f.scan(), f.unionRead(), f.replayed()}
			return simdisk.None
		})
		f.write(filled(keys, 2).changes()...)
		expect.Equal(t, "reads during the sync", len(during), 4)
		for _, got := range during {
			f.same("a read during the sync", got, table{1: 1})
		}
		f.losePower()
		f.expect(filled(keys, 2))
	}
}

func TestR1AFailedSyncIsNotAcknowledgedAndHarmsNoLaterWrite(t *testing.T) {
	t.Parallel()
	for _, keys := range batchSizes {
		f := newFixture(t, keepLast)
		f.write(put(1, 1))
		f.failNextSync()
		_, err := f.Write(ctx, f.batch(filled(keys, 2).changes()...))
		expect.Error(t, err, syscall.EIO, "not acknowledged")
		f.expect(table{1: 1})
		f.write(put(2, 3))
		f.expect(table{1: 1, 2: 3})
		f.losePower()
		f.expect(table{1: 1, 2: 3})
	}
}

// After a failed sync, Linux keeps the bytes readable, but no later sync stores them.
func TestR1AWriteThatOnlyThePageCacheHeldIsStoredBeforeItIsShown(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1))
	var killedBeforeSync *simdisk.Disk
	f.atNextSync(func() simdisk.Fault {
		killedBeforeSync = f.disk.After(simdisk.Kill, 0)
		return simdisk.Fail
	})
	_, err := f.Write(ctx, f.batch(put(1, 2)))
	expect.Error(t, err, syscall.EIO)
	killedAfterFailure := f.disk.After(simdisk.Kill, 0)
	for _, killed := range []*simdisk.Disk{killedBeforeSync, killedAfterFailure} {
		f.restartOn(killed)
		f.expect(table{1: 2})
		f.losePower()
		f.expect(table{1: 2})
	}
}

// The second write finds its row already there, and the third its sequence number, but only in the unsynced first.
func TestR1WritesThatSawAnUnsyncedWriteFailWithIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.failNextSync()
	_, failures := f.inOneGroup(f.numbered("w", 1, put(1, 1)), f.batch(put(1, 1)), f.numbered("w", 1, put(1, 1)))
	for _, err := range failures {
		expect.Error(t, err, syscall.EIO, "not acknowledged")
	}
	f.expect(table{})
}

func TestR1NoViewIsOlderThanAnEarlierLookup(t *testing.T) {
	t.Parallel()
	const writes = 500
	f := newFixture(t, sum)
	f.write(put(1, 1))
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for range writes - 1 {
			f.write(put(1, 1))
		}
	})
	// The sum n is made by the record at offset 2n-2.
	for n := int64(0); n < writes; {
		_, n = decode(must(f.Get(codec, keyOf(1))))
		cursor, end, _ := f.VisibleRows()
		shown := drain(cursor)[1]
		cursor.Close()
		if shown < n || end != ids.Offset(2*shown-1) {
			t.Fatalf("after a lookup gave %d, a view gave %d at offset %d", n, shown, end)
		}
	}
}

func TestR1WritesDuringARebuildAreKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	f.write(put(1, 1))
	f.tier()
	const writes = 200
	var writer sync.WaitGroup
	var finished atomic.Bool
	writer.Go(func() {
		defer finished.Store(true)
		for range writes {
			f.write(put(2, 1))
		}
	})
	for !finished.Load() {
		check(f.Rebuild(ctx))
	}
	writer.Wait()
	f.expect(table{1: 1, 2: writes})
	f.losePower()
	f.expect(table{1: 1, 2: writes})
}

func TestR1AFormerOwnerAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	takeOver := func(node string) *Tablet {
		config := f.newConfig()
		config.StateDir = "/" + node + "/state"
		place := fenced.Place{Store: f.bucket, Dir: "log", Writer: node}
		log := must(changelog.Take(ctx, place, f.disk, "/"+node+"/log", config.SegmentBytes))
		return must(OpenOn(ctx, config, log))
	}
	// The first of these changes nothing on the former owner, so it appends nothing that could be refused.
	for i, late := range []change{put(1, 1), put(1, 3)} {
		former := takeOver(fmt.Sprint("former", i))
		must(former.Write(ctx, f.batch(put(1, 1))))
		check(f.Close())
		f.Tablet = takeOver(fmt.Sprint("owner", i))
		f.expect(table{1: 1})
		f.write(put(1, 2))
		_, err := former.Write(ctx, f.batch(late))
		expect.Error(t, err, fenced.ErrFenced)
		check(former.Close())
		f.expect(table{1: 2})
	}
}

func TestR14DamageToASyncedBatchIsAnError(t *testing.T) {
	t.Parallel()
	const path = "/log/0000000000.log"
	f := newFixture(t, keepLast)
	f.write(put(1, 1))
	f.write(put(2, 2))
	file := must(disk.ReadFile(f.disk, path))
	file[bytes.Index(file, encode(2, 2))] ^= 1
	check(disk.WriteFile(f.disk, path, file))
	f.reopen()

	_, err := f.Get(codec, keyOf(2))
	expect.Error(t, err, errs.ErrCorrupt, path, "offset 1")
	err = f.LiveRows(ctx, 0, 2, dv.LogDV{}, func([][]byte, []ids.RowID) error { return nil })
	expect.Error(t, err, errs.ErrCorrupt, path, "offset 1")
	expect.Error(t, f.CheckLog(ctx), errs.ErrCorrupt, path, "offset 1")
}

func TestR14TornWritesAreDropped(t *testing.T) {
	t.Parallel()
	const keys = 100
	dropped := 0
	for seed := range uint64(16) {
		f := newFixture(t, keepLast)
		f.write(put(1, 1))
		var torn *simdisk.Disk
		f.atNextSync(func() simdisk.Fault {
			torn = f.disk.After(simdisk.TornPowerLoss, seed)
			return simdisk.None
		})
		f.write(filled(keys, 2).changes()...)
		f.restartOn(torn)
		want := filled(keys, 2)
		if f.Visible() == 1 {
			want = table{1: 1}
			dropped++
		}
		f.write(put(2, 3))
		want[2] = 3
		f.losePower()
		f.expect(want)
	}
	if dropped == 0 {
		t.Fatal("no seed tore the write")
	}
}
