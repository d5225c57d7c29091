package input

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/ingest/input/columnar"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/rpc/safeipc"
)

func openBatches(ctx context.Context, f *file) (opened columnar.Reader, err error) {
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
	switch {
	case f.format == formatParquet:
		opened, f.fromPandas, err = columnar.OpenParquet(ctx, s, s.raw, f.size)
	case f.format == formatArrowFile:
		opened, f.fromPandas, err = columnar.OpenIPC(s, s.raw, f.size)
	case f.compression == plain:
		opened, f.fromPandas, err = columnar.OpenIPC(s, nil, f.size)
	default:
		opened, f.fromPandas, err = columnar.OpenIPC(s, nil, columnar.MaxBufferBytes)
	}
	return opened, err
}

// A batchLoader converts a file of batches.
type batchLoader struct {
	columnar.Reader
	file *file
	plan *plan
	// Column columns[i] of the file is fields[i], at indexes[i] in the table.
	columns, indexes []int
	fields           []schema.Field
	// limit follows the size of the rows so far, which a file does not declare.
	limit    int
	doneRows int64
}

const firstBatchRows = 64

func newBatchLoader(ctx context.Context, f *file, p *plan) (loader, error) {
	b, err := openBatches(ctx, f)
	if err != nil {
		return nil, err
	}
	indexes, err := p.indexes(f, conform.Names(b.Schema().Fields()))
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	l := &batchLoader{Reader: b, file: f, plan: p, limit: firstBatchRows}
	for i, at := range indexes {
		if at != ignored {
			l.columns, l.indexes, l.fields = append(l.columns, i), append(l.indexes, at), append(l.fields, p.Fields[at])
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
		checked := isText && (f.ID == l.plan.opID || slices.Contains(l.plan.Key, f.ID))
		for row := 0; checked && row < texts.Len(); row++ {
			if err := l.plan.checkText(l.indexes[i], texts.Value(row)); err != nil {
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
		foreign, err := l.Next(l.columns, l.limit)
		if err != nil {
			return 0, err
		}
		parts, err = l.convertGood(parts, foreign, l.doneRows)
		l.doneRows += foreign.NumRows()
		foreign.Release()
		if err != nil {
			return 0, err
		}
	}
	for _, part := range parts {
		count += int(part.NumRows())
	}
	size := 1
	for i, at := range l.indexes {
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
