package chunk

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/parquet-go/bitpack"
	"github.com/parquet-go/parquet-go/format"
)

var errDelta = errors.New("a delta-encoded page is malformed")

// transcode rewrites n values into the pooled buffer as PLAIN, with a byte to
// each boolean, so that only PLAIN and dictionaries need a fast path.
// data has slack.
func transcode(buffer *[]byte, c Column, encoding format.Encoding, data []byte, n int) error {
	*buffer = (*buffer)[:0]
	width := c.storedWidth()
	switch {
	case n == 0:
		return nil
	case n*width > maxDataBytes:
		return errPageSize
	case c.Physical == format.Boolean && encoding == format.Plain:
		if len(data) < (n+7)/8 {
			return errShortPage
		}
		unpackBits(extend(buffer, n), data)
		return nil
	case c.Physical == format.Boolean && encoding == format.RLE:
		runs, _, err := cutSized(data)
		if err != nil {
			return err
		}
		return decodeLevels(extend(buffer, n), runs, 1)
	case width > 0 && encoding == format.ByteStreamSplit:
		if len(data) != n*width {
			return errPageSize
		}
		joinStreams(extend(buffer, len(data)), data, width)
		return nil
	case c.Physical == format.Int64 && encoding == format.DeltaBinaryPacked:
		_, err := decodeDeltas(scratch[int64](buffer, n), data)
		return err
	case c.Physical == format.Int32 && encoding == format.DeltaBinaryPacked:
		_, err := decodeDeltas(scratch[int32](buffer, n), data)
		return err
	case c.Physical == format.ByteArray && encoding == format.DeltaLengthByteArray,
		c.Physical >= format.ByteArray && encoding == format.DeltaByteArray:
		return decodeDeltaByteArrays(buffer, data, n, width, encoding == format.DeltaByteArray)
	default:
		return fmt.Errorf("encoding %s is not supported for %s", encoding, c.Physical)
	}
}

// cutSized cuts off bytes that are preceded by their length.
func cutSized(data []byte) (sized, rest []byte, err error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, errShortPage
	}
	end := 4 + binary.LittleEndian.Uint32(data)
	return data[4:end], data[end:], nil
}

func joinStreams(dst, streams []byte, width int) {
	n := len(streams) / width
	for stream := range width {
		for i, b := range streams[stream*n:][:n] {
			dst[i*width+stream] = b
		}
	}
}

// varints reads numbers from data. After a malformed one, data is nil.
type varints struct{ data []byte }

func (v *varints) unsigned() uint64 {
	value, used := binary.Uvarint(v.data)
	if used <= 0 {
		v.data = nil
		return 0
	}
	v.data = v.data[used:]
	return value
}

func (v *varints) signed() int64 {
	zigzag := v.unsigned()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// decodeDeltas fills dst, which is not empty, from DELTA_BINARY_PACKED data and
// returns what follows. The library's decoder would allocate whatever count the
// data claims, and does not check bit widths.
func decodeDeltas[T int32 | int64](dst []T, data []byte) ([]byte, error) {
	in := varints{data}
	blockSize, miniblocks, count, last := in.unsigned(), in.unsigned(), in.unsigned(), T(in.signed())
	if in.data == nil || count != uint64(len(dst)) || miniblocks == 0 || blockSize > maxPageEntries ||
		miniblocks > blockSize || blockSize%(8*miniblocks) != 0 {
		return nil, errDelta
	}
	miniblockSize, maxWidth := int(blockSize/miniblocks), 8*binary.Size(last)
	for dst[0], dst = last, dst[1:]; len(dst) > 0; {
		minDelta := T(in.signed())
		if len(in.data) < int(miniblocks) {
			return nil, errDelta
		}
		widths := in.data[:miniblocks]
		in.data = in.data[miniblocks:]
		for ; len(widths) > 0 && len(dst) > 0; widths = widths[1:] {
			width, values := int(widths[0]), dst[:min(miniblockSize, len(dst))]
			if width > maxWidth || len(in.data) < (len(values)*width+7)/8 {
				return nil, errDelta
			}
			clear(values)
			if width > 0 {
				bitpack.Unpack(values, in.data, uint(width))
			}
			for i, delta := range values {
				last += minDelta + delta
				values[i] = last
			}
			dst, in.data = dst[len(values):], in.data[min(miniblockSize*width/8, len(in.data)):]
		}
	}
	return in.data, nil
}

// decodeDeltaByteArrays appends values of this width, or of any size if it is
// zero. If prefixed, each starts with part of the one before.
func decodeDeltaByteArrays(buffer *[]byte, data []byte, n, width int, prefixed bool) (err error) {
	prefixes, suffixes := make([]int32, n), make([]int32, n)
	if prefixed {
		if data, err = decodeDeltas(prefixes, data); err != nil {
			return err
		}
	}
	if data, err = decodeDeltas(suffixes, data); err != nil {
		return err
	}
	previous := 0
	for i := range n {
		prefix, suffix := int(prefixes[i]), int(suffixes[i])
		size := prefix + suffix
		if prefix < 0 || prefix > previous || suffix < 0 || suffix > len(data) ||
			width > 0 && size != width || len(*buffer)+size > maxDataBytes {
			return errDelta
		}
		previousStart := len(*buffer) - previous
		if width == 0 {
			binary.LittleEndian.PutUint32(extend(buffer, offsetWidth), uint32(size))
		}
		value := extend(buffer, size)
		copy(value[:prefix], (*buffer)[previousStart:])
		copy(value[prefix:], data)
		data, previous = data[suffix:], size
	}
	return nil
}
