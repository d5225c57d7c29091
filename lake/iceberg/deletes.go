package iceberg

import (
	"bytes"
	"context"
	"math"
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

// writeVectors stores the masks of the entries' data files in one Puffin file, and fills in where each lies.
func (p *producer) writeVectors(ctx context.Context, vectors []*entry, byPath map[string]*roaring.Bitmap) error {
	if len(vectors) == 0 {
		return nil
	}
	var file bytes.Buffer
	w, err := puffin.NewWriter(&file)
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
		e.file.Deletes = lake.DeletionVector{Offset: stored.Offset, Bytes: stored.Length, Rows: rows}
	}
	if err := w.Finish(); err != nil {
		return err
	}
	location, err := p.writeFile(ctx, dataDir, "%s-deletes.puffin", file.Bytes())
	for _, e := range vectors {
		e.file.Deletes.Path, e.puffinBytes = location, int64(file.Len())
	}
	return err
}

// InspectVector checks and decodes a deletion vector's blob by itself, given how many rows it should mask.
func InspectVector(blob []byte, masked int64) (*roaring.Bitmap, error) {
	return dvblob.Decode(blob, lake.DataFile{Rows: math.MaxInt64, Deletes: lake.DeletionVector{Rows: masked}})
}
