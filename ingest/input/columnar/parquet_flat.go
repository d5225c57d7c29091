package columnar

import (
	"context"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	tasks "github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// flatParquet reads, with the lake's own reader, a file whose columns need no
// conversion. That takes half of the library's time.
type flatParquet struct {
	*parquetBatches
	file    *parquetio.File
	columns []schema.Field
	rows    array.RecordReader
	// taken counts the rows of the current batch that have been returned.
	taken int64
}

// A few readers keep ahead of a load. Each holds a row group, and several batches.
const (
	flatReaders    = 2
	flatBatchBytes = 8 << 20
)

// flatten returns b itself unless the lake's reader can take its place.
func flatten(b *parquetBatches, raw io.ReaderAt) Reader {
	columns, fields := make([]schema.Field, b.fields.NumFields()), b.fields.Fields()
	for i, f := range fields {
		t, found := flatType(f.Type)
		if !found {
			return b
		}
		columns[i], fields[i].Type = schema.Field{ID: i + 1, Name: f.Name, Type: t}, t.Arrow()
	}
	if file := parquetio.OpenFlat(raw, b.size, columns); file != nil {
		b.fields = arrow.NewSchema(fields, nil)
		return &flatParquet{parquetBatches: b, file: file, columns: columns}
	}
	return b
}

// flatType returns the type whose Arrow form is t, or differs only in its offsets.
func flatType(t arrow.DataType) (schema.Type, bool) {
	switch t.ID() {
	case arrow.LARGE_STRING, arrow.STRING_VIEW:
		t = arrow.BinaryTypes.String
	case arrow.LARGE_BINARY, arrow.BINARY_VIEW:
		t = arrow.BinaryTypes.Binary
	}
	own, err := conform.TypeOf(t)
	return own, err == nil && !own.Nested() && own.Kind != schema.Fixed && arrow.TypeEqual(own.Arrow(), t)
}

func (p *flatParquet) start(columns []int) {
	fields := make([]schema.Field, len(columns))
	for i, column := range columns {
		fields[i] = p.columns[column]
	}
	groups := make([]tasks.Task, len(p.file.RowGroups()))
	for group := range groups {
		groups[group] = func(_ context.Context, emit tasks.Emit) error {
			return p.file.ReadWithin(flatBatchBytes, group, fields, nil, emit)
		}
	}
	p.rows = tasks.Run(tasks.WithWorkers(p.ctx, flatReaders), schema.ArrowSchema(fields), groups, -1, func() {})
}

func (p *flatParquet) Next(columns []int, limit int) (arrow.RecordBatch, error) {
	if p.rows == nil {
		p.start(columns)
	}
	for p.left == 0 {
		if p.rows.Next() {
			p.left, p.taken = p.rows.RecordBatch().NumRows(), 0
		} else if err := p.ctx.Err(); err != nil {
			return nil, err
		} else if err := p.rows.Err(); err != nil {
			// The damage is the input's, so the error must lose the class of a table's.
			return nil, fmt.Errorf("the file is damaged after row %d: %s", p.doneRows, err.Error())
		} else {
			return nil, io.EOF
		}
	}
	count := min(int64(limit), p.left)
	p.left, p.taken, p.doneRows = p.left-count, p.taken+count, p.doneRows+count
	return p.rows.RecordBatch().NewSlice(p.taken-count, p.taken), nil
}

func (p *flatParquet) Close() error {
	if p.rows != nil {
		p.rows.Release()
	}
	return p.parquetBatches.Close()
}
