package engine

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/unionread"
)

// This file has the calls that only readers and coordinators in other processes need.

// Retake pins a snapshot that a reader leased before a restart, as the readable one or as a past one.
func (t *Table) Retake(ctx context.Context, id ids.SnapshotID, past bool) (release func(), err error) {
	if err := t.TakeOffice(ctx); err != nil {
		return nil, err
	} else if t.clustered() && !t.rounds.Leases.Inherits() {
		return nil, errs.Newf(errs.ErrRetry, "the lease on snapshot %d has expired. Start the read again", id)
	}
	if !past {
		return t.rounds.Leases.Retake(ctx, id)
	}
	if release, err = t.rounds.Leases.LeaseRetained(ctx, id); errors.Is(err, errs.ErrNotFound) {
		err = errs.Newf(errs.ErrRetry, "snapshot %d expired before its lease was renewed", id)
	}
	return release, err
}

// codecAt returns the codec of the table as it was under one of its schemas.
func (t *Table) codecAt(schemaID int) (*row.Codec, error) {
	v := t.version.Load()
	if schemaID == v.Schema().ID {
		return v.Codec, nil
	} else if schemaID < 0 || schemaID > v.Schema().ID {
		return nil, errs.Invalidf("table %s has no schema %d", v.Name(), schemaID)
	}
	return row.NewCodec(v.Schemas[:schemaID+1], v.Key), nil
}

// ReadTail reads some columns of a tail under one of the table's schemas. It ignores tail.Fields.
func (t *Table) ReadTail(ctx context.Context, tail unionread.Tail, schemaID int, fieldIDs []int32, emit func(arrow.RecordBatch, []ids.RowID) error) error {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return err
	}
	defer leave()
	codec, err := t.codecAt(schemaID)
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
	return source{t, codec}.ReadTail(ctx, tail, emit)
}

// Advance takes one tablet through the step Prepare or Switch, for a coordinator of this epoch.
func (t *Table) Advance(ctx context.Context, step snapshot.Step, bucket int, id ids.SnapshotID, epoch uint64) error {
	leave, err := t.enter()
	if err != nil {
		return err
	}
	defer leave()
	if err := t.Definition().CheckBucket(bucket); err != nil {
		return err
	}
	if t.clustered() && !t.isMine(bucket) {
		return unreachedf("node %s owns bucket %d", t.nodeOf(bucket), bucket)
	} else if t.clustered() && epoch > t.Definition().Epoch {
		return errs.Newf(errs.ErrRetry, "the table has had no epoch %d yet", epoch)
	}
	return t.rounds.Rounds.Advance(ctx, t.term(), step, bucket, id, epoch)
}

// AwaitChanges returns once a bucket has a record at or after offset.
func (t *Table) AwaitChanges(ctx context.Context, bucket int, offset ids.Offset) error {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return tell(ctx, t, bucket, awaitOffset{offset})
}

type awaitOffset struct{ Offset ids.Offset }

func (q awaitOffset) answer(ctx context.Context, at site) (nothing, error) {
	return nothing{}, at.target.Await(ctx, q.Offset)
}
