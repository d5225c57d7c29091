// Package rowpos maps RowIds to the file and position of their rows in the
// lake. It is a part of the engine, not a stable API.
package rowpos

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/row"
)

// RowIds are cut into blocks of 65,536, and one entry holds those that a file has in
// one block. An entry for each row would weigh a third as much as the Parquet file.
const (
	blockShift = 16
	blockMask  = 1<<blockShift - 1
	blockWords = 1 << blockShift / 64
)

var errBadBlock = errors.New("a block of RowIds does not parse")

// blockOf returns the number of the block that holds id.
func blockOf(id ids.RowID) uint64 { return uint64(id) >> blockShift }

// appendBlock encodes rows, whose keys are sorted RowIds of one block and whose
// indexes are positions: a Roaring bitmap of the RowIds, then each position
// less its rank, bit-packed above their minimum. Rows that were written in key
// order take no bits at all.
func appendBlock(dst []byte, rows []radix.Item) ([]byte, error) {
	lows := make([]uint32, len(rows))
	least, most := math.MaxInt, math.MinInt
	for rank, r := range rows {
		lows[rank] = uint32(r.Key & blockMask)
		least, most = min(least, r.Index-rank), max(most, r.Index-rank)
	}
	members := roaring.BitmapOf(lows...)
	members.RunOptimize()
	serialized, err := members.ToBytes()
	if err != nil {
		return nil, err
	}
	width := bits.Len(uint(most - least))
	dst = append(binary.AppendVarint(row.AppendPrefixed(dst, serialized), int64(least)), byte(width))
	packed := make([]byte, packedSize(len(rows), width))
	for rank, r := range rows {
		word := packed[rank*width/8:]
		binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)|uint64(r.Index-rank-least)<<(rank*width%8))
	}
	return append(dst, packed...), nil
}

// packedSize adds padding, so that any of the n values can be read with one 8-byte load.
func packedSize(n, width int) int { return n*width/8 + 8 }

// block is a decoded entry. It refers to the bytes that it was loaded from.
type block struct {
	members [blockWords]uint64
	// before counts the members in earlier words.
	before [blockWords]int32
	least  int
	width  int
	packed []byte
}

func (b *block) load(src []byte) (err error) {
	// Roaring panics on some malformed bitmaps, and its Validate is quadratic in a container's runs.
	defer func() {
		if recover() != nil {
			err = errBadBlock
		}
	}()
	serialized, src, ok := row.CutPrefixed(src)
	members := roaring.New()
	if !ok || members.UnmarshalBinary(serialized) != nil || members.IsEmpty() || members.Maximum() > blockMask {
		return errBadBlock
	}
	least, n := binary.Varint(src)
	if n <= 0 || n == len(src) {
		return errBadBlock
	}
	b.least, b.width, b.packed = int(least), int(src[n]), src[n+1:]
	clear(b.members[:])
	members.WriteDenseTo(b.members[:])
	count := 0
	for i, word := range &b.members {
		b.before[i] = int32(count)
		count += bits.OnesCount64(word)
	}
	if b.width > 33 || len(b.packed) != packedSize(count, b.width) {
		return errBadBlock
	}
	return nil
}

func (b *block) positionAt(rank int) ids.Position {
	excess := binary.LittleEndian.Uint64(b.packed[rank*b.width/8:]) >> (rank * b.width % 8) & (1<<b.width - 1)
	return ids.Position(b.least + rank + int(excess))
}

// appendPositions appends the position of each wanted RowId that the entry has. All of wanted must lie in its block.
func (b *block) appendPositions(dst []ids.Position, wanted []ids.RowID) []ids.Position {
	for _, id := range wanted {
		word, bit := id&blockMask/64, uint64(1)<<(id%64)
		if b.members[word]&bit != 0 {
			dst = append(dst, b.positionAt(int(b.before[word])+bits.OnesCount64(b.members[word]&(bit-1))))
		}
	}
	return dst
}

// each visits every row of block number.
func (b *block) each(number uint64, visit func(ids.RowID, ids.Position)) {
	rank := 0
	for i, word := range &b.members {
		for ; word != 0; word &= word - 1 {
			visit(ids.RowID(number<<blockShift|uint64(i*64+bits.TrailingZeros64(word))), b.positionAt(rank))
			rank++
		}
	}
}

// nextBlock splits off the leading RowIds that share a block.
func nextBlock(sorted []ids.RowID) (same, rest []ids.RowID) {
	n := 1
	for n < len(sorted) && blockOf(sorted[n]) == blockOf(sorted[0]) {
		n++
	}
	return sorted[:n], sorted[n:]
}

// bitmapOf returns one or more positions, in any order, as a bitmap.
func bitmapOf(positions []ids.Position) *roaring.Bitmap {
	last := slices.Max(positions)
	if sparse := int(last/64) > 64*len(positions); sparse {
		bitmap := roaring.New()
		for _, p := range positions {
			bitmap.Add(uint32(p))
		}
		return bitmap
	}
	words := make([]uint64, last/64+1)
	for _, p := range positions {
		words[p/64] |= 1 << (p % 64)
	}
	return roaring.FromDense(words, true)
}
