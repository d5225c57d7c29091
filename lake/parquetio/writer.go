package parquetio

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

const (
	defaultGroupRows = 128 << 10
	maxGroupBytes    = 128 << 20
	// A batch is taken in steps of at most this share of a group's bytes.
	stepsPerGroup = 16
	// minParallelBytes is the least chunk that is worth a goroutine.
	minParallelBytes = 64 << 10
	// Java readers trust the bounds of strings only if this has the form that they parse.
	createdBy = "tarn version 1.0.0 (build parquetio)"
)

// WriterOptions shapes a file.
type WriterOptions struct {
	// RowGroupRows is the most rows in a row group. Zero means 128K.
	// A group also ends at about 128 MB before compression.
	RowGroupRows int
	// Zstd makes a smaller file than Snappy, which takes longer to write and to read.
	Zstd bool
}

// Summary describes a finished file.
type Summary struct {
	Rows, Bytes int64
	// Stats covers the top-level columns that are not nested, by field id.
	// The bounds of long strings and binaries are shortened, and still bound them.
	Stats           map[int]schema.Stats
	RowGroupOffsets []int64
}

// Writer writes one Parquet file. It holds a copy of one row group in memory.
// After an error, every call returns that error.
type Writer struct {
	out        io.Writer
	schema     *arrow.Schema
	columns    []*shredder
	leaves     []*shredder
	groupRows  int
	groupBytes int
	codec      format.CompressionCodec

	buffered int
	footer   wire.Footer
	summary  Summary
	err      error
}

// NewWriter starts a file of these columns. It never closes w.
func NewWriter(w io.Writer, fields []schema.Field, opt WriterOptions) (*Writer, error) {
	if len(fields) == 0 {
		return nil, errs.Invalidf("a Parquet file needs a column")
	}
	if opt.RowGroupRows < 0 {
		return nil, errs.Invalidf("a row group cannot have %d rows", opt.RowGroupRows)
	}
	writer := &Writer{
		out: w, schema: schema.ArrowSchema(fields),
		groupRows: cmp.Or(opt.RowGroupRows, defaultGroupRows), groupBytes: maxGroupBytes,
		footer:  wire.Footer{Version: 1, Schema: schemaElements(fields), RowGroups: []wire.RowGroup{}, CreatedBy: createdBy},
		summary: Summary{Stats: map[int]schema.Stats{}},
	}
	writer.codec = format.Snappy
	if opt.Zstd {
		writer.codec = format.Zstd
	}
	layout, err := parseTree(writer.footer.Schema)
	if err != nil {
		return nil, errs.Invalidf("the columns cannot be stored: %v", err)
	}
	for i, f := range fields {
		writer.columns = append(writer.columns, newShredder(f, layout.root.children[i], &writer.leaves))
	}
	for range writer.leaves {
		writer.footer.ColumnOrders = append(writer.footer.ColumnOrders, wire.ColumnOrder{ByType: thrift.New(struct{}{})})
	}
	if err := writer.put([]byte(magic)); err != nil {
		return nil, err
	}
	return writer, nil
}

// Write appends a batch of schema.ArrowSchema(fields). It keeps no reference to it.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	if w.err == nil {
		w.err = w.write(batch)
	}
	return w.err
}

func (w *Writer) write(batch arrow.RecordBatch) error {
	if err := w.check(batch); err != nil {
		return err
	}
	for lo, rows := 0, int(batch.NumRows()); lo < rows; {
		n := min(rows-lo, w.groupRows-w.buffered, chunk.MaxRows)
		for n > 1 && w.sizeOf(batch, lo, lo+n) > w.groupBytes/stepsPerGroup {
			n /= 2
		}
		for i, column := range w.columns {
			if err := column.appendRows(batch.Column(i).Data(), lo, lo+n); err != nil {
				return err
			}
		}
		lo, w.buffered = lo+n, w.buffered+n
		if w.buffered == w.groupRows || w.bufferedBytes() >= w.groupBytes {
			if err := w.flushGroup(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Writer) check(batch arrow.RecordBatch) error {
	if int(batch.NumCols()) != len(w.columns) {
		return errs.Invalidf("the batch has %d columns, and the file has %d", batch.NumCols(), len(w.columns))
	}
	for i, column := range batch.Columns() {
		if want := w.schema.Field(i); !arrow.TypeEqual(column.DataType(), want.Type) {
			return errs.Invalidf("column %q is %s in the batch, and %s in the file", want.Name, column.DataType(), want.Type)
		}
	}
	return nil
}

func (w *Writer) sizeOf(batch arrow.RecordBatch, lo, hi int) (size int) {
	for i, column := range w.columns {
		size += column.sizeOf(batch.Column(i).Data(), lo, hi)
	}
	return size
}

func (w *Writer) bufferedBytes() (size int) {
	for _, leaf := range w.leaves {
		size += leaf.values.Bytes()
	}
	return size
}

func (w *Writer) flushGroup() error {
	chunks, err := w.encodeGroup()
	if err != nil {
		return err
	}
	group := wire.RowGroup{Rows: int64(w.buffered), Offset: w.summary.Bytes}
	for i, leaf := range w.leaves {
		meta := chunks[i].Meta
		meta.Path, meta.Properties = leaf.node.path, []wire.Property{chunkSum(chunks[i].Data)}
		if leaf.column.Type.Kind == schema.UUID && chunks[i].Stats.Min != nil {
			meta.Properties = append(meta.Properties, uuidBounds(chunks[i].Stats))
		}
		if meta.DataOffset > 0 {
			meta.DictionaryOffset = w.summary.Bytes
		}
		meta.DataOffset += w.summary.Bytes
		if err := w.put(chunks[i].Data); err != nil {
			return err
		}
		bufpool.Put(chunks[i].Data)
		leaf.stats = mergeStats(leaf.stats, chunks[i].Stats)
		group.Columns = append(group.Columns, wire.ColumnChunk{Chunk: meta})
		group.RawBytes += meta.RawBytes
		group.CompressedBytes += meta.CompressedBytes
	}
	w.footer.RowGroups = append(w.footer.RowGroups, group)
	w.summary.RowGroupOffsets = append(w.summary.RowGroupOffsets, group.Offset)
	w.summary.Rows += group.Rows
	w.buffered = 0
	return nil
}

// encodeGroup empties the leaves. Large ones are encoded in parallel, the largest first.
func (w *Writer) encodeGroup() ([]chunk.Encoded, error) {
	chunks, failures := make([]chunk.Encoded, len(w.leaves)), make([]error, len(w.leaves))
	bySize := slices.Clone(w.leaves)
	slices.SortFunc(bySize, func(a, b *shredder) int { return cmp.Compare(b.values.Bytes(), a.values.Bytes()) })
	var encoders sync.WaitGroup
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	for _, leaf := range bySize {
		encode := func() {
			i := leaf.node.leaf
			if chunks[i], failures[i] = chunk.Encode(leaf.column, &leaf.values, w.buffered, w.codec); failures[i] != nil {
				failures[i] = fmt.Errorf("column %q: %w", leaf.node.name(), failures[i])
			}
			leaf.values.Release()
			<-cores
		}
		if cores <- struct{}{}; leaf.values.Bytes() < minParallelBytes {
			encode()
		} else {
			encoders.Go(encode)
		}
	}
	encoders.Wait()
	return chunks, cmp.Or(failures...)
}

// mergeStats joins exact statistics, in which a nil bound means no value to bound.
func mergeStats(a, b schema.Stats) schema.Stats {
	a.Values, a.Nulls, a.NaNs = a.Values+b.Values, a.Nulls+b.Nulls, a.NaNs+b.NaNs
	if a.Min == nil || b.Min != nil && schema.Compare(b.Min, a.Min) < 0 {
		a.Min = b.Min
	}
	if a.Max == nil || b.Max != nil && schema.Compare(b.Max, a.Max) > 0 {
		a.Max = b.Max
	}
	return a
}

func (w *Writer) put(data []byte) error {
	n, err := w.out.Write(data)
	w.summary.Bytes += int64(n)
	return err
}

// Close finishes the file. A writer that is given up need not be closed.
func (w *Writer) Close() (Summary, error) {
	if w.err == nil {
		w.err = w.finish()
	}
	if w.err != nil {
		return Summary{}, w.err
	}
	w.err = errs.Newf(errs.ErrClosed, "the Parquet file is finished")
	return w.summary, nil
}

func (w *Writer) finish() error {
	if w.buffered > 0 {
		if err := w.flushGroup(); err != nil {
			return err
		}
	}
	for _, column := range w.columns {
		if !column.field.Type.Nested() {
			w.summary.Stats[column.field.ID] = column.stats
		}
	}
	w.footer.Rows = w.summary.Rows
	tail, err := encodeTail(&w.footer)
	if err != nil {
		return err
	}
	return w.put(tail)
}
