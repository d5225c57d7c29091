package changelog

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// pend appends a +I for each value, as batches of one branch that were written at this second.
func pend(l *Log, second int64, values ...string) {
	for _, value := range values {
		share := &Share{Branch: 7, Log: 8, ID: "id"}
		check(l.Append(&Batch{Base: l.End(), Time: time.Unix(second, 0), Ops: []Op{Insert}, Rows: [][]byte{[]byte(value)}, Share: share}))
	}
}

// pendSynced gives each batch its own sync, so that a full segment can end.
func pendSynced(l *Log, second int64, values ...string) {
	for _, value := range values {
		pend(l, second, value)
		check(l.Sync())
	}
}

func commit(l *Log) Piece {
	piece := must(l.Piece())
	l.Commit(piece)
	return piece
}

func wantValues(t *testing.T, l *Log, want ...string) {
	t.Helper()
	var found []string
	err := l.Scan(t.Context(), l.Start(), math.MaxUint64, WithRows, func(b *Batch) error {
		for _, r := range b.Rows {
			found = append(found, string(r))
		}
		return nil
	})
	if err != nil || !slices.Equal(found, want) {
		t.Fatalf("the log holds %q, want %q: %v", found, want, err)
	}
}

func TestR17RollbackOfUnsyncedBatchesStartsNoSegment(t *testing.T) {
	disk := simdisk.New(time.Now)
	l := must(Open(disk, "/log", DefaultSegmentBytes))
	pend(l, 1, "a")
	first := commit(l)
	pend(l, 2, "refused, and longer than what takes its place", "refused too")
	wantValues(t, l, "a")
	check(l.Rollback())
	pend(l, 3, "b")
	second := commit(l)
	wantValues(t, l, "a", "b")
	if numbers := must(listSegments(disk, "/log")); len(numbers) != 1 {
		t.Errorf("the segments are %v", numbers)
	}
	for seed := range uint64(50) {
		after := disk.After(simdisk.TornPowerLoss, seed)
		check(Redo(after, "/log", []Piece{first, second}))
		wantValues(t, must(Open(after, "/log", DefaultSegmentBytes)), "a", "b")
	}
}

func TestR17AnAbortGivesItsSpaceBack(t *testing.T) {
	for name, abort := range map[string]func(*Log) *Log{
		"unsynced": func(l *Log) *Log {
			check(l.Rollback())
			return l
		},
		"synced": func(l *Log) *Log {
			check(errors.Join(l.Sync(), l.Rollback()))
			return l
		},
		"by the next process": func(l *Log) *Log {
			check(errors.Join(l.Sync(), l.Close()))
			l = must(Open(l.fs, l.dir, DefaultSegmentBytes))
			check(l.Undo(must(l.Undecided())))
			return l
		},
	} {
		l := must(Open(vfs.Default, t.TempDir(), DefaultSegmentBytes))
		pend(l, 1, "a")
		commit(l)
		pend(l, 2, strings.Repeat("x", 1<<20))
		l = abort(l)
		pend(l, 3, "b")
		commit(l)
		check(errors.Join(l.Seal(t.Context()), l.Close()))
		if size := must(l.fs.Stat(l.fs.PathJoin(l.dir, segmentName(0)))).Size(); size > 4096 {
			t.Errorf("%s: the segment has %d bytes", name, size)
		}
		l = must(Open(l.fs, l.dir, DefaultSegmentBytes))
		wantValues(t, l, "a", "b")
		check(l.Close())
	}
}

func TestR17RollbackRemovesTheBranchsSegments(t *testing.T) {
	l := must(Open(vfs.NewMem(), "log", 1))
	stored(l, "a")
	pendSynced(l, 1, "1", "2", "3", "4")
	check(l.Rollback())
	// The segment in which the branch began stays, and a new one ends it.
	if numbers := must(listSegments(l.fs, "log")); len(numbers) != 3 || l.End() != 2 {
		t.Errorf("the segments are %v, and end at %d", numbers, l.End())
	}
	again := must(Open(l.fs, "log", 1))
	wantValues(t, again, "a")
	if share := must(again.Undecided()); share != nil {
		t.Errorf("%+v is undecided", share)
	}
}

func TestR17RollbackAfterAFailedRollLeavesNoGap(t *testing.T) {
	disk := simdisk.New(time.Now)
	l := must(Open(disk, "/log", 1))
	stored(l, "a")
	pendSynced(l, 1, "1", "2", "3")
	disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if op.Name == "rename" {
			return simdisk.LoseReply
		}
		return simdisk.None
	})
	if l.Roll() == nil {
		t.Fatal("the roll has not failed")
	}
	disk.Watch(nil)
	check(l.Rollback())
	wantValues(t, must(Open(disk, "/log", 1)), "a")
}

func TestR17CommittedBytesAreWrittenAgainAfterAFailedSync(t *testing.T) {
	disk := simdisk.New(time.Now)
	l := must(Open(disk, "/log", DefaultSegmentBytes))
	pend(l, 1, "a")
	commit(l)
	disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if op.Name == "sync" {
			return simdisk.Fail
		}
		return simdisk.None
	})
	if l.Seal(t.Context()) == nil {
		t.Fatal("the seal has not synced")
	}
	disk.Watch(nil)
	check(errors.Join(l.Abandon(), l.Seal(t.Context())))
	wantValues(t, must(Open(disk.After(simdisk.PowerLoss, 0), "/log", DefaultSegmentBytes)), "a")
}

func TestR17ASealedLogHasNothingUndecided(t *testing.T) {
	for _, committed := range []bool{true, false} {
		l := must(Open(vfs.NewMem(), "log", DefaultSegmentBytes))
		stored(l, "a")
		pendSynced(l, 1, "b")
		l = must(Open(l.fs, "log", DefaultSegmentBytes))
		share, want := must(l.Undecided()), []string{"a", "b"}
		if share.Start() != 2 || share.Branch != 7 || share.Log != 8 || share.ID != "id" {
			t.Fatalf("the share is %+v", share)
		} else if !committed {
			check(l.Undo(share))
			want = want[:1]
		}
		check(l.Seal(t.Context()))
		l = must(Open(l.fs, "log", DefaultSegmentBytes))
		wantValues(t, l, want...)
		if share := must(l.Undecided()); share != nil {
			t.Errorf("committed %v: %+v is undecided", committed, share)
		}
	}
}

func TestATrimDeletesTheObjectsOfABranchThatAborted(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		s := store.NewMemory(env.Seeded(1))
		l := takeOver(t, s, 1)
		stored(l, "a")
		pendSynced(l, 1, "secret 1", "secret 2", "secret 3")
		if crashes {
			l = takeOver(t, s, 1)
			check(l.Undo(must(l.Undecided())))
		} else {
			check(l.Rollback())
		}
		stored(l, "b")
		l = takeOver(t, s, 1)
		wantValues(t, l, "a", "b")
		check(errors.Join(l.Trim(l.newest().number), l.Sweep(t.Context())))
		check(s.Walk(t.Context(), "log", func(key string, _ store.Entry) error {
			if strings.Contains(string(must(s.Get(t.Context(), key))), "secret") {
				t.Errorf("crashes %v: %s still has a row", crashes, key)
			}
			return nil
		}))
		wantValues(t, takeOver(t, s, 1), "b")
	}
}

func TestALongTransactionIsFoundByTheTimeOfItsCommit(t *testing.T) {
	l := must(Open(vfs.NewMem(), "log", 1))
	stored(l, "a")
	pendSynced(l, 10, "b")
	pendSynced(l, 20, "c", "d")
	check(l.Append(&Batch{Base: l.End(), Time: time.Unix(30, 0), Share: &Share{Branch: 7, Timed: true}}))
	if got := must(l.OffsetAt(t.Context(), time.Unix(15, 0), 2)); got != 2 {
		t.Errorf("while the branch is pending, got offset %d", got)
	}
	commit(l)
	check(l.Seal(t.Context()))
	for second, want := range map[int64]ids.Offset{0: 0, 5: 2, 15: 2, 25: 2, 30: 2, 31: 5} {
		if got := must(l.OffsetAt(t.Context(), time.Unix(second, 0), l.End())); got != want {
			t.Errorf("second %d: got offset %d, want %d", second, got, want)
		}
	}
}

func TestBytesFromCountsABranchOnlyOnceItHasCommitted(t *testing.T) {
	l := must(Open(vfs.NewMem(), "log", 1))
	stored(l, "a")
	row := strings.Repeat("x", 10_000)
	pendSynced(l, 1, row, row, row)
	if got := must(l.BytesFrom(2)); got > 1000 {
		t.Errorf("before the commit, got %d bytes", got)
	}
	commit(l)
	if got := must(l.BytesFrom(2)); got < 30_000 {
		t.Errorf("after the commit, got %d bytes", got)
	}
}

func TestOutdatedSeesWhatAnotherProcessDoes(t *testing.T) {
	for name, change := range map[string]func(*Log){
		"an append": func(l *Log) { update(l, "b") },
		"a roll":    func(l *Log) { check(l.Roll()) },
		"a trim":    func(l *Log) { check(errors.Join(l.Roll(), l.Roll(), l.Trim(1))) },
	} {
		l := must(Open(vfs.NewMem(), "log", DefaultSegmentBytes))
		stored(l, "a")
		other := must(Open(l.fs, "log", DefaultSegmentBytes))
		before := l.Outdated()
		change(other)
		if before || !l.Outdated() || other.Outdated() {
			t.Errorf("%s: outdated before %v, after %v, and its maker %v", name, before, l.Outdated(), other.Outdated())
		}
	}
}

func TestR18ReadersBesideRollbacksSeeOnlyCommittedBatches(t *testing.T) {
	l := must(Open(simdisk.New(time.Now), "/log", 2000))
	var visible atomic.Uint64
	var readers sync.WaitGroup
	const commits = 150
	for range 2 {
		readers.Go(func() {
			for end := ids.Offset(0); end < commits; {
				end = ids.Offset(visible.Load())
				next := max(end, 5) - 5
				err := l.Scan(t.Context(), next, end, WithRows, func(b *Batch) error {
					if string(b.Rows[0]) != fmt.Sprint(next) || b.Base != next {
						return fmt.Errorf("offset %d has %.20q, and %d was next", b.Base, b.Rows[0], next)
					}
					next++
					return nil
				})
				if _, measuring := l.BytesFrom(end); err != nil || measuring != nil || next != end {
					t.Errorf("a read up to %d ended at %d: %v, %v", end, next, err, measuring)
					return
				}
			}
		})
	}
	refused := strings.Repeat("refused", 150)
	for n := range commits {
		[]func(*Log, int64, ...string){pend, pendSynced}[n%2](l, 1, refused, refused, refused)
		check(l.Rollback())
		pend(l, 1, fmt.Sprint(n))
		commit(l)
		visible.Add(1)
	}
	readers.Wait()
}

func TestStoredBytesOfAShare(t *testing.T) {
	l := must(Open(vfs.NewMem(), "log", DefaultSegmentBytes))
	stored(l, "a")
	share := &Share{Branch: 0x11, Log: 0x22, ID: "id", Timed: true}
	check(l.Append(&Batch{Base: 2, Time: time.UnixMicro(6), Ops: []Op{Insert}, Rows: [][]byte{[]byte("b")}, Share: share}))
	piece := commit(l)
	const want = "4254434834f9f35c02000000000000000100000048000000a415d62102000000300c3e620000000000000000" + // the header
		"06" + "0600000000000000" + "0000000000000000" + "00" + // flags, time, sequence, ops
		"1100000000000000" + "2200000000000000" + "00000000" + "0200000000000000" + // branch, log, and the segment and offset before
		"7b00000000000000" + "0500000000000000" + "00" + "026964" + // how that segment ended, and the id
		"00000000" + "00" + "00" + "0162" // tombstones, writer, position, and the row
	if got := hex.EncodeToString(piece.Bytes[frameHeaderBytes:]); got != want || piece.At != 123 {
		t.Errorf("after the sync mark at byte %d, got %s", piece.At, got)
	}
}
