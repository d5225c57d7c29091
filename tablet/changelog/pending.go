package changelog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// A transaction's batches are appended before its outcome is known. Reads stop short of them until Commit,
// and Rollback takes them out again. So only a log's last batches can be undecided: any later batch shows
// that those before it were committed.

// Share marks a batch as part of a transaction's share of one tablet.
type Share struct {
	// Branch is random, and the same in all the share's batches. Log is the id of the commit log that decides it.
	Branch, Log uint64
	// ID is the transaction's.
	ID string
	// Timed says that the batch's Time is that of the commit. Otherwise a later batch of the branch has that.
	Timed bool
	// before is how the log stood before the branch's first batch. Append sets it.
	before place
}

// Start returns the first offset of the branch.
func (s *Share) Start() ids.Offset { return s.before.offset }

// place is a frame boundary, with all that it takes to make the log end there.
type place struct {
	segment uint32
	offset  ids.Offset
	segmentEnd
}

// Piece is some bytes of a segment. Transactions too small to be worth a sync of their own are stored as pieces, in their commit records.
type Piece struct {
	// Segment and Base are the segment's number and first offset.
	Segment uint32     `json:"segment"`
	Base    ids.Offset `json:"base"`
	At      int64      `json:"at"`
	Bytes   []byte     `json:"bytes"`
}

// Unsynced returns how many appended bytes are neither synced nor in an earlier piece.
func (l *Log) Unsynced() int64 { return l.appended.Size - l.synced.Size - int64(len(l.lent)) }

// Piece returns those bytes.
func (l *Log) Piece() (Piece, error) {
	if !l.pending || l.Unsynced() == 0 {
		return Piece{}, nil
	}
	s := l.newest()
	p := Piece{Segment: s.number, Base: s.base, At: l.appended.Size - l.Unsynced(), Bytes: make([]byte, l.Unsynced())}
	if n, err := s.file.ReadAt(p.Bytes, p.At); n < len(p.Bytes) {
		return Piece{}, fmt.Errorf("read %s: %w", s.path, err)
	}
	return p, nil
}

// Commit makes the pending batches readable. The caller has stored their Piece.
func (l *Log) Commit(stored Piece) {
	if !l.pending {
		return
	}
	for _, s := range l.list() {
		if s.number >= l.kept.segment {
			s.readable.Store(s.size.Load())
		}
	}
	l.pending, l.lent = false, append(l.lent, stored.Bytes...)
	l.keep()
}

// Pending reports whether the log ends in batches that wait for Commit or Rollback.
func (l *Log) Pending() bool { return l.pending }

// Rollback drops the pending batches. After an error, Abandon must come next.
func (l *Log) Rollback() error {
	if !l.pending {
		return nil
	}
	s := l.newest()
	if l.mustRoll || s.number != l.kept.segment || l.synced.Size > l.kept.Size {
		if err := l.Abandon(); err != nil {
			return err
		}
		return l.Roll()
	}
	// What was never synced is overwritten where it lies, so that a refused write costs no new segment.
	from, to := s.readable.Load(), s.size.Load()
	s.truncate(from)
	l.end, l.appended, l.pending = l.kept.offset, l.kept.segmentEnd, false
	if l.stored != nil {
		return nil
	}
	// The zeros must be durable first. A crash could else leave a dropped batch before a later one, where it would count as committed.
	if _, err := s.file.WriteAt(make([]byte, to-from), from); err != nil {
		return err
	} else if err := l.Sync(); err != nil {
		return err
	}
	// A load that has filled the disk must not keep it full.
	disk.Shrink(l.fs, s.path, s.size.Load())
	return nil
}

// Undecided returns the share of the log's last batch, if that has one.
func (l *Log) Undecided() (*Share, error) {
	var last Batch
	for _, s := range slices.Backward(l.list()) {
		if !l.appended.Pending || last.Share != nil {
			break
		}
		_, err := s.walk(l.end, func(c *cursor) (bool, error) { return true, c.readBatch(&last, IndexOnly) })
		if err != nil {
			return nil, err
		}
	}
	return last.Share, nil
}

// Undo drops the branch of the share that Undecided returned.
func (l *Log) Undo(share *Share) error {
	if share.before.segment < l.list()[0].number {
		return errs.Corruptf("the changelog in %s lacks the start of its last transaction", l.dir)
	}
	l.kept, l.pending = share.before, true
	return l.Abandon()
}

// Seal makes the log whole without its commit log: every batch is synced, and none is undecided. No batch may be pending.
func (l *Log) Seal(ctx context.Context) error {
	if l.undone {
		if err := l.Roll(); err != nil {
			return err
		}
	}
	if !l.appended.Pending && l.appended == l.synced {
		return l.Confirm(ctx)
	} else if l.appended.Pending {
		if err := l.Append(&Batch{Base: l.end, Time: time.UnixMicro(l.appended.Micros)}); err != nil {
			return err
		}
	}
	return l.Sync()
}

// Redo puts pieces back into the log in dir, before it is opened. Each goes where it was, since the KV points there.
// Any segment but the newest was synced before the next began.
func Redo(fsys vfs.FS, dir string, pieces []Piece) error {
	return eachLacking(fsys, dir, pieces, func(s *segment, p Piece) error {
		_, err := s.file.WriteAt(bytes.Clone(p.Bytes), p.At) // A file may change the buffer that it is given.
		return err
	})
}

// NeedsRedo reports whether Redo would change the log in dir.
func NeedsRedo(fsys vfs.FS, dir string, pieces []Piece) (needs bool, _ error) {
	err := eachLacking(fsys, dir, pieces, func(*segment, Piece) error {
		needs = true
		return nil
	})
	return needs, err
}

// eachLacking visits the pieces of the newest segment that its file does not have.
func eachLacking(fsys vfs.FS, dir string, pieces []Piece, visit func(*segment, Piece) error) (err error) {
	if len(pieces) == 0 {
		return nil
	}
	numbers, err := listSegments(fsys, dir)
	if err != nil || len(numbers) == 0 {
		return err
	}
	s, err := openSegment(fsys, dir, numbers[len(numbers)-1])
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.release()) }()
	for _, p := range pieces {
		if !s.has(p) {
			continue
		}
		found := make([]byte, len(p.Bytes))
		if n, _ := s.file.ReadAt(found, p.At); bytes.Equal(found[:n], p.Bytes) {
			continue
		}
		if err := visit(s, p); err != nil {
			return err
		}
	}
	return nil
}

func (s *segment) has(p Piece) bool { return p.Segment == s.number && p.Base == s.base }

// RedoStored is Redo for a stored log, after Take. The batches that the last owner had not uploaded start the
// next segment, in one object. So the next owner finds them either all missing, or all in a segment of their own.
func (l *Log) RedoStored(pieces []Piece) error {
	s := l.newest()
	if s == nil {
		return nil
	}
	var batch Batch
	at := s.size.Load()
	for _, p := range pieces {
		end := p.At + int64(len(p.Bytes))
		if !s.has(p) || at < p.At || at >= end {
			continue
		}
		c := &cursor{segment: s, framePos: framePos{l.end, at}, limit: end, window: p.Bytes, windowAt: p.At}
		for ; c.more(); c.skip() {
			err := c.readFrame(&batch, WithImages)
			if err == nil && l.newest() == s {
				err = l.startSegment()
			}
			if err == nil {
				err = l.appendFrame(&batch)
			}
			if err != nil {
				return err
			}
		}
		at = end
	}
	if l.newest() == s {
		return nil
	}
	return l.Sync()
}
