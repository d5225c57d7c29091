package ingest

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/debezium"
)

// columnsFor returns the columns that the table has once the files are loaded, and for Debezium's events, what feeds them.
func (f *Files) columnsFor(ctx context.Context, table source.Table, options tarn.LoadOptions) (c source.Columns, mapping *debezium.Mapping, err error) {
	c, err = source.ColumnsOf(table)
	switch {
	case err != nil || options.Delete:
	case f.options.Changes != nil && f.options.Changes.Debezium:
		var survey *debezium.Survey
		if survey, err = f.input.SurveyEvents(ctx); err == nil {
			mapping, err = survey.Evolve(ctx, table, &c, options.Evolve)
		}
	case options.Evolve:
		var added []schema.Field
		added, err = f.input.NewColumns(ctx, c.Fields)
		c.Add(added...)
	}
	return c, mapping, err
}

// readFor says which columns a load reads, and how.
func (f *Files) readFor(c source.Columns, mapping *debezium.Mapping, options tarn.LoadOptions) input.Read {
	read := input.Read{Columns: c}
	switch want := &read.Want; {
	case f.options.Changes != nil:
		read.Changes = &input.Changes{Positioned: options.Source != "", Partial: options.Partial, Mapping: mapping}
	case options.Delete:
		want.Required, want.Only = c.Key, c.Key
		if c.Version != 0 {
			c.Fields[c.Version-1].Required = false
			want.Optional = []int{c.Version}
		}
	case options.Partial:
		want.Required, want.MarkAbsent = append(slices.Clone(c.Key), c.Version), true
	default:
		for _, column := range c.Fields {
			want.Required = append(want.Required, column.ID)
		}
	}
	if f.options.Reject != nil {
		read.Want.Reject = f.rejectRow
	}
	return read
}

func (f *Files) rejectRow(bad *source.RowError) error {
	return f.options.Reject(Rejection{File: bad.At.Input, Line: bad.At.Number, Column: bad.Column, Reason: bad.Err, Row: bad.Text})
}

// load writes the files, and then finds the file and the line of each row that the table refused.
func (f *Files) load(ctx context.Context, table source.Table, options tarn.LoadOptions) (tarn.LoadResult, error) {
	if f.options.Changes != nil && (options.Delete || options.DeleteMissing) {
		return tarn.LoadResult{}, errs.Invalidf("a change stream says itself what it deletes")
	}
	columns, mapping, err := f.columnsFor(ctx, table, options)
	if err != nil {
		return tarn.LoadResult{}, err
	} else if f.options.Reject != nil && options.DeleteMissing {
		return tarn.LoadResult{}, errs.Invalidf("--delete-missing would delete the keys of skipped rows, so it does not go with --on-error skip")
	}
	read := f.readFor(columns, mapping, options)
	options.Evolve, options.SkipRefused = columns.Evolved, f.options.Reject != nil
	committed, announce := false, options.Committed
	options.Committed = func(result tarn.LoadResult) {
		committed = true
		if announce != nil {
			announce(result)
		}
	}
	result, refused, err := source.Write(ctx, table, options, func(ctx context.Context) (array.RecordReader, error) { return f.input.Read(ctx, read) })
	switch {
	case len(refused) == 0:
	case committed:
		// The rows are left out for good, so they are listed even if the round has failed or been interrupted.
		err = errs.Written(errors.Join(err, f.input.Locate(context.WithoutCancel(ctx), read, refused, f.rejectRow)), result.ID)
	case err == nil:
		err = f.input.Locate(ctx, read, refused, f.rejectRow)
	case errors.Is(err, tarn.ErrInvalid) && !options.SkipRefused:
		// If the row cannot be found again, the error still has its number.
		_ = f.input.Locate(ctx, read, refused, func(bad *source.RowError) error {
			err = bad
			return nil
		})
	}
	return result, err
}

// CatchUp ends loads that had NoTier as one without it would have ended. Unlike [tarn.Table.Tier]
// it heeds a pause, runs the maintenance that is due, and after [tarn.Connect] leaves all that to the server.
func CatchUp(ctx context.Context, table *tarn.Table) error {
	none, err := array.NewRecordReader(table.Schema(), nil)
	if err != nil {
		return err
	}
	defer none.Release()
	result, err := table.Load(ctx, none, tarn.LoadOptions{})
	if err == nil && result.TieringStopped != nil {
		return errs.Newf(errs.ErrStopped, "%s", result.TieringStopped.Error()) // Its cause's class must not stop an ingester too.
	}
	return err
}
