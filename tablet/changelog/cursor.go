package changelog

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// Parts says which of a batch's large sections a read needs.
type Parts int

// Each value includes those before it.
const (
	IndexOnly  Parts = indexSection
	WithRows   Parts = rowsSection
	WithImages Parts = imagesSection
)

// cursor walks the frames of one segment through a read-ahead window.
type cursor struct {
	segment *segment
	// framePos is the current frame, and header its header once read.
	framePos
	header   frameHeader
	limit    int64
	window   []byte
	windowAt int64
}

func newCursor(s *segment, from framePos) *cursor {
	return &cursor{segment: s, framePos: from, limit: s.readable.Load()}
}

func (c *cursor) close() { bufpool.Put(c.window) }

func (c *cursor) more() bool { return c.at < c.limit }

// peek returns the n bytes at the current frame, valid until the next peek.
func (c *cursor) peek(n int64) ([]byte, error) {
	if c.at+n > c.limit {
		return nil, c.segment.damaged(c.framePos)
	}
	if c.at < c.windowAt || c.at+n > c.windowAt+int64(len(c.window)) {
		size := int(min(max(n, seekIndexSpacing), c.limit-c.at))
		c.window, c.windowAt = bufpool.Grow(c.window[:0], size)[:size], c.at
		if got, err := c.segment.file.ReadAt(c.window, c.at); got < size {
			c.window = c.window[:0]
			if errors.Is(err, io.EOF) {
				return nil, c.segment.damaged(c.framePos)
			}
			return nil, fmt.Errorf("read %s: %w", c.segment.path, err)
		}
	}
	return c.window[c.at-c.windowAt:][:n], nil
}

func (c *cursor) readHeader() error {
	src, err := c.peek(frameHeaderBytes)
	if err != nil {
		return err
	}
	header, ok := parseFrameHeader(src, c.at)
	if !ok || header.base != c.offset || c.at+header.size() > c.limit {
		return c.segment.damaged(c.framePos)
	}
	c.header = header
	return nil
}

// skip moves past the frame whose header has been read.
func (c *cursor) skip() { c.framePos = framePos{c.header.end(), c.at + c.header.size()} }

// readFrame reads the current frame's header and, unless it is a sync mark, its batch.
func (c *cursor) readFrame(b *Batch, parts Parts) error {
	if err := c.readHeader(); err != nil || c.header.isMark {
		return err
	}
	return c.readBatch(b, parts)
}

// readBatch fills b from the current frame. Its rows lie in the window.
func (c *cursor) readBatch(b *Batch, parts Parts) error {
	h := &c.header
	frame, err := c.peek(h.sectionAt(int(parts) + 1))
	if err != nil {
		return err
	}
	var bodies [sections][]byte
	for section := range int(parts) + 1 {
		bodies[section] = frame[h.sectionAt(section):h.sectionAt(section+1)]
		if checksummed.Checksum(bodies[section]) != h.checksums[section] {
			return c.segment.damaged(c.framePos)
		}
	}
	b.Base, b.rowsAt = h.base, Ref{Segment: c.segment.number, At: uint32(c.at + h.sectionAt(rowsSection))}
	indexOK := b.readIndex(bodies[indexSection], int(h.records))
	split := func(list [][]byte, n int, body []byte) ([][]byte, bool) {
		return row.SplitPrefixed(slices.Grow(list[:0], min(n, len(body))), body)
	}
	var rowsOK, imagesOK bool
	b.Rows, rowsOK = split(b.Rows, len(b.Ops)-len(b.Retracted), bodies[rowsSection])
	b.Images, imagesOK = split(b.Images, len(b.Retracted), bodies[imagesSection])
	if !indexOK || !rowsOK || !imagesOK ||
		parts >= WithRows && len(b.Rows) != len(b.Ops)-len(b.Retracted) ||
		parts >= WithImages && len(b.Images) != len(b.Retracted) {
		return c.segment.damaged(c.framePos)
	}
	return nil
}
