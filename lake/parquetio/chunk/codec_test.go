package chunk

import (
	"bytes"
	"encoding/binary"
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

func TestLZ4WithAndWithoutHadoopFrames(t *testing.T) {
	t.Parallel()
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
