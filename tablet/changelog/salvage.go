package changelog

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

// Salvageable says what a damaged log can still give.
type Salvageable struct {
	// [Start, End) is the unbroken run of batches that reaches the offset that was asked about.
	Start, End ids.Offset
	// Known is the highest offset that the log shows it had reached.
	Known ids.Offset
	// Open is set if no sync mark or segment header follows those batches, so that more may be missing than Known says.
	Open bool
}

// Examine reads the undamaged frames of a log that does not open, or does not read to its end.
func Examine(ctx context.Context, fsys vfs.FS, dir string, needed ids.Offset) (Salvageable, error) {
	found, run, closed := Salvageable{Start: needed, End: needed, Open: true}, Salvageable{}, false
	err := salvage(ctx, fsys, dir, func(h frameHeader, b *Batch) error {
		found.Known = max(found.Known, h.end())
		switch {
		case b == nil && !h.isMark || closed:
			return nil
		case h.base != run.End && run.End >= needed && run.Start <= needed && h.base > needed:
			closed = true
			return nil
		case h.base != run.End:
			run.Start = h.base
		}
		run.End = h.end()
		if run.Start <= needed && run.End >= needed {
			found.Start, found.End, found.Open = run.Start, run.End, !h.isMark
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
	err = salvage(ctx, fsys, dir, func(h frameHeader, b *Batch) error {
		if b == nil || h.base != l.end || h.end() > remains.End {
			return nil
		}
		b.Share = nil // Its place in the old log means nothing in the new one.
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
	return l.Sync()
}

// salvage visits each frame whose header is undamaged. The batch is nil for a sync mark, and for a frame with a damaged section.
func salvage(ctx context.Context, fsys vfs.FS, dir string, visit func(frameHeader, *Batch) error) error {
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
			err = visit(frameHeader{isMark: true, base: s.base}, nil)
		} else if errors.Is(err, errs.ErrCorrupt) {
			err = nil
		}
		if err == nil && i+1 < len(numbers) && numbers[i+1] == number+1 {
			// What lies past the size that the next segment gives was never acknowledged.
			if next, openErr := openSegment(fsys, dir, number+1); openErr == nil {
				s.setSize(min(s.size.Load(), next.previous.Size))
				err = next.release()
			}
		}
		if err == nil {
			err = s.salvage(ctx, visit)
		}
		if err := errors.Join(err, s.file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (s *segment) salvage(ctx context.Context, visit func(frameHeader, *Batch) error) error {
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
		intact := &batch
		if err := c.readBatch(intact, WithImages); c.header.isMark || errors.Is(err, errs.ErrCorrupt) {
			intact = nil
		} else if err != nil {
			return err
		}
		if err := visit(c.header, intact); err != nil {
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

// Inspect reads one segment by itself. It gives header its first offset, and then visits
// each frame with its place in the file: a batch, or nil for a sync mark. It ends with
// ErrCorrupt at the first frame that is not whole.
func Inspect(file vfs.File, path string, header func(base ids.Offset), visit func(at int64, b *Batch) error) error {
	s := &segment{path: path, file: file}
	if err := s.readHeader(); err != nil {
		return err
	}
	header(s.base)
	c := newCursor(s, s.start())
	defer c.close()
	var batch Batch
	for ; c.more(); c.skip() {
		err := c.readFrame(&batch, WithImages)
		switch {
		case errors.Is(err, errs.ErrCorrupt):
			return c.explain(err)
		case err == nil && c.header.isMark:
			err = visit(c.at, nil)
		case err == nil:
			err = visit(c.at, &batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// explain tells damage from a torn write, as far as one file can.
func (c *cursor) explain(damage error) error {
	broken := c.framePos
	if synced, err := c.markFollows(); err != nil {
		return fmt.Errorf("%w, and %w", damage, err)
	} else if synced {
		return damage
	}
	return errs.Corruptf("changelog file %s has no whole frame at offset %d (byte %d). No sync mark follows, so it may be a write that never finished",
		c.segment.path, broken.offset, broken.at)
}
