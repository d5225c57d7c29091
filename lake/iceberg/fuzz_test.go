package iceberg

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

// The input gets a right length and checksum.
func FuzzDeletionVector(f *testing.F) {
	few, runs := roaring.BitmapOf(1, 5, 9, 70000, 1<<20), roaring.BitmapOf(1<<20)
	runs.AddRange(10, 14)
	file := lake.DataFile{Rows: 1 << 21, Deletes: lake.DeletionVector{Rows: 5}}
	samples := [][]byte{must(dvblob.Encode(few, dvblob.Wide)), must(dvblob.Encode(runs, dvblob.Wide))}
	fuzzing.Target{Samples: samples, Mutations: 5000, Parse: func(t *testing.T, blob []byte) error {
		if end := len(blob) - 4; end >= 4 {
			binary.BigEndian.PutUint32(blob, uint32(end-4))
			binary.BigEndian.PutUint32(blob[end:], crc32.ChecksumIEEE(blob[4:end]))
		}
		var positions *roaring.Bitmap
		err := decoding(func() (err error) {
			positions, err = dvblob.Decode(blob, file)
			return err
		})
		if err == nil && (len(positions.ToArray()) != 5 || !roaring.Or(positions, few).Contains(70000)) {
			t.Fatalf("the vector is %v", positions)
		}
		return err
	}}.Run(f)
}
