// Package read answers a table's scans, lookups and reads of its changelog.
package read

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/unionread"
)

// Reader is safe for concurrent use.
type Reader struct {
	table *table.Table
	tails *TailCache
}

// New does no I/O.
func New(t *table.Table, tails *TailCache) *Reader { return &Reader{t, tails} }

func (r *Reader) at(bucket int) table.Tablet { return r.table.Anyone().At(bucket) }

func (r *Reader) reading(codec *row.Codec) unionread.Table {
	return unionread.Table{
		Layout: r.table.Definition().Layout(), Columns: codec.Schema, Format: r.table.Format, Lake: r.table.Lake, Store: r.table.Store,
		Source: source{r, codec}, Far: r.table.Tablets.AtOnce() > 1,
	}
}

// Plan plans a read. The caller ends its lease.
func (r *Reader) Plan(ctx context.Context, query api.Query) (*unionread.Plan, error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	point, release, err := r.Lease(ctx, unionread.Want(r.reading(r.table.Version().Codec), query))
	if err != nil {
		return nil, err
	}
	codec, err := r.table.CodecAt(point.SchemaID)
	if err != nil {
		release()
		return nil, err
	}
	plan, err := unionread.NewPlan(ctx, r.reading(codec), query, point, release)
	return plan, r.table.Leadership.Term().AsRetryable(err)
}

// ReadSplit reads a part of a plan.
func (r *Reader) ReadSplit(ctx context.Context, encoded []byte) (array.RecordReader, error) {
	split, err := unionread.ParseSplit(encoded, r.table.Definition().UUID)
	if err != nil {
		return nil, err
	}
	reclassify := func(err error) error { return r.retryIfExpired(ctx, split.Snapshot, err) }
	rows, err := r.scan(ctx, func(ctx context.Context) (*unionread.Plan, error) {
		codec, err := r.table.CodecAt(split.SchemaID)
		if err != nil {
			return nil, err
		}
		return split.Plan(ctx, r.reading(codec))
	})
	if err != nil {
		return nil, reclassify(err)
	}
	return leasedRead{rows, reclassify}, nil
}

// retryIfExpired turns seeming damage into ErrRetry if the read has outlasted its lease, so that a gc was free to remove its files.
func (r *Reader) retryIfExpired(ctx context.Context, id ids.SnapshotID, err error) error {
	if !errors.Is(err, errs.ErrCorrupt) || id == ids.NoSnapshot {
		return err
	}
	switch retained, doubt := r.table.Lake.Snapshots(ctx); {
	case errors.Is(doubt, errs.ErrRetry):
		return doubt
	case doubt == nil && !slices.ContainsFunc(retained, func(s lake.Snapshot) bool { return s.ID == id }):
		return errs.Newf(errs.ErrRetry, "snapshot %d has expired, since its lease had ended. Start the read again", id)
	}
	return err
}

// Scan returns the rows as they are when it is called.
func (r *Reader) Scan(ctx context.Context, query api.Query) (array.RecordReader, error) {
	return r.scan(ctx, func(ctx context.Context) (*unionread.Plan, error) { return r.Plan(ctx, query) })
}

func (r *Reader) scan(ctx context.Context, makePlan func(context.Context) (*unionread.Plan, error)) (array.RecordReader, error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return nil, err
	}
	var plan *unionread.Plan
	defer func() {
		if plan == nil {
			leave()
		}
	}()
	if plan, err = makePlan(ctx); err != nil {
		return nil, err
	}
	return leasedRead{plan.Scan(ctx, leave), r.table.Leadership.Term().AsRetryable}, nil
}

// leasedRead is a read that may outlast its lease, or the leader that gave it.
type leasedRead struct {
	array.RecordReader
	reclassify func(error) error
}

func (r leasedRead) Err() error { return r.reclassify(r.RecordReader.Err()) }

// Count returns how many rows Scan would.
func (r *Reader) Count(ctx context.Context, query api.Query) (int64, error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	plan, err := r.Plan(ctx, query)
	if err != nil {
		return 0, err
	}
	term := r.table.Leadership.Term()
	count, err := plan.Count(ctx)
	return count, term.AsRetryable(err)
}

// GetLakeDvSnapshot is the logic of the RPC of that name (R5, R7). end may be tablet.Now.
func (r *Reader) GetLakeDvSnapshot(ctx context.Context, id ids.SnapshotID, bucket int, planned []string, end ids.Offset) (unionread.Masks, error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return unionread.Masks{}, err
	}
	defer leave()
	return source{Reader: r}.GetLakeDvSnapshot(ctx, id, bucket, planned, end)
}

// Lease returns a read point, whose snapshot stays until release is called, once.
func (r *Reader) Lease(ctx context.Context, wanted unionread.Wanted) (point unionread.Point, release func(), err error) {
	// Only the leader's gc respects a lease.
	ctx, term, leave, err := r.table.Lead(ctx)
	if err != nil {
		return point, nil, err
	}
	defer leave(&err)
	if wanted.At != "" {
		return leaseAtPin(ctx, term, wanted)
	}
	cut := &table.Cut{Caller: r.table.Anyone(), Buckets: slices.Compact(slices.Sorted(slices.Values(wanted.Buckets)))}
	for _, bucket := range cut.Buckets {
		if err := r.table.Definition().CheckBucket(bucket); err != nil {
			return point, nil, err
		}
	}
	// The snapshot comes first, so that it is no later than the offsets.
	if point.Snapshot, release, err = r.leaseSnapshot(ctx, wanted.Past); err != nil {
		return point, nil, err
	} else if err := table.ReadPoint(ctx, cut); err != nil {
		release()
		return point, nil, err
	}
	point.SchemaID, point.Ends = cut.At.Schema().ID, make(map[int]ids.Offset, len(cut.Buckets))
	for i, bucket := range cut.Buckets {
		point.Ends[bucket] = cut.Ends[i]
	}
	return point, release, nil
}

func leaseAtPin(ctx context.Context, term *table.Term, wanted unionread.Wanted) (point unionread.Point, release func(), _ error) {
	if !wanted.IsZero() {
		return point, nil, unionread.ErrPinAndLake
	}
	pinned, release, err := term.AtPin(ctx, wanted.At)
	if err != nil {
		return point, nil, err
	}
	return unionread.Point{Snapshot: pinned.Snapshot, SchemaID: pinned.Codec.Schema.ID, Ends: maps.Collect(slices.All(pinned.Ends))}, release, nil
}

func (r *Reader) leaseSnapshot(ctx context.Context, past unionread.Past) (_ ids.SnapshotID, release func(), _ error) {
	if past.IsZero() {
		readable, release := r.table.Snapshot.Leases.Lease()
		return readable.ID, release, nil
	}
	// If a gc takes the snapshot first, the next try says what is left.
	for {
		id, err := past.Find(ctx, r.table.Lake)
		if err != nil {
			return ids.NoSnapshot, nil, err
		}
		if release, err = r.table.Snapshot.Leases.LeaseRetained(ctx, id); !errors.Is(err, errs.ErrNotFound) {
			return id, release, err
		}
	}
}

// Retake leases a snapshot again that a reader had before a restart, as the readable one or as a past one.
// The caller has taken the lead.
func (r *Reader) Retake(ctx context.Context, id ids.SnapshotID, past bool) (release func(), err error) {
	if !past {
		return r.table.Snapshot.Leases.Retake(ctx, id)
	}
	if release, err = r.table.Snapshot.Leases.LeaseRetained(ctx, id); errors.Is(err, errs.ErrNotFound) {
		err = errs.Newf(errs.ErrRetry, "snapshot %d expired before its lease was renewed", id)
	}
	return release, err
}
