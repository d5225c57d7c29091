package read

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/unionread"
)

// changeFields are the columns that come before the table's own in a stream of changes.
func changeFields(columns *schema.Schema, commits bool) []schema.Field {
	field := func(name string, kind schema.Kind) schema.Field {
		return schema.Field{Name: unionread.FreeName(name, columns), Type: schema.Type{Kind: kind}, Required: true}
	}
	fields := []schema.Field{field("_op", schema.String), field("_bucket", schema.Int), field("_offset", schema.Long), field("_rowid", schema.Long)}
	if commits {
		fields = append(fields, field("_commit_time", schema.TimestampTZ), field("_transaction", schema.String))
	}
	return fields
}

// Changes returns a bucket's records from an offset up to end: the offset that is visible now.
func (r *Reader) Changes(ctx context.Context, bucket int, from ids.Offset, options ...api.ChangeOption) (_ array.RecordReader, end ids.Offset, _ error) {
	return r.ChangesUpTo(ctx, bucket, from, math.MaxUint64, options...)
}

// ChangesUpTo is Changes, but ends no later than to.
func (r *Reader) ChangesUpTo(ctx context.Context, bucket int, from, to ids.Offset, options ...api.ChangeOption) (_ array.RecordReader, end ids.Offset, _ error) {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return nil, 0, err
	}
	target := r.at(bucket)
	if end, err = target.End(ctx); err != nil {
		leave()
		return nil, 0, err
	}
	end = min(end, to)
	v := r.table.Version() // Read after end, it knows the schema of every row before end.
	commits := slices.Contains(options, api.WithCommits)
	leading := changeFields(v.Schema(), commits)
	b := &changeBatcher{
		Version: v, bucket: int32(bucket), schema: schema.ArrowSchema(slices.Concat(leading, v.Schema().Fields)),
		leading: array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(leading)),
	}
	task := func(ctx context.Context, emit stream.Emit) error {
		visit := func(record tablet.Record) error {
			b.add(record)
			if b.rows.Full() {
				return emit(b.take())
			}
			return nil
		}
		for next := from; next < end; {
			to := end
			if commits {
				var err error
				if b.spans, err = target.Spans(ctx, next, end); err != nil {
					return err
				} else if len(b.spans) == 0 {
					return errs.Corruptf("the changelog of bucket %d lacks offsets %d to %d", bucket, next, end-1)
				}
				to = min(b.spans[len(b.spans)-1].End, end)
			}
			if err := target.Changes(ctx, next, to, visit); err != nil {
				return err
			}
			next = to
		}
		return emit(b.take())
	}
	return stream.Run(ctx, b.schema, []stream.Task{task}, -1, leave), end, nil
}

// Subscribe visits a bucket's records from an offset on, until ctx ends or visit fails.
func (r *Reader) Subscribe(ctx context.Context, bucket int, from ids.Offset, visit func(arrow.RecordBatch) error, options ...api.ChangeOption) error {
	for {
		if err := r.AwaitChanges(ctx, bucket, from); err != nil {
			return err
		}
		changes, end, err := r.Changes(ctx, bucket, from, options...)
		if err != nil {
			return err
		}
		if err := stream.Each(changes, visit); err != nil {
			return err
		}
		from = end
	}
}

type changeBatcher struct {
	*catalog.Version
	bucket  int32
	schema  *arrow.Schema
	leading *array.RecordBuilder
	rows    row.Arena
	// spans, if the commits are wanted, has those of the records to come.
	spans []tablet.Span
}

func (b *changeBatcher) add(record tablet.Record) {
	b.leading.Field(0).(*array.StringBuilder).Append(record.Op.String())
	b.leading.Field(1).(*array.Int32Builder).Append(b.bucket)
	b.leading.Field(2).(*array.Int64Builder).Append(int64(record.Offset))
	b.leading.Field(3).(*array.Int64Builder).Append(int64(record.RowID))
	b.rows.Add(b.Codec.Upgrade(record.Row))
	if b.spans == nil {
		return
	}
	for b.spans[0].End <= record.Offset {
		b.spans = b.spans[1:]
	}
	span := &b.spans[0]
	if span.ID == "" {
		span.ID = fmt.Sprintf("%s%d-%d", api.GeneratedIDPrefix, b.bucket, span.Start)
	}
	b.leading.Field(4).(*array.TimestampBuilder).Append(arrow.Timestamp(span.Time.UnixMicro()))
	b.leading.Field(5).(*array.StringBuilder).Append(span.ID)
}

func (b *changeBatcher) take() arrow.RecordBatch {
	leading, rows := b.leading.NewRecordBatch(), b.Decoder.Decode(b.rows.Rows)
	defer leading.Release()
	defer rows.Release()
	b.rows.Reset()
	return array.NewRecordBatch(b.schema, slices.Concat(leading.Columns(), rows.Columns()), rows.NumRows())
}

// OffsetAt returns a bucket's first offset that was written at or after moment. The zero time gives its oldest.
func (r *Reader) OffsetAt(ctx context.Context, bucket int, moment time.Time) (ids.Offset, error) {
	if year := moment.UTC().Year(); year < 1 || year > 9999 {
		return 0, errs.Invalidf("the time is not one of the years 1 to 9999")
	}
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	return r.at(bucket).OffsetAt(ctx, moment)
}

// AwaitChanges returns once a bucket has a record at or after offset.
func (r *Reader) AwaitChanges(ctx context.Context, bucket int, offset ids.Offset) error {
	ctx, leave, err := r.table.Gate.EnterLong(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return r.at(bucket).Await(ctx, offset)
}
