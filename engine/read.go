package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/unionread"
)

func (t *Table) reading(codec *row.Codec) unionread.Table {
	return unionread.Table{
		Layout: t.Definition().Layout(), Columns: codec.Schema, Format: t.format, Lake: t.lake, Store: t.store,
		Source: source{t, codec}, Far: t.clustered(),
	}
}

// Lease pins the readable snapshot, or else the one that past picks, until release is called, once.
func (t *Table) Lease(ctx context.Context, past unionread.Past) (_ ids.SnapshotID, release func(), _ error) {
	// Only the coordinator's gc respects a lease.
	if t.clustered() {
		if err := t.TakeOffice(ctx); err != nil {
			return ids.NoSnapshot, nil, err
		}
	}
	if past.IsZero() {
		readable, release := t.rounds.Leases.Lease()
		return readable.ID, release, nil
	}
	// If a gc takes the snapshot first, the next try says what is left.
	for {
		id, err := past.Find(ctx, t.lake)
		if err != nil {
			return ids.NoSnapshot, nil, err
		}
		if release, err = t.rounds.Leases.LeaseRetained(ctx, id); !errors.Is(err, errs.ErrNotFound) {
			return id, release, err
		}
	}
}

// Plan plans a read. The caller ends its lease.
func (t *Table) Plan(ctx context.Context, query api.Query) (*unionread.Plan, error) {
	leave, err := t.enterSteady()
	if err != nil {
		return nil, err
	}
	defer leave()
	plan, err := unionread.NewPlan(ctx, t.reading(t.version.Load().Codec), query)
	return plan, t.office.Load().excuse(err)
}

// ReadSplit reads a part of a plan.
func (t *Table) ReadSplit(ctx context.Context, encoded []byte) (array.RecordReader, error) {
	split, err := unionread.ParseSplit(encoded, t.Definition().UUID)
	if err != nil {
		return nil, err
	}
	excuse := func(err error) error { return t.excuseExpired(ctx, split.Snapshot, err) }
	rows, err := t.scan(ctx, func(ctx context.Context) (*unionread.Plan, error) {
		codec, err := t.codecAt(split.SchemaID)
		if err != nil {
			return nil, err
		}
		return split.Plan(ctx, t.reading(codec))
	})
	if err != nil {
		return nil, excuse(err)
	}
	return excusedRead{rows, excuse}, nil
}

// excuseExpired corrects the error of a read that has outlasted its lease, and so finds files missing.
func (t *Table) excuseExpired(ctx context.Context, id ids.SnapshotID, err error) error {
	if !errors.Is(err, errs.ErrCorrupt) || id == ids.NoSnapshot {
		return err
	}
	switch retained, doubt := t.lake.Snapshots(ctx); {
	case errors.Is(doubt, errs.ErrRetry):
		return doubt
	case doubt == nil && !slices.ContainsFunc(retained, func(s lake.Snapshot) bool { return s.ID == id }):
		return errs.Newf(errs.ErrRetry, "snapshot %d has expired, since its lease had ended. Start the read again", id)
	}
	return err
}

// Scan returns the rows as they are when it is called.
func (t *Table) Scan(ctx context.Context, query api.Query) (array.RecordReader, error) {
	return t.scan(ctx, func(ctx context.Context) (*unionread.Plan, error) { return t.Plan(ctx, query) })
}

func (t *Table) scan(ctx context.Context, makePlan func(context.Context) (*unionread.Plan, error)) (array.RecordReader, error) {
	ctx, leave, err := t.enterLong(ctx)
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
	if o := t.office.Load(); o != nil {
		return excusedRead{plan.Scan(ctx, leave), o.excuse}, nil
	}
	return plan.Scan(ctx, leave), nil
}

// excusedRead is a read that may outlast its lease, or the coordinator that gave it.
type excusedRead struct {
	array.RecordReader
	excuse func(error) error
}

func (r excusedRead) Err() error { return r.excuse(r.RecordReader.Err()) }

// Count returns how many rows Scan would.
func (t *Table) Count(ctx context.Context, query api.Query) (int64, error) {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	plan, err := t.Plan(ctx, query)
	if err != nil {
		return 0, err
	}
	o := t.office.Load()
	count, err := plan.Count(ctx)
	return count, o.excuse(err)
}

// Readable returns the id of the snapshot that reads start from.
func (t *Table) Readable() ids.SnapshotID { return t.rounds.Leases.Readable().ID }

// GetLakeDvSnapshot is the logic of the RPC of that name (R5, R7).
func (t *Table) GetLakeDvSnapshot(ctx context.Context, id ids.SnapshotID, bucket int, planned []string) (unionread.Masks, error) {
	leave, err := t.enterSteady()
	if err != nil {
		return unionread.Masks{}, err
	}
	defer leave()
	return source{t, t.version.Load().Codec}.GetLakeDvSnapshot(ctx, id, bucket, planned)
}
