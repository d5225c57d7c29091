package chunk

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// A page has pageRows rows, halved until they fit pageBytes. So the pages of
// different columns end together, and a reader's batch is a page of each.
const (
	pageRows  = 1 << 14
	pageBytes = 1 << 20
)

// PageBytes estimates the memory of a decoder, for a chunk that Encode made.
func PageBytes(c *wire.Chunk) int64 {
	const placeBytes = 5
	rows := min(c.Entries, pageRows)
	if c.DictionaryOffset > 0 {
		return min(c.RawBytes, maxDictionaryBytes) + rows*placeBytes
	}
	return min(c.RawBytes*rows/max(c.Entries, 1), pageBytes) + rows*placeBytes
}

// Encoded is a chunk ready to be written.
type Encoded struct {
	// Data is a pooled buffer, which the caller recycles.
	Data []byte
	// Meta lacks the column's path, and its offsets count from the start of Data.
	Meta  wire.Chunk
	Stats schema.Stats
}

// encoder writes v1 pages that are all PLAIN or all dictionary indices: the
// subset of Parquet that every engine's fastest reader takes.
type encoder struct {
	Encoded
	column Column
	// values are in their stored form.
	values   Values
	encoding format.Encoding
	indexer  indexer
	buffers  struct{ stored, raw, runs, compressed []byte }
}

// cursor is the start of a row.
type cursor struct{ entry, value int }

// Encode turns the rows in v into a chunk. The codec is Snappy or zstd.
func Encode(c Column, v *Values, rows int, codec format.CompressionCodec) (Encoded, error) {
	e := encoder{column: c, values: *v, encoding: format.Plain}
	defer func() {
		e.indexer.release()
		recycle(&e.buffers.stored, &e.buffers.raw, &e.buffers.runs, &e.buffers.compressed)
	}()
	err := e.encode(rows, codec)
	return e.Encoded, err
}

func (e *encoder) encode(rows int, codec format.CompressionCodec) error {
	c, v := e.column, &e.values
	entries := int64(max(v.Count, len(v.Defs)))
	e.Meta = wire.Chunk{Physical: c.Physical, Codec: codec, Entries: entries,
		Encodings: []format.Encoding{format.Plain, format.RLE}}
	e.Stats = schema.Stats{Values: entries, Nulls: entries - int64(v.Count), Counted: true,
		NaNs: c.countNaNs(v), NaNsCounted: true}
	if c.Type.Kind == schema.Decimal && v.Count > 0 {
		if err := e.storeDecimals(); err != nil {
			return err
		}
	}
	distinct := v
	// Java writers never give fixed-length values a dictionary in v1 files, and
	// their vectorized readers have mishandled them.
	if c.Physical != format.Boolean && c.Physical != format.FixedLenByteArray && e.indexer.build(v, c.storedWidth()) {
		distinct = &e.indexer.distinct
		if err := e.writeDictionary(); err != nil {
			return err
		}
	}
	if e.Stats.Min == nil {
		e.Stats.Min, e.Stats.Max = c.bounds(distinct)
	}
	e.Meta.Statistics = c.describe(&e.Stats)
	e.Meta.DataOffset = int64(len(e.Data))
	e.Meta.PageCounts = append(e.Meta.PageCounts, format.PageEncodingStats{PageType: format.DataPage, Encoding: e.encoding})
	var err error
	for at := (cursor{}); rows > 0 && err == nil; rows -= pageRows {
		at, err = e.writePages(at, min(rows, pageRows))
	}
	e.Meta.CompressedBytes = int64(len(e.Data))
	return err
}

// storeDecimals finds the bounds first, which show whether narrowing would lose digits.
func (e *encoder) storeDecimals() error {
	c, v := e.column, &e.values
	lowest, highest := decimalBounds(view[decimal128.Num](v.data))
	limit := decimal128.GetScaleMultiplier(c.Type.Precision)
	for _, bound := range []decimal128.Num{lowest, highest} {
		if !bound.Less(limit) || !limit.Negate().Less(bound) {
			return errs.Invalidf("%s does not fit %s", bound.ToString(int32(c.Type.Scale)), c.Type)
		}
	}
	e.Stats.Min, e.Stats.Max = lowest, highest
	c.store(resize(&e.buffers.stored, v.Count*c.storedWidth()), v.data)
	v.data = e.buffers.stored
	return nil
}

func (e *encoder) writeDictionary() error {
	distinct := &e.indexer.distinct
	e.encoding = format.RLEDictionary
	e.Meta.Encodings = append(e.Meta.Encodings, e.encoding)
	e.Meta.PageCounts = append(e.Meta.PageCounts,
		format.PageEncodingStats{PageType: format.DictionaryPage, Encoding: format.Plain, Count: 1})
	e.appendPlain(distinct, 0, distinct.Count)
	return e.flushPage(wire.PageHeader{Type: format.DictionaryPage,
		Dictionary: thrift.New(format.DictionaryPageHeader{NumValues: int32(distinct.Count), Encoding: format.Plain})})
}

// skip returns the start of the row that is this many rows after from.
func (e *encoder) skip(from cursor, rows int) cursor {
	v, end := &e.values, from.entry+rows
	if e.column.MaxRep > 0 {
		for end = from.entry; end < len(v.Reps) && (rows > 0 || v.Reps[end] != 0); end++ {
			rows -= one(v.Reps[end] == 0)
		}
	}
	if e.column.MaxDef == 0 {
		return cursor{end, end}
	}
	return cursor{end, from.value + bytes.Count(v.Defs[from.entry:end], []byte{e.column.MaxDef})}
}

// pageSize estimates the memory that a reader needs for a page.
func (e *encoder) pageSize(from, to cursor) int {
	values, width := to.value-from.value, e.column.storedWidth()
	size := values * width
	if width == 0 && values > 0 {
		size = values * offsetWidth
		if offsets := view[int32](e.values.offsets); e.encoding == format.Plain {
			size += int(offsets[to.value] - offsets[from.value])
		}
	}
	return max(size, to.entry-from.entry)
}

func (e *encoder) writePages(from cursor, rows int) (cursor, error) {
	to := e.skip(from, rows)
	if rows == 1 || e.pageSize(from, to) <= pageBytes {
		return to, e.writePage(from, to)
	}
	middle, err := e.writePages(from, rows/2)
	if err != nil {
		return to, err
	}
	return e.writePages(middle, rows-rows/2)
}

func (e *encoder) writePage(from, to cursor) error {
	if to.entry-from.entry > maxPageEntries {
		return errs.Invalidf("a row holds more than %d values", maxPageEntries)
	}
	if err := e.appendLevels(e.values.Reps, from, to, e.column.MaxRep); err != nil {
		return err
	}
	if err := e.appendLevels(e.values.Defs, from, to, e.column.MaxDef); err != nil {
		return err
	}
	if e.encoding == format.Plain {
		e.appendPlain(&e.values, from.value, to.value)
	} else if err := e.appendIndices(e.indexer.indices[from.value:to.value]); err != nil {
		return err
	}
	e.Meta.PageCounts[len(e.Meta.PageCounts)-1].Count++
	return e.flushPage(wire.PageHeader{Type: format.DataPage, Data: thrift.New(wire.DataPage{
		Entries: int32(to.entry - from.entry), Encoding: e.encoding, DefEncoding: format.RLE, RepEncoding: format.RLE})})
}

func (e *encoder) appendLevels(levels []byte, from, to cursor, highest uint8) error {
	if highest == 0 {
		return nil
	}
	levels = levels[from.entry:to.entry]
	encoding := rle.Encoding{BitWidth: bits.Len8(highest)}
	runs, err := encoding.EncodeLevels(resize(&e.buffers.runs, 2*len(levels))[:0], levels)
	binary.LittleEndian.PutUint32(extend(&e.buffers.raw, 4), uint32(len(runs)))
	copy(extend(&e.buffers.raw, len(runs)), runs)
	return err
}

func (e *encoder) appendIndices(indices []int32) error {
	encoding := rle.Encoding{BitWidth: max(1, bits.Len(uint(e.indexer.distinct.Count-1)))}
	runs, err := encoding.EncodeInt32(resize(&e.buffers.runs, 4*len(indices))[:0], indices)
	extend(&e.buffers.raw, 1)[0] = byte(encoding.BitWidth)
	copy(extend(&e.buffers.raw, len(runs)), runs)
	return err
}

func (e *encoder) appendPlain(v *Values, lo, hi int) {
	raw := &e.buffers.raw
	switch width := e.column.storedWidth(); {
	case lo == hi:
	case e.column.Physical == format.Boolean:
		packed := Bitmap(v.data[lo:hi], 1)
		copy(extend(raw, len(packed)), packed)
		bufpool.Put(packed)
	case width > 0:
		copy(extend(raw, (hi-lo)*width), v.data[lo*width:])
	default:
		appendByteArrays(raw, v.data, view[int32](v.offsets)[lo:hi+1])
	}
}

func appendByteArrays(raw *[]byte, data []byte, offsets []int32) {
	n, start := len(offsets)-1, offsets[0]
	dst := extend(raw, n*offsetWidth+int(offsets[n]-start))
	for _, end := range offsets[1:] {
		binary.LittleEndian.PutUint32(dst, uint32(end-start))
		dst = dst[offsetWidth+copy(dst[offsetWidth:], data[start:end]):]
		start = end
	}
}

// flushPage compresses the raw buffer into the chunk, and empties it.
func (e *encoder) flushPage(header wire.PageHeader) error {
	raw := e.buffers.raw
	e.buffers.raw = raw[:0]
	if len(raw) > maxDataBytes {
		return errs.Invalidf("a row holds more than 1 GB")
	}
	compress := compressZstd
	if e.Meta.Codec == format.Snappy {
		compress = compressSnappy
	}
	body := compress(&e.buffers.compressed, raw)
	header.RawBytes, header.CompressedBytes = int32(len(raw)), int32(len(body))
	header.CRC = thrift.New(int32(crc32.ChecksumIEEE(body)))
	head, err := wire.Marshal(&header)
	copy(extend(&e.Data, len(head)), head)
	copy(extend(&e.Data, len(body)), body)
	e.Meta.RawBytes += int64(len(head) + len(raw))
	return err
}
