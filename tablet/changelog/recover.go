package changelog

import (
	"bytes"
	"errors"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// tail describes the end of the newest segment as a crash or a close left it.
type tail struct {
	end framePos
	segmentEnd
	// unmarked is where the last sync mark starts, if whole batches follow it, and else 0.
	unmarked int64
	// torn is set if bytes follow end.
	torn bool
}

// recoverTail finds where the segment's whole frames end (R14). What does not
// parse is torn if no sync mark follows it, and damage if one does.
func (s *segment) recoverTail() (tail, error) {
	c := newCursor(s, s.start())
	defer c.close()
	s.indexFrame(c.framePos)
	// Frames before a sync mark are checked when they are read, so here their headers are enough.
	marked := c.framePos
	var last, lastMarked framePos
	for c.more() {
		if err := c.readHeader(); errors.Is(err, errs.ErrCorrupt) {
			break
		} else if err != nil {
			return tail{}, err
		}
		if !c.header.isMark {
			last = c.framePos
		}
		c.skip()
		if c.header.isMark {
			marked, lastMarked = c.framePos, last
		}
		s.indexFrame(c.framePos)
	}
	broken := c.framePos
	if found, err := c.markFollows(); err != nil {
		return tail{}, err
	} else if found {
		return tail{}, s.damaged(broken)
	}

	// Frames after the last mark may be torn anywhere, so they are checked in full.
	var batch Batch
	for c.framePos, last = marked, lastMarked; c.at < broken.at; c.skip() {
		if err := c.readFrame(&batch, WithImages); errors.Is(err, errs.ErrCorrupt) {
			break
		} else if err != nil {
			return tail{}, err
		}
		last = c.framePos
	}
	s.truncate(c.at)
	found := tail{end: c.framePos, segmentEnd: s.previous, torn: c.more()}
	if c.at > marked.at {
		found.unmarked = max(marked.at-frameHeaderBytes, segmentHeaderBytes)
	}
	found.Size = segmentHeaderBytes
	if last.at == 0 {
		return found, nil
	}
	c.framePos = last
	err := c.readFrame(&batch, IndexOnly)
	found.segmentEnd = batch.ending(c.at + c.header.size())
	return found, err
}

// markFollows searches the rest of the file for a sync mark, moving the cursor.
func (c *cursor) markFollows() (bool, error) {
	const chunkBytes = 1 << 20
	for ; c.limit-c.at >= frameHeaderBytes; c.at += chunkBytes {
		chunk, err := c.peek(min(chunkBytes+frameHeaderBytes, c.limit-c.at))
		if err != nil {
			return false, err
		}
		for i := 0; ; i++ {
			next := bytes.Index(chunk[i:], []byte(markMagic))
			if next < 0 {
				break
			}
			i += next
			if _, ok := parseFrameHeader(chunk[i:], c.at+int64(i)); ok {
				return true, nil
			}
		}
	}
	return false, nil
}
