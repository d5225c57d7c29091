package runs

import (
	"math/bits"

	"github.com/zeebo/xxh3"
)

// filter is a Bloom filter that keeps each key's bits in one word, so that a
// probe is one load. It passes about one absent key in 80.
type filter []byte

const filterBitsPerKey = 12

func hashOf(key []byte) uint64 { return xxh3.Hash(key) }

// probe returns the word of a hash, and its bits there.
func (f filter) probe(hash uint64) (word []byte, mask uint64) {
	i, _ := bits.Mul64(hash, uint64(len(f)/8))
	return f[8*i:], 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63) | 1<<(hash>>24&63)
}

func (f filter) mayHave(hash uint64) bool {
	word, mask := f.probe(hash)
	return le.Uint64(word)&mask == mask
}

func appendFilter(dst []byte, hashes []uint64) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, 8*(len(hashes)*filterBitsPerKey/64+1))...)
	for _, hash := range hashes {
		word, mask := filter(dst[start:]).probe(hash)
		le.PutUint64(word, le.Uint64(word)|mask)
	}
	return dst
}
