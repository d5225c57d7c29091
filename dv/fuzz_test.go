package dv

import (
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

func FuzzLogDV(f *testing.F) {
	few, runs := roaring64.BitmapOf(1, 5, 70000, 1<<40), roaring64.BitmapOf(3)
	runs.AddRange(100, 900)
	runs.RunOptimize()
	var samples [][]byte
	for _, retracted := range []*roaring64.Bitmap{few, runs} {
		sample, err := LogDV{retracted}.Bytes()
		if err != nil {
			f.Fatal(err)
		}
		samples = append(samples, sample)
	}
	fuzzing.Target{Samples: samples, Mutations: 5000, Parse: func(t *testing.T, data []byte) error {
		mask, err := ParseLogDV(data)
		if err != nil {
			return err
		}
		if mask = mask.Union(LogDV{runs}); !mask.Contains(3) || mask.Count() <= 800 {
			t.Fatal("a union lost RowIds")
		}
		_, err = mask.Bytes()
		return err
	}}.Run(f)
}
