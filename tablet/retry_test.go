package tablet

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/tablet/kv"
)

// interruptions are the ways in which a tablet loses its memory, its KV or its changelog.
var interruptions = []struct {
	name string
	do   func(*fixture)
}{
	{"nothing", func(*fixture) {}},
	{"a restart", (*fixture).reopen},
	{"a power loss", (*fixture).losePower},
	{"a replay of the whole changelog", (*fixture).loseState},
	{"a restore of the checkpoint", func(f *fixture) {
		must(f.Checkpoint(ctx))
		f.loseState()
	}},
	{"a rebuild", func(f *fixture) {
		f.tier()
		check(f.Rebuild(ctx))
	}},
	{"a recovery from the lake alone", func(f *fixture) {
		f.expireChangelog()
		f.loseState()
	}},
}

// afterEachInterruption runs test in parallel for each of them.
func afterEachInterruption(t *testing.T, test func(t *testing.T, interrupt func(*fixture))) {
	t.Parallel()
	for _, interruption := range interruptions {
		t.Run(interruption.name, func(t *testing.T) {
			t.Parallel()
			test(t, interruption.do)
		})
	}
}

func TestR3RetryIsAppliedOnce(t *testing.T) {
	afterEachInterruption(t, func(t *testing.T, interrupt func(*fixture)) {
		f := newFixture(t, sum)
		send := func(writer string, sequence uint64) Counts {
			w := f.numbered(writer, sequence, put(1, 1), put(2, 1))
			w.Position = fmt.Append(nil, "position ", sequence)
			return f.apply(w)
		}
		expect.Equal(t, "the first batch", send("w", 1), Counts{Inserted: 2})
		expect.Equal(t, "the second batch", send("w", 2), Counts{Updated: 2})
		interrupt(f)
		expect.Equal(t, "a retry of the last batch", send("w", 2), Counts{Replayed: 2})
		expect.Equal(t, "a retry of an older batch", send("w", 1), Counts{Replayed: 2})
		expect.Equal(t, "the writer's position", string(must(f.LastWrite("w")).Position), "position 2")
		expect.Equal(t, "the next batch", send("w", 3), Counts{Updated: 2})
		expect.Equal(t, "another writer", send("x", 1), Counts{Updated: 2})
		f.expect(filled(2, 4))
	})
}

func TestR3RetryOfAWriteThatChangedNothing(t *testing.T) {
	afterEachInterruption(t, func(t *testing.T, interrupt func(*fixture)) {
		f := newFixture(t, keepLast)
		f.write(put(1, 1))
		expect.Equal(t, "the first try", f.apply(f.numbered("w", 1, put(1, 1))), Counts{Unchanged: 1})
		f.write(put(1, 2))
		interrupt(f)
		expect.Equal(t, "the retry", f.apply(f.numbered("w", 1, put(1, 1))), Counts{Replayed: 1})
		f.expect(table{1: 2})
	})
}

// Such a batch takes no offset, so the snapshot at the changelog's end may not know of it.
func TestR3ABatchWithNoRecordOutlivesItsSegment(t *testing.T) {
	t.Parallel()
	f := newFixture(t, keepLast)
	f.write(put(1, 1))
	f.tier()
	check(f.Rebuild(ctx))
	f.apply(f.numbered("w", 1, put(1, 1)))
	expect.Equal(t, "expired", must(f.Expire(ctx, must(f.Segments(ctx, true))[0])), true)
	f.loseState()
	expect.Equal(t, "the retry", f.apply(f.numbered("w", 1, put(1, 1))), Counts{Replayed: 1})
}

func TestR3RetryThatSharesASyncWithItsFirstTry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	counts, failures := f.inOneGroup(f.numbered("w", 1, put(1, 1)), f.numbered("w", 1, put(1, 1)))
	check(errors.Join(failures...))
	expect.Equal(t, "the retry", counts[1], Counts{Replayed: 1})
	f.expect(table{1: 1})
}

func TestR3RetryOfAWriteInDoubt(t *testing.T) {
	t.Parallel()
	// The sync either stores nothing, or stores the batch and reports an error all the same.
	for _, fault := range []simdisk.Fault{simdisk.Fail, simdisk.LoseReply} {
		for _, interrupt := range []func(*fixture){func(*fixture) {}, (*fixture).reopen, (*fixture).losePower} {
			f := newFixture(t, sum)
			f.atNextSync(func() simdisk.Fault { return fault })
			_, err := f.Write(ctx, f.numbered("w", 1, put(1, 1)))
			expect.Error(t, err, syscall.EIO)
			interrupt(f)
			f.apply(f.numbered("w", 1, put(1, 1)))
			f.expect(table{1: 1})
			f.loseState()
			f.expect(table{1: 1})
		}
	}
}

// A writer that resumes from sequence 1 must learn that its abandoned try has since applied 2.
func TestR3AnOvertakenBatchIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	f.apply(f.numbered("w", 1, put(1, 1)))
	resumed := f.numbered("w", 3, put(1, 1), put(1, 1))
	resumedFrom := must(f.LastWrite("w")).Sequence
	resumed.Follows = &resumedFrom
	f.apply(f.numbered("w", 2, put(1, 1)))
	_, err := f.Write(ctx, resumed)
	expect.Error(t, err, ErrOvertaken)
	f.expect(table{1: 2})
}

func TestR3AWriterThatHasWrittenAgainIsNotForgotten(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sum)
	f.apply(f.numbered("idle", 1, put(1, 1)))
	f.apply(f.numbered("busy", 1, put(1, 1)))
	expired := map[string]kv.LastWrite{"idle": must(f.LastWrite("idle")), "busy": must(f.LastWrite("busy"))}
	f.apply(f.numbered("busy", 2, put(1, 1)))
	f.Forget(expired)
	expect.Equal(t, "the idle writer's sequence", must(f.LastWrite("idle")).Sequence, 0)
	expect.Equal(t, "the busy writer's retry", f.apply(f.numbered("busy", 2, put(1, 1))), Counts{Replayed: 1})
}

func TestConcurrentWritersShareSyncsAndSeeEachOther(t *testing.T) {
	t.Parallel()
	const writers, writes = 16, 10
	f := newFixture(t, sum)
	var syncs atomic.Int64
	f.disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if syncsChangelog(op) {
			syncs.Add(1)
		}
		return simdisk.None
	})
	_, failures := f.inOneGroup(f.batch(put(2, 1)), f.batch(put(2, 1)), f.batch(put(2, 1)))
	check(errors.Join(failures...))
	expect.Equal(t, "the syncs of three waiting writes", syncs.Load(), 1)

	var running sync.WaitGroup
	for sender := range 2 * writers {
		running.Go(func() {
			for sequence := range uint64(writes) {
				// Two goroutines send each batch, as an impatient client would.
				f.apply(f.numbered(fmt.Sprint(sender/2), sequence+1, put(1, 1)))
			}
		})
	}
	running.Wait()
	f.expect(table{1: writers * writes, 2: 3})
}
