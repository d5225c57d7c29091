package chunk

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

func longs(n int, value func(i int) uint64) (data []byte) {
	for i := range n {
		data = binary.LittleEndian.AppendUint64(data, value(i))
	}
	return data
}

func TestHuffmanFramesAreZstd(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	data := longs(pageBytes/8+1, func(int) uint64 { return r.Uint64N(1 << 20) })
	for _, size := range []int{sampleBytes, zstdBlockBytes - 1, zstdBlockBytes, zstdBlockBytes + 1, len(data)} {
		var buffer []byte
		frame, ok := compressHuffman(&buffer, data[:size])
		got := make([]byte, size)
		if err := decompress(format.Zstd, got, frame); !ok || err != nil || !bytes.Equal(got, data[:size]) {
			t.Errorf("%d bytes did not come back: %t, %v", size, ok, err)
		}
	}
}

func TestMatchesAreDroppedOnlyWhereTheySaveLittle(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]struct {
		value func(int) uint64
		want  bool
	}{
		"unordered": {func(int) uint64 { return r.Uint64N(1 << 20) }, true},
		"ascending": {func(i int) uint64 { return uint64(i) }, false},
		"noise":     {func(int) uint64 { return r.Uint64() }, false},
		"zeros":     {func(int) uint64 { return 0 }, false},
	} {
		var buffer []byte
		if got := huffmanSuffices(&buffer, longs(pageRows, c.value)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestLZ4WithAndWithoutHadoopFrames(t *testing.T) {
	want := longs(3000, func(i int) uint64 { return uint64(i / 5) })
	block := func(data []byte) []byte {
		compressed := make([]byte, lz4.CompressBlockBound(len(data)))
		n, err := lz4.CompressBlock(data, compressed, nil)
		if err != nil {
			t.Fatal(err)
		}
		return compressed[:n]
	}
	var framed []byte
	for _, blocks := range [][][]byte{{want[:5000], want[5000:9000]}, {want[9000:]}} {
		framed = binary.BigEndian.AppendUint32(framed, uint32(len(bytes.Join(blocks, nil))))
		for _, data := range blocks {
			framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block(data)))), block(data)...)
		}
	}
	for _, compressed := range [][]byte{framed, block(want)} {
		got := make([]byte, len(want))
		if err := decompress(format.Lz4, got, compressed); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the page did not come back: %v", err)
		}
		if decompress(format.Lz4, got, compressed[:len(compressed)/2]) == nil {
			t.Error("half a page was accepted")
		}
	}
}
