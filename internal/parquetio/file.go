package parquetio

import (
	"context"
	"io"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/schema"
)

// RowGroup is a run of a file's rows that can be read alone.
type RowGroup struct{ FirstRow, Rows int64 }

// File is an open Parquet file. It is safe for concurrent use.
type File struct {
	reader *pqarrow.FileReader
	groups []RowGroup
}

// Open reads a file's footer.
func Open(r io.ReaderAt, size int64) (*File, error) {
	raw, err := file.NewParquetReader(io.NewSectionReader(r, 0, size))
	if err != nil {
		return nil, errs.Corruptf("%w", err)
	}
	f := &File{}
	first := int64(0)
	for _, group := range raw.MetaData().RowGroups {
		f.groups = append(f.groups, RowGroup{first, group.NumRows})
		first += group.NumRows
	}
	f.reader, err = pqarrow.NewFileReader(raw, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	return f, err
}

// RowGroups lists the row groups in file order.
func (f *File) RowGroups() []RowGroup { return f.groups }

func (f *File) index(field schema.Field) int {
	root := f.reader.ParquetReader().MetaData().Schema.Root()
	for i := range root.NumFields() {
		if int(root.Field(i).FieldID()) == field.ID {
			return i
		}
	}
	return -1
}

// Stats bounds a column's values in a row group.
func (f *File) Stats(group int, field schema.Field) schema.Stats {
	if f.index(field) < 0 {
		return schema.ConstantStats(field.DefaultValue(), f.groups[group].Rows)
	}
	return schema.Stats{}
}

func (f *File) column(group int, field schema.Field) (arrow.Array, error) {
	rows, i := f.groups[group].Rows, f.index(field)
	if i < 0 {
		return schema.Repeat(field.Type, field.DefaultValue(), int(rows)), nil
	}
	leaves := map[int]bool{}
	for leaf := range f.reader.ParquetReader().MetaData().NumColumns() {
		leaves[leaf] = true
	}
	reader, err := f.reader.GetFieldReader(context.Background(), i, leaves, []int{group})
	if err != nil {
		return nil, err
	}
	chunks, err := reader.NextBatch(rows)
	if err != nil {
		return nil, errs.Corruptf("%w", err)
	}
	values := chunks.Chunk(0)
	if kind := field.Type.Kind; kind == schema.Long || kind == schema.Double {
		return compute.CastToType(context.Background(), values, field.Type.Arrow())
	}
	return array.MakeFromData(retype(values.Data(), field.Type.Arrow())), nil
}

// Read emits a row group's rows in order, except the file positions in skip,
// which may be nil. emit owns each batch and releases it.
func (f *File) Read(group int, fields []schema.Field, skip *roaring.Bitmap, emit func(arrow.RecordBatch) error) error {
	g := f.groups[group]
	var runs [][2]int64
	kept := int64(0)
	for row := range g.Rows {
		if skip != nil && skip.Contains(uint32(g.FirstRow+row)) {
			continue
		}
		if len(runs) == 0 || runs[len(runs)-1][1] != row {
			runs = append(runs, [2]int64{row, row})
		}
		runs[len(runs)-1][1]++
		kept++
	}
	if kept == 0 {
		return nil
	}
	columns := make([]arrow.Array, len(fields))
	for i, field := range fields {
		values, err := f.column(group, field)
		if err != nil {
			return err
		}
		parts := make([]arrow.Array, len(runs))
		for j, run := range runs {
			parts[j] = array.NewSlice(values, run[0], run[1])
		}
		if columns[i], err = array.Concatenate(parts, memory.DefaultAllocator); err != nil {
			return err
		}
	}
	return emit(array.NewRecordBatch(schema.ArrowSchema(fields), columns, kept))
}
