package tarn

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/util"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
)

// BatcherOptions says when a [Batcher] writes.
type BatcherOptions struct {
	// MaxBytes is how much it gathers. The default is 4 MB.
	MaxBytes int
	// MaxDelay is how long a row waits for others. The default is 20 ms.
	MaxDelay time.Duration
}

// Batcher gathers small upserts and deletes into large ones, in order. A row is
// durable only once a later Flush or Close has returned nil. After a write has
// failed, every call returns that error.
type Batcher struct {
	ctx     context.Context
	table   *Table
	options BatcherOptions

	mu       sync.Mutex
	gathered []arrow.RecordBatch
	deletes  bool
	bytes    int64
	timer    *time.Timer
	err      error
}

// NewBatcher returns a batcher whose writes run under ctx.
func (t *Table) NewBatcher(ctx context.Context, options BatcherOptions) *Batcher {
	options.MaxBytes, options.MaxDelay = cmp.Or(options.MaxBytes, 4<<20), cmp.Or(options.MaxDelay, 20*time.Millisecond)
	return &Batcher{ctx: ctx, table: t, options: options}
}

// Upsert adds rows. It blocks while a write is under way.
func (b *Batcher) Upsert(rows arrow.RecordBatch) error { return b.add(rows, false) }

// Delete adds keys to delete.
func (b *Batcher) Delete(keys arrow.RecordBatch) error { return b.add(keys, true) }

func (b *Batcher) add(batch arrow.RecordBatch, deletes bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.gathered) > 0 && (deletes != b.deletes || !batch.Schema().Equal(b.gathered[0].Schema())) {
		b.write()
	}
	if b.err != nil {
		return b.err
	}
	if len(b.gathered) == 0 {
		b.timer = time.AfterFunc(b.options.MaxDelay, func() { _ = b.Flush() }) // The next call reports a failure.
	}
	batch.Retain()
	b.gathered = append(b.gathered, batch)
	b.deletes = deletes
	b.bytes += util.TotalRecordSize(batch)
	if b.bytes >= int64(b.options.MaxBytes) {
		b.write()
	}
	return b.err
}

func (b *Batcher) write() {
	if len(b.gathered) == 0 {
		return
	}
	b.timer.Stop()
	var all arrow.RecordBatch
	if all, b.err = arrowwire.Concatenate(b.gathered[0].Schema(), b.gathered); b.err == nil {
		write := b.table.Upsert
		if b.deletes {
			write = b.table.Delete
		}
		_, b.err = write(b.ctx, all)
		all.Release()
	}
	for _, batch := range b.gathered {
		batch.Release()
	}
	b.gathered, b.bytes = nil, 0
}

// Flush writes what has been gathered.
func (b *Batcher) Flush() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.write()
	return b.err
}

// Close flushes, and refuses further rows.
func (b *Batcher) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.write()
	err := b.err
	b.err = cmp.Or(err, errs.Newf(errs.ErrClosed, "the batcher has been closed"))
	return err
}
