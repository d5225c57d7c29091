package changelog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/fenced"
)

const (
	// Magic starts every segment.
	Magic              = "TARNLOG"
	formatVersion      = 2
	segmentHeaderBytes = 37
	segmentSuffix      = ".log"
	// seekIndexSpacing bounds both the memory of a segment's index and the bytes that a seek reads.
	seekIndexSpacing = 32 << 10
)

// segment is one file of the log.
type segment struct {
	number   uint32
	path     string
	file     vfs.File
	base     ids.Offset
	previous segmentEnd
	// size is where this segment's frames end.
	size atomic.Int64
	// readable is where those end that are not pending.
	readable atomic.Int64
	version  byte
	// refs counts the log and the reads that have the file open.
	refs atomic.Int32
	// In a stored log, objects hold the segment's bytes. fetchFrom is that log until the file has been fetched, and then nil.
	objects   fenced.Span
	fetchFrom atomic.Pointer[Log]
	// dropped are the objects of later segments that a rollback has removed. They are deleted with this one's.
	dropped []fenced.Span

	mu sync.Mutex
	// seekIndex is a sparse index of the frames. It is nil until a read first needs it.
	seekIndex []framePos
}

// segmentEnd is how the log stood at the end of a segment. A stored log keeps it as JSON.
type segmentEnd struct {
	// Size is where the segment's frames end. Anything after that was torn.
	Size int64 `json:"size"`
	// Micros is the time of the last batch. Blank says that the last to change anything had no record.
	Micros int64 `json:"micros,omitempty"`
	Blank  bool  `json:"blank,omitempty"`
	// Pending says that the last batch has a Share.
	Pending bool `json:"pending,omitempty"`
}

const segmentEndBytes = 8 + 8 + 1

func (e segmentEnd) appendTo(dst []byte) []byte {
	le := binary.LittleEndian
	return append(le.AppendUint64(le.AppendUint64(dst, uint64(e.Size)), uint64(e.Micros)), flagIf(e.Blank, 1)|flagIf(e.Pending, 2))
}

func parseSegmentEnd(src []byte) segmentEnd {
	le := binary.LittleEndian
	return segmentEnd{int64(le.Uint64(src)), int64(le.Uint64(src[8:])), src[16]&1 != 0, src[16]&2 != 0}
}

// framePos is the offset at which a frame starts, and the frame's byte position in its file.
type framePos struct {
	offset ids.Offset
	at     int64
}

func segmentName(number uint32) string { return fmt.Sprintf("%010d%s", number, segmentSuffix) }

// createSegment makes a segment that appears with its whole header or not at all.
func createSegment(fsys vfs.FS, dir string, number uint32, base ids.Offset, previous segmentEnd) (*segment, error) {
	le := binary.LittleEndian
	header := previous.appendTo(le.AppendUint64(append([]byte(Magic), formatVersion), uint64(base)))
	header = le.AppendUint32(header, checksummed.Checksum(header))

	if err := disk.WriteFile(fsys, fsys.PathJoin(dir, segmentName(number)), header); err != nil {
		return nil, err
	}
	s, err := openSegment(fsys, dir, number)
	if err == nil {
		s.seekIndex = []framePos{s.start()}
	}
	return s, err
}

func openSegment(fsys vfs.FS, dir string, number uint32) (*segment, error) {
	s := &segment{number: number, path: fsys.PathJoin(dir, segmentName(number))}
	var err error
	if s.file, err = fsys.OpenReadWrite(s.path, vfs.WriteCategoryUnspecified); err != nil {
		return nil, err
	}
	if err := s.readHeader(); err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	s.refs.Store(1)
	return s, nil
}

// acquire keeps the file open until release. It fails if the segment has been trimmed and closed.
func (s *segment) acquire() bool {
	for {
		if n := s.refs.Load(); n == 0 || s.refs.CompareAndSwap(n, n+1) {
			return n > 0
		}
	}
}

func (s *segment) release() error {
	if s.refs.Add(-1) == 0 && s.file != nil {
		return s.file.Close()
	}
	return nil
}

// truncate makes the segment end at a frame boundary.
func (s *segment) truncate(size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.seekIndex) > 0 && s.seekIndex[len(s.seekIndex)-1].at > size {
		s.seekIndex = s.seekIndex[:len(s.seekIndex)-1]
	}
	s.size.Store(size)
	s.readable.Store(min(s.readable.Load(), size))
}

func (s *segment) setSize(size int64) {
	s.size.Store(size)
	s.readable.Store(size)
}

func (s *segment) readHeader() error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	s.setSize(info.Size())
	header := make([]byte, segmentHeaderBytes)
	if info.Size() >= segmentHeaderBytes {
		if _, err := s.file.ReadAt(header, 0); err != nil {
			return err
		}
	}
	le := binary.LittleEndian
	if string(header[:7]) != Magic || le.Uint32(header[33:]) != checksummed.Checksum(header[:33]) {
		return errs.Corruptf("changelog file %s is damaged in its header", s.path)
	}
	if header[7] > formatVersion {
		return checksummed.NewerError(s.path, int(header[7]), formatVersion)
	}
	s.version, s.base, s.previous = header[7], ids.Offset(le.Uint64(header[8:])), parseSegmentEnd(header[16:])
	return nil
}

func (s *segment) start() framePos { return framePos{s.base, segmentHeaderBytes} }

func (s *segment) damaged(where framePos) error {
	return errs.Corruptf("changelog file %s is damaged at offset %d (byte %d), which had been synced", s.path, where.offset, where.at)
}

// indexFrame records that a frame starts at next. The caller holds mu or owns the segment.
func (s *segment) indexFrame(next framePos) {
	if n := len(s.seekIndex); n == 0 || next.at-s.seekIndex[n-1].at >= seekIndexSpacing {
		s.seekIndex = append(s.seekIndex, next)
	}
}

// seek returns a frame boundary that no batch at or after offset precedes.
func (s *segment) seek(offset ids.Offset) (framePos, error) {
	if offset <= s.base {
		return s.start(), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seekIndex == nil {
		c := newCursor(s, s.start())
		defer c.close()
		for s.indexFrame(c.framePos); c.more(); s.indexFrame(c.framePos) {
			if err := c.readHeader(); err != nil {
				s.seekIndex = nil
				return framePos{}, err
			}
			c.skip()
		}
	}
	after := sort.Search(len(s.seekIndex), func(i int) bool { return s.seekIndex[i].offset >= offset })
	return s.seekIndex[after-1], nil
}
