package changelog

import (
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// A frame is a header and three sections, each with its own checksum so that a
// reader can leave out those it does not need.
const (
	indexSection = iota
	rowsSection
	imagesSection
	sections
)

const (
	frameHeaderBytes = 20 + 8*sections
	// maxSegmentBytes keeps every position within 32 bits.
	maxSegmentBytes = 1 << 32

	batchMagic = "BTCH"
	// A sync mark is a frame with no sections, written only after a sync has
	// returned. Whatever lies before one is known to have been synced.
	markMagic = "SYNC"
)

type frameHeader struct {
	isMark    bool
	base      ids.Offset
	records   uint32
	bytes     [sections]uint32
	checksums [sections]uint32
}

// sectionAt returns how far into the frame a section starts.
func (h *frameHeader) sectionAt(section int) int64 {
	at := int64(frameHeaderBytes)
	for _, n := range h.bytes[:section] {
		at += int64(n)
	}
	return at
}

func (h *frameHeader) size() int64 { return h.sectionAt(sections) }

func (h *frameHeader) end() ids.Offset { return h.base + ids.Offset(h.records) }

// put writes the header of the frame at position at. The position is mixed into
// the checksum, so a frame that is quoted inside a row is not taken for one.
func (h *frameHeader) put(dst []byte, at int64) {
	le := binary.LittleEndian
	copy(dst, batchMagic)
	if h.isMark {
		copy(dst, markMagic)
	}
	le.PutUint64(dst[8:], uint64(h.base))
	le.PutUint32(dst[16:], h.records)
	for i := range sections {
		le.PutUint32(dst[20+8*i:], h.bytes[i])
		le.PutUint32(dst[24+8*i:], h.checksums[i])
	}
	le.PutUint32(dst[4:], checksummed.Checksum(dst[8:frameHeaderBytes])^uint32(at))
}

func parseFrameHeader(src []byte, at int64) (h frameHeader, ok bool) {
	le := binary.LittleEndian
	if len(src) < frameHeaderBytes || le.Uint32(src[4:]) != checksummed.Checksum(src[8:frameHeaderBytes])^uint32(at) {
		return h, false
	}
	h = frameHeader{isMark: string(src[:4]) == markMagic, base: ids.Offset(le.Uint64(src[8:])), records: le.Uint32(src[16:])}
	for i := range sections {
		h.bytes[i], h.checksums[i] = le.Uint32(src[20+8*i:]), le.Uint32(src[24+8*i:])
	}
	return h, h.isMark || string(src[:4]) == batchMagic
}

// partialFrame is a frame with only its index section written. Its size is known, but not yet its position in the file.
type partialFrame struct {
	frameHeader
	// data comes from bufpool.
	data []byte
}

func newPartialFrame(b *Batch) partialFrame {
	const indexOverhead = 32
	rows, images := rowsSize(b.Rows), rowsSize(b.Images)
	most := frameHeaderBytes + indexOverhead + len(b.Writer) + len(b.Position) + len(b.Ops) + 8*len(b.Retracted) +
		rowsSize(b.Tombstones) + rowsSize(b.Revived) + rows + images
	if b.Share != nil {
		most += shareBytes + row.PrefixedSize(len(b.Share.ID))
	}
	data := b.appendIndex(bufpool.Get(most)[:frameHeaderBytes])
	h := frameHeader{base: b.Base, records: uint32(len(b.Ops)), bytes: [sections]uint32{uint32(len(data) - frameHeaderBytes), uint32(rows), uint32(images)}}
	return partialFrame{h, data[:len(data)+rows+images]}
}

// finish completes the frame of b for position at.
func (d partialFrame) finish(b *Batch, at int64) {
	fill := func(section int, rows [][]byte) error {
		body := d.data[d.sectionAt(section):d.sectionAt(section+1)]
		appendRows(body[:0], rows)
		d.checksums[section] = checksummed.Checksum(body)
		return nil
	}
	_ = fill(indexSection, nil)
	_ = parallel.Both(len(b.Images), func() error { return fill(rowsSection, b.Rows) }, func() error { return fill(imagesSection, b.Images) })
	d.put(d.data, at)
}
