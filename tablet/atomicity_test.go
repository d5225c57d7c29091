package tablet

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

func TestR2ACrashAtAnyOperationKeepsAllOfABatchOrNone(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{20, groupRows + 1} {
		f := newFixture(t, keepLast)
		before, after := filled(keys/2, 1), filled(keys, 2)
		f.write(before.changes()...)
		var mu sync.Mutex
		var crashes []*simdisk.Disk
		f.disk.Watch(func(op simdisk.Op) simdisk.Fault {
			mu.Lock()
			defer mu.Unlock()
			if op.Changes {
				crashes = append(crashes, f.disk.After(simdisk.Kill, 0), f.disk.After(simdisk.TornPowerLoss, uint64(len(crashes))))
			}
			return simdisk.None
		})
		f.write(after.changes()...)
		f.reopen()
		kept := 0
		for _, disk := range crashes {
			f.restartOn(disk)
			if got := f.scan(); maps.Equal(got, after) {
				kept++
			} else {
				f.same("the rows after a crash", got, before)
			}
		}
		if kept == 0 || kept == len(crashes) {
			t.Fatalf("%d of %d crashes kept the batch: want some before its append, and some after", kept, len(crashes))
		}
	}
}

func TestR2ARefusedRowRefusesItsBatchAndNoOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	errRefused := errors.New("refused")
	refused := f.numbered("w", 1, put(1, 10), put(2, 10), put(3, 10))
	engine := refused.Engine
	refused.Engine = func(stored merge.Stored, c merge.Change) (merge.Decision, error) {
		if id, _ := decode(c.Row); id == 3 {
			return merge.Decision{}, errRefused
		}
		return engine(stored, c)
	}
	counts, failures := f.inOneGroup(f.batch(put(1, 1)), refused, f.numbered("w", 1, put(1, 1)))
	check(errors.Join(failures[0], failures[2]))
	expect.Error(t, failures[1], errRefused)
	expect.Equal(t, "the refused batch's counts", counts[1], Counts{})
	f.expect(table{1: 2})
	f.loseState()
	f.expect(table{1: 2})
}

// The KV publishes each commit whole, so a batch is atomic there only if it is one commit.
func TestR2NoViewEndsInsideABatch(t *testing.T) {
	t.Parallel()
	const keys = 50
	f := newFixture(t, keepLast)
	f.write(filled(keys, 0).changes()...)
	f.tier()
	var running sync.WaitGroup
	var finished atomic.Bool
	for name, read := range map[string]func() table{
		"a batch lookup": func() table { return f.lookup(keys) },
		"a scan":         f.scan,
		"a union read":   f.unionRead,
	} {
		running.Go(func() {
			for !finished.Load() {
				if got := read(); !maps.Equal(got, filled(keys, got[1])) {
					t.Errorf("%s among writes gave %d rows, with the values %v", name, len(got), slices.Compact(slices.Sorted(maps.Values(got))))
					return
				}
			}
		})
	}
	for n := range int64(150) {
		f.write(filled(keys, n+1).changes()...)
	}
	finished.Store(true)
	running.Wait()
}

func TestR2AViewHoldsWholeBatchesOnly(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1), put(2, 1))
	f.tier()
	cursor, end, _ := f.VisibleRows()
	defer cursor.Close()
	f.write(put(1, 2), del(2, 0), put(3, 2))
	f.same("a cursor from before the batch", drain(cursor), table{1: 1, 2: 1})

	masks := must(f.MasksFromSSTs(ctx, end, end+1, f.lake.Load().Files))
	expect.Equal(t, "the end of masks that were asked for one record", masks.End, f.Visible())
	expect.Equal(t, "the rows that they mask", masks.Lake.Count(), 2)
}

// A disk may store a file's new length, and the first pages of a write, without the later pages.
func TestR2ABatchWhoseRowsWereNotAllStoredIsDroppedWhole(t *testing.T) {
	t.Parallel()
	const path = "/log/0000000000.log"
	for _, lost := range [][]byte{encode(2, 2), encode(1, 1)} { // A new row, and the image of an old one.
		f := newFixture(t, keepLast)
		f.write(put(1, 1))
		var crashed *simdisk.Disk
		f.atNextSync(func() simdisk.Fault {
			crashed = f.disk.After(simdisk.Kill, 0)
			return simdisk.None
		})
		f.write(put(1, 2), put(2, 2))
		file := must(disk.ReadFile(crashed, path))
		clear(file[bytes.LastIndex(file, lost):])
		check(disk.WriteFile(crashed, path, file))
		f.restartOn(crashed)
		f.expect(table{1: 1})
	}
}
