package snapshot_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

func (f *fixture) tierEach(rows ...string) {
	for _, r := range rows {
		f.tier(r)
	}
}

// compactWhileWriting compacts fully, and runs meanwhile as the first output is created, so before any round can take it.
func (f *fixture) compactWhileWriting(meanwhile func()) (done api.CompactResult) {
	f.watching(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate {
			f.spy.Store(nil)
			meanwhile()
		}
		return nil
	}, func() { done = f.compact() })
	return done
}

func TestR8CompactionMasksWhatWasDeletedMeanwhile(t *testing.T) {
	t.Parallel()
	for rounds := range 2 {
		t.Run(fmt.Sprint(rounds, " rounds between"), func(t *testing.T) {
			eachFormat(t, func(f *fixture) {
				f.tierEach("1 a", "2 a", "3 a")
				done := f.compactWhileWriting(func() {
					f.remove("2")
					f.upsert("4 a")
					for range rounds {
						f.round()
					}
				})
				expect.Equal(f, "inputs", done.InputFiles, 3)
				f.wantSame("files", f.shape(), "1-0", "3-1")
				f.wantLake("1 a", "3 a", "4 a")
				f.upsert("1 b")
				f.wantAlways("1 b", "3 a", "4 a")
			})
		})
	}
}

func TestR8CompactionGivesWayToAnOutsideRewrite(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tierEach("1 a", "2 a", "3 a")
		_, err := f.compactWhile(func() {
			f.rewriteOutside("3 a", "2 a", "1 a")
			f.upsert("2 b")
		})
		f.wantError(err, snapshot.ErrAbandoned)
		f.wantAlways("1 a", "2 b", "3 a")
	})
}

func TestR9CompactionJoinsOnceWhenACommitsAnswerIsLost(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tierEach("1 a", "2 a")
		must(f.compactWhile(func() {
			f.Storage.Lake = answerLost{f.config.Lake}
			_, err := f.tryRound(ctx)
			f.wantError(err, errInjected)
			f.Storage.Lake = f.config.Lake
		}))
		expect.Equal(f, "snapshots", len(f.snapshots()), 3)
		f.wantSame("files", f.shape(), "2-0")
		f.wantAlways("1 a", "2 a")
	})
}

func TestR9CompactionAfterOneThatACrashCutShortDoublesNoRow(t *testing.T) {
	afterEachStep(t, func(f *fixture, step snapshot.Step) {
		f.tierEach("1 a", "2 a")
		_, err := f.compactWhile(func() { f.once(step, func() error { return errInjected }) })
		f.wantError(err, errInjected)
		f.crash()
		f.compact()
		f.wantSame("files", f.shape(), "2-0")
		f.wantAlways("1 a", "2 a")
	})
}

func TestR9CompactionGivesWayToAnEarlierOneThatLandsLate(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tierEach("1 a", "2 a")
		late := &commitDelayed{Table: f.config.Lake}
		f.Storage.Lake = late
		_, err := f.compactWhile(func() {})
		f.wantError(err, errInjected)
		f.Storage.Lake = f.config.Lake
		_, err = f.compactWhile(func() { must(late.Table.Commit(ctx, lake.Unguarded, late.commit)) })
		f.wantError(err, snapshot.ErrAbandoned)
		f.wantAlways("1 a", "2 a")
	})
}

// commitDelayed is a lake table whose commits fail, and can still land.
type commitDelayed struct {
	lake.Table
	commit lake.Commit
}

func (t *commitDelayed) Commit(_ context.Context, _ lake.Guard, commit lake.Commit) (lake.Snapshot, error) {
	t.commit = commit
	return lake.Snapshot{}, errInjected
}

// answerLost is a lake table whose commits land, and then fail.
type answerLost struct{ lake.Table }

func (t answerLost) Commit(ctx context.Context, guard lake.Guard, commit lake.Commit) (lake.Snapshot, error) {
	must(t.Table.Commit(ctx, guard, commit))
	return lake.Snapshot{}, errInjected
}

func TestR11FullCompactionLeavesNoMaskAndNoEntryOfItsInputs(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a", "2 a", "3 a")
		f.tier("2 b")
		id := ids.SnapshotID(f.compact().SnapshotID)
		f.wantIndex(5, 3)
		f.wantSame("files", f.shape(), "3-0")
		expect.Equal(f, "a second compaction's inputs", f.compact().InputFiles, 0)
		f.wantSame("its snapshot", f.lakeRows(id), "1 a", "2 b", "3 a")
	})
}

func TestR11CompactionWhoseRowsAllDiedAddsNothing(t *testing.T) {
	t.Parallel()
	for rounds := range 2 {
		t.Run(fmt.Sprint(rounds, " rounds between"), func(t *testing.T) {
			eachFormat(t, func(f *fixture) {
				f.tierEach("1 a", "2 a")
				f.compactWhileWriting(func() {
					f.remove("1", "2")
					for range rounds {
						f.round()
					}
				})
				f.wantIndex(4, 0)
				f.wantSame("files", f.shape())
				f.wantAlways()
			})
		})
	}
}
