// Package parquetio writes and reads the lake's Parquet files.
package parquetio

import (
	"cmp"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/tarn-db/tarn/internal/schema"
)

// WriterOptions shapes a file.
type WriterOptions struct {
	// RowGroupRows is the most rows in a row group. Zero means 128K.
	RowGroupRows int
}

// Summary describes a finished file.
type Summary struct {
	Rows, Bytes int64
	// Stats covers the top-level columns that are not nested, by field id.
	Stats           map[int]schema.Stats
	RowGroupOffsets []int64
}

// Writer writes one Parquet file.
type Writer struct {
	file    *pqarrow.FileWriter
	fields  []schema.Field
	tagged  *arrow.Schema
	summary Summary
}

type counter struct {
	io.Writer
	bytes *int64
}

func (c counter) Write(p []byte) (int, error) {
	*c.bytes += int64(len(p))
	return c.Writer.Write(p)
}

func withIDs(fields []schema.Field) []arrow.Field {
	tagged := make([]arrow.Field, len(fields))
	for i, f := range fields {
		t, parts := f.Type.Arrow(), withIDs(f.Type.Fields)
		switch f.Type.Kind {
		case schema.List:
			t = arrow.ListOfField(parts[0])
		case schema.Map:
			t = arrow.MapOfFields(parts[0], parts[1])
		case schema.Struct:
			t = arrow.StructOf(parts...)
		}
		id := arrow.NewMetadata([]string{"PARQUET:field_id"}, []string{strconv.Itoa(f.ID)})
		tagged[i] = arrow.Field{Name: f.Name, Type: t, Nullable: !f.Required, Metadata: id}
	}
	return tagged
}

// retype returns the same values under a type of the same layout.
func retype(data arrow.ArrayData, t arrow.DataType) arrow.ArrayData {
	var children []arrow.ArrayData
	for i, child := range data.Children() {
		children = append(children, retype(child, t.(arrow.NestedType).Fields()[i].Type))
	}
	return array.NewData(t, data.Len(), data.Buffers(), children, data.NullN(), data.Offset())
}

// NewWriter starts a file of these columns. It never closes w.
func NewWriter(w io.Writer, fields []schema.Field, opt WriterOptions) (*Writer, error) {
	writer := &Writer{fields: fields, tagged: arrow.NewSchema(withIDs(fields), nil)}
	writer.summary.Stats = map[int]schema.Stats{}
	properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithDictionaryDefault(false), parquet.WithStoreDecimalAsInteger(true),
		parquet.WithMaxRowGroupLength(int64(cmp.Or(opt.RowGroupRows, 128<<10))))
	var err error
	writer.file, err = pqarrow.NewFileWriter(writer.tagged, counter{w, &writer.summary.Bytes}, properties, pqarrow.DefaultWriterProps())
	return writer, err
}

// Write appends a batch of schema.ArrowSchema(fields).
func (w *Writer) Write(batch arrow.RecordBatch) error {
	columns := make([]arrow.Array, len(w.fields))
	for i, f := range w.fields {
		columns[i] = array.MakeFromData(retype(batch.Column(i).Data(), w.tagged.Field(i).Type))
		if !f.Type.Nested() {
			w.summary.Stats[f.ID] = observe(w.summary.Stats[f.ID], columns[i])
		}
	}
	w.summary.Rows += batch.NumRows()
	return w.file.WriteBuffered(array.NewRecordBatch(w.tagged, columns, batch.NumRows()))
}

func observe(s schema.Stats, values arrow.Array) schema.Stats {
	s.Counted, s.NaNsCounted = true, true
	s.Values += int64(values.Len())
	for i := range values.Len() {
		v := schema.ValueAt(values, i)
		if f, ok := v.(float64); ok && math.IsNaN(f) {
			s.NaNs++
			continue
		}
		if v == nil {
			s.Nulls++
			continue
		}
		if text, ok := v.(string); ok {
			v = strings.Clone(text)
		}
		if s.Min == nil || schema.Compare(v, s.Min) < 0 {
			s.Min = v
		}
		if s.Max == nil || schema.Compare(v, s.Max) > 0 {
			s.Max = v
		}
	}
	return s
}

// Close finishes the file.
func (w *Writer) Close() (Summary, error) {
	if err := w.file.Close(); err != nil {
		return Summary{}, err
	}
	meta, err := w.file.FileMetadata()
	if err != nil {
		return Summary{}, err
	}
	for _, group := range meta.RowGroups {
		w.summary.RowGroupOffsets = append(w.summary.RowGroupOffsets, group.GetFileOffset())
	}
	return w.summary, nil
}
