package chunk

import (
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/huff0"
)

// In unordered numbers zstd finds a short match for every value, which saves
// little over Huffman coding alone and takes three times as long, to write and
// to read. The zstd package cannot leave matching out, so this file frames its
// Huffman coder's output as zstd blocks that have literals only (RFC 8878).

const (
	sampleBytes = 32 << 10
	// maxHuffmanGrowth is how much larger a sample may be without matches.
	maxHuffmanGrowth = 1.2

	zstdMagic      = 0xFD2FB528
	zstdBlockBytes = 128 << 10
)

var huffmanCoders = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone, WantLogLess: 4} }}

// huffmanSuffices tries both ways on the end of a page of at least sampleBytes.
func huffmanSuffices(buffer *[]byte, page []byte) bool {
	sample := page[len(page)-sampleBytes:]
	matched, err := compressZstd(buffer, sample)
	if err != nil {
		return false
	}
	coded, ok := compressHuffman(buffer, sample)
	return ok && float64(len(coded)) <= maxHuffmanGrowth*float64(len(matched))
}

// compressHuffman replaces the pooled buffer's content with src as one zstd
// frame. It fails if a block has no bytes that are more frequent than others, or only one.
func compressHuffman(buffer *[]byte, src []byte) ([]byte, bool) {
	const (
		hasContentSize, windowOfOneBlock = 2 << 6, 7 << 3
		lastBlock, compressedBlock       = 1, 2 << 1
		huffmanInFourStreams             = 2 | 3<<2
		literalsHeaderBytes, noSequences = 5, 0
	)
	coder := huffmanCoders.Get().(*huff0.Scratch)
	defer huffmanCoders.Put(coder)
	le := binary.LittleEndian
	frame := le.AppendUint32(resize(buffer, len(src))[:0], zstdMagic)
	frame = le.AppendUint32(append(frame, hasContentSize, windowOfOneBlock), uint32(len(src)))
	for blocks := (len(src) + zstdBlockBytes - 1) / zstdBlockBytes; blocks > 0; blocks-- {
		size := len(src) / blocks
		coded, _, err := huff0.Compress4X(src[:size], coder)
		if err != nil {
			return nil, false
		}
		// The block's header takes three bytes, and that of its literals the other five.
		block := lastBlock*one(blocks == 1) | compressedBlock | (literalsHeaderBytes+len(coded)+1)<<3
		literals := huffmanInFourStreams | uint64(size)<<4 | uint64(len(coded))<<22
		frame = le.AppendUint64(frame, uint64(block)|literals<<24)
		frame, src = append(append(frame, coded...), noSequences), src[size:]
	}
	return frame, true
}
