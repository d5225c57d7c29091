package read

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/unionread"
)

// source is a table's side of a union read in this process.
type source struct {
	*Reader
	codec *row.Codec
}

func (s source) GetLakeDvSnapshot(ctx context.Context, id ids.SnapshotID, bucket int, paths []string, end ids.Offset) (none unionread.Masks, _ error) {
	if err := s.table.Definition().CheckBucket(bucket); err != nil {
		return none, err
	}
	snapshot, err := s.table.Snapshot.Leases.Leased(ctx, id)
	if err != nil {
		return none, err
	}
	planned := make([]ids.FileID, len(paths))
	for i, path := range paths {
		file, owner, found := snapshot.File(path)
		if !found {
			return none, errs.Invalidf("snapshot %d has no data file %s", snapshot.ID, path)
		} else if owner != bucket {
			return none, errs.Invalidf("data file %s belongs to bucket %d, not %d", path, owner, bucket)
		}
		planned[i] = file
	}
	view, err := s.at(bucket).View(ctx, snapshot.Bases[bucket], planned, end)
	masks := unionread.Masks{
		Lake: map[string]*roaring.Bitmap{}, Log: view.Log, Start: view.Start, End: view.End, TailRows: view.TailRows, SchemaID: s.table.Definition().Schema().ID,
	}
	for i, file := range planned {
		if positions := view.Lake[file]; positions != nil {
			masks.Lake[paths[i]] = positions
		}
	}
	return masks, err
}

func (s source) RowIDs(ctx context.Context, id ids.SnapshotID, path string) ([]ids.RowID, error) {
	return s.table.Snapshot.Leases.RowIDs(ctx, id, path)
}

// smallBatchRows is the size below which changelog batches are gathered into one Arrow batch.
const smallBatchRows = 2048

func (s source) ReadTail(ctx context.Context, tail unionread.Tail, emit func(arrow.RecordBatch, []ids.RowID) error) error {
	if err := s.table.Definition().CheckBucket(tail.Bucket); err != nil {
		return err
	}
	return s.tails.read(s.table, s.codec.Schema.ID, tail, emit, func(emit emitRows) error { return s.decodeTail(ctx, tail, emit) })
}

func (s source) decodeTail(ctx context.Context, tail unionread.Tail, emit emitRows) error {
	decoder := s.codec.NewDecoder(tail.Fields)
	decode := func(rows [][]byte, rowIDs []ids.RowID) error {
		if !s.codec.KnowsAll(rows) {
			return errs.Invalidf("the tail has rows that are newer than schema %d", s.codec.Schema.ID)
		}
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
	err := s.at(tail.Bucket).LiveRows(ctx, tail.From, tail.To, tail.Masked, func(rows [][]byte, rowIDs []ids.RowID) error {
		if len(rows) >= smallBatchRows {
			if err := flush(); err != nil {
				return err
			}
			return decode(rows, rowIDs)
		}
		for _, r := range rows {
			gathered.Add(r)
		}
		gatheredIDs = append(gatheredIDs, rowIDs...)
		if gathered.Full() {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// ReadTail reads some columns of a tail under one of the table's schemas. It ignores tail.Fields.
func (r *Reader) ReadTail(ctx context.Context, tail unionread.Tail, schemaID int, fieldIDs []int32, emit func(arrow.RecordBatch, []ids.RowID) error) error {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return err
	}
	defer leave()
	codec, err := r.table.CodecAt(schemaID)
	if err != nil {
		return err
	}
	tail.Fields = nil
	for _, id := range fieldIDs {
		column := codec.Schema.Index(int(id))
		if column < 0 || len(tail.Fields) == len(codec.Schema.Fields) {
			return errs.Invalidf("schema %d has no field %d, or it is asked for twice", schemaID, id)
		}
		tail.Fields = append(tail.Fields, codec.Schema.Fields[column])
	}
	return source{r, codec}.ReadTail(ctx, tail, emit)
}
