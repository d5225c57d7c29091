// Package wire holds the parts of Parquet's Thrift metadata that Tarn uses.
//
// parquet-go's own structs cannot tell an absent null count or checksum from a
// zero one, and write a null count of zero into every page header. These can,
// and go through the same codec.
package wire

import (
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// Footer is Parquet's FileMetaData.
type Footer struct {
	Version      int32                              `thrift:"1,required"`
	Schema       thrift.Slice[format.SchemaElement] `thrift:"2,required"`
	Rows         int64                              `thrift:"3,required"`
	RowGroups    thrift.Slice[RowGroup]             `thrift:"4,required"`
	CreatedBy    string                             `thrift:"6,optional"`
	ColumnOrders thrift.Slice[ColumnOrder]          `thrift:"7,optional"`
}

// ColumnOrder says how a column's bounds were compared.
type ColumnOrder struct {
	ByType thrift.Null[struct{}] `thrift:"1,optional"`
}

// RowGroup has one chunk for each leaf of the schema.
type RowGroup struct {
	Columns         thrift.Slice[ColumnChunk] `thrift:"1,required"`
	RawBytes        int64                     `thrift:"2,required"`
	Rows            int64                     `thrift:"3,required"`
	Offset          int64                     `thrift:"5,optional"`
	CompressedBytes int64                     `thrift:"6,optional"`
}

// ColumnChunk wraps a Chunk. Its offset is obsolete, and is written as zero.
type ColumnChunk struct {
	Offset int64 `thrift:"2,required"`
	Chunk  Chunk `thrift:"3,optional"`
}

// Chunk is Parquet's ColumnMetaData.
type Chunk struct {
	Physical         format.Type                            `thrift:"1,required"`
	Encodings        thrift.Slice[format.Encoding]          `thrift:"2,required"`
	Path             thrift.Slice[string]                   `thrift:"3,required"`
	Codec            format.CompressionCodec                `thrift:"4,required"`
	Entries          int64                                  `thrift:"5,required"`
	RawBytes         int64                                  `thrift:"6,required"`
	CompressedBytes  int64                                  `thrift:"7,required"`
	Properties       thrift.Slice[Property]                 `thrift:"8,optional"`
	DataOffset       int64                                  `thrift:"9,required"`
	DictionaryOffset int64                                  `thrift:"11,optional"`
	Statistics       Statistics                             `thrift:"12,optional"`
	PageCounts       thrift.Slice[format.PageEncodingStats] `thrift:"13,optional"`
}

// Start returns the file offset of the chunk's first page. Some writers give a
// chunk without a dictionary, or without data pages, an offset of zero for them.
func (c *Chunk) Start() int64 {
	if c.DictionaryOffset > 0 && (c.DataOffset == 0 || c.DictionaryOffset < c.DataOffset) {
		return c.DictionaryOffset
	}
	return c.DataOffset
}

// Property is Parquet's KeyValue.
type Property struct {
	Key   string `thrift:"1,required"`
	Value string `thrift:"2,optional"`
}

// Statistics describes a chunk's values. A nil bound is absent.
type Statistics struct {
	Nulls    thrift.Null[int64] `thrift:"3,optional"`
	Max      []byte             `thrift:"5,optional"`
	Min      []byte             `thrift:"6,optional"`
	MaxExact thrift.Null[bool]  `thrift:"7,optional"`
	MinExact thrift.Null[bool]  `thrift:"8,optional"`
}

// PageHeader precedes each page. CRC covers the page as stored, without the header.
type PageHeader struct {
	Type            format.PageType                          `thrift:"1,required"`
	RawBytes        int32                                    `thrift:"2,required"`
	CompressedBytes int32                                    `thrift:"3,required"`
	CRC             thrift.Null[int32]                       `thrift:"4,optional"`
	Data            thrift.Null[DataPage]                    `thrift:"5,optional"`
	Dictionary      thrift.Null[format.DictionaryPageHeader] `thrift:"7,optional"`
	DataV2          thrift.Null[format.DataPageHeaderV2]     `thrift:"8,optional"`
}

// DataPage describes a page whose levels are compressed with its values.
type DataPage struct {
	Entries     int32           `thrift:"1,required"`
	Encoding    format.Encoding `thrift:"2,required"`
	DefEncoding format.Encoding `thrift:"3,required"`
	RepEncoding format.Encoding `thrift:"4,required"`
}

var protocol thrift.CompactProtocol

// Marshal encodes a struct of this package.
func Marshal(v any) ([]byte, error) { return thrift.Marshal(&protocol, v) }

// Unmarshal decodes the struct at the start of data, and returns its size.
// Strings and bytes in v share data's memory.
func Unmarshal(data []byte, v any) (int, error) {
	r := boundedReader{protocol.NewReaderFromBytes(data).(skippingReader), len(data)}
	err := thrift.NewDecoder(r).Decode(v)
	return r.BytesRead(), err
}

// skippingReader keeps the method by which the codec passes over unknown fields.
type skippingReader interface {
	thrift.Reader
	Discard(n int) (int, error)
}

// boundedReader refuses a list longer than its input before the codec allocates it.
type boundedReader struct {
	skippingReader
	size int
}

func (r boundedReader) ReadList() (thrift.List, error) {
	list, err := r.skippingReader.ReadList()
	if err == nil && int(list.Size) > r.size-r.BytesRead() {
		err = io.ErrUnexpectedEOF
	}
	return list, err
}
