package runs

import (
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/base/radix"
)

var le = binary.LittleEndian

// block is sorted pairs: each a key after its length and then its value, then
// where each pair starts, then their number. Its methods do not panic on damaged bytes.
type block struct {
	data   []byte
	starts []byte
}

const startBytes = 4

func parseBlock(src []byte) (b block, ok bool) {
	end := len(src) - startBytes
	if end < 0 {
		return b, false
	}
	n := int64(le.Uint32(src[end:]))
	if n == 0 || n > int64(end/startBytes) {
		return b, false
	}
	dataEnd := end - int(n)*startBytes
	return block{src[:dataEnd], src[dataEnd:end]}, true
}

func (b block) len() int { return len(b.starts) / startBytes }

// keyBounds gives an empty key for a malformed pair.
func (b block) keyBounds(i int) (from, to int) {
	at := uint64(le.Uint32(b.starts[i*startBytes:]))
	if at >= uint64(len(b.data)) {
		return 0, 0
	}
	length, n := uint64(b.data[at]), 1
	if length >= 0x80 {
		length, n = binary.Uvarint(b.data[at:])
	}
	at += uint64(n)
	if n <= 0 || length > uint64(len(b.data))-at {
		return 0, 0
	}
	return int(at), int(at + length)
}

func (b block) key(i int) []byte {
	from, to := b.keyBounds(i)
	return b.data[from:to]
}

func (b block) pair(i int) (key, value []byte) {
	from, to := b.keyBounds(i)
	end := len(b.data)
	if i+1 < b.len() {
		end = max(to, int(min(uint64(le.Uint32(b.starts[(i+1)*startBytes:])), uint64(end))))
	}
	return b.data[from:to], b.data[to:end]
}

// seek returns the first place, from low on, whose key is not below key.
func (b block) seek(key []byte, low int) int { return b.seekBefore(key, low, b.len()) }

// seekBefore returns high if no place before it will do.
func (b block) seekBefore(key []byte, low, high int) int {
	for low < high {
		middle := int(uint(low+high) / 2)
		// Most keys have a length of one byte, and differ in their first word.
		at, below := int(le.Uint32(b.starts[middle*startBytes:])), false
		if x, y, differ := firstWords(b.data[min(at, len(b.data)):], key); differ {
			below = x < y
		} else {
			below = radix.Less(b.key(middle), key)
		}
		if below {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

func firstWords(pair, key []byte) (x, y uint64, differ bool) {
	if len(pair) < 9 || len(key) < 8 || pair[0]-8 >= 0x80-8 {
		return 0, 0, false
	}
	x, y = binary.BigEndian.Uint64(pair[1:]), binary.BigEndian.Uint64(key)
	return x, y, x != y
}

type blockBuilder struct{ data, starts []byte }

func (b *blockBuilder) add(key, value []byte) {
	b.starts = le.AppendUint32(b.starts, uint32(len(b.data)))
	b.data = appendPair(b.data, key, value)
}

func appendPair(dst, key, value []byte) []byte {
	return append(append(binary.AppendUvarint(dst, uint64(len(key))), key...), value...)
}

func (b *blockBuilder) len() int { return len(b.starts) / startBytes }

func (b *blockBuilder) lastKey() []byte { return block{b.data, b.starts}.key(b.len() - 1) }

// appendTo appends the block, and empties the builder.
func (b *blockBuilder) appendTo(dst []byte) []byte {
	dst = le.AppendUint32(append(append(dst, b.data...), b.starts...), uint32(b.len()))
	b.data, b.starts = b.data[:0], b.starts[:0]
	return dst
}
