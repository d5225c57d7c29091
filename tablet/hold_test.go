package tablet

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func (f *fixture) awaitHeldWrite() {
	for waiting := false; !waiting; runtime.Gosched() {
		f.visibleMu.Lock()
		waiting = f.holds.waiting
		f.visibleMu.Unlock()
	}
}

func TestR18AHoldKeepsAWriteFromShowing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	first, second := must(f.Hold(ctx, 1, time.Hour)), must(f.Hold(ctx, 2, time.Hour))
	var calls sync.WaitGroup
	calls.Go(func() { f.write(put(1, 1)) })
	f.awaitHeldWrite()
	var late Held
	calls.Go(func() { late = must(f.Hold(ctx, 3, time.Hour)) })
	expect.Equal(t, "unchanged for the first reader", f.Release(1, first), true)
	f.expect(table{})
	expect.Equal(t, "unchanged for the second reader", f.Release(2, second), true)
	calls.Wait()
	expect.Equal(t, "the offset for a reader that came after the write", late.Offset, 1)
}

func TestR18AHoldThatHasRunOutIsReported(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	held := must(f.Hold(ctx, 1, time.Millisecond))
	f.write(put(1, 1))
	expect.Equal(t, "unchanged", f.Release(1, held), false)
}

func TestR18AReleaseReportsABranchInDoubtAndANewOwner(t *testing.T) {
	t.Parallel()
	f := newStoredFixture(t, sum)
	a := f.attempt().stage(f.batch(put(1, 1)))
	expect.Equal(t, "unchanged beside a long transaction", f.Release(1, must(f.Hold(ctx, 1, time.Hour))), true)
	held := must(f.Hold(ctx, 1, time.Hour))
	a.prepare()
	expect.Equal(t, "unchanged once that is prepared", f.Release(1, held), false)
	f.reopen()
	expect.Equal(t, "unchanged under another owner", f.Release(1, held), false)
}

func TestR18AnEarlierOffsetIsReadAcrossBatchesOfRows(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	const keys = row.BatchRows + 100
	before := filled(keys, 1)
	f.write(before.changes()...)
	at := f.Visible()
	var changes []change
	for id := int64(1); id < keys+50; id += 7 {
		changes = append(changes, change{id: id, n: 2, delete: id%2 == 0})
	}
	f.write(append(changes, del(keys, 0), put(1, 3))...)
	f.unionRead() // The cached masks are now ahead of the offset.
	f.expectAt(at, keys+50, before)
	f.transact(f.truncation())
	f.expectAt(at, keys+50, before)
}

func TestALookupAtAnEarlierOffsetFindsTombstones(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepHighest)
	f.write(del(1, 5), put(2, 5))
	at := f.Visible()
	f.write(del(2, 6))
	found := must(f.Lookup(ctx, codec, [][]byte{keyOf(1), keyOf(2)}, at, tombstoneRetention))
	expect.Equal(t, "the tombstone", string(found.Stored(0).Tombstone), string(encode(1, 5)))
	expect.Equal(t, "the row that has been deleted since", string(found.Stored(1).Row), string(encode(2, 5)))
}
