package input

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/rpc/safeipc"
)

// batches reads a file of Parquet or Arrow IPC.
type batches interface {
	schema() *arrow.Schema
	// next returns these columns, the same in each call, of 1 to limit rows, or
	// io.EOF. The caller releases the batch.
	next(columns []int, limit int) (arrow.RecordBatch, error)
	doneBytes() int64
	Close() error
}

func openBatches(ctx context.Context, f *file) (opened batches, err error) {
	s, err := f.open()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	defer safeipc.CatchDamage(&err)
	if f.format == formatParquet {
		return openParquet(ctx, f, s)
	}
	return openIPC(f, s)
}

// maxBufferBytes bounds one buffer of a file, whatever size the file claims.
const maxBufferBytes = 1 << 30

func columnNames(s *arrow.Schema) []string {
	names := make([]string, s.NumFields())
	for i := range names {
		names[i] = s.Field(i).Name
	}
	return names
}

// A batchLoader converts a file of batches.
type batchLoader struct {
	batches
	in   *Input
	file *file
	plan *plan
	// Column columns[i] of the file is fields[i], at places[i] in the table.
	columns, places []int
	fields          []schema.Field
	// limit follows the size of the rows so far, which a file does not declare.
	limit    int
	doneRows int64
}

const firstBatchRows = 64

func newBatchLoader(ctx context.Context, in *Input, f *file, p *plan) (loader, error) {
	b, err := openBatches(ctx, f)
	if err != nil {
		return nil, err
	}
	places, err := p.places(f, columnNames(b.schema()))
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	l := &batchLoader{batches: b, in: in, file: f, plan: p, limit: firstBatchRows}
	for i, at := range places {
		if at != ignored {
			l.columns, l.places, l.fields = append(l.columns, i), append(l.places, at), append(l.fields, p.table[at])
		}
	}
	return l, nil
}

// convert returns a *conform.RowError for a bad row.
func (l *batchLoader) convert(foreign arrow.RecordBatch) (arrow.RecordBatch, error) {
	batch, err := conform.Batch(foreign, l.fields)
	if err != nil {
		return nil, err
	}
	for i, f := range l.fields {
		texts, isText := batch.Column(i).(*array.String)
		checked := isText && (f.ID == l.plan.want.op || slices.Contains(l.plan.want.Key, f.ID))
		for row := 0; checked && row < texts.Len(); row++ {
			if err := l.plan.checkText(l.places[i], texts.Value(row)); err != nil {
				batch.Release()
				return nil, &conform.RowError{Row: row, Column: f.Name, Err: err}
			}
		}
	}
	return batch, nil
}

func (l *batchLoader) load(arrays []arrow.Array) (count int, err error) {
	defer safeipc.CatchDamage(&err)
	var parts []arrow.RecordBatch
	defer func() {
		for _, part := range parts {
			part.Release()
		}
	}()
	for len(parts) == 0 {
		foreign, err := l.next(l.columns, l.limit)
		if err != nil {
			return 0, err
		}
		parts, err = l.sift(parts, foreign, l.doneRows)
		l.doneRows += foreign.NumRows()
		if foreign.Release(); err != nil {
			return 0, err
		}
	}
	for _, part := range parts {
		count += int(part.NumRows())
	}
	size := 1
	for i, at := range l.places {
		if arrays[at], err = concatenate(parts, i); err != nil {
			return 0, err
		}
		size += usedBytes(arrays[at], 0, count)
	}
	l.limit = max(min(maxBatchRows, 32*l.limit, maxBatchBytes/(size/count+1)), 1)
	return count, nil
}

// usedBytes returns the size of [from, to) of a canonical array, whose buffers
// may hold much else.
func usedBytes(values arrow.Array, from, to int) int {
	if from == to {
		return 0
	}
	size := 4 * (to - from)
	switch a := values.(type) {
	case array.BinaryLike:
		return size + int(a.ValueOffset64(to-1)-a.ValueOffset64(from)) + a.ValueLen(to-1)
	case array.ListLike:
		start, _ := a.ValueOffsets(from)
		_, end := a.ValueOffsets(to - 1)
		return size + usedBytes(a.ListValues(), int(start), int(end))
	case *array.Struct:
		for i := range a.NumField() {
			size += usedBytes(a.Field(i), from, to)
		}
		return size
	default:
		return (to - from) * values.DataType().(arrow.FixedWidthDataType).Bytes()
	}
}
