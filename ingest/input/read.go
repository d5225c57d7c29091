package input

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/convert"
)

// Read says what to read.
type Read struct {
	// Columns are the table's. Each value of a Key column is limited to conform.MaxKeyBytes.
	source.Columns
	Want Want
	// Changes, if set, reads the change stream that Options.Changes describes. Its batches also have change.MarkField.
	Changes *Changes

	// opID is the id of the operation column, or 0. positionName and partitionName name the columns of the position, or are empty.
	opID                        int
	positionName, partitionName string
}

// Read returns the input's rows in order, as canonical batches of the table's
// columns that the input has, in the table's order. A bad row ends the reader
// with a *source.RowError. The caller releases the reader.
func (in *Input) Read(ctx context.Context, read Read) (array.RecordReader, error) {
	if read.Changes == nil && in.opt.debezium != nil {
		return nil, errs.Invalidf("Debezium's events can only be applied as changes")
	}
	r, err := in.newReader(ctx, read)
	if err != nil {
		return nil, err
	} else if r.plan.opID != 0 {
		return withMarks(ctx, r), nil
	}
	return r, nil
}

func (in *Input) newReader(ctx context.Context, read Read) (_ *reader, err error) {
	if read.Changes != nil {
		if read, err = in.changeRead(read); err != nil {
			return nil, err
		}
	}
	p, err := in.newPlan(ctx, read)
	if err != nil {
		return nil, err
	}
	var fields []schema.Field
	for at, f := range p.Fields {
		if p.present[at] {
			f.Required = f.Required && !p.mayLack(at)
			fields = append(fields, f)
		}
	}
	columns := schema.ArrowSchema(fields).Fields()
	if in.opt.debezium != nil {
		for i, c := range columns {
			if value, has := read.Changes.Mapping.Defaults[c.Name]; has {
				columns[i].Metadata = arrow.NewMetadata([]string{change.DefaultKey}, []string{value})
			}
		}
		columns[len(columns)-1] = change.MarkField
	}
	if p.Want.MarkAbsent {
		columns = append(columns, schema.AbsentField)
	}
	r := &reader{ctx: ctx, plan: p, schema: arrow.NewSchema(columns, nil), files: in.files}
	r.Retain()
	return r, nil
}

// A loader converts one file.
type loader interface {
	// load reads the next rows into the arrays of the table's columns that the
	// file has, and returns how many, or io.EOF.
	load(arrays []arrow.Array) (int, error)
	DoneBytes() int64
	Close() error
}

type reader struct {
	ctx    context.Context
	plan   *plan
	schema *arrow.Schema
	// files are those not yet finished, and loader is open on the first, or nil.
	files      []*file
	loader     loader
	batch      arrow.RecordBatch
	err        error
	references atomic.Int64
}

func (r *reader) Schema() *arrow.Schema          { return r.schema }
func (r *reader) RecordBatch() arrow.RecordBatch { return r.batch }
func (r *reader) Record() arrow.RecordBatch      { return r.batch }
func (r *reader) Err() error                     { return r.err }
func (r *reader) Retain()                        { r.references.Add(1) }

func (r *reader) Release() {
	if r.references.Add(-1) == 0 {
		r.dropBatch()
		r.closeFile()
		r.files = nil
	}
}

func (r *reader) dropBatch() {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
}

func (r *reader) closeFile() {
	if r.loader != nil {
		_ = r.loader.Close() // It was only read.
		r.loader = nil
	}
}

func (r *reader) Next() bool {
	r.dropBatch()
	for r.err == nil && len(r.files) > 0 {
		f := r.files[0]
		err := r.loadBatch(f)
		if err == nil {
			r.plan.in.report(f, r.loader.DoneBytes())
			return true
		}
		r.closeFile()
		if err == io.EOF {
			r.plan.in.report(f, f.size)
			r.files = r.files[1:]
		} else {
			r.err = f.classify(err)
		}
	}
	return false
}

func (r *reader) loadBatch(f *file) (err error) {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if r.loader == nil && f.format.hasSchema() {
		r.loader, err = newBatchLoader(r.ctx, f, r.plan)
	} else if r.loader == nil {
		r.loader, err = newCellLoader(r.ctx, f, r.plan)
	}
	if err != nil {
		return err
	}
	arrays := make([]arrow.Array, len(r.plan.Fields))
	defer releaseAll(arrays)
	r.plan.gaps, r.plan.traces = r.plan.gaps[:0], nil
	count, err := r.loader.load(arrays)
	if err != nil {
		return err
	}
	var columns []arrow.Array
	for at, present := range r.plan.present {
		switch {
		case !present:
			continue
		case arrays[at] != nil:
		case r.plan.mayLack(at) && !r.plan.inPath(f, at):
			arrays[at] = schema.Repeat(r.plan.Fields[at].Type, nil, count)
			r.plan.gaps = append(r.plan.gaps, gap{at, 0, count})
		default:
			if arrays[at], err = r.constant(f, at, count); err != nil {
				return err
			}
		}
		columns = append(columns, arrays[at])
	}
	if r.plan.Want.MarkAbsent {
		lacks := r.plan.absentColumn(count)
		defer lacks.Release()
		columns = append(columns, lacks)
	}
	r.batch = array.NewRecordBatch(r.schema, columns, int64(count))
	return nil
}

func releaseAll(arrays []arrow.Array) {
	for _, a := range arrays {
		if a != nil {
			a.Release()
		}
	}
}

// constant returns the values of a column that a file lacks: its partition's
// value, or nulls.
func (r *reader) constant(f *file, at, count int) (arrow.Array, error) {
	field, value := r.plan.Fields[at], cell.Cell{}
	for _, part := range f.partitions {
		if r.plan.folderIndex(part.name) == at {
			value = part.value
		}
	}
	if value.Form == cell.Absent && field.Required {
		return nil, errs.Newf(ErrMissingColumn, "the column %q is missing", field.Name)
	}
	c := convert.New(field, r.plan.in.opt.cells)
	for range count {
		if err := c.Put(value); err != nil {
			return nil, fmt.Errorf("column %q, from the folder's name: %w", field.Name, err)
		}
	}
	return c.Builder.NewArray(), nil
}

// absentColumn returns the values of schema.AbsentField for a batch of count rows.
func (p *plan) absentColumn(count int) arrow.Array {
	columns, width := make([]int, len(p.Fields)), 0
	for at, present := range p.present {
		columns[at] = width
		if present {
			width++
		}
	}
	stride := (width + 7) / 8
	bits := make([]byte, count*stride)
	for _, g := range p.gaps {
		for row := g.from; row < g.to; row++ {
			bitutil.SetBit(bits[row*stride:], columns[g.at])
		}
	}
	builder := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	defer builder.Release()
	for row := range count {
		builder.Append(bits[row*stride:][:stride])
	}
	return builder.NewArray()
}
