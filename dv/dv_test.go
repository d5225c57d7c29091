package dv

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// The snapshot has the RowIds below tiered, ten in each file.
const tiered = 40

func locateByTens(sorted []ids.RowID) (LakeDV, error) {
	located := LakeDV{}
	for _, id := range sorted {
		file := ids.FileID(id / 10)
		located[file] = Union(located[file], roaring.BitmapOf(uint32(id%10)))
	}
	return located, nil
}

// extended applies batches that each retract a RowId, and then make a row.
func extended(t *testing.T, m Masks, retracted []ids.RowID) Masks {
	var pending PendingDeletes
	for i := range retracted {
		pending.Add(m.End+2*ids.Offset(i+1), 1, retracted[i:i+1])
	}
	m, err := pending.Resolve(m, locateByTens)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func sameMasks(a, b Masks) bool {
	for file, positions := range a.Lake {
		if b.Lake[file] == nil || !b.Lake[file].Equals(positions) {
			return false
		}
	}
	return a.Start == b.Start && a.End == b.End && a.TailRows == b.TailRows && len(a.Lake) == len(b.Lake) && slices.Equal(a.Log.RowIDs(), b.Log.RowIDs())
}

func TestR18MasksBeforeAnOffsetAreThoseThatItHad(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var live, retracted []ids.RowID
	for id := range ids.RowID(tiered) {
		live = append(live, id)
	}
	for batch := range 80 {
		i := random.IntN(len(live))
		retracted, live[i] = append(retracted, live[i]), ids.RowID(tiered+2*batch+1)
	}
	for _, batches := range []int{1, len(retracted)} {
		all := extended(t, At(tiered), retracted[:batches])
		for n := range batches + 1 {
			want := extended(t, At(tiered), retracted[:n])
			got := all.Before(want.End, extended(t, Masks{Start: tiered, End: want.End}, retracted[n:batches]))
			if !sameMasks(got, want) {
				t.Fatalf("after %d batches: got %+v, want %+v", n, got, want)
			}
		}
		if !sameMasks(all, extended(t, At(tiered), retracted[:batches])) {
			t.Fatal("the masks that views share have changed")
		}
	}
}
