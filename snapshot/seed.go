package snapshot

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
)

// Seed returns a tablet's share of the readable snapshot, which stays leased until the seed is released.
func (c *Coordinator) Seed(bucket int) tablet.Seed {
	snapshot, release := c.Lease()
	share, settings := snapshot.manifest.Tablets[bucket], c.Settings()
	return tablet.Seed{
		Tiered: share.Tiered, Writers: share.Writers, Release: release,
		Tombstones: func(ctx context.Context, visit func(tablet.Burial) error) error {
			return c.readBurials(ctx, share.Tombstones, settings, visit)
		},
		Rows: func(ctx context.Context, visit func([][]byte, []ids.RowID) error) error {
			if snapshot.Lost != nil {
				return snapshot.Lost
			}
			return c.eachFile(ctx, snapshot, bucket, settings.Codec, nil, func(file lake.DataFile, skip *roaring.Bitmap) error {
				return c.readOwn(ctx, reading{codec: settings.Codec}, snapshot, file, skip, func(found fileRows) error { return visit(found.rows, found.rowIDs) })
			})
		},
	}
}

// eachFile visits a bucket's data files, with their deletion vectors.
func (c *Coordinator) eachFile(ctx context.Context, snapshot *Readable, bucket int, codec *row.Codec, without []DamagedFile, visit func(lake.DataFile, *roaring.Bitmap) error) error {
	files, err := c.filesOf(ctx, snapshot, codec.Schema)
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Bucket != bucket || slices.ContainsFunc(without, func(d DamagedFile) bool { return d.Path == file.Path }) {
			continue
		}
		skip, err := c.mask(ctx, file)
		if err == nil {
			err = visit(file, skip)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
