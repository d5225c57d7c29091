package chunk

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// maxPageEntries is far above what any writer puts in a page, and bounds what a
// damaged header can make the reader allocate.
const maxPageEntries = 1 << 25

// page is what is left to read of a data page.
type page struct {
	entries    int
	defs, reps []byte
	// The values are in indices if it is not nil, and otherwise in fixed or arrays.
	indices []uint32
	fixed   []byte
	arrays  byteArrays
}

// dictionary is a decoded dictionary page. Its fixed values are in their form in memory.
type dictionary struct {
	size    int
	fixed   []byte
	arrays  byteArrays
	longest int
	// short is the arrays again, if they all fit.
	short []shortArray
}

// roomFor bounds the size of these byte arrays, without a look at each if all are short.
func (d *dictionary) roomFor(indices []uint32) (size int) {
	const short = 32
	if d.longest <= short {
		return len(indices) * d.longest
	}
	for _, index := range indices {
		size += d.arrays.size(int(index))
	}
	return size
}

// pages decodes a chunk's pages in turn, into buffers that each page reuses.
type pages struct {
	column Column
	meta   *wire.Chunk
	// verified means that the chunk as a whole has passed a checksum.
	verified bool
	// data and unread are the bytes and the entries after the current page.
	data   []byte
	unread int64

	page       page
	dictionary dictionary
	buffers    struct{ raw, plain, defs, reps, places, dictionary, dictionaryStarts, short []byte }
}

func (p *pages) release() {
	b := &p.buffers
	recycle(&b.raw, &b.plain, &b.defs, &b.reps, &b.places, &b.dictionary, &b.dictionaryStarts, &b.short)
}

// advance makes sure that the current page has an entry left.
func (p *pages) advance() error {
	for p.page.entries == 0 {
		if len(p.data) == 0 {
			return errors.New("the column ends before its last row")
		}
		offset := p.meta.Start() + p.meta.CompressedBytes - int64(len(p.data))
		if err := p.readPage(); err != nil {
			return fmt.Errorf("page at offset %d: %w", offset, err)
		}
	}
	return nil
}

func (p *pages) readPage() error {
	var header wire.PageHeader
	used, err := wire.Unmarshal(p.data, &header)
	if err != nil {
		return err
	}
	size, rawSize := int(header.CompressedBytes), int(header.RawBytes)
	if size < 0 || size > len(p.data)-used || rawSize < 0 || int64(rawSize) > min(p.meta.RawBytes, maxDataBytes) {
		return errPageSize
	}
	body := p.data[used : used+size]
	p.data = p.data[used+size:]
	if !p.verified && header.CRC.Valid && crc32.ChecksumIEEE(body) != uint32(header.CRC.V) {
		return errors.New("its checksum does not match")
	}
	switch {
	case header.Type == format.DictionaryPage && header.Dictionary.Valid:
		return p.readDictionary(header.Dictionary.V, body, rawSize)
	case header.Type == format.DataPage && header.Data.Valid:
		return p.readV1(header.Data.V, body, rawSize)
	case header.Type == format.DataPageV2 && header.DataV2.Valid:
		return p.readV2(header.DataV2.V, body, rawSize)
	default:
		return fmt.Errorf("its type, %s, is not supported", header.Type)
	}
}

func (p *pages) readDictionary(header format.DictionaryPageHeader, body []byte, rawSize int) (err error) {
	size, width := int(header.NumValues), p.column.storedWidth()
	if size < 0 || size*width > rawSize || p.column.Physical == format.Boolean ||
		header.Encoding != format.Plain && header.Encoding != oldDictionary {
		return errors.New("the dictionary is malformed")
	}
	raw := resize(&p.buffers.raw, rawSize)
	if err := decompress(p.meta.Codec, raw, body); err != nil {
		return err
	}
	d := &p.dictionary
	*d = dictionary{size: size}
	if width > 0 {
		d.fixed = resize(&p.buffers.dictionary, size*p.column.Width())
		p.column.load(d.fixed, raw[:size*width])
		return nil
	}
	p.buffers.raw, p.buffers.dictionary = p.buffers.dictionary, p.buffers.raw
	if d.arrays, err = indexByteArrays(raw, size, &p.buffers.dictionaryStarts); err != nil {
		return err
	}
	for i := range size {
		d.longest = max(d.longest, d.arrays.size(i))
	}
	if last := len(shortArray{}) - 1; d.longest <= last {
		d.short = scratch[shortArray](&p.buffers.short, size)
		for i := range d.short {
			d.short[i][last] = byte(copy(d.short[i][:], raw[d.arrays.starts[i]:][:d.arrays.size(i)]))
		}
	}
	return nil
}

func (p *pages) readV1(header wire.DataPage, body []byte, rawSize int) error {
	values := resize(&p.buffers.raw, rawSize)
	err := decompress(p.meta.Codec, values, body)
	cutLevels := func(highest uint8, encoding format.Encoding) (levels []byte) {
		switch {
		case err != nil || highest == 0:
		case encoding != format.RLE:
			err = fmt.Errorf("encoding %s is not supported for levels", encoding)
		default:
			levels, values, err = cutSized(values)
		}
		return levels
	}
	reps := cutLevels(p.column.MaxRep, header.RepEncoding)
	defs := cutLevels(p.column.MaxDef, header.DefEncoding)
	if err != nil {
		return err
	}
	return p.decode(int(header.Entries), reps, defs, header.Encoding, values)
}

func (p *pages) readV2(header format.DataPageHeaderV2, body []byte, rawSize int) error {
	repsEnd := int(header.RepetitionLevelsByteLength)
	defsEnd := repsEnd + int(header.DefinitionLevelsByteLength)
	if repsEnd < 0 || defsEnd < repsEnd || defsEnd > min(len(body), rawSize) {
		return errPageSize
	}
	codec := p.meta.Codec
	if header.IsCompressed.Valid && !header.IsCompressed.V {
		codec = format.Uncompressed
	}
	raw := resize(&p.buffers.raw, rawSize)
	copy(raw, body[:defsEnd])
	if err := decompress(codec, raw[defsEnd:], body[defsEnd:]); err != nil {
		return err
	}
	return p.decode(int(header.NumValues), raw[:repsEnd], raw[repsEnd:defsEnd], header.Encoding, raw[defsEnd:])
}

// decode checks a page in full, so that copying out of it cannot fail.
func (p *pages) decode(entries int, reps, defs []byte, encoding format.Encoding, values []byte) error {
	if entries < 0 || int64(entries) > min(p.unread, maxPageEntries) {
		return errors.New("it has more values than its column")
	}
	p.unread -= int64(entries)
	p.page = page{entries: entries}
	if p.column.MaxRep > 0 {
		p.page.reps = resize(&p.buffers.reps, entries)
		if err := decodeLevels(p.page.reps, reps, p.column.MaxRep); err != nil {
			return err
		}
	}
	if p.column.MaxDef > 0 {
		p.page.defs = resize(&p.buffers.defs, entries)
		if err := decodeLevels(p.page.defs, defs, p.column.MaxDef); err != nil {
			return err
		}
	}
	return p.decodeValues(encoding, values, p.present(entries))
}

// present counts the values among the page's next entries.
func (p *pages) present(entries int) int {
	if p.column.MaxDef == 0 {
		return entries
	}
	return bytes.Count(p.page.defs[:entries], []byte{p.column.MaxDef})
}

func (p *pages) decodeValues(encoding format.Encoding, data []byte, n int) (err error) {
	if encoding == format.RLEDictionary || encoding == oldDictionary {
		p.page.indices = scratch[uint32](&p.buffers.places, n)
		return decodeIndices(p.page.indices, data, p.dictionary.size)
	}
	if encoding != format.Plain || p.column.Physical == format.Boolean {
		if err := transcode(&p.buffers.plain, p.column, encoding, data, n); err != nil {
			return err
		}
		data = p.buffers.plain
	}
	width := p.column.storedWidth()
	if width == 0 {
		p.page.arrays, err = indexByteArrays(data, n, &p.buffers.places)
		return err
	}
	if len(data) < n*width {
		return errShortPage
	}
	p.page.fixed = data
	return nil
}

const oldDictionary = format.PlainDictionary //nolint:staticcheck // Deprecated for writers, and still in Spark's files.
