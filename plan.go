package tarn

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/unionread"
)

// Plan is a read of a table at one moment, to be shared out. It keeps the files
// that it needs from being removed until it is closed.
type Plan struct {
	plan    *unionread.Plan
	release func()
}

// Plan plans a query that has no limit. Through a server, it needs to read the lake's metadata.
func (t *Table) Plan(ctx context.Context, query Query) (*Plan, error) {
	if query.Limit > 0 {
		return nil, errs.Invalidf("a plan cannot have a limit")
	}
	plan, err := run(ctx, query, t.table.Plan)
	if err != nil {
		return nil, err
	}
	return &Plan{plan, sync.OnceFunc(plan.Release)}, nil
}

// Splits cuts the plan into at most n parts, and at least one. Together they
// have each row once. Send them to any process, for [Table.ReadSplit].
func (p *Plan) Splits(n int) ([][]byte, error) { return p.plan.Splits(n) }

// Close says that every split has been read.
func (p *Plan) Close() { p.release() }

// ReadSplit streams the rows of one split, as [Table.Scan] does.
func (t *Table) ReadSplit(ctx context.Context, split []byte) (array.RecordReader, error) {
	return t.table.ReadSplit(ctx, split)
}

// Masks is what the changelog range [StartOffset, EndOffset) of one bucket has
// retracted: the reply of the RPC GetLakeDvSnapshot, decoded.
type Masks struct {
	LakeDV []FileMask `json:"lake_dv"`
	// LogDV lists the retracted RowIds that the range itself made.
	LogDV       []uint64 `json:"log_dv"`
	StartOffset uint64   `json:"start_offset"`
	EndOffset   uint64   `json:"end_offset"`
}

// FileMask lists the positions of a data file's retracted rows.
type FileMask struct {
	File      string   `json:"file"`
	Positions []uint32 `json:"positions"`
}

// Masks returns what a union read of these files of the readable snapshot would
// leave out. It has no LakeDV for any other file.
func (t *Table) Masks(ctx context.Context, bucket int, files []string) (Masks, error) {
	if err := t.table.Definition().CheckBucket(bucket); err != nil {
		return Masks{}, err
	}
	point, release, err := t.table.Lease(ctx, unionread.Wanted{Buckets: []int{bucket}})
	if err != nil {
		return Masks{}, err
	}
	defer release()
	decoded, err := t.table.GetLakeDvSnapshot(ctx, point.Snapshot, bucket, files, point.Ends[bucket])
	if err != nil {
		return Masks{}, err
	}
	masks := Masks{
		LakeDV: []FileMask{}, LogDV: append([]uint64{}, decoded.Log.RowIDs()...),
		StartOffset: uint64(decoded.Start), EndOffset: uint64(decoded.End),
	}
	for _, file := range slices.Sorted(maps.Keys(decoded.Lake)) {
		masks.LakeDV = append(masks.LakeDV, FileMask{file, decoded.Lake[file].ToArray()})
	}
	return masks, nil
}
