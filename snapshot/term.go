package snapshot

import (
	"context"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Tablets reaches a table's tablets, wherever they lie.
type Tablets interface {
	Tablet(bucket int) Tablet
	// EachBucket visits the buckets, perhaps several at once, until a visit fails.
	EachBucket(ctx context.Context, visit func(ctx context.Context, bucket int) error) error
	// Force replaces or deletes rows of any of the table's schemas, past the merge engine.
	// With expected, a row is applied only if that RowId is still its key's.
	Force(ctx context.Context, bucket int, action merge.Action, rows [][]byte, expected []ids.RowID) error
}

// Term is one node's time as a table's leader. Whatever commits, publishes or deletes takes one.
type Term interface {
	Tablets
	// WriteCuts has Storage.WriteCuts run for each cut where its tablet lies. It returns the files in order of bucket.
	WriteCuts(ctx context.Context, cuts []dv.Masks, settings Settings) ([]WrittenFile, error)
	// Confirm returns nil only if no later term had begun when it was called. It is the lake.Guard of every commit.
	Confirm(ctx context.Context) error
	// Announce makes a snapshot the readable one for every node. It only ever moves forward.
	Announce(ctx context.Context, id ids.SnapshotID, manifest string) error
}

// Tablet is what this package asks of a tablet, which may lie on another node.
// Methods that tablet.Tablet also has are described there.
type Tablet interface {
	View(ctx context.Context, base tablet.Base, planned []ids.FileID) (dv.Masks, error)
	MasksFromSSTs(ctx context.Context, from, to ids.Offset, files []ids.FileID) (dv.Masks, error)
	LiveRows(ctx context.Context, from, to ids.Offset, masked dv.LogDV, visit func(rows [][]byte, rowIDs []ids.RowID) error) error
	BatchHeaders(ctx context.Context, from, to ids.Offset, visit func(*changelog.Batch) error) error
	Changes(ctx context.Context, from, to ids.Offset, visit func(tablet.Record) error) error
	Versions(ctx context.Context, codec *row.Codec, from ids.Offset, wanted *roaring64.Bitmap, visit func(rows [][]byte, rowIDs []ids.RowID) error) error
	OffsetAt(ctx context.Context, moment time.Time) (ids.Offset, error)
	Forget(ctx context.Context, writers map[string]kv.LastWrite) error
	// Since returns the end of the acknowledged writes, and about how many bytes the changelog holds from an offset on.
	Since(ctx context.Context, from ids.Offset) (end ids.Offset, bytes int64, err error)
	// Advance takes the tablet through Prepare or Switch.
	Advance(ctx context.Context, step Step, to *Readable) error
}
