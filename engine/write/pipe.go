package write

import (
	"context"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/row"
)

// pipe runs produce beside consume, one batch ahead of it.
func pipe(ctx context.Context, produce func() (row.Batch, error), consume func(row.Batch) error) error {
	stages, ctx := errgroup.WithContext(ctx)
	batches := make(chan row.Batch)
	stages.Go(func() (err error) {
		defer close(batches)
		defer errs.CatchPanic(&err)
		for ctx.Err() == nil {
			batch, err := produce()
			if err == io.EOF { // An input's own error may wrap io.EOF, and is not its end.
				return nil
			} else if err != nil {
				return err
			}
			select {
			case batches <- batch:
			case <-ctx.Done():
			}
		}
		return context.Cause(ctx)
	})
	stages.Go(func() error {
		for batch := range batches {
			if err := consume(batch); err != nil {
				return err
			}
		}
		return nil
	})
	return stages.Wait()
}
