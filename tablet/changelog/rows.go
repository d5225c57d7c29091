package changelog

import (
	"errors"
	"fmt"
	"io"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// wantedRow is a row that is to be read, and its place in the buffer.
type wantedRow struct {
	Ref
	to int
}

func (w wantedRow) in(buffer []byte) []byte { return buffer[w.to:][:w.Bytes:w.Bytes] }

// ReadRows returns the rows that refs locate, checked. They lie in order in buffer, which
// comes from bufpool. A zero Ref gives a nil row. Their segments must not be trimmed meanwhile.
func (l *Log) ReadRows(refs []Ref) (rows [][]byte, buffer []byte, err error) {
	order, places, size := make([]radix.Item, 0, len(refs)), make([]int, len(refs)), 0
	for i, ref := range refs {
		if ref.Bytes > 0 {
			order = append(order, radix.Item{Key: uint64(ref.Segment)<<32 | uint64(ref.At), Index: i})
			places[i] = size
			size += int(ref.Bytes)
		}
	}
	radix.Sort(order)
	rows, buffer = make([][]byte, len(refs)), bufpool.Get(size)
	for i, ref := range refs {
		if ref.Bytes > 0 {
			rows[i] = wantedRow{ref, places[i]}.in(buffer)
		}
	}
	return rows, buffer, parallel.Ranges(len(order), parallel.Readers(len(order)), func(_, from, to int) error {
		wanted := make([]wantedRow, to-from)
		for i, item := range order[from:to] {
			wanted[i] = wantedRow{refs[item.Index], places[item.Index]}
		}
		return l.readSorted(wanted, buffer)
	})
}

// ReadRow is ReadRows for one row, which it returns in new memory.
func (l *Log) ReadRow(ref Ref) ([]byte, error) {
	r := make([]byte, ref.Bytes)
	return r, l.readSorted([]wantedRow{{ref, 0}}, r)
}

// FileOf returns the path of the segment that holds a row, or "" if the log lacks it.
func (l *Log) FileOf(ref Ref) string {
	for _, s := range l.list() {
		if s.number == ref.Segment {
			return s.path
		}
	}
	return ""
}

// Rows that lie close together are read as one span. One more system call costs about as much as
// copying a gap of widestRead bytes, or mapping one of widestMapped.
// longestRead and longestMapped bound a span's memory.
const (
	widestRead, longestRead     = 4 << 10, 256 << 10
	widestMapped, longestMapped = 32 << 10, 16 << 20
	fewestMapped                = 64
)

func (l *Log) readSorted(wanted []wantedRow, buffer []byte) error {
	list := l.list()
	for len(wanted) > 0 {
		if len(list) == 0 || wanted[0].Segment-list[0].number >= uint32(len(list)) {
			return l.missing(wanted[0].Segment)
		}
		s, near := list[wanted[0].Segment-list[0].number], wanted[:within(wanted, longestMapped, longestMapped)]
		if err := s.fetch(); err != nil {
			return err
		}
		wanted = wanted[len(near):]
		if s.copyMapped(near, buffer) {
			continue
		}
		for len(near) > 0 {
			n := within(near, widestRead, longestRead)
			if err := s.readSpan(near[:n], buffer); err != nil {
				return err
			}
			near = near[n:]
		}
	}
	return nil
}

// within counts the leading rows that share a segment, lie less than gap bytes apart, and start within span bytes of the first.
func within(wanted []wantedRow, gap, span int64) int {
	first, n := wanted[0], 1
	for ; n < len(wanted) && wanted[n].Segment == first.Segment; n++ {
		if at := int64(wanted[n].At); at-int64(first.At) >= span || at >= wanted[n-1].end()+gap {
			break
		}
	}
	return n
}

func (r Ref) end() int64 { return int64(r.At) + int64(r.Bytes) }

// copyMapped copies rows through a memory map. It reports false if they are too few or too sparse for that, or if one is damaged.
func (s *segment) copyMapped(wanted []wantedRow, buffer []byte) (intact bool) {
	at, end := int64(wanted[0].At), wanted[len(wanted)-1].end()
	if len(wanted) < fewestMapped || end-at > widestMapped*int64(len(wanted)) || end > s.size.Load() {
		return false
	}
	return disk.WithMapped(s.file, at, end, func(span []byte) { intact = copyRows(wanted, span, buffer) < 0 }) && intact
}

// copyRows takes rows from a span that starts with the first, and returns the place of one that is damaged, or -1.
func copyRows(wanted []wantedRow, span, buffer []byte) int {
	// Copying several before checking any lets the processor wait for their memory together.
	const together = 16
	for first := 0; first < len(wanted); first += together {
		some := wanted[first:min(first+together, len(wanted))]
		for _, w := range some {
			copy(w.in(buffer), span[min(int(w.At-wanted[0].At), len(span)):])
		}
		for i, w := range some {
			if checksummed.Checksum(w.in(buffer)) != w.Checksum {
				return first + i
			}
		}
	}
	return -1
}

func (s *segment) readSpan(wanted []wantedRow, buffer []byte) error {
	span := wanted[0].in(buffer)
	if len(wanted) > 1 {
		span = bufpool.Get(int(wanted[len(wanted)-1].end() - int64(wanted[0].At)))
		defer bufpool.Put(span)
	}
	// A short read is left to the checksums, which name the row.
	if _, err := s.file.ReadAt(span, int64(wanted[0].At)); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("read %s: %w", s.path, err)
	} else if bad := copyRows(wanted, span, buffer); bad >= 0 {
		return s.damagedRow(wanted[bad].Ref)
	}
	return nil
}

// damagedRow names the batch that holds a row whose checksum failed.
func (s *segment) damagedRow(ref Ref) error {
	where := s.start()
	_, err := s.walk(0, func(c *cursor) (bool, error) {
		where = c.framePos
		return c.at+c.header.size() <= int64(ref.At), nil
	})
	if err != nil {
		return err
	}
	return s.damaged(where)
}
