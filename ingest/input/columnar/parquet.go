package columnar

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	parquetfile "github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	parquetschema "github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/tarn-db/tarn/internal/rpc/safeipc"
)

// parquetBatches reads a page at a time from each column of one row group.
type parquetBatches struct {
	File
	ctx    context.Context
	size   int64
	reader *pqarrow.FileReader
	fields *arrow.Schema
	// int96 has the leaf columns of that type.
	int96   map[int]bool
	readers []*pqarrow.ColumnReader
	// group is the next row group, and left counts the rows before it not yet read.
	group          int
	left, doneRows int64
}

// OpenParquet reads the size bytes of f through raw. It also reports whether pandas wrote the file.
func OpenParquet(ctx context.Context, f File, raw parquet.ReaderAtSeeker, size int64) (_ Reader, fromPandas bool, _ error) {
	allocator := &safeipc.Allocator{Limit: MaxBufferBytes}
	properties := parquet.NewReaderProperties(allocator)
	properties.BufferedStreamEnabled, properties.BufferSize = true, readBytes
	footer, int96, err := readFooter(raw, size)
	if err != nil {
		return nil, false, fmt.Errorf("the Parquet file is damaged or cut short: %w", err)
	}
	opened, err := parquetfile.NewParquetReader(raw, parquetfile.WithReadProps(properties), parquetfile.WithMetadata(footer))
	if err != nil {
		return nil, false, err
	}
	if stored := opened.MetaData().KeyValueMetadata().FindValue("ARROW:schema"); stored != nil {
		if err := safeipc.CheckStoredSchema(*stored); err != nil {
			return nil, false, fmt.Errorf("the Arrow schema in the Parquet file is damaged: %w", err)
		}
	}
	b := &parquetBatches{File: f, ctx: ctx, size: size, int96: int96}
	if b.reader, err = pqarrow.NewFileReader(opened, pqarrow.ArrowReadProperties{}, allocator); err != nil {
		return nil, false, err
	}
	declared, err := b.reader.Schema()
	if err != nil {
		return nil, false, err
	}
	fields := declared.Fields()
	for i, field := range b.reader.Manifest.Fields {
		if b.hasInt96(field) {
			empty, err := b.withTimestamps(array.NewBuilder(allocator, fields[i].Type).NewArray(), field)
			if err != nil {
				return nil, false, err
			}
			fields[i].Type = empty.DataType()
		}
		// The library presents these as plain bytes.
		for _, leaf := range appendLeaves(nil, field) {
			switch opened.MetaData().Schema.Column(leaf).LogicalType().(type) {
			case parquetschema.IntervalLogicalType:
				fields[i].Type = arrow.FixedWidthTypes.MonthDayNanoInterval
			case parquetschema.JSONLogicalType, parquetschema.EnumLogicalType:
				if field.IsLeaf() {
					fields[i].Type = arrow.BinaryTypes.String
				}
			}
		}
	}
	b.fields = arrow.NewSchema(fields, nil)
	return flatten(b, raw), footer.KeyValueMetadata().FindValue("pandas") != nil, nil
}

func (b *parquetBatches) Schema() *arrow.Schema { return b.fields }

func (b *parquetBatches) DoneBytes() int64 {
	return int64(float64(b.size) * float64(b.doneRows) / float64(max(b.reader.ParquetReader().NumRows(), 1)))
}

func (b *parquetBatches) Next(columns []int, limit int) (arrow.RecordBatch, error) {
	for b.left <= 0 {
		if err := b.nextGroup(columns); err != nil {
			return nil, err
		}
	}
	count := min(int64(limit), b.left)
	arrays := make([]arrow.Array, len(columns))
	for i, r := range b.readers {
		var err error
		field := b.reader.Manifest.Fields[columns[i]]
		if arrays[i], err = readColumn(r, count); err == nil && b.hasInt96(field) {
			arrays[i], err = b.withTimestamps(arrays[i], field)
		}
		if err != nil {
			return nil, fmt.Errorf("column %q, in rows %d to %d: %w", b.fields.Field(columns[i]).Name, b.doneRows+1, b.doneRows+count, err)
		}
		defer arrays[i].Release()
	}
	b.left, b.doneRows = b.left-count, b.doneRows+count
	return batchOf(arrays, count), nil
}

func readColumn(r *pqarrow.ColumnReader, count int64) (_ arrow.Array, err error) {
	defer safeipc.CatchDamage(&err)
	chunks, err := r.NextBatch(count)
	if err != nil {
		return nil, err
	}
	defer chunks.Release()
	if int64(chunks.Len()) != count {
		return nil, errors.New("the file is damaged: values are missing")
	}
	if len(chunks.Chunks()) > 1 {
		return array.Concatenate(chunks.Chunks(), &safeipc.Allocator{Limit: MaxBufferBytes})
	}
	chunks.Chunk(0).Retain()
	return chunks.Chunk(0), nil
}

func (b *parquetBatches) nextGroup(columns []int) error {
	b.releaseReaders()
	metadata := b.reader.ParquetReader().MetaData()
	if b.group == b.reader.ParquetReader().NumRowGroups() {
		return io.EOF
	}
	b.left = metadata.RowGroup(b.group).NumRows()
	b.group++
	if b.left <= 0 || len(columns) == 0 {
		return nil
	}
	var leaves []int
	for _, i := range columns {
		leaves = appendLeaves(leaves, b.reader.Manifest.Fields[i])
	}
	var err error
	b.readers, _, err = b.reader.GetFieldReaders(b.ctx, leaves, []int{b.group - 1})
	return err
}

func appendLeaves(leaves []int, f pqarrow.SchemaField) []int {
	if len(f.Children) == 0 {
		return append(leaves, f.ColIndex)
	}
	for _, child := range f.Children {
		leaves = appendLeaves(leaves, child)
	}
	return leaves
}

func (b *parquetBatches) releaseReaders() {
	for _, r := range b.readers {
		r.Release()
	}
	b.readers = nil
}

func (b *parquetBatches) Close() error {
	b.releaseReaders()
	return b.File.Close()
}
