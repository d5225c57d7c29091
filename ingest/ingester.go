package ingest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
)

// IngesterOptions says when an [Ingester] flushes. Zero means the default.
type IngesterOptions struct {
	// MaxBytes (128 MB) and MaxRows (1,000,000) are the size of the buffer, which is flushed when it is full.
	MaxBytes, MaxRows int
	// Every Interval (60 s), the buffer is flushed if it has at least MinRows (100).
	// Fewer rows wait for one more Interval, and are then flushed too.
	Interval time.Duration
	MinRows  int
	// NoTier leaves flushed rows in the changelog. Otherwise, in a folder, a flush ends with a round.
	NoTier bool
}

// An Ingester buffers a Go program's rows, and writes them to a table in large
// batches, in order and each once. It is safe for concurrent use.
//
// A row is durable, and seen by readers, only once it has been flushed. Those
// that were added before a Flush or Close that returned nil have been.
//
// A row is a struct, or a map with string keys. A field's column is named by its
// tarn tag, its json tag or its name; "-" leaves it out. A column that the row
// lacks is null. A value is any Go number, bool, string, []byte, time.Time, slice,
// map or struct that its column holds without loss, a pointer to one, one of
// database/sql's Null types, or text in the column's spelling. Times have
// microseconds, so truncate those that have more.
//
// A call that returns an error has not taken its row. After a flush has failed
// the rows stay in the buffer, for the next one. If trying again cannot help, as
// when the table has been dropped or a sum overflows, every later call returns that error.
type Ingester struct {
	table   flusher
	options IngesterOptions
	// upserts and deletes convert rows, and identifying marks the columns that a delete reads.
	upserts, deletes *shape
	identifying      []bool
	key              []int
	writer           string

	// turn is held by the one flush that may run, which alone uses flushed and untiered.
	turn     chan struct{}
	flushed  uint64
	untiered bool

	mu      sync.Mutex
	builder *array.RecordBuilder
	// building is what builder holds, and buffered that and ready together.
	building, buffered amount
	ready              []readyBatch
	// unreported is the failure of a flush that no call was waiting for.
	unreported, fatal error
	closed            bool
	// room is closed, and replaced, when the buffer shrinks or a flush fails.
	room chan struct{}

	wake    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

// flusher is what an ingester needs of a table.
type flusher interface {
	Upsert(context.Context, arrow.RecordBatch, ...tarn.WriteOption) (tarn.WriteResult, error)
	tier(context.Context) error
}

type tableFlusher struct{ *tarn.Table }

func (t tableFlusher) tier(ctx context.Context) error { return CatchUp(ctx, t.Table) }

type amount struct{ rows, bytes int }

// A readyBatch never changes, so the table recognises a repeated write of it by its sequence number.
type readyBatch struct {
	arrow.RecordBatch
	amount
}

const batchBytes = 8 << 20

// NewIngester starts an ingester for a table's columns as they are now. It must be closed.
func NewIngester(table *tarn.Table, options IngesterOptions) (*Ingester, error) {
	columns, err := source.ColumnsOf(table)
	if err != nil {
		return nil, err
	} else if min(options.MaxBytes, options.MaxRows, options.MinRows) < 0 || options.Interval < 0 {
		return nil, errs.Invalidf("an ingester's options cannot be negative")
	}
	refusesDeletes := table.Describe().Options["delete.behavior"] == "error"
	return newIngester(tableFlusher{table}, columns, refusesDeletes, options), nil
}

func newIngester(table flusher, c source.Columns, refusesDeletes bool, options IngesterOptions) *Ingester {
	options.MaxBytes, options.MaxRows = cmp.Or(options.MaxBytes, 128<<20), cmp.Or(options.MaxRows, 1_000_000)
	options.Interval, options.MinRows = cmp.Or(options.Interval, time.Minute), cmp.Or(options.MinRows, 100)
	g := &Ingester{
		table: table, options: options, upserts: rowShape(c.Fields), key: c.Key, writer: api.LentWriterPrefix + rand.Text(),
		turn: make(chan struct{}, 1), room: make(chan struct{}), wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	optional := slices.Clone(c.Fields)
	for i, f := range optional {
		isKey := slices.Contains(c.Key, f.ID)
		optional[i].Required = isKey
		g.identifying = append(g.identifying, isKey || f.ID == c.Version)
	}
	if !refusesDeletes {
		g.deletes = rowShape(optional)
	}
	g.builder = array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(append(schema.ArrowSchema(optional).Fields(), change.MarkField), nil))
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	go g.flushInBackground(ctx)
	return g
}

// Upsert checks a row and adds it to the buffer. It blocks while the buffer is full.
func (g *Ingester) Upsert(ctx context.Context, row any) error {
	return g.add(ctx, change.Upsert, g.upserts, row, nil)
}

// Delete adds the deletion of a row, of which it reads the key, and the version if the table has one.
func (g *Ingester) Delete(ctx context.Context, row any) error {
	return g.add(ctx, change.Delete, g.deletes, row, g.identifying)
}

func (g *Ingester) check(s *shape, row any, only []bool) (values []value, bytes int, err error) {
	if s == nil {
		return nil, 0, errors.New("the table refuses deletes: its delete.behavior is error")
	} else if values, err = s.convertMembers(reflect.ValueOf(row), only); err != nil {
		return nil, 0, err
	}
	for _, id := range g.key {
		if text, _ := values[id-1].(string); len(text) > conform.MaxKeyBytes {
			return nil, 0, fmt.Errorf("column %q: %w", s.parts[id-1].Name, conform.KeyTooLong(len(text)))
		}
	}
	if bytes = sizeOf(values); bytes > source.MaxRowBytes {
		return nil, 0, fmt.Errorf("the row is longer than the limit of %d MB", source.MaxRowBytes>>20)
	}
	return values, bytes, nil
}

func (g *Ingester) add(ctx context.Context, op change.Op, s *shape, row any, only []bool) error {
	values, bytes, bad := g.check(s, row, only)
	g.mu.Lock()
	defer g.mu.Unlock()
	for {
		switch {
		case g.fatal != nil:
			return g.fatal
		case g.closed:
			return errs.Newf(errs.ErrClosed, "the ingester has been closed")
		case bad != nil:
			return errs.Invalidf("%w", bad)
		case g.unreported != nil:
			defer func() { g.unreported = nil }()
			return g.unreported
		case !g.full():
			g.append(op, values, bytes)
			return nil
		}
		room := g.room
		g.askForFlush()
		g.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		}
		g.mu.Lock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

func (g *Ingester) full() bool {
	return g.buffered.rows >= g.options.MaxRows || g.buffered.bytes >= g.options.MaxBytes
}

func (g *Ingester) askForFlush() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

func (g *Ingester) append(op change.Op, values []value, bytes int) {
	for i, v := range values {
		appendValue(g.builder.Field(i), v)
	}
	g.builder.Field(len(values)).(*array.BinaryBuilder).Append(change.Mark{Op: op}.Append(make([]byte, 0, 1)))
	g.building = amount{g.building.rows + 1, g.building.bytes + bytes}
	g.buffered = amount{g.buffered.rows + 1, g.buffered.bytes + bytes}
	if g.building.bytes >= batchBytes {
		g.finishBatch()
	}
	if g.full() {
		g.askForFlush()
	}
}

func (g *Ingester) finishBatch() {
	if g.building.rows > 0 {
		g.ready, g.building = append(g.ready, readyBatch{g.builder.NewRecordBatch(), g.building}), amount{}
	}
}

// Buffered returns how many rows have been added and are not yet durable.
func (g *Ingester) Buffered() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.buffered.rows
}
