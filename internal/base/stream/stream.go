// Package stream runs tasks in parallel, and yields their batches in the tasks'
// order with a bounded number in memory.
package stream

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Emit takes over a batch. It fails once the reader has gone.
type Emit func(arrow.RecordBatch) error

// Task makes some of a reader's batches.
type Task func(ctx context.Context, emit Emit) error

// batchesAhead lets a task finish a row group while those before it are consumed.
const batchesAhead = 8

// output is one task's batches. err is set before batches is closed.
type output struct {
	batches chan arrow.RecordBatch
	err     error
}

type reader struct {
	refs     atomic.Int64
	schema   *arrow.Schema
	ctx      context.Context
	cancel   context.CancelFunc
	stopped  chan struct{}
	outputs  chan *output
	tasks    int
	rowsLeft int64

	current *output
	batch   arrow.RecordBatch
	err     error
}

type workersKey struct{}

// WithWorkers makes Run use this many goroutines under ctx, rather than one for each core.
func WithWorkers(ctx context.Context, n int) context.Context {
	return context.WithValue(ctx, workersKey{}, n)
}

// Run starts tasks and returns a reader of their first limit rows, or all if
// limit is negative. It calls done once every task has ended, read or not, and
// before Next reports the end or Release returns.
func Run(ctx context.Context, schema *arrow.Schema, tasks []Task, limit int64, done func()) array.RecordReader {
	workers, limited := ctx.Value(workersKey{}).(int)
	if !limited {
		workers = runtime.GOMAXPROCS(0)
	}
	r := &reader{schema: schema, stopped: make(chan struct{}), outputs: make(chan *output, workers), tasks: len(tasks), rowsLeft: limit}
	r.refs.Store(1)
	r.ctx, r.cancel = context.WithCancel(ctx)
	go func() {
		defer close(r.stopped)
		defer done()
		r.dispatch(tasks, workers)
	}()
	return r
}

func (r *reader) dispatch(tasks []Task, workers int) {
	var running sync.WaitGroup
	defer running.Wait()
	defer close(r.outputs)
	slots := make(chan struct{}, workers)
	for _, task := range tasks {
		out := &output{batches: make(chan arrow.RecordBatch, batchesAhead)}
		if !send(r.ctx, slots, struct{}{}) || !send(r.ctx, r.outputs, out) {
			return
		}
		running.Go(func() {
			defer func() { <-slots }()
			defer close(out.batches)
			defer errs.CatchPanic(&out.err)
			out.err = task(r.ctx, func(batch arrow.RecordBatch) error {
				if batch.NumRows() > 0 && send(r.ctx, out.batches, batch) {
					return nil
				}
				batch.Release()
				return r.ctx.Err()
			})
		})
	}
}

func send[T any](ctx context.Context, to chan<- T, v T) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case to <- v:
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *reader) Next() bool {
	r.releaseBatch()
	for r.tasks > 0 && r.rowsLeft != 0 && r.err == nil {
		if r.current == nil {
			if r.current = <-r.outputs; r.current == nil {
				r.err = context.Cause(r.ctx)
				break
			}
		}
		if batch, open := <-r.current.batches; open {
			r.take(batch)
			return true
		}
		if r.err = r.current.err; errors.Is(r.err, context.Canceled) {
			r.err = context.Cause(r.ctx)
		}
		r.current = nil
		r.tasks--
	}
	r.stop()
	return false
}

func (r *reader) take(batch arrow.RecordBatch) {
	if r.rowsLeft > 0 {
		if batch.NumRows() > r.rowsLeft {
			defer batch.Release()
			batch = batch.NewSlice(0, r.rowsLeft)
		}
		r.rowsLeft -= batch.NumRows()
	}
	r.batch = batch
}

func (r *reader) releaseBatch() {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
}

// stop leaves unread batches to the garbage collector.
func (r *reader) stop() {
	r.cancel()
	<-r.stopped
}

func (r *reader) Retain() { r.refs.Add(1) }

func (r *reader) Release() {
	if r.refs.Add(-1) == 0 {
		r.releaseBatch()
		r.stop()
	}
}

func (r *reader) Schema() *arrow.Schema          { return r.schema }
func (r *reader) RecordBatch() arrow.RecordBatch { return r.batch }
func (r *reader) Record() arrow.RecordBatch      { return r.batch }
func (r *reader) Err() error                     { return r.err }

// Each visits a reader's batches, and releases it.
func Each(rows array.RecordReader, visit func(arrow.RecordBatch) error) error {
	defer rows.Release()
	for rows.Next() {
		if err := visit(rows.RecordBatch()); err != nil {
			return err
		}
	}
	return rows.Err()
}
