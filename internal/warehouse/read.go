package warehouse

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/ids"
	"github.com/tarn-db/tarn/internal/row"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/unionread"
)

func (t *Table) plan(ctx context.Context, query unionread.Query) (*unionread.Plan, error) {
	t.steady.RLock()
	defer t.steady.RUnlock()
	v := t.version.Load()
	return unionread.NewPlan(ctx, unionread.Table{
		Layout: v.Layout(), Columns: v.Schema(), Format: t.format, Lake: t.lake, Store: t.warehouse.store,
		Source: source{t, v.codec},
	}, query)
}

// Scan returns the rows as they are when it is called.
func (t *Table) Scan(ctx context.Context, query unionread.Query) (array.RecordReader, error) {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := t.plan(ctx, query)
	if err != nil {
		leave()
		return nil, err
	}
	return plan.Scan(ctx, leave), nil
}

// Count returns how many rows Scan would.
func (t *Table) Count(ctx context.Context, query unionread.Query) (int64, error) {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	plan, err := t.plan(ctx, query)
	if err != nil {
		return 0, err
	}
	return plan.Count(ctx)
}

// Readable returns the id of the snapshot that reads start from.
func (t *Table) Readable() ids.SnapshotID { return t.rounds.Readable().ID }

// GetLakeDvSnapshot is the logic of the RPC of that name (R5, R7).
func (t *Table) GetLakeDvSnapshot(ctx context.Context, request *tarnv1.GetLakeDvSnapshotRequest) (*tarnv1.GetLakeDvSnapshotResponse, error) {
	leave, err := t.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	bucket := int(request.GetBucket())
	target, err := t.tablet(ctx, bucket)
	if err != nil {
		return nil, err
	}
	snapshot, err := t.rounds.Leased(ctx, ids.SnapshotID(request.GetSnapshotId()))
	if err != nil {
		return nil, err
	}
	paths := slices.Compact(slices.Sorted(slices.Values(request.GetFiles())))
	planned := make([]ids.FileID, len(paths))
	for i, path := range paths {
		id, owner, found := snapshot.File(path)
		if !found {
			return nil, errs.Invalidf("snapshot %d has no data file %s", snapshot.ID, path)
		} else if owner != bucket {
			return nil, errs.Invalidf("data file %s belongs to bucket %d, not %d", path, owner, bucket)
		}
		planned[i] = id
	}
	masks, err := target.View(ctx, snapshot.Bases[bucket], planned)
	if err != nil {
		return nil, err
	}
	response := &tarnv1.GetLakeDvSnapshotResponse{StartOffset: uint64(masks.Start), EndOffset: uint64(masks.End), TailRows: uint64(masks.TailRows)}
	for i, id := range planned {
		if positions := masks.Lake[id]; positions != nil {
			mask := &tarnv1.FileMask{File: paths[i]}
			if mask.Positions, err = positions.ToBytes(); err != nil {
				return nil, err
			}
			response.LakeDv = append(response.LakeDv, mask)
		}
	}
	response.LogDv, err = masks.Log.Bytes()
	return response, err
}

// source is a table's side of a union read in this process.
type source struct {
	*Table
	codec *row.Codec
}

func (s source) Lease(context.Context) (ids.SnapshotID, func(), error) {
	snapshot, release := s.rounds.Lease()
	return snapshot.ID, release, nil
}

func (s source) RowIDs(ctx context.Context, id ids.SnapshotID, path string) ([]ids.RowID, error) {
	snapshot, err := s.rounds.Leased(ctx, id)
	if err != nil {
		return nil, err
	}
	file, _, _ := snapshot.File(path)
	sst, err := s.rounds.Shelf().Read(ctx, file)
	if err != nil {
		return nil, err
	}
	return sst.RowIDs()
}

// smallBatchRows is the size below which changelog batches are gathered into one Arrow batch.
const smallBatchRows = 2048

func (s source) ReadTail(ctx context.Context, tail unionread.Tail, emit func(arrow.RecordBatch, []ids.RowID) error) error {
	target, err := s.tablet(ctx, tail.Bucket)
	if err != nil {
		return err
	}
	decoder := s.codec.NewDecoder(tail.Fields)
	decode := func(rows [][]byte, rowIDs []ids.RowID) error {
		s.codec.UpgradeAll(rows)
		for len(rows) > 0 {
			n := row.Leading(rows)
			if err := emit(decoder.Decode(rows[:n]), rowIDs[:n]); err != nil {
				return err
			}
			rows, rowIDs = rows[n:], rowIDs[n:]
		}
		return nil
	}
	var gathered row.Arena
	var gatheredIDs []ids.RowID
	flush := func() error {
		defer gathered.Reset()
		err := decode(gathered.Rows, gatheredIDs)
		gatheredIDs = gatheredIDs[:0]
		return err
	}
	err = target.LiveRows(ctx, tail.From, tail.To, tail.Masked, func(rows [][]byte, rowIDs []ids.RowID) error {
		if len(rows) >= smallBatchRows {
			if err := flush(); err != nil {
				return err
			}
			return decode(rows, rowIDs)
		}
		for _, r := range rows {
			gathered.Add(r)
		}
		if gatheredIDs = append(gatheredIDs, rowIDs...); gathered.Full() {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}
