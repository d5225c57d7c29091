package snapshot_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/snapshot/retention"
)

// The read after the step publish reaches a tablet that has not switched.
func TestR8SnapshotIsTheTableAtItsCut(t *testing.T) {
	afterEachStep(t, func(f *fixture, step snapshot.Step) {
		f.tier("1 a", "2 a", "3 a")
		f.upsert("1 b", "4 b")
		f.once(step, func() error {
			f.upsert("1 c", "2 c")
			f.remove("4")
			f.wantRows("1 c", "2 c", "3 a")
			return nil
		})
		f.round()
		f.wantLake("1 b", "2 a", "3 a", "4 b")
		expect.Equal(f, "the offsets", f.head().Current.Properties[snapshot.OffsetsProperty], "6")
		f.wantAlways("1 c", "2 c", "3 a")
	})
}

func TestR8EverySnapshotStaysTheTableAtItsOffsets(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f = newFixture(f.T, f.format, 3)
		random, rows := rand.New(rand.NewPCG(1, 1)), map[string]string{}
		rowsAt := map[string][]string{}
		for round := range 12 {
			for write := range 10 {
				key := strconv.Itoa(random.IntN(24))
				if random.IntN(4) == 0 {
					f.remove(key)
					delete(rows, key)
				} else {
					rows[key] = fmt.Sprintf("%s %d.%d", key, round, write)
					f.upsert(rows[key])
				}
			}
			var offsets []string
			for _, t := range f.tablets {
				offsets = append(offsets, fmt.Sprint(t.Visible()))
			}
			rowsAt[strings.Join(offsets, ",")] = slices.Collect(maps.Values(rows))
			if round%5 == 4 {
				f.compact()
			}
			f.round()
		}
		snapshots := f.snapshots()
		expect.Equal(f, "snapshots, with those of two compactions", len(snapshots), 14)
		for _, s := range snapshots {
			offsets := s.Properties[snapshot.OffsetsProperty]
			f.wantSame("the snapshot at "+offsets, f.lakeRows(s.ID), rowsAt[offsets]...)
		}
	})
}

func TestR8OutsideRewriteOfAFileThatTheRoundMasks(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a", "2 a")
		f.upsert("1 b")
		f.once(snapshot.Write, func() error {
			f.rewriteOutside("2 a", "1 a")
			return nil
		})
		expect.Equal(f, "adopted files", f.round().AdoptedFiles, 1)
		f.wantLake("1 b", "2 a")
		f.remove("2")
		f.wantAlways("1 b")
	})
}

func TestR8OutsideDeleteSparesARowThatWasWrittenSince(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a", "2 a", "3 a", "4 a")
		f.rewriteOutside("4 a")
		f.upsert("1 b", "2 a")
		check(f.Rounds.AdoptDeletes(ctx, f))
		f.wantAlways("1 b", "2 a", "4 a")
	})
}

func TestR8RowsThatAnotherEngineWroteStopRounds(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a", "2 a")
		f.rewriteOutside("1 a", "2 x", "3 x")
		_, err := f.tryRound(ctx)
		f.wantError(err, errs.ErrStopped)
		f.wantError(f.Adopter.Blocked(ctx, f), errs.ErrStopped)
		must(f.Rounds.Run(ctx, f, snapshot.Revert))
		f.wantLake("1 a", "2 a")
	})
}

func TestR9CrashAfterEachStep(t *testing.T) {
	afterEachStep(t, func(f *fixture, step snapshot.Step) {
		first := f.tier("1 a", "2 a", "3 a")
		f.upsert("1 b", "4 b")
		f.failAfter(step)
		f.crash()
		taken := func(s snapshot.Step) bool { return slices.Index(steps, step) >= slices.Index(steps, s) }
		expect.Equal(f, "the lake has the round", f.head().Tarn.ID != first, taken(snapshot.Commit))
		expect.Equal(f, "the round is readable", f.Leases.Readable().ID != first, taken(snapshot.Publish))
		f.wantAlways("1 b", "2 a", "3 a", "4 b")
		expect.Equal(f, "the readable snapshot", f.Leases.Readable().ID, f.head().Current.ID)
		expect.Equal(f, "snapshots", len(f.snapshots()), 2)
	})
}

func TestR9CrashAfterEachStepOfTheFirstRound(t *testing.T) {
	afterEachStep(t, func(f *fixture, step snapshot.Step) {
		f.upsert("1 a")
		f.failAfter(step)
		f.crash()
		f.wantAlways("1 a")
		expect.Equal(f, "snapshots", len(f.snapshots()), 1)
	})
}

// The fault lands on each write of a round in turn. The process either lives on, or loses power just then.
func TestR9FaultAtEachStorageWrite(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a", "2 a", "3 a")
		f.upsert("1 b", "4 b")
		before := f.afterPowerLoss()
		for failing := int64(1); ; failing++ {
			f.restartOn(before.CrashClone(vfs.CrashCloneCfg{}))
			var powerLost *vfs.MemFS
			var writes atomic.Int64
			f.watching(func(op errorfs.Op) error {
				if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && writes.Add(1) == failing {
					powerLost = f.afterPowerLoss()
					return errInjected
				}
				return nil
			}, func() { _, _ = f.tryRound(ctx) })
			if powerLost == nil {
				expect.Equal(f, "a fault was injected", failing > 1, true)
				return
			}
			for _, restart := range []func(){func() {}, func() { f.restartOn(powerLost) }} {
				restart()
				f.round()
				f.wantRows("1 b", "2 a", "3 a", "4 b")
				f.wantLake("1 b", "2 a", "3 a", "4 b")
				expect.Equal(f, fmt.Sprint("snapshots after fault ", failing), len(f.snapshots()), 2)
			}
		}
	})
}

func TestR9PrepareAndSwitchRunAgainHarmlessly(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		advance := func(step snapshot.Step, id ids.SnapshotID) error {
			return f.Rounds.Advance(ctx, f, step, 0, id, f.Leases.Epoch())
		}
		first := f.tier("1 a", "2 a")
		f.upsert("1 b")
		f.failAfter(snapshot.Prepare)
		second := f.head().Tarn.ID
		f.wantError(advance(snapshot.Switch, second), errs.ErrRetry)
		f.round()
		for _, id := range []ids.SnapshotID{second, first, second} {
			check(advance(snapshot.Prepare, id))
			check(advance(snapshot.Switch, id))
			f.wantIndex(4, 3)
		}
		f.remove("2")
		f.wantAlways("1 b")
	})
}

func TestR9IdleRoundCommitsNothing(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		expect.Equal(f, "a commit of an empty table", f.round().Committed, false)
		f.upsert("1 a")
		f.remove("1")
		expect.Equal(f, "a commit of offsets alone", f.round().Committed, true)
		f.crash()
		expect.Equal(f, "a second commit", f.round().Committed, false)
		expect.Equal(f, "snapshots", len(f.snapshots()), 1)
		f.wantLake()
	})
}

func TestR10LakeHasOnlyTheTablesColumnsAndTheFormats(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		wantColumns := func(writer string, formats ...schema.Field) {
			for _, column := range f.config.Lake.SystemColumns(f.columns()) {
				formats = append(formats, column.Field)
			}
			head := f.head()
			expect.Equal(f, "the last field id of the lake's schema", head.LastFieldID, 2)
			for _, data := range f.files(head.Current.ID) {
				stored := must(f.config.Store.Get(ctx, must(f.config.Store.Key(data.Path))))
				columns := must(file.NewParquetReader(bytes.NewReader(stored))).MetaData().Schema
				var names []string
				for i := range columns.NumColumns() {
					names = append(names, columns.Column(i).Name())
				}
				f.wantSame("the columns that "+writer+" writes", names, append(schema.Names(formats), "id", "v")...)
			}
		}
		f.tier("9 a", "1 a", "5 a")
		f.tier("1 b")
		wantColumns("a round")
		id := ids.SnapshotID(f.compact().SnapshotID)
		wantColumns("a compaction", f.config.Lake.LineageFields()...)
		expect.Equal(f, "the RowIds, from beside the lake", fmt.Sprint(must(f.Leases.RowIDs(ctx, id, f.files(id)[0].Path))), "[4 2 0]")
	})
}

// wantIndex must come before a read, which would make the tablet switch by itself.
func (f *fixture) wantIndex(offset ids.Offset, entries int64) {
	f.Helper()
	gotOffset, gotEntries := f.tablets[0].Indexed()
	expect.Equal(f, "the offset that the index serves", gotOffset, offset)
	expect.Equal(f, "RowIds in the index", gotEntries, entries)
}

func TestR11FileWithNoLiveRowLeavesLakeAndIndex(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		old := f.tier("1 a", "2 a", "3 a")
		removed, _, _ := f.Leases.Readable().File(f.files(old)[0].Path)
		f.remove("1")
		f.round()
		f.upsert("2 b", "3 b")
		expect.Equal(f, "files dropped", f.round().RemovedFiles, 1)
		f.wantSame("files", f.shape(), "2-0")
		f.wantIndex(8, 2)
		expect.Equal(f, "the index holds the removed file", f.tablets[0].IndexHolds(removed), false)
	})
}

func TestR11MasksNameOnlyTheFilesOfTheirSnapshot(t *testing.T) {
	afterEachStep(t, func(f *fixture, step snapshot.Step) {
		f.tier("1 a", "2 a")
		f.tier("3 a")
		// A row has now two positions: in an input, and in the output, which the step may have indexed.
		_, err := f.compactWhile(func() { f.once(step, func() error { return errInjected }) })
		f.wantError(err, errInjected)
		f.remove("1", "3")
		base := f.Leases.Readable().Bases[0]
		masks := must(f.tablets[0].View(ctx, base, base.Files, f.tablets[0].Visible()))
		expect.Equal(f, "rows masked in the snapshot's files", masks.Lake.Only(base.Files).Count(), 2)
		f.wantAlways("2 a")
	})
}

func TestReplacedLeaderCommitsAndDeletesNothing(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a")
		f.tier("1 b")
		f.upsert("1 c")
		f.confirm = func(context.Context) error { return errInjected }
		_, err := f.tryRound(ctx)
		f.wantError(err, errInjected)
		_, err = f.Collector.Collect(ctx, f, retention.Policy{}, func(context.Context, *retention.Inventory, []ids.Offset) error { return nil })
		f.wantError(err, errInjected)
		expect.Equal(f, "snapshots", len(f.snapshots()), 2)
		f.wantLake("1 b")
	})
}

// successor is the term of a leader that replaces the fixture's.
type successor struct{ *fixture }

func (successor) Confirm(context.Context) error { return nil }

func TestLeaderThatStallsAfterItsCheckLosesToItsSuccessor(t *testing.T) {
	eachFormat(t, func(f *fixture) {
		f.tier("1 a")
		f.upsert("1 b")
		f.confirm = func(context.Context) error {
			f.confirm = func(context.Context) error { return errInjected }
			config := f.config
			config.Lake = f.openLake()
			check(snapshot.Follow(config).Rounds.Lead(ctx, successor{f}, time.Time{}))
			return nil
		}
		_, err := f.tryRound(ctx)
		f.wantError(err, errInjected)
		f.wantLake("1 a")
	})
}
