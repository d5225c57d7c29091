package ingest

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/source"
)

func (f *Files) rejectRow(bad *source.RowError) error {
	return f.options.Reject(Rejection{File: bad.At.Input, Line: bad.At.Number, Column: bad.Column, Reason: bad.Err, Row: bad.Text})
}

// mostRefusals bounds the memory of the rows that only the table can find bad.
const mostRefusals = 100_000

// loadAndLocate finds the file and the line of each row that the table refuses.
func (f *Files) loadAndLocate(ctx context.Context, table *tarn.Table, read input.Read, options tarn.LoadOptions) (tarn.LoadResult, error) {
	if options.SkipRefused = f.options.Reject != nil; options.SkipRefused {
		if options.DeleteMissing {
			return tarn.LoadResult{}, errs.Invalidf("--delete-missing would delete the keys of skipped rows, so it does not go with --on-error skip")
		}
		read.Want.Reject = f.rejectRow
	}
	loading, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	refused, tooMany := map[int64]error{}, errors.New("the table refuses more than 100,000 of the rows, which is too many to skip")
	options.Refused = func(row int64, reason error) {
		if len(refused) == mostRefusals {
			cancel(tooMany)
		} else {
			refused[row] = reason
		}
	}
	rows, err := f.input.Read(loading, read)
	if err != nil {
		return tarn.LoadResult{}, err
	}
	result, err := table.Load(loading, rows, options)
	switch rows.Release(); {
	case context.Cause(loading) == tooMany:
		return result, tooMany
	case len(refused) == 0:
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
