package tablet

import (
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestR5OnlyPlannedFilesAreMasked(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1), put(2, 1))
	f.tier()
	f.write(del(1, 0))
	base := f.lake.Load().Base
	expect.Equal(t, "masked rows of the planned file", must(f.View(ctx, base, base.Files, Now)).Lake.Count(), 1)
	expect.Equal(t, "masked rows with no file planned", must(f.View(ctx, base, nil, Now)).Lake.Count(), 0)
}

func TestR7AnOlderSnapshotIsServedUntilItsChangelogExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1), put(2, 1))
	f.tier()
	leased := f.lake.Load()
	f.write(put(1, 2))
	f.tier()
	f.write(del(2, 0), put(3, 3))
	newest := f.lake.Swap(leased)
	f.expect(table{1: 2, 3: 3})

	f.lake.Store(newest)
	f.expireChangelog()
	_, err := f.View(ctx, leased.Base, leased.Files, Now)
	expect.Error(t, err, errs.ErrRetry, "no longer leased")
}
