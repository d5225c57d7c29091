package snapshot

import (
	"context"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// Scrub has round commit a snapshot, if the readable one holds traces of what it removed,
// so that those can expire. It returns the snapshot that is then readable.
func (c *Coordinator) Scrub(ctx context.Context, round func(context.Context) (Result, error)) (ids.SnapshotID, error) {
	leave, err := c.compacting.take(ctx)
	if err != nil {
		return ids.NoSnapshot, err
	}
	defer leave()
	from, release := c.Lease()
	defer release()
	if !from.manifest.Emptied {
		return from.ID, nil
	}
	c.offer(&compaction{from: from, scrubs: true})
	defer c.offer(nil)
	joined, err := round(ctx)
	return joined.Snapshot, err
}
