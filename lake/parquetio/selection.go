package parquetio

import (
	"encoding/binary"
	"math/bits"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
)

// selection walks a row group, and lists the rows that are not skipped.
type selection struct {
	// skipped has a bit for each row of the group, up to the last that is skipped.
	skipped []uint64
	kept    int64
	row     int
	buffer  []byte
}

func newSelection(skip *roaring.Bitmap, group RowGroup) selection {
	s := selection{kept: group.Rows}
	start, end := uint64(group.FirstRow), uint64(group.FirstRow+group.Rows)
	if skip == nil || group.Rows == 0 || !skip.IntersectsWithInterval(start, end) {
		return s
	}
	own := roaring.New()
	own.AddRange(start, end)
	own.And(skip)
	s.kept -= int64(own.GetCardinality())
	s.skipped = roaring.AddOffset64(own, -group.FirstRow).ToDense()
	s.buffer = bufpool.Get(2 * (chunk.MaxRows + 64))
	return s
}

func (s *selection) release() { bufpool.Put(s.buffer) }

// setBits has, for each byte, the places of its set bits as 16-bit numbers.
var setBits = func() (table [256][2]uint64) {
	for b := range table {
		for n, rest := 0, uint(b); rest != 0; n, rest = n+1, rest&(rest-1) {
			table[b][n/4] |= uint64(bits.TrailingZeros(rest)) << (n % 4 * 16)
		}
	}
	return table
}()

// next passes over n rows, and returns the places among them of those that are
// kept, or nil if all are. The list holds until the next call.
func (s *selection) next(n int) (keep []uint16, kept int) {
	first := s.row
	s.row += n
	if first >= 64*len(s.skipped) {
		return nil, n
	}
	const eachLane = 0x0001000100010001
	base := uint64(0)
	for at := 0; at < n; at += 64 {
		word := ^s.skippedFrom(first + at)
		if n-at < 64 {
			word &= 1<<(n-at) - 1
		}
		// Eight places are written for each byte, and the next byte overwrites the spare ones.
		for range 8 {
			places, out := &setBits[uint8(word)], (*[16]byte)(s.buffer[2*kept:])
			binary.LittleEndian.PutUint64(out[:8], places[0]+base)
			binary.LittleEndian.PutUint64(out[8:], places[1]+base)
			kept += bits.OnesCount8(uint8(word))
			word, base = word>>8, base+8*eachLane
		}
	}
	if kept == n {
		return nil, n
	}
	return arrow.Uint16Traits.CastFromBytes(s.buffer)[:kept], kept
}

// skippedFrom returns the bits of the 64 rows that start at row.
func (s *selection) skippedFrom(row int) (word uint64) {
	i, shift := row/64, uint(row%64)
	if i < len(s.skipped) {
		word = s.skipped[i] >> shift
	}
	if i+1 < len(s.skipped) {
		word |= s.skipped[i+1] << (64 - shift)
	}
	return word
}
