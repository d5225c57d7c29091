package merge

import (
	"errors"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

func FuzzRoaringUnion(f *testing.F) {
	narrow, wide := roaring.BitmapOf(1, 70000, 1<<30), roaring64.BitmapOf(1, 70000, 1<<40)
	narrow.AddRange(100, 900)
	wide.AddRange(100, 900)
	narrow.RunOptimize()
	wide.RunOptimize()
	stored32, err32 := narrow.ToBytes()
	stored64, err64 := wide.ToBytes()
	if err := errors.Join(err32, err64); err != nil {
		f.Fatal(err)
	}
	fuzzing.Target{Samples: [][]byte{stored32, stored64}, Mutations: 5000, Parse: func(t *testing.T, data []byte) error {
		unite, stored := unionRoaring32, stored32
		if _, err := unite(nil, data, true); err != nil {
			unite, stored = unionRoaring64, stored64
		}
		both, err := unite(stored, data, false)
		if _, again := unite(both, stored, false); err == nil && again != nil {
			t.Fatalf("the union does not parse: %v", again)
		}
		return err
	}}.Run(f)
}
