// Package source holds what all change sources share. A source turns another system's changes
// into Arrow batches whose rows each have a change.Mark, and writes those to a [Table].
//
// The packages under it, each of which imports only those after it:
//
//	debezium  Debezium's envelope, types, schema changes and positions
//	convert   cells to the values of a column whose type is known
//	infer     the types that hold an input's cells
//	jsonrow   JSON objects to cells
//	cell      a value as it was written
package source

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Table is what a source needs of the table that it writes to. A *tarn.Table is one.
type Table interface {
	Describe() api.Description
	Schema() *arrow.Schema
	Count(context.Context, api.Query) (int64, error)
	Load(context.Context, array.RecordReader, api.LoadOptions) (api.LoadResult, error)
}

// Columns is a table's columns as a write sees them. Their ids count from 1, in the table's order.
type Columns struct {
	Fields []schema.Field
	// Key and Version are ids. Version is 0 unless the table is versioned.
	Key     []int
	Version int
	// Aggregates says that the table takes a retracted row out of its sums.
	Aggregates bool
	// Evolved says that Fields has columns or types that the table does not have yet.
	Evolved bool
}

// ColumnsOf returns a table's columns as they are now.
func ColumnsOf(table Table) (c Columns, err error) {
	c.Fields, err = conform.Fields(table.Schema())
	description := table.Describe()
	c.Aggregates = description.Merge == "aggregate"
	for i, f := range c.Fields {
		c.Fields[i].ID = i + 1
		if slices.Contains(description.Key, f.Name) {
			c.Key = append(c.Key, i+1)
		}
		if description.Merge == "versioned:"+f.Name {
			c.Version = i + 1
		}
	}
	return c, err
}

// Add appends columns that the table lacks.
func (c *Columns) Add(added ...schema.Field) {
	for _, f := range added {
		f.ID = len(c.Fields) + 1
		c.Fields = append(c.Fields, f)
		c.Evolved = true
	}
}

// maxRefusals bounds the memory of the rows that only the table can find bad.
const maxRefusals = 100_000

var errTooManyRefusals = errors.New("the table refuses more than 100,000 of the rows, which is too many to skip")

// Write loads the rows that open returns. It also returns the reason for each row that
// the table refused, by the row's index among them. It sets options.Refused itself.
func Write(ctx context.Context, table Table, options api.LoadOptions, open func(context.Context) (array.RecordReader, error)) (api.LoadResult, map[int64]error, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	refused := map[int64]error{}
	options.Refused = func(row int64, reason error) {
		if len(refused) == maxRefusals {
			cancel(errTooManyRefusals)
		} else {
			refused[row] = reason
		}
	}
	rows, err := open(ctx)
	if err != nil {
		return api.LoadResult{}, nil, err
	}
	defer rows.Release()
	committed, announce := false, options.Committed
	options.Committed = func(result api.LoadResult) {
		committed = true
		if announce != nil {
			announce(result)
		}
	}
	result, err := table.Load(ctx, rows, options)
	switch tooMany := context.Cause(ctx) == errTooManyRefusals; {
	case tooMany && committed: // A server heard of the cancel too late.
		return result, refused, errs.Written(errors.New("the table refused more than 100,000 of the rows, and only those are listed"), result.ID)
	case tooMany && !errors.Is(err, errs.ErrInDoubt):
		return result, nil, errs.Unwritten(errTooManyRefusals)
	}
	return result, refused, err
}
