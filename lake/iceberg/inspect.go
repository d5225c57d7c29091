package iceberg

import (
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

// InspectVector checks and decodes a deletion vector's blob by itself, given how many rows it should mask.
func InspectVector(blob []byte, masked int64) (*roaring.Bitmap, error) {
	return dvblob.Decode(blob, lake.DataFile{Rows: math.MaxInt64, Deletes: lake.DeletionVector{Rows: masked}})
}
