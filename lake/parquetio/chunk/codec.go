package chunk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// Setting up zstd costs more than a small file does, so its state is pooled. It fails only for an invalid option.
var (
	zstdEncoders = sync.Pool{New: func() any {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(pageBytes), zstd.WithZeroFrames(true),
			zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
		return encoder
	}}
	zstdDecoders = sync.Pool{New: func() any {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		return decoder
	}}
)

// compressSnappy replaces the pooled buffer's content with src, compressed.
func compressSnappy(buffer *[]byte, src []byte) []byte {
	// Snappy's own encoder also looks no further back than this, which keeps both ends in the processor's cache.
	const windowBytes = 64 << 10
	pieces := len(src)/windowBytes + 1
	out := binary.AppendUvarint(resize(buffer, binary.MaxVarintLen32+pieces*s2.MaxEncodedLen(min(len(src), windowBytes)))[:0], uint64(len(src)))
	for piece := range slices.Chunk(src, windowBytes) {
		encoded := s2.EncodeSnappy(out[len(out):cap(out)], piece)
		_, header := binary.Uvarint(encoded)
		out = append(out, encoded[header:]...)
	}
	return out
}

// compressZstd replaces the pooled buffer's content with src as one zstd frame.
func compressZstd(buffer *[]byte, src []byte) []byte {
	encoder := zstdEncoders.Get().(*zstd.Encoder)
	defer zstdEncoders.Put(encoder)
	return encoder.EncodeAll(src, resize(buffer, encoder.MaxEncodedSize(len(src)))[:0])
}

var errPageSize = errors.New("a page does not have the size that its header gives")

// decompress fills dst exactly. It may overwrite dst's spare capacity.
func decompress(codec format.CompressionCodec, dst, src []byte) error {
	if len(dst) == 0 {
		return nil
	}
	n, err := expand(codec, dst, src)
	if err == nil && n != len(dst) {
		return errPageSize
	}
	return err
}

func expand(codec format.CompressionCodec, dst, src []byte) (int, error) {
	switch codec {
	case format.Uncompressed:
		copy(dst, src)
		return len(src), nil
	case format.Zstd:
		return expandZstd(dst, src)
	case format.Snappy:
		return len(dst), expandSnappy(dst, src, expandShort)
	case format.Gzip:
		r, err := gzip.NewReader(bytes.NewReader(src))
		if err != nil {
			return 0, err
		}
		return io.ReadFull(r, dst)
	case format.Brotli:
		return io.ReadFull(brotli.NewReader(bytes.NewReader(src)), dst)
	case format.Lz4:
		// Writers disagree on whether this codec has Hadoop's framing.
		if expandHadoopLZ4(dst, src) {
			return len(dst), nil
		}
		return lz4.UncompressBlock(src, dst)
	case format.Lz4Raw:
		return lz4.UncompressBlock(src, dst)
	default:
		return 0, fmt.Errorf("compression %s is not supported", codec)
	}
}

func expandZstd(dst, src []byte) (int, error) {
	decoder := zstdDecoders.Get().(*zstd.Decoder)
	defer zstdDecoders.Put(decoder)
	out, err := decoder.DecodeAll(src, dst[:0])
	if len(out) == len(dst) && &out[0] != &dst[0] {
		copy(dst, out)
	}
	return len(out), err
}

// expandHadoopLZ4 reads frames, each a raw size and then the sized blocks that add up to it.
func expandHadoopLZ4(dst, src []byte) bool {
	for frameLeft := 0; len(src) >= 4; {
		size := int(binary.BigEndian.Uint32(src))
		src = src[4:]
		if frameLeft == 0 {
			frameLeft = size
			continue
		}
		if size > len(src) {
			return false
		}
		n, err := lz4.UncompressBlock(src[:size], dst)
		if err != nil || n > frameLeft {
			return false
		}
		dst, src, frameLeft = dst[n:], src[size:], frameLeft-n
	}
	return len(dst) == 0 && len(src) == 0
}
