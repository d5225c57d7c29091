package tarn

import (
	"context"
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
