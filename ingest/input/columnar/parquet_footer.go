package columnar

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	parquetformat "github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// A parquetFooter is the part of a file's metadata that reading its rows needs.
type parquetFooter struct {
	Version    int32                                     `thrift:"1,required"`
	Schema     thrift.Slice[parquetformat.SchemaElement] `thrift:"2,required"`
	Rows       int64                                     `thrift:"3,required"`
	RowGroups  thrift.Slice[wire.RowGroup]               `thrift:"4,required"`
	Properties thrift.Slice[wire.Property]               `thrift:"5,optional"`
	CreatedBy  string                                    `thrift:"6,optional"`
}

// readFooter returns a file's metadata in the terms that the Arrow library reads rightly, and the
// leaf columns that hold INT96 timestamps. Those become plain bytes, since the library stops at the year 2262.
// A logical type that is newer than the decoder is lost on the way, which leaves its physical type.
func readFooter(r io.ReaderAt, size int64) (_ *metadata.FileMetaData, int96 map[int]bool, err error) {
	var tail [8]byte
	if _, err := r.ReadAt(tail[:], size-int64(len(tail))); err != nil {
		return nil, nil, err
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	if string(tail[4:]) != "PAR1" || length > min(size-int64(len(tail)), MaxBufferBytes) {
		return nil, nil, errors.New("it does not end in a footer")
	}
	encoded := make([]byte, length)
	if _, err := r.ReadAt(encoded, size-int64(len(tail))-length); err != nil {
		return nil, nil, err
	}
	var footer parquetFooter
	if _, err := wire.Unmarshal(encoded, &footer); err != nil {
		return nil, nil, err
	}
	footer.Schema = withThreeLevelLists(footer.Schema)
	int96 = footer.int96AsBytes()
	if encoded, err = wire.Marshal(&footer); err != nil {
		return nil, nil, err
	}
	parsed, err := metadata.NewFileMetaData(encoded, nil)
	if err == nil {
		parsed.SetSourceFileSize(size)
	}
	return parsed, int96, err
}

func (f *parquetFooter) int96AsBytes() map[int]bool {
	leaves, leaf := map[int]bool{}, 0
	for i := 1; i < len(f.Schema); i++ {
		e := &f.Schema[i]
		if e.NumChildren.V > 0 || !e.Type.Valid {
			continue
		} else if e.Type.V == parquetformat.Int96 {
			e.Type, e.TypeLength, leaves[leaf] = thrift.New(parquetformat.FixedLenByteArray), thrift.New(int32(int96Bytes)), true
		}
		leaf++
	}
	for _, group := range f.RowGroups {
		for leaf := range group.Columns {
			if leaves[leaf] {
				group.Columns[leaf].Chunk.Physical = parquetformat.FixedLenByteArray
			}
		}
	}
	return leaves
}

func isParquetList(e parquetformat.SchemaElement) bool {
	_, isList := e.LogicalType.Value.(*parquetformat.ListType)
	return isList || e.ConvertedType == thrift.New(deprecated.List)
}

// withThreeLevelLists respells the old form of a list whose repeated group is the element itself, if
// that group's only field is repeated too: a list of lists, or of maps. A required level changes no stored value.
func withThreeLevelLists(elements []parquetformat.SchemaElement) (respelled []parquetformat.SchemaElement) {
	repeated := thrift.New(parquetformat.Repeated)
	for i, e := range elements {
		if i > 0 && i+1 < len(elements) && isParquetList(elements[i-1]) && elements[i-1].NumChildren.V == 1 &&
			e.RepetitionType == repeated && e.NumChildren.V == 1 && elements[i+1].RepetitionType == repeated {
			respelled = append(respelled, parquetformat.SchemaElement{Name: "list", RepetitionType: repeated, NumChildren: e.NumChildren})
			e.Name, e.RepetitionType = "element", thrift.New(parquetformat.Required)
		}
		respelled = append(respelled, e)
	}
	return respelled
}
