package snapshot

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
)

// Seed returns a tablet's share of the readable snapshot, which stays leased until the seed is released.
func (l *Leases) Seed(bucket int) tablet.Seed {
	snapshot, release := l.Lease()
	share, settings := snapshot.manifest.Tablets[bucket], l.storage.Settings()
	return tablet.Seed{
		Tiered: share.Tiered, Writers: share.Writers, Release: release,
		Tombstones: func(ctx context.Context, visit func(tablet.Burial) error) error {
			return l.storage.readTombstones(ctx, share.Tombstones, settings, visit)
		},
		Rows: func(ctx context.Context, visit func([][]byte, []ids.RowID) error) error {
			if snapshot.Lost != nil {
				return snapshot.Lost
			}
			return l.storage.eachFile(ctx, snapshot, bucket, settings.Codec, nil, func(file lake.DataFile, skip *roaring.Bitmap) error {
				return l.storage.readOwn(ctx, reading{codec: settings.Codec}, snapshot, file, skip, func(found fileRows) error { return visit(found.rows, found.rowIDs) })
			})
		},
	}
}
