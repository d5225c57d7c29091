package commitlog

import (
	"context"
	"encoding/base64"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

func TestR17ACheckpointDropsOnlyWhatHasBeenSealed(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l, secret := n.start(), part(left, 1)
		secret.Unsynced.Bytes = []byte("secret")
		stored := base64.StdEncoding.EncodeToString(secret.Unsynced.Bytes)
		commitParts(l, secret, part(right, 1))
		expect.Equal(n, "the row is stored", n.holds(stored), true)
		n.seal = func(_ context.Context, t Tablet) error {
			if t == right {
				return errInjected
			}
			commitParts(l, part(left, 2)) // It comes after the seal.
			return nil
		}
		checkpoint(l)
		expect.Equal(n, "the row is stored", n.holds(stored), false)
		l = n.afterCrash()
		expect.Equal(n, "branches", branches(l, left)+branches(l, right), "[2][1]")
		n.seal = nil
		expect.Error(n, l.Checkpoint(ctx, right.UUID, func(context.Context, Tablet) error { return errInjected }), errInjected)
		expect.Equal(n, "branches of the table that had to be sealed", branches(l, right), "[1]")
	})
}

func TestR17ACrashDuringACheckpointLosesNothing(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, false)
	n.seal = func(context.Context, Tablet) error { return errInjected }
	l := n.start()
	commitParts(l, part(left, 1))
	commitNamed(l, 0, 2*recentEntries)
	var crashes []*simdisk.Disk
	n.disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if op.Changes {
			crashes = append(crashes, n.disk.After(simdisk.Kill, 0), n.disk.After(simdisk.TornPowerLoss, uint64(len(crashes))))
		}
		return simdisk.None
	})
	checkpoint(l)
	for _, disk := range crashes {
		n.use(disk)
		l := n.start()
		checkpoint(l)
		expect.Equal(t, "branches", branches(l, left), "[1]")
		expect.Equal(t, "the oldest id", must(l.Find(ctx, "0")).Committed, true)
		expect.Equal(t, "segments", len(l.records.Segments(false)), 1)
	}
}

func TestR17AFailedCheckpointLosesNothing(t *testing.T) {
	eachKind(t, func(n *namespace) {
		n.seal = func(context.Context, Tablet) error { return errInjected }
		l := n.start()
		const fail, lose = simdisk.Fail, simdisk.LoseReply
		for branch, faults := range [][]simdisk.Fault{{fail, fail}, {lose, lose}, {simdisk.None, fail, fail}, {simdisk.None, lose, lose}} {
			commitParts(l, part(left, uint64(branch)))
			n.fail(faults...)
			_ = l.Checkpoint(ctx, "", nil) // Some of these faults are mended, or do not come.
			n.fail()
			check(l.Refresh(ctx))
		}
		expect.Equal(n, "branches", branches(n.afterCrash(), left), "[0 1 2 3]")
	})
}

func TestACheckpointForgetsADroppedTable(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		commitParts(l, part(left, 1), part(right, 1))
		check(l.Forget(ctx, left.UUID))
		n.seal = func(context.Context, Tablet) error { return errs.ErrNotFound }
		checkpoint(l)
		expect.Equal(n, "a row is stored", n.holds(base64.StdEncoding.EncodeToString([]byte("row"))), false)
		n.elapsed.Add(int64(IDRetention + time.Second))
		commitParts(l)
		checkpoint(l)
		expect.Equal(n, "what is left of the tables", len(l.state.Tablets)+len(l.state.Dropped), 0)
	})
}

func TestACheckpointReachesEverySlowTabletAndPassesABusyTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNamespace(t, true)
		l := n.start()
		const buckets = 100
		var parts []Part
		for bucket := range buckets {
			parts = append(parts, part(Tablet{UUID: "busy", Bucket: bucket}, 1), part(Tablet{UUID: "slow", Bucket: bucket}, 1))
		}
		commitParts(l, parts...)
		var timeouts atomic.Int64
		n.seal = func(ctx context.Context, t Tablet) error {
			takes := map[string]time.Duration{"busy": time.Hour, "slow": 200 * time.Millisecond}[t.UUID]
			select {
			case <-time.After(takes):
				return nil
			case <-ctx.Done():
				timeouts.Add(1)
				return ctx.Err()
			}
		}
		checkpoint(l)
		if len(l.state.Tablets) != buckets || timeouts.Load() > buckets/10 {
			t.Errorf("%d tablets keep their parts, after %d timeouts", len(l.state.Tablets), timeouts.Load())
		}
	})
}

func TestCheckpointsKeepTheLogShort(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l, longest := n.start(), 0
		for branch := range uint64(2500) {
			commitParts(l, part(left, branch))
			longest = max(longest, int(l.records.End()-l.records.Start()))
			l.CheckpointSoon()
			l.background.Wait()
		}
		want := map[bool]int{false: 2048, true: 256}[n.stored]
		expect.Equal(n, "the most records, with their checkpoint", longest, want+1)
		if objects := len(must(n.bucket.List(ctx, "commits/log/objects"))); objects > want {
			n.Errorf("%d objects are left", objects)
		}
	})
}
