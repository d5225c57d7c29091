package changelog

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/bufpool"
	"github.com/tarn-db/tarn/internal/disk"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/ids"
)

// DefaultSegmentBytes is the size past which the log starts a new file.
const DefaultSegmentBytes = 64 << 20

// Log is a changelog in a folder. One goroutine at a time may call End, Append
// and Sync, and none may again after one has failed; any number may read.
type Log struct {
	fs           vfs.FS
	dir          string
	segmentBytes int64
	// segments has consecutive numbers. It is replaced, never changed.
	segments atomic.Pointer[[]*segment]
	// measured is how many bytes precede the offset that BytesFrom was last asked for.
	measured atomic.Pointer[landmark]

	end ids.Offset
	// torn means that the newest segment ends in garbage, so nothing may follow in it.
	torn bool
}

// Open opens the log in dir, or an empty one. All that it holds is then durable.
func Open(fsys vfs.FS, dir string, segmentBytes int64) (*Log, error) {
	l := &Log{fs: fsys, dir: dir, segmentBytes: segmentBytes}
	l.segments.Store(new([]*segment))
	if err := l.open(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) open() error {
	names, err := disk.List(l.fs, l.dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		digits, isSegment := strings.CutSuffix(name, segmentSuffix)
		if number, err := strconv.ParseUint(digits, 10, 32); isSegment && err == nil {
			if err := l.openNext(uint32(number)); err != nil {
				return err
			}
		}
	}
	last := l.newest()
	if last == nil {
		return nil
	}
	tail, err := last.recoverTail()
	if err != nil {
		return err
	}
	l.end, l.torn = tail.end.offset, tail.torn
	if tail.end == last.start() {
		// The process that made this segment may have died before syncing its name.
		return disk.SyncDir(l.fs, l.dir)
	}
	if tail.unmarked {
		// A killed process leaves batches that only the page cache holds (R1).
		return l.Sync()
	}
	return nil
}

func (l *Log) openNext(number uint32) error {
	if want := uint32(len(l.list())); number != want {
		return errs.Corruptf("changelog file %s is missing", l.fs.PathJoin(l.dir, segmentName(want)))
	}
	s, err := openSegment(l.fs, l.dir, number)
	if err != nil {
		return err
	}
	if previous := l.newest(); previous != nil {
		previous.size.Store(s.previousSize)
	}
	l.add(s)
	return nil
}

func (l *Log) list() []*segment { return *l.segments.Load() }

func (l *Log) add(s *segment) {
	grown := append(slices.Clip(l.list()), s)
	l.segments.Store(&grown)
}

func (l *Log) newest() *segment {
	if list := l.list(); len(list) > 0 {
		return list[len(list)-1]
	}
	return nil
}

// End returns the offset that the next record will take.
func (l *Log) End() ids.Offset { return l.end }

// Append writes b, whose Base must be End. It is durable after the next Sync.
func (l *Log) Append(b *Batch) error {
	if b.Base != l.end {
		return fmt.Errorf("batch at offset %d does not follow the changelog's end, %d", b.Base, l.end)
	}
	if s := l.newest(); s == nil || l.torn || s.size.Load() >= l.segmentBytes {
		if err := l.startSegment(); err != nil {
			return err
		}
	}
	s := l.newest()
	at := s.size.Load()
	frame, header := encodeFrame(b, at)
	defer bufpool.Put(frame)
	if int64(len(frame)) >= maxFrameBytes {
		return fmt.Errorf("a batch of %d bytes is too large for the changelog", len(frame))
	}
	b.rowsAt = Ref{Segment: s.number, At: uint32(at + header.sectionAt(rowsSection))}
	return l.write(s, frame, b.End())
}

func (l *Log) write(s *segment, frame []byte, end ids.Offset) error {
	at := s.size.Load()
	if _, err := s.file.WriteAt(frame, at); err != nil {
		l.torn = true
		return err
	}
	l.end = end
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note(landmark{end, s.size.Add(int64(len(frame)))})
	return nil
}

func (l *Log) startSegment() error {
	var previousSize int64
	if previous := l.newest(); previous != nil {
		// The new header vouches for all of the previous segment.
		if err := previous.file.SyncData(); err != nil {
			return err
		}
		previousSize = previous.size.Load()
	} else if err := disk.MakeDir(l.fs, l.dir); err != nil {
		return err
	}
	s, err := createSegment(l.fs, l.dir, uint32(len(l.list())), l.end, previousSize)
	if err != nil {
		return err
	}
	l.add(s)
	l.torn = false
	return nil
}

// Sync makes every appended batch durable.
func (l *Log) Sync() error {
	s := l.newest()
	if err := s.file.SyncData(); err != nil {
		return err
	}
	if !l.torn {
		mark := make([]byte, frameHeaderBytes)
		(&frameHeader{isMark: true, base: l.end}).put(mark, s.size.Load())
		_ = l.write(s, mark, l.end) // The batches are durable without it.
	}
	return nil
}

// Close closes the log's files. No read may be running.
func (l *Log) Close() error {
	var err error
	for _, s := range l.list() {
		err = errors.Join(err, s.file.Close())
	}
	return err
}
