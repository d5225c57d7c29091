package tarn

import (
	"context"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/unionread"
)

// Query says what to read. The zero value reads the whole table.
type Query struct {
	// Columns names the columns to return, in order. Nil means all.
	Columns []string
	// Where is a filter in SQL, such as "status = 'open' AND total > 100".
	Where string
	// Limit is the most rows to return. Zero means all.
	Limit int64
	// LakeOnly reads the table as of its last round, as other engines see it.
	LakeOnly bool
	// RowID adds the column __rowid: the changelog offset that made each row.
	RowID bool
	// SnapshotID, unless it is zero, reads that retained snapshot of the lake, whichever
	// engine made it. Such a read is lake-only, and has today's columns. It can have
	// RowIDs only while Tarn keeps those of all its files.
	SnapshotID int64
	// AsOf, unless it is zero, does the same for the snapshot that was current at that time.
	AsOf time.Time
}

func (q Query) convert() (unionread.Query, error) {
	converted := unionread.Query{Columns: q.Columns, Where: q.Where, Limit: q.Limit, LakeOnly: q.LakeOnly, RowID: q.RowID}
	converted.Past.Snapshot = ids.SnapshotID(q.SnapshotID)
	if !q.AsOf.IsZero() {
		converted.Past.AsOf = &q.AsOf
	}
	if q.Limit < 0 {
		return converted, errs.Invalidf("the limit %d is negative", q.Limit)
	} else if q.Limit == 0 {
		converted.Limit = -1
	}
	return converted, nil
}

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

func run[T any](ctx context.Context, query Query, read func(context.Context, unionread.Query) (T, error)) (none T, _ error) {
	converted, err := query.convert()
	if err != nil {
		return none, err
	}
	return read(ctx, converted)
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
	changes, visible, err := t.table.Changes(ctx, bucket, ids.Offset(from))
	return changes, uint64(visible), err
}

// Subscribe visits one bucket's changes from an offset on, as they are written,
// each once, until ctx ends or visit fails. A batch is valid only during its
// visit. Its schema changes when the table's does. A slow visit holds up no writer.
func (t *Table) Subscribe(ctx context.Context, bucket int, from uint64, visit func(changes arrow.RecordBatch) error) error {
	return t.table.Subscribe(ctx, bucket, ids.Offset(from), visit)
}
