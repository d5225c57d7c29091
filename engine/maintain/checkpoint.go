package maintain

import (
	"context"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
)

// Checkpoint copies each tablet's KV beside the lake.
func (m *Maintainer) Checkpoint(ctx context.Context) (none api.CheckpointResult, err error) {
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return none, err
	}
	defer leave(&err)
	if err := m.checkOwnLake(ctx); err != nil {
		return none, err
	}
	return m.checkpointAll(ctx, term, 0)
}

func (m *Maintainer) checkpointAll(ctx context.Context, term *table.Term, interval time.Duration) (total api.CheckpointResult, _ error) {
	defer m.HoldCollection()()
	for bucket := range term.Buckets() {
		saved, err := term.At(bucket).Checkpoint(ctx, interval)
		total.Add(saved)
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// checkOwnLake fails in a copy of the folder.
func (m *Maintainer) checkOwnLake(ctx context.Context) error {
	_, err := m.table.Lake.Head(ctx)
	return err
}
