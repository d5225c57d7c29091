package iceberg

import (
	"context"
	"io"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go/puffin"

	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

// rowPositionFieldID is that of Iceberg's column _pos.
const rowPositionFieldID = 2147483645

func (t *lakeTable) ReadDeletes(ctx context.Context, file lake.DataFile) (*roaring.Bitmap, error) {
	if file.Deletes.Parquet {
		return t.readPositions(ctx, file)
	}
	return dvblob.Read(ctx, t.store, file)
}

// writePuffin stores the masks of the entries' data files, and fills in where each lies.
func writePuffin(out io.Writer, location string, vectors []*entry, byPath map[string]*roaring.Bitmap) error {
	w, err := puffin.NewWriter(out)
	if err != nil {
		return err
	}
	for _, e := range vectors {
		mask := byPath[e.file.Path]
		blob, err := dvblob.Encode(mask, dvblob.Wide)
		if err != nil {
			return err
		}
		rows := int64(mask.GetCardinality())
		stored, err := w.AddBlob(puffin.BlobMetadataInput{
			Type: puffin.BlobTypeDeletionVector, SnapshotID: -1, SequenceNumber: -1, Fields: []int32{rowPositionFieldID},
			Properties: map[string]string{"referenced-data-file": e.file.Path, "cardinality": strconv.FormatInt(rows, 10)},
		}, blob)
		if err != nil {
			return err
		}
		e.file.Deletes = lake.DeletionVector{Path: location, Offset: stored.Offset, Bytes: stored.Length, Rows: rows}
	}
	return w.Finish()
}
