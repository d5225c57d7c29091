package parquetio

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

const (
	// batchBytes is shared equally by a batch's leaves. A row may overrun it.
	batchBytes = 32 << 20
	// maxFetchBytes limits the reads that join neighbouring chunks.
	maxFetchBytes = 16 << 20
)

// leafReader reads one chunk into values, a batch at a time.
type leafReader struct {
	node    *node
	column  chunk.Column
	meta    *wire.Chunk
	decoder *chunk.Decoder
	values  chunk.Values
}

// groupReader is one call of Read.
type groupReader struct {
	file    *File
	group   int
	schema  *arrow.Schema
	columns []*assembler
	leaves  []*leafReader
	// constantBytes is the size in one row of the fields that the file lacks.
	constantBytes int
	batchBytes    int
	fetched       [][]byte
}

// Read emits a row group's rows in order, as batches of schema.ArrowSchema(fields),
// leaving out the file positions in skip. skip may be nil, and is only read.
//
// Columns match by field id, and are widened to the field's type. A field that
// the file lacks has its default value. Only the chunks of fields are fetched.
//
// emit owns each batch, even when it fails, and may release it on any goroutine.
// A batch has from 1 to 32K rows, and about 32 MB at most.
func (f *File) Read(group int, fields []schema.Field, skip *roaring.Bitmap, emit func(arrow.RecordBatch) error) error {
	return f.ReadWithin(batchBytes, group, fields, skip, emit)
}

// ReadWithin is Read for batches of about this many bytes at most.
func (f *File) ReadWithin(bytes, group int, fields []schema.Field, skip *roaring.Bitmap, emit func(arrow.RecordBatch) error) error {
	if group < 0 || group >= len(f.groups) {
		return errs.Invalidf("there is no row group %d in a file of %d", group, len(f.groups))
	}
	r := groupReader{file: f, group: group, batchBytes: bytes, schema: schema.ArrowSchema(fields)}
	defer r.release()
	for i, field := range fields {
		column, err := r.newAssembler(field, r.schema.Field(i).Type, f.root.byID[field.ID])
		if err != nil {
			return err
		}
		r.columns = append(r.columns, column)
	}
	rows := newSelection(skip, f.groups[group])
	defer rows.release()
	if rows.kept == 0 {
		return nil
	}
	if err := r.fetch(); err != nil {
		return err
	}
	for left := f.groups[group].Rows; left > 0; {
		n, kept, err := r.decode(&rows, int(min(left, chunk.MaxRows)))
		if err == nil && kept > 0 {
			err = r.emit(kept, emit)
		}
		if err != nil {
			return err
		}
		left -= int64(n)
	}
	for _, leaf := range r.leaves {
		if !leaf.decoder.Exhausted() {
			return r.corrupt(leaf.node, "it has more rows than its row group")
		}
	}
	return nil
}

// RowVisitor takes a file's rows in order. A row is valid only during its visit.
type RowVisitor func(position uint32, row []schema.Value) error

// EachRow reads fields, none of them nested, from the whole file. It is much slower than Read.
func (f *File) EachRow(ctx context.Context, fields []schema.Field, visit RowVisitor) error {
	position, row := uint32(0), make([]schema.Value, len(fields))
	for group := range f.RowGroups() {
		err := f.Read(group, fields, nil, func(batch arrow.RecordBatch) error {
			defer batch.Release()
			for i := range int(batch.NumRows()) {
				for j := range row {
					row[j] = schema.ValueAt(batch.Column(j), i)
				}
				if err := visit(position, row); err != nil {
					return err
				}
				position++
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *groupReader) corrupt(n *node, cause any) error {
	return errs.Corruptf("row group %d, column %q: %v", r.group, n.name(), cause)
}

func (r *groupReader) addLeaf(n *node, t schema.Type) *leafReader {
	leaf := &leafReader{node: n, column: n.column(t), meta: r.file.chunk(r.group, n)}
	r.leaves = append(r.leaves, leaf)
	return leaf
}

// fetch reads the leaves' chunks, with one read for those that adjoin.
func (r *groupReader) fetch() error {
	slices.SortFunc(r.leaves, func(a, b *leafReader) int { return cmp.Compare(a.meta.Start(), b.meta.Start()) })
	for leaves := r.leaves; len(leaves) > 0; {
		start, size, n := leaves[0].meta.Start(), leaves[0].meta.CompressedBytes, 1
		for ; n < len(leaves) && leaves[n].meta.Start() == start+size && size < maxFetchBytes; n++ {
			size += leaves[n].meta.CompressedBytes
		}
		data := bufpool.Get(int(size))
		r.fetched = append(r.fetched, data)
		if err := readAt(r.file.r, data, start); err != nil {
			return err
		}
		for _, leaf := range leaves[:n] {
			own := data[leaf.meta.Start()-start:][:leaf.meta.CompressedBytes]
			if r.file.checksummed && !slices.Contains(leaf.meta.Properties, chunkSum(own)) {
				return r.corrupt(leaf.node, "its checksum does not match")
			}
			leaf.decoder = chunk.NewDecoder(leaf.column, leaf.meta, own, r.file.checksummed)
		}
		leaves = leaves[n:]
	}
	return nil
}

// decode passes over n rows, at most limit, and leaves those that are kept in the leaves.
func (r *groupReader) decode(rows *selection, limit int) (n, kept int, err error) {
	budget := r.batchBytes / (len(r.leaves) + 1)
	n = max(1, min(limit, budget/max(1, r.constantBytes)))
	for _, leaf := range r.leaves {
		if n, err = leaf.decoder.Fit(n, budget); err != nil {
			return 0, 0, r.corrupt(leaf.node, err)
		}
	}
	keep, kept := rows.next(n)
	for _, leaf := range r.leaves {
		leaf.values.Release()
		if err := leaf.decoder.Read(&leaf.values, n, keep); err != nil {
			return 0, 0, r.corrupt(leaf.node, err)
		}
	}
	return n, kept, nil
}

func (r *groupReader) emit(rows int, emit func(arrow.RecordBatch) error) error {
	data, err := r.assembleAll(r.columns, rows)
	if err != nil {
		return err
	}
	columns := make([]arrow.Array, len(data))
	for i := range data {
		columns[i] = array.MakeFromData(data[i])
	}
	batch := array.NewRecordBatch(r.schema, columns, int64(rows))
	releaseAll(columns)
	releaseAll(data)
	return emit(batch)
}

func releaseAll[T interface{ Release() }](all []T) {
	for _, each := range all {
		each.Release()
	}
}

func (r *groupReader) release() {
	for _, leaf := range r.leaves {
		leaf.values.Release()
		if leaf.decoder != nil {
			leaf.decoder.Release()
		}
	}
	for _, data := range r.fetched {
		bufpool.Put(data)
	}
}
