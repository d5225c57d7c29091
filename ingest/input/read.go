package input

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Read says what to read.
type Read struct {
	Table []schema.Field
	Want  Want
	// Changes, if set, reads a change stream, whose batches also have change.MarkField.
	Changes *Changes
}

// Read returns the input's rows in order, as canonical batches of the table's
// columns that the input has, in the table's order. A bad row ends the reader
// with a *RowError. The caller releases the reader.
func (in *Input) Read(ctx context.Context, read Read) (array.RecordReader, error) {
	if read.Changes != nil {
		return in.readChanges(ctx, read)
	} else if in.opt.Debezium != nil {
		return nil, errs.Invalidf("Debezium's events can only be applied as changes")
	}
	return in.newReader(ctx, read)
}

func (in *Input) newReader(ctx context.Context, read Read) (_ *reader, err error) {
	if read.Changes != nil {
		if read, _, err = in.changeRead(read); err != nil {
			return nil, err
		}
	}
	p, err := in.newPlan(ctx, read)
	if err != nil {
		return nil, err
	}
	var fields []schema.Field
	for at, f := range p.table {
		if p.present[at] {
			f.Required = f.Required && !p.mayLack(at)
			fields = append(fields, f)
		}
	}
	columns := schema.ArrowSchema(fields).Fields()
	if in.opt.Debezium != nil {
		columns[len(columns)-1] = change.MarkField
	}
	if p.want.MarkAbsent {
		columns = append(columns, schema.AbsentField)
	}
	r := &reader{ctx: ctx, in: in, plan: p, schema: arrow.NewSchema(columns, nil), files: in.files}
	r.Retain()
	return r, nil
}

// A loader converts one file.
type loader interface {
	// load reads the next rows into the arrays of the table's columns that the
	// file has, and returns how many, or io.EOF.
	load(arrays []arrow.Array) (int, error)
	doneBytes() int64
	Close() error
}

type reader struct {
	ctx    context.Context
	in     *Input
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
			r.in.report(f, r.loader.doneBytes())
			return true
		}
		if r.closeFile(); err == io.EOF {
			r.in.report(f, f.size)
			r.files = r.files[1:]
		} else {
			r.err = f.blame(err)
		}
	}
	return false
}

func (r *reader) loadBatch(f *file) (err error) {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if r.loader == nil && f.format.hasSchema() {
		r.loader, err = newBatchLoader(r.ctx, r.in, f, r.plan)
	} else if r.loader == nil {
		r.loader, err = newCellLoader(r.ctx, r.in, f, r.plan)
	}
	if err != nil {
		return err
	}
	arrays := make([]arrow.Array, len(r.plan.table))
	defer releaseAll(arrays)
	r.plan.gaps, r.plan.origins = r.plan.gaps[:0], nil
	count, err := r.loader.load(arrays)
	if err != nil {
		return err
	}
	var columns []arrow.Array
	for at, present := range r.plan.present {
		if present && arrays[at] == nil && r.plan.mayLack(at) && !r.plan.inPath(f, at) {
			arrays[at] = schema.Repeat(r.plan.table[at].Type, nil, count)
			r.plan.gaps = append(r.plan.gaps, gap{at, 0, count})
		} else if present && arrays[at] == nil {
			if arrays[at], err = r.constant(f, at, count); err != nil {
				return err
			}
		}
		if present {
			columns = append(columns, arrays[at])
		}
	}
	if r.plan.want.MarkAbsent {
		lacks := r.plan.absentColumn(r.plan.gaps, count)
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
	field, value := r.plan.table[at], cell{}
	for _, part := range f.partitions {
		if r.plan.place(part.name) == at {
			value = part.value
		}
	}
	if value.form == absent && field.Required {
		return nil, errs.Newf(ErrMissingColumn, "the column %q is missing", field.Name)
	}
	builder := array.NewBuilder(memory.DefaultAllocator, field.Type.Arrow())
	defer builder.Release()
	c := newColumn(field, builder, &r.in.opt)
	c.mark, c.nulls = '.', r.in.opt.Nulls
	for range count {
		if err := c.put(value); err != nil {
			return nil, fmt.Errorf("column %q, from the folder's name: %w", field.Name, err)
		}
	}
	return builder.NewArray(), nil
}
