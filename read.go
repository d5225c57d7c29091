package tarn

import (
	"context"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

// Scan streams the rows as they are when it is called, in no promised order.
// A batch is valid until the reader's next Next, unless it is retained, and
// must not be changed. Check the reader's Err at the end, and release it.
func (t *Table) Scan(ctx context.Context, query Query) (array.RecordReader, error) {
	return run(ctx, query, t.table.Scan)
}

// Count returns how many rows [Table.Scan] would. Without a filter it reads no data file.
func (t *Table) Count(ctx context.Context, query Query) (int64, error) {
	return run(ctx, query, t.table.Count)
}

// run refuses a negative limit, which the engine would take for api.NoRows.
func run[T any](ctx context.Context, query Query, read func(context.Context, Query) (T, error)) (none T, _ error) {
	if query.Limit < 0 {
		return none, errs.Invalidf("the limit %d is negative", query.Limit)
	}
	return read(ctx, query)
}

// Get returns a batch of the one row that has this key, or of none. It takes a
// value for each key column, in key order: an integer, a bool, a []byte, a
// time.Time, or the value as text. Release the batch.
func (t *Table) Get(ctx context.Context, key ...any) (arrow.RecordBatch, error) {
	return t.table.Get(ctx, key)
}

// Lookup returns the rows of a batch of keys, in that order, leaving out the
// keys that have none. The rows may take up to 256 MB. Release the batch.
func (t *Table) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	return t.table.Lookup(ctx, keys)
}

// GetPrefix streams the rows whose leading key columns have these values, given
// as to [Table.Get]. They come bucket by bucket, in key order within each.
func (t *Table) GetPrefix(ctx context.Context, prefix ...any) (array.RecordReader, error) {
	return t.table.GetPrefix(ctx, prefix)
}

// Changes streams one bucket's changelog from an offset up to end, from which
// a later call can go on. The columns _op (+I, -U, +U or -D), _bucket, _offset
// and _rowid come before the table's own.
func (t *Table) Changes(ctx context.Context, bucket int, from uint64) (changes array.RecordReader, end uint64, err error) {
	changes, visible, err := t.table.Changes(ctx, bucket, ids.Offset(from), t.changeOptions...)
	return changes, uint64(visible), err
}

// Subscribe visits one bucket's changes from an offset on, as they are written,
// each once, until ctx ends or visit fails. A batch is valid only during its
// visit. Its schema changes when the table's does. A slow visit holds up no writer.
func (t *Table) Subscribe(ctx context.Context, bucket int, from uint64, visit func(changes arrow.RecordBatch) error) error {
	return t.table.Subscribe(ctx, bucket, ids.Offset(from), visit, t.changeOptions...)
}

// WithCommits returns the table, with two more columns after _rowid in its [Table.Changes] and [Table.Subscribe]:
// _commit_time and _transaction, which is the id. They are the same in all of a transaction's records, in any bucket or table.
func (t *Table) WithCommits() *Table {
	with := *t
	with.changeOptions = []api.ChangeOption{api.WithCommits}
	return &with
}

// OffsetAt returns the offset of a bucket's first change at or after a time, for
// [Table.Changes] or [Table.Subscribe]. The zero time gives the oldest that has not expired.
func (t *Table) OffsetAt(ctx context.Context, bucket int, moment time.Time) (uint64, error) {
	if err := t.table.Definition().CheckBucket(bucket); err != nil {
		return 0, err
	}
	offset, err := byName(ctx, t, func(t backendTable, ctx context.Context) (ids.Offset, error) { return t.OffsetAt(ctx, bucket, moment) })
	return uint64(offset), err
}
