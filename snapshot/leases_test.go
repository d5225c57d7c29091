package snapshot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
)

// wantPinned looks at the lake table's tags, which are all that another engine's expiry respects.
func (f *fixture) wantPinned(id ids.SnapshotID, want bool) {
	f.Helper()
	head := f.head()
	expect.Equal(f, "the snapshot is tagged", id == head.Tarn.ID || slices.Contains(head.Pins, id), want)
}

func TestR12ReadableSnapshotIsPinnedAtEveryStep(t *testing.T) {
	afterEachStep(t, func(f *fixture, step snapshot.Step) {
		f.tier("1 a")
		f.upsert("1 b")
		f.failAfter(step)
		f.wantPinned(f.Leases.Readable().ID, true)
		f.collect()
		f.wantPinned(f.Leases.Readable().ID, true)
		f.wantAlways("1 b")
	})
}

func TestR12SnapshotIsPinnedUntilItsLastLeaseEnds(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		leased := f.tier("1 a")
		_, releaseFirst := f.Leases.Lease()
		_, releaseSecond := f.Leases.Lease()
		unleased := f.tier("1 b")
		releaseFirst()
		f.tierEach("1 c", "1 d")
		f.wantPinned(leased, true)
		f.wantPinned(unleased, false)
		releaseSecond()
		f.tier("1 e")
		f.wantPinned(leased, false)
	})
}

func TestR12LeaseKeepsItsSnapshotSSTsAndChangelog(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a", "2 a", "3 a")
		old, release := f.Leases.Lease()
		f.remove("2")
		f.round()
		f.compact()
		f.upsert("3 b")
		expect.Equal(f, "the offset from which the changelog stays", f.collect()[0], 3)
		f.wantPinned(old.ID, true)
		f.wantSame("a read from the leased snapshot", f.unionRows(old), "1 a", "3 b")
		release()
		expect.Equal(f, "that offset after the lease", f.collect()[0], 4)
		f.wantPinned(old.ID, false)
		expect.Equal(f, "SSTs", must(f.Storage.SSTs().Count(ctx)), 1)
		_, err := f.Leases.Leased(ctx, old.ID)
		f.wantError(err, errs.ErrRetry)
	})
}

func TestR12ReadOfAPastSnapshotPinsIt(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		past := f.tier("1 a")
		f.tierEach("1 b", "1 c")
		release := must(f.Leases.LeaseRetained(ctx, past))
		f.tier("1 d")
		f.wantPinned(past, true)
		f.collect()
		f.wantSame("the past snapshot", f.lakeRows(past), "1 a")
		release()
		f.collect()
		_, err := f.Leases.LeaseRetained(ctx, past)
		f.wantError(err, errs.ErrNotFound)
	})
}

func TestR12PinsOutliveTheirLeaderUntilItsLeasesHaveRunOut(t *testing.T) {
	t.Parallel()
	for name, replace := range map[string]func(*fixture, time.Time){
		"restart": func(f *fixture, until time.Time) {
			f.config.KeepPinsUntil = until
			f.crash()
		},
		"failover": func(f *fixture, until time.Time) {
			f.Table = snapshot.Follow(f.config)
			check(f.Rounds.Lead(ctx, f, until))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachFormat(t, func(f *fixture) {
				leased := f.tier("1 a")
				f.Leases.Lease()
				f.tierEach("1 b", "1 c")
				until := time.Now().Add(time.Hour)
				replace(f, until)
				f.tierEach("1 d", "1 e")
				f.wantPinned(leased, true)
				f.Storage.Env.Now = func() time.Time { return until }
				f.tier("1 f")
				f.wantPinned(leased, false)
			})
		})
	}
}

func TestAStagerThatFailsToOpenHoldsNoLease(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		staged := f.tier("1 a")
		for _, chain := range []string{"read", "unread"} {
			check(f.config.Store.Put(ctx, fmt.Sprintf("%s/live/%d-%s/file", f.config.Dir, staged, chain), []byte("staged")))
		}
		f.watching(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpList && strings.HasSuffix(op.Path, "-unread") {
				return errInjected
			}
			return nil
		}, func() {
			_, err := snapshot.OpenStager(ctx, f.Table, f, snapshot.StagerConfig{Lifetime: time.Hour})
			f.wantError(err, errInjected)
		})
		f.tierEach("1 b", "1 c")
		f.wantPinned(staged, false)
	})
}
