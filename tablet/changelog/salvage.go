package changelog

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// Salvageable says what a damaged log can still give.
type Salvageable struct {
	// [Start, End) is the unbroken run of batches that reaches the offset that was asked about.
	Start, End ids.Offset
	// Known is the highest offset that the log shows it had reached.
	Known ids.Offset
	// Open is set if no sync mark or segment header follows those batches, so that more may be missing than Known says.
	Open bool
	// Gapped is set if a damaged batch among them had no record, but a writer's sequence number or tombstones.
	Gapped bool
	// Last is the branch that follows End, if the log does not show that it has committed and is whole.
	Last UndecidedBranch
}

// UndecidedBranch is the undamaged start of a branch. It is zero if there is none.
type UndecidedBranch struct {
	Branch uint64
	// ID is the transaction's.
	ID  string
	End ids.Offset
}

// KeepLast is for a caller who knows that Last has committed, and ends where it seems to.
func (s *Salvageable) KeepLast() { s.End, s.Last = s.Last.End, UndecidedBranch{} }

// Examine reads the undamaged frames of a log that does not open, or does not read to its end.
func Examine(ctx context.Context, fsys vfs.FS, dir string, needed ids.Offset) (Salvageable, error) {
	found, run, closed := Salvageable{Start: needed, End: needed, Open: true}, Salvageable{}, false
	// last is the share of the run's last batch, until a batch of another transaction follows it.
	var last *Share
	err := salvage(ctx, fsys, dir, func(f salvaged) error {
		found.Known = max(found.Known, f.end())
		reached := run.Start <= needed && run.End >= needed
		if closed = closed || reached && f.base != run.End && f.base > needed; closed {
			return nil
		} else if last != nil && f.base == run.End && f.follows(last) {
			last = nil
		}
		switch {
		case f.whole && f.base != run.End:
			run.Start, last = f.base, nil
		case !f.whole && f.records == 0 && f.base >= needed && !f.seals():
			found.Gapped = true
		}
		if f.whole {
			run.End = f.end()
		}
		if f.whole && f.batch != nil {
			// A long branch's last batch does not name the transaction.
			if next := f.batch.Share; next == nil || last == nil || next.ID != "" {
				last = next
			}
		}
		if run.Start <= needed && run.End >= needed {
			found.Start, found.End, found.Last = run.Start, run.End, UndecidedBranch{}
			found.Open = f.whole && !f.isMark || !f.whole && found.Open
			// What lies below needed is in the lake, and so has committed.
			if last != nil && last.Start() >= needed {
				found.End, found.Last = last.Start(), UndecidedBranch{last.Branch, last.ID, run.End}
			}
		}
		return nil
	})
	return found, err
}

// CopySalvageable makes a log in a new folder of the batches that Examine found.
func CopySalvageable(ctx context.Context, fsys vfs.FS, dir string, remains Salvageable, newDir string, segmentBytes int64) (err error) {
	l, err := Open(fsys, newDir, segmentBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if err := l.Begin(remains.Start); err != nil {
		return err
	}
	var branch uint64
	ended := false
	err = salvage(ctx, fsys, dir, func(f salvaged) error {
		b := f.batch
		if b == nil || !f.whole || f.base != l.end {
			return nil
		} else if ended = ended || f.end() > remains.End || b.Share != nil && b.Share.Branch == remains.Last.Branch; ended {
			return nil
		}
		if b.Share == nil || b.Share.Branch != branch {
			l.Commit(Piece{})
			l.keep()
		}
		if b.Share != nil {
			branch = b.Share.Branch
		}
		if err := l.Append(b); err != nil || l.appended.Size < segmentBytes {
			return err
		}
		return l.Sync()
	})
	if err == nil && l.end != remains.End {
		err = errs.Corruptf("the changelog in %s changed while it was copied", dir)
	}
	if err != nil {
		return err
	}
	l.Commit(Piece{})
	return l.Seal(ctx)
}

// Undamaged visits the batches of the log in dir that are whole, in order, whatever lies between them.
func Undamaged(ctx context.Context, fsys vfs.FS, dir string, visit func(*Batch) error) error {
	return salvage(ctx, fsys, dir, func(f salvaged) error {
		if f.batch == nil || !f.whole {
			return nil
		}
		return visit(f.batch)
	})
}

// Supersede makes one batch all of the log in dir, and moves the log's other files to aside.
// Until they have all gone a segment seems to be missing, so an interruption never leaves a log that opens and lacks something.
func Supersede(fsys vfs.FS, dir, aside string, b *Batch) (err error) {
	numbers, err := listSegments(fsys, dir)
	if err := errors.Join(err, disk.MakeDir(fsys, dir)); err != nil {
		return err
	}
	s, err := createSegment(fsys, dir, slices.Max(append([]uint32{0}, numbers...))+2, b.Base, segmentEnd{})
	if err != nil {
		return err
	}
	l := &Log{fs: fsys, dir: dir, end: b.Base}
	l.segments.Store(&[]*segment{s})
	if err = l.appendFrame(b); err == nil {
		err = l.Sync()
	}
	if err := errors.Join(err, l.Close()); err != nil || len(numbers) == 0 {
		return err
	}
	err = disk.MakeDir(fsys, aside)
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = fsys.Rename(fsys.PathJoin(dir, segmentName(numbers[i])), fsys.PathJoin(aside, segmentName(numbers[i])))
	}
	return errors.Join(err, disk.SyncDir(fsys, aside), disk.SyncDir(fsys, dir))
}

// salvaged is a frame whose header is undamaged. batch is nil for a sync mark, and if the frame's index is damaged.
type salvaged struct {
	frameHeader
	batch *Batch
	whole bool
}

// seals reports whether the header alone shows the frame to be a blank batch with no share.
func (f salvaged) seals() bool {
	return !f.isMark && f.records == 0 && int(f.bytes[indexSection]) == len((&Batch{}).appendIndex(nil))
}

// follows reports whether the frame is known to be a batch of another transaction than a share's.
func (f salvaged) follows(share *Share) bool {
	return f.seals() || f.batch != nil && (f.batch.Share == nil || f.batch.Share.Branch != share.Branch)
}

// salvage visits each frame whose header is undamaged, but for those that a later segment shows to have been dropped.
func salvage(ctx context.Context, fsys vfs.FS, dir string, visit func(salvaged) error) error {
	numbers, err := listSegments(fsys, dir)
	if err != nil {
		return err
	}
	for i, number := range numbers {
		s := &segment{number: number, path: fsys.PathJoin(dir, segmentName(number))}
		if s.file, err = fsys.Open(s.path); err != nil {
			return err
		}
		if err = s.readHeader(); err == nil {
			// A segment's header, like a sync mark, shows that all before it had been synced.
			err = visit(salvaged{frameHeader: frameHeader{isMark: true, base: s.base}, whole: true})
		} else if errors.Is(err, errs.ErrCorrupt) {
			err = nil
		}
		end := ids.Offset(math.MaxUint64)
		if err == nil && i+1 < len(numbers) && numbers[i+1] == number+1 {
			end, err = s.cutAtNext(fsys, dir)
		}
		if err == nil {
			err = s.salvage(ctx, end, visit)
		}
		if err := errors.Join(err, s.file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// cutAtNext ends the segment at the size that the next one gives, since what lies past that was never acknowledged,
// or has aborted. If that one's header is damaged, it returns the offset of its first frame instead.
func (s *segment) cutAtNext(fsys vfs.FS, dir string) (end ids.Offset, err error) {
	next := &segment{path: fsys.PathJoin(dir, segmentName(s.number+1))}
	if next.file, err = fsys.Open(next.path); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, next.file.Close()) }()
	if next.readHeader() == nil {
		s.setSize(min(s.size.Load(), next.previous.Size))
		return next.base, nil
	}
	first := make([]byte, frameHeaderBytes)
	n, _ := next.file.ReadAt(first, segmentHeaderBytes) // Its own salvage meets any failure again.
	if h, ok := parseFrameHeader(first[:n], segmentHeaderBytes); ok {
		return h.base, nil
	}
	return math.MaxUint64, nil
}

func (s *segment) salvage(ctx context.Context, end ids.Offset, visit func(salvaged) error) error {
	const chunkBytes = 32 << 10
	c := newCursor(s, framePos{at: segmentHeaderBytes})
	defer c.close()
	var batch Batch
	for c.limit-c.at >= frameHeaderBytes && ctx.Err() == nil {
		chunk, err := c.peek(min(chunkBytes, c.limit-c.at))
		if err != nil {
			return err
		}
		var ok bool
		if c.header, ok = parseFrameHeader(chunk, c.at); !ok {
			c.at += int64(nextMagic(chunk))
			continue
		}
		if c.header.end() > end {
			break
		}
		f := salvaged{frameHeader: c.header, whole: true}
		if !f.isMark {
			if err = c.readBatch(&batch, WithImages); errors.Is(err, errs.ErrCorrupt) {
				f.whole, err = false, c.readBatch(&batch, IndexOnly)
			}
			if err == nil {
				f.batch = &batch
			} else if !errors.Is(err, errs.ErrCorrupt) {
				return err
			}
		}
		if err := visit(f); err != nil {
			return err
		}
		c.skip()
	}
	return ctx.Err()
}

// nextMagic returns how far into chunk, at least a byte, the next frame may start.
func nextMagic(chunk []byte) int {
	next := len(chunk) - len(batchMagic)
	for _, magic := range []string{batchMagic, markMagic} {
		if i := bytes.Index(chunk[1:], []byte(magic)); i >= 0 {
			next = min(next, i+1)
		}
	}
	return next
}
