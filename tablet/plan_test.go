package tablet

import (
	"errors"
	"testing"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestR4ChangelogHasBothImages(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	expect.Equal(t, "counts", f.write(put(7, 1), put(3, 2), put(7, 3)), Counts{Inserted: 2, Updated: 1})
	expect.Equal(t, "counts", f.write(del(7, 0), del(7, 0), del(8, 0)), Counts{Deleted: 1, Unchanged: 2})
	expect.Equal(t, "the changelog", f.records(0), "+I #0 7=1, +I #1 3=2, -U #0 7=1, +U #3 7=3, -D #3 7=3")
	expect.Equal(t, "the changelog from inside a batch", f.records(3), "+U #3 7=3, -D #3 7=3")
	f.expect(table{3: 2})
}

func TestR4WritesThatShareASyncRetractEachOthersRows(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1))
	_, failures := f.inOneGroup(f.batch(put(1, 2)), f.batch(del(1, 0)), f.batch(del(1, 0)), f.batch(put(1, 3)))
	check(errors.Join(failures...))
	expect.Equal(t, "the changelog", f.records(1), "-U #0 1=1, +U #2 1=2, -D #2 1=2, +I #4 1=3")
	f.expect(table{1: 3})
}

func TestR4AKeyKeepsItsRowID(t *testing.T) {
	afterEachInterruption(t, func(t *testing.T, interrupt func(*fixture)) {
		f := newFixture(t, sum)
		f.write(put(2, 1), put(1, 1), put(2, 1), put(3, 1), del(3, 0))
		interrupt(f)
		f.write(put(1, 1), del(2, 0), del(3, 0))
		expect.Equal(t, "the changelog", f.records(6), "-U #1 1=1, +U #7 1=2, -D #3 2=2")
		f.expect(table{1: 2})
	})
}

func TestR4KeepAndAnEqualRowMakeNoRecord(t *testing.T) {
	t.Parallel()
	first := newFixture(t, keepFirst)
	expect.Equal(t, "counts", first.write(put(1, 1), put(1, 2)), Counts{Inserted: 1, Unchanged: 1})
	expect.Equal(t, "the changelog", first.records(0), "+I #0 1=1")

	last := newFixture(t, keepLast)
	expect.Equal(t, "counts", last.write(put(1, 1), put(1, 1)), Counts{Inserted: 1, Unchanged: 1})
	renewed := last.batch(put(1, 1))
	renewed.Renew = func() bool { return true }
	last.apply(renewed)
	expect.Equal(t, "the changelog", last.records(0), "+I #0 1=1, -U #0 1=1, +U #2 1=1")
}

func TestR4AChangeToARetractedRowIDIsLeftOut(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1), put(2, 1), put(3, 1))
	f.write(del(1, 0), put(2, 2))
	w := f.batch(put(1, 9), put(2, 9), put(3, 9))
	w.Expected = []ids.RowID{0, 1, 2}
	expect.Equal(t, "counts", f.apply(w), Counts{Updated: 1, Unchanged: 2})
	f.expect(table{2: 2, 3: 9})
}

func TestR4ATombstoneHasNoRowID(t *testing.T) {
	afterEachInterruption(t, func(t *testing.T, interrupt func(*fixture)) {
		f := newFixture(t, keepHighest)
		f.write(put(1, 1), del(1, 5), del(2, 5))
		interrupt(f)
		expect.Equal(t, "older rows", f.write(put(1, 4), put(2, 4)), Counts{Unchanged: 2})
		f.write(put(1, 6))
		f.elapsed.Add(int64(tombstoneRetention))
		f.write(put(2, 4))
		expect.Equal(t, "the changelog", f.records(2), "+I #2 1=6, +I #3 2=4")
		f.expect(table{1: 6, 2: 4})
	})
}

func TestR4TruncateRetractsEachRowOnce(t *testing.T) {
	afterEachInterruption(t, func(t *testing.T, interrupt func(*fixture)) {
		f := newFixture(t, keepHighest)
		f.write(put(1, 5), put(2, 5), del(3, 5))
		expect.Equal(t, "deleted", f.transact(f.truncation())[0].Deleted, 2)
		expect.Equal(t, "the changelog", f.records(2), "-D #0 1=5, -D #1 2=5")
		interrupt(f)
		expect.Equal(t, "counts", f.write(put(1, 1), put(3, 1)), Counts{Inserted: 2})
		f.expect(table{1: 1, 3: 1})
	})
}
