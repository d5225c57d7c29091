package ingest

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// CatchUp ends loads that had NoTier as one without it would have ended. Unlike [tarn.Table.Tier]
// it heeds a pause, runs the upkeep that is due, and after [tarn.Connect] leaves all that to the server.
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
