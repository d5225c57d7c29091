package unionread

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn/dv"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// stockLimit is the largest message that gRPC's clients take by default.
const stockLimit = 4 << 20

func TestMasksTravelInSmallMessages(t *testing.T) {
	manyFiles := map[string]*roaring.Bitmap{}
	for i := range uint32(100_000) {
		manyFiles[fmt.Sprintf("/lake/default/orders/data/%032d.parquet", i)] = roaring.BitmapOf(i, i+7)
	}
	// At two bytes a value, each of these is past the limit alone.
	largeFile, largeLog := roaring.New(), roaring64.New()
	for i := range uint32(stockLimit * 5 / 8) {
		largeFile.Add(i * 17)
		largeLog.Add(1<<32 - 1000 + uint64(i)*17)
	}
	portable, err := largeLog.ToBytes()
	log, parseErr := dv.ParseLogDV(portable)
	if err := errors.Join(err, parseErr); err != nil {
		t.Fatal(err)
	}
	for name, sent := range map[string]Masks{
		"nothing":      {},
		"many files":   {Lake: manyFiles},
		"a large file": {Lake: map[string]*roaring.Bitmap{"a": roaring.BitmapOf(1), "b": largeFile}},
		"a large log":  {Log: log, Lake: map[string]*roaring.Bitmap{"a": roaring.BitmapOf(1)}},
	} {
		t.Run(name, func(t *testing.T) {
			sent.Start, sent.End, sent.TailRows, sent.SchemaID = 5, 1<<33, 7, 2
			var got Masks
			total := 0
			err := sent.Send(func(message *tarnv1.GetLakeDvSnapshotResponse) error {
				size := proto.Size(message)
				if total += size; size > stockLimit || message.GetEndOffset() != uint64(sent.End) {
					t.Errorf("a message has %d bytes and ends at offset %d", size, message.GetEndOffset())
				}
				return got.Add(message)
			})
			if err != nil || len(sent.Lake) > 0 && total <= stockLimit {
				t.Fatalf("sent %d bytes: %v", total, err)
			}
			if got.Start != sent.Start || got.End != sent.End || got.TailRows != sent.TailRows || got.SchemaID != sent.SchemaID {
				t.Errorf("got [%d, %d), %d rows and schema %d", got.Start, got.End, got.TailRows, got.SchemaID)
			}
			sameMask := func(a, b *roaring.Bitmap) bool { return a.Equals(b) }
			if !maps.EqualFunc(got.Lake, sent.Lake, sameMask) || !slices.Equal(got.Log.RowIDs(), sent.Log.RowIDs()) {
				t.Error("the masks changed on the way")
			}
		})
	}
}

func TestDamagedMasksAreRefused(t *testing.T) {
	for _, message := range []*tarnv1.GetLakeDvSnapshotResponse{
		{LogDv: []byte{1, 2, 3}},
		{LakeDv: []*tarnv1.FileMask{{File: "a", Positions: []byte{1, 2, 3}}}},
	} {
		if err := new(Masks).Add(message); err == nil {
			t.Errorf("%v was taken", message)
		}
	}
}
