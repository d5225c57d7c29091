package unionread

import (
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

func FuzzMasks(f *testing.F) {
	positions := roaring.BitmapOf(1, 70000)
	positions.AddRange(100, 900)
	positions.RunOptimize()
	var samples [][]byte
	err := Masks{Lake: map[string]*roaring.Bitmap{"a": positions}, End: 9}.Send(func(message *tarnv1.GetLakeDvSnapshotResponse) error {
		sample, err := proto.Marshal(message)
		samples = append(samples, sample)
		return err
	})
	if err != nil {
		f.Fatal(err)
	}
	fuzzing.Target{Samples: samples, Mutations: 5000, Parse: func(t *testing.T, data []byte) error {
		message, masks := &tarnv1.GetLakeDvSnapshotResponse{}, Masks{Lake: map[string]*roaring.Bitmap{"a": positions}}
		err := proto.Unmarshal(data, message)
		if err == nil {
			err = masks.Add(message)
		}
		if err == nil && !masks.Lake["a"].Contains(70000) {
			t.Fatal("a second message undid the first")
		}
		return err
	}}.Run(f)
}
