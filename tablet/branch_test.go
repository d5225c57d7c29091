package tablet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

func TestR17OnlyItsOwnAttemptSeesABranch(t *testing.T) {
	eachLog(t, sum, func(f *fixture) {
		f.write(put(1, 1), put(2, 1))
		a := f.attempt().stage(f.batch(put(1, 10), del(2, 0))).stage(f.batch(put(1, 100), put(3, 1)))
		f.expect(table{1: 1, 2: 1})
		found := must(f.LookupStaged(a.id, codec, [][]byte{keyOf(1), keyOf(2)}, 0))
		_, n := decode(found.Rows[0])
		expect.Equal(f, "the staged sum", n, 111)
		expect.Equal(f, "the staged delete", found.Rows[1] == nil, true)
		_, err := f.LookupStaged(a.id+1, codec, nil, 0)
		expect.Error(f, err, errs.ErrRetry)
		a.prepare()
		f.expect(table{1: 1, 2: 1})
		a.commit()
		f.expect(table{1: 111, 3: 1})
	})
}

func TestR17ARefusedRowAbortsTheWholeBranch(t *testing.T) {
	eachLog(t, sum, func(f *fixture) {
		f.write(put(1, 1))
		refusal, refused := errs.Invalidf("refused"), f.batch(put(2, 1))
		refused.Engine = func(merge.Stored, merge.Change) (merge.Decision, error) { return merge.Decision{}, refusal }
		a := f.attempt().stage(f.numbered("w", 1, put(1, 10)))
		expect.Error(f, a.try(false, f.batch(put(3, 1)), refused), refusal)
		expect.Error(f, a.try(true), errs.ErrRetry)
		expect.Equal(f, "the writer's batch, sent again", f.apply(f.numbered("w", 1, put(1, 10))), Counts{Updated: 1})
		f.losePower()
		f.expect(table{1: 11})
	})
}

// Race 15.
func TestR17APreparedBranchIsCutOffAfterACrash(t *testing.T) {
	eachLog(t, sum, func(f *fixture) {
		f.transact(f.batch(put(1, 1)))
		a := f.attempt()
		a.mostUnsynced = 0
		for range 8 {
			a.stage(f.batch(filled(10, 5).changes()...))
		}
		a.prepare()
		for range 2 {
			f.losePower()
			f.expect(table{1: 1})
		}
		f.write(put(1, 1))
		f.loseState()
		f.expect(table{1: 2})
	})
}

// Races 16 and 20.
func TestR17ACommitIsRedoneFromItsRecord(t *testing.T) {
	eachLog(t, sum, func(f *fixture) {
		f.write(put(1, 1))
		f.disk.Watch(func(op simdisk.Op) simdisk.Fault {
			if syncsChangelog(op) {
				f.Error("a small transaction has synced its tablet")
			}
			return simdisk.None
		})
		f.transact(f.batch(put(1, 10), put(2, 10)))
		check(f.current.kv.Flush()) // The KV now points at bytes that the changelog will lose.
		f.attempt().prepare(f.batch(put(1, 100))).record()
		for range 2 {
			f.losePower()
			f.expect(table{1: 111, 2: 10})
		}
		f.checkpointCommits()
		f.loseState()
		f.expect(table{1: 111, 2: 10})
	})
}

func TestR17ACheckpointOfAStoredTabletPointsAtUploadedRowsOnly(t *testing.T) {
	t.Parallel()
	f := newStoredFixture(t, sum)
	f.write(put(1, 1))
	f.transact(f.batch(put(2, 2)))
	must(f.Checkpoint(ctx))
	f.losePower()
	f.expect(table{1: 1, 2: 2})
}

// Race 17.
func TestR17ABranchStaysInDoubtUntilTheLogAnswers(t *testing.T) {
	t.Parallel()
	for outcome, want := range map[Outcome]table{Committed: {1: 11}, Aborted: {1: 1}} {
		f, unreachable := newFixture(t, sum), errors.New("unreachable")
		a := f.attempt().prepare(f.batch(put(1, 10)))
		if outcome == Committed {
			a.record()
		}
		f.commits.change(func() { f.commits.failure = unreachable })
		a.finish(Undecided)
		_, err := f.Write(ctx, f.batch(put(1, 1000)))
		expect.Error(t, err, unreachable)
		expect.Error(t, f.Settle(ctx), unreachable)
		expect.Error(t, f.Seal(ctx), unreachable)
		f.commits.change(func() { f.commits.failure = nil })
		f.write(put(1, 1))
		f.expect(want)
	}
}

// Race 18.
func TestR18AReadWaitsOnlyForABranchThatIsInDoubt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	impatient, cancel := context.WithCancel(ctx)
	cancel()
	long := f.attempt().stage(f.batch(put(1, 1)))
	check(f.Settle(impatient))
	expect.Error(t, f.Seal(impatient), context.Canceled)
	long.prepare()
	expect.Error(t, f.Settle(impatient, keyOf(2)), context.Canceled) // It does not remember its keys.
	long.commit()

	small := f.attempt().prepare(f.batch(put(3, 1)), f.batch(put(1, 1))).record()
	check(f.Settle(impatient, keyOf(2)))
	expect.Error(t, f.Settle(impatient, keyOf(2), keyOf(1)), context.Canceled)
	_, err := f.Hold(impatient, 1, time.Hour)
	expect.Error(t, err, context.Canceled)
	small.leave()
	check(f.Settle(ctx))
	f.expect(table{1: 2, 3: 1})

	f.attempt().prepare(f.batch(put(2, 1)), f.truncation())
	expect.Error(t, f.Settle(impatient, keyOf(3)), context.Canceled)
}

// Race 22.
func TestR17AStepThatArrivesLateOrTwiceIsAborted(t *testing.T) {
	eachLog(t, sum, func(f *fixture) {
		a := f.attempt().stage(f.batch(put(1, 1)))
		first := &attempt{f: f, id: a.id}
		expect.Error(f, first.try(false, f.batch(put(1, 1))), errs.ErrRetry)
		twice := *a
		a.stage(f.batch(put(1, 10)))
		expect.Error(f, twice.try(false, f.batch(put(1, 10))), errs.ErrRetry)
		a.prepare().commit()

		late := &attempt{f: f, id: a.id}
		late.prepare(f.batch(put(1, 1)))
		f.Finish(a.id, a.part.Branch, Committed)
		f.expect(table{1: 11})
		f.write(put(1, 100))
		f.expect(table{1: 111})
	})
}

func TestR17AForgottenCommitShowsWithNoWaiter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	f.attempt().prepare(f.batch(put(1, 1))).record().leave()
	check(f.ResolveStale(ctx))
	f.expect(table{})
	check(f.ResolveStale(ctx))
	f.expect(table{1: 1})
}

func TestR17AMissingCommitLogIsDamageNotAnAbort(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	a := f.attempt()
	a.mostUnsynced = 0
	a.prepare(f.batch(put(1, 1))).commit()
	f.commits.change(func() { f.commits.id, f.commits.parts = logID+1, nil })
	config := f.newConfig()
	config.Local.FS = f.disk.After(simdisk.PowerLoss, 0)
	_, err := Open(ctx, config)
	expect.Error(t, err, ErrUndecidable, "tarn recover")
	f.reopen() // A close seals the changelog.
	f.expect(table{1: 1})
}

func TestR17AChangelogThatLacksACommitIsDamage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	f.write(put(1, 1))
	config := f.newConfig()
	config.Local.FS = f.disk.After(simdisk.PowerLoss, 0)
	a := f.attempt()
	a.mostUnsynced = 0
	a.prepare(f.batch(put(2, 1))).commit()
	_, err := Open(ctx, config)
	expect.Error(t, err, errs.ErrCorrupt, "lacks offsets 1 to 1")
}

func TestR17TruncateInABranch(t *testing.T) {
	afterEachInterruption(t, func(t *testing.T, interrupt func(*fixture)) {
		f := newFixture(t, keepHighest)
		f.write(put(1, 5), del(2, 5))
		f.attempt().prepare(f.truncation()).finish(Aborted)
		expect.Equal(t, "older rows", f.write(put(1, 1), put(2, 1)), Counts{Unchanged: 2})
		counts := f.attempt().stage(f.batch(put(3, 5), del(4, 5))).stage(f.truncation(), f.batch(put(2, 1), del(5, 5))).prepare().commit()
		expect.Equal(t, "the truncation", counts[1], Counts{Deleted: 2})
		interrupt(f)
		f.write(put(4, 1), put(5, 1))
		f.expect(table{2: 1, 4: 1})
	})
}

func TestR17RebuildAndRetentionWaitForABranch(t *testing.T) {
	for outcome, want := range map[Outcome]table{Committed: {1: 11, 2: 10}, Aborted: {1: 1}} {
		t.Run(fmt.Sprint(outcome), func(t *testing.T) {
			eachLog(t, sum, func(f *fixture) {
				f.write(put(1, 1))
				f.tier()
				last := must(f.Segments(ctx, false))[0]
				a := f.attempt().stage(f.batch(put(1, 10)))
				var maintenance sync.WaitGroup
				maintenance.Go(func() {
					check(f.Rebuild(ctx))
					must(f.Expire(ctx, last))
				})
				if a.prepare(f.batch(put(2, 10))); outcome == Committed {
					a.record()
				}
				a.finish(outcome)
				maintenance.Wait()
				f.expect(want)
				f.losePower()
				f.expect(want)
			})
		})
	}
}

// Each history mixes writes with small and long transactions, which commit, abort, fail, lose their coordinator or meet a crash.
func TestR17TransactionsAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		engine := []merge.Config{keepLast, keepFirst, keepHighest, sum}[seed%4]
		t.Run(fmt.Sprint(engine.Kind, " seed ", seed), func(t *testing.T) {
			eachLog(t, engine, func(f *fixture) { runTransactions(f, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func runTransactions(f *fixture, random *rand.Rand) {
	const keys = 8
	f.treeBytes = 100 // A branch of a few writes spills.
	f.reopen()
	want := model{kind: f.engine.Kind, rows: table{}, tombstones: table{}}
	next := func(m model, round int) Write {
		changes := make([]change, 1+random.IntN(5))
		for i := range changes {
			changes[i] = change{id: 1 + random.Int64N(keys), n: 1 + random.Int64N(int64(round+3)), delete: random.IntN(4) == 0}
		}
		m.apply(changes)
		return f.batch(changes...)
	}
	crash := func() { f.restartOn(f.disk.After(simdisk.Crash(random.IntN(3)), random.Uint64())) }
	earlier := map[ids.Offset]table{}
	for round := range 30 {
		if random.IntN(3) == 0 {
			f.apply(next(want, round))
		}
		if random.IntN(6) == 0 {
			f.atNextSync(func() simdisk.Fault { return simdisk.Fail })
		}
		a, staged := f.attempt(), model{want.kind, maps.Clone(want.rows), maps.Clone(want.tombstones)}
		a.mostUnsynced = []int64{0, 300, 1 << 20}[random.IntN(3)]
		var err error
		for steps := []int{1, 1, 2, 6}[random.IntN(4)]; steps > 0 && err == nil; steps-- {
			var writes []Write
			for range random.IntN(3) {
				if random.IntN(12) == 0 {
					clear(staged.rows)
					clear(staged.tombstones)
					writes = append(writes, f.truncation())
				}
				writes = append(writes, next(staged, round))
			}
			err = a.try(steps == 1, writes...)
		}
		f.expect(want.rows)
		outcome := Aborted
		if err == nil && random.IntN(3) > 0 {
			outcome, want = Committed, staged
			a.record()
		}
		switch random.IntN(5) {
		case 0:
			crash()
		case 1:
			a.finish(Undecided)
			check(f.Settle(ctx))
		default:
			a.finish(outcome)
		}
		f.disk.Watch(nil)
		switch i := random.IntN(3 * len(interruptions)); {
		case i < len(interruptions):
			interruptions[i].do(f)
		case i%4 == 0:
			f.checkpointCommits()
		case i%4 == 1:
			crash()
		}
		f.expect(want.rows)
		earlier[f.Visible()] = maps.Clone(want.rows)
		maps.DeleteFunc(earlier, func(at ids.Offset, _ table) bool { return at < f.lake.Load().Tiered || at+60 < f.Visible() })
		for at, rows := range earlier {
			f.expectAt(at, keys, rows)
		}
	}
}
