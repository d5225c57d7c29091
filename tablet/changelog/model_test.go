package changelog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

var errInjected = errors.New("injected fault")

// faultyStore gives each conditional put the fate that judge returns.
type faultyStore struct {
	store.Store
	judge func() simdisk.Fault
}

func (s faultyStore) PutIfAbsent(ctx context.Context, key string, data []byte) (err error) {
	fault := s.judge()
	if fault != simdisk.Fail {
		err = s.Store.PutIfAbsent(ctx, key, data)
	}
	if fault != simdisk.None {
		return errInjected
	}
	return err
}

type modelRow struct {
	value string
	ref   Ref
}

// history uses a log as a tablet does, and keeps what a commit log would.
type history struct {
	*testing.T
	random       *rand.Rand
	segmentBytes int64
	// bucket is nil for a local log.
	bucket store.Store
	disk   *simdisk.Disk
	log    *Log

	// want has the rows that must be in the log, one at each offset. doubtful may follow them.
	want     []modelRow
	doubtful *modelRow
	pieces   []Piece
	branches []uint64
	serial   uint64

	// Each operation fails with a chance of 1 in faultEvery, unless that is 0. The process dies at operation diesIn, and leaves left.
	faultEvery, diesIn int
	left               *simdisk.Disk
	failed             bool
}

func (h *history) judge() simdisk.Fault {
	if h.diesIn--; h.diesIn == 0 {
		h.die()
	}
	switch {
	case h.left != nil:
		return simdisk.Fail
	case h.faultEvery > 0 && h.random.IntN(h.faultEvery) == 0:
		return []simdisk.Fault{simdisk.Fail, simdisk.LoseReply}[h.random.IntN(2)]
	}
	return simdisk.None
}

func (h *history) die() {
	if h.left == nil {
		h.left = h.disk.After(simdisk.Crash(h.random.IntN(3)), h.random.Uint64())
	}
}

// restart may itself fail or die a few times.
func (h *history) restart() {
	for {
		if h.log != nil {
			check(h.log.Close())
		}
		h.die()
		h.disk, h.left, h.failed, h.log = h.left, nil, false, nil
		h.disk.Watch(func(op simdisk.Op) simdisk.Fault {
			if !op.Changes {
				return simdisk.None
			}
			return h.judge()
		})
		err := h.open()
		if err == nil && h.left == nil {
			break
		} else if err != nil && h.left == nil && h.faultEvery == 0 {
			h.Fatal(err)
		}
		if h.random.IntN(3) == 0 {
			h.faultEvery = 0
		}
	}
}

func (h *history) open() (err error) {
	if h.bucket != nil {
		h.serial++
		place := fenced.Place{Store: faultyStore{h.bucket, h.judge}, Dir: "log", Writer: fmt.Sprint(h.serial)}
		if h.log, err = Take(h.Context(), place, vfs.NewMem(), "cache", h.segmentBytes); err == nil {
			err = h.log.RedoStored(h.pieces)
		}
		for i := range h.want {
			h.want[i].ref = Ref{} // A new owner builds its own KV.
		}
	} else if err = Redo(h.disk, "/log", h.pieces); err == nil {
		h.log, err = Open(h.disk, "/log", h.segmentBytes)
	}
	if err != nil {
		return err
	}
	last, err := h.log.Undecided()
	if err != nil || last == nil || slices.Contains(h.branches, last.Branch) {
		return err
	}
	return h.log.Undo(last)
}

// ok notes a failure, after which the log must be abandoned.
func (h *history) ok(err error) bool {
	if err != nil && h.faultEvery == 0 && h.left == nil {
		h.Fatal(err)
	}
	h.failed = h.failed || err != nil
	return err == nil
}

func (h *history) append(share *Share) (modelRow, bool) {
	h.serial++
	value := fmt.Sprint(h.serial, strings.Repeat(".", h.random.IntN(200)))
	b := &Batch{Base: h.log.End(), Time: time.UnixMicro(int64(h.serial)), Ops: []Op{Insert}, Rows: [][]byte{[]byte(value)}, Share: share}
	if !h.ok(h.log.Append(b)) {
		return modelRow{value: value}, false
	}
	h.doubtful = nil
	return modelRow{value, b.Refs()[0]}, true
}

func (h *history) write() {
	r, appended := h.append(nil)
	switch {
	case appended && h.ok(h.log.Sync()):
		h.want = append(h.want, r)
	case appended || r.value != "" && h.log.appended != h.log.synced && h.log.appended.Micros == int64(h.serial):
		h.doubtful = &r
	}
}

func (h *history) transact() {
	h.serial++
	branch := h.serial
	var rows []modelRow
	for range 1 + h.random.IntN(4) {
		r, appended := h.append(&Share{Branch: branch})
		if !appended || h.random.IntN(4) == 0 && !h.ok(h.log.Sync()) {
			return
		}
		rows = append(rows, r)
	}
	h.verify()
	piece := must(h.log.Piece())
	switch fate := h.random.IntN(8); {
	case fate == 0 || h.left != nil:
		h.die()
	case fate < 3:
		h.ok(h.log.Rollback())
	default:
		h.want, h.branches = append(h.want, rows...), append(h.branches, branch)
		if len(piece.Bytes) > 0 {
			h.pieces = append(h.pieces, piece)
		}
		h.log.Commit(piece)
	}
}

func (h *history) verify() {
	h.Helper()
	next := h.log.Start()
	check(h.log.Scan(h.Context(), next, math.MaxUint64, WithRows, func(b *Batch) error {
		if len(b.Ops) == 0 {
			return nil
		}
		got := modelRow{string(b.Rows[0]), b.Refs()[0]}
		if int(next) == len(h.want) && h.doubtful != nil && h.doubtful.value == got.value {
			h.want, h.doubtful = append(h.want, got), nil
		}
		if b.Base != next || int(next) >= len(h.want) {
			h.Fatalf("row %.8q is at offset %d. Want offset %d, of %d", got.value, b.Base, next, len(h.want))
		} else if want := h.want[next]; got.value != want.value || got.ref != want.ref && want.ref != (Ref{}) {
			h.Fatalf("offset %d has %.8q at %v, want %.8q at %v", next, got.value, got.ref, want.value, want.ref)
		}
		next++
		return nil
	}))
	if int(next) != len(h.want) || !h.log.Pending() && h.log.End() != next {
		h.Fatalf("reads end at %d and the log at %d, want %d", next, h.log.End(), len(h.want))
	}
}

func (h *history) step() {
	h.faultEvery = []int{0, 0, 3, 10}[h.random.IntN(4)]
	if h.diesIn <= 0 {
		h.diesIn = 1 + h.random.IntN(80)
	}
	switch op := h.random.IntN(16); {
	case h.failed:
	case op < 3:
		h.write()
	case op < 12:
		h.transact()
	case op < 14:
		if h.ok(h.log.Seal(h.Context())) {
			h.pieces, h.branches = nil, nil
		}
	case op == 14:
		if segments := h.log.Segments(false); len(segments) > 3 {
			h.ok(h.log.Trim(segments[len(segments)-4].Number))
		}
	default:
		h.die()
	}
	if h.failed && h.left == nil {
		h.failed = h.log.Abandon() != nil
	}
	if h.left != nil {
		h.restart()
	}
	if !h.failed {
		h.verify()
	}
}

// Each history has writes and transactions, with faults at any operation and crashes inside any call, an open too.
func TestR17LogAgreesWithTheModel(t *testing.T) {
	for _, stored := range []bool{false, true} {
		t.Run(fmt.Sprint("stored ", stored), func(t *testing.T) {
			for seed := range uint64(60) {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					h := &history{T: t, random: rand.New(rand.NewPCG(seed, 0)), segmentBytes: []int64{1, 700, 1 << 20}[seed%3], disk: simdisk.New(time.Now)}
					if stored {
						h.bucket = store.NewMemory(env.Seeded(seed))
					}
					h.restart()
					for range 100 {
						h.step()
					}
					if h.log.End() < ids.Offset(10) {
						t.Errorf("only %d rows were committed", h.log.End())
					}
					check(h.log.Close())
				})
			}
		})
	}
}
