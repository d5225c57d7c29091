package iceberg

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go/puffin"
	"github.com/apache/iceberg-go/table/dv"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/dvblob"
)

func TestVectorsAgreeWithIcebergGo(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	for _, count := range []int{1, 3, 100, 5000} {
		ours, theirs := roaring.BitmapOf(math.MaxUint32-1), dv.NewRoaringPositionBitmap()
		theirs.Set(math.MaxUint32 - 1)
		for range count {
			start := random.Uint64N(70_000)
			end := start + 1 + random.Uint64N(4)
			ours.AddRange(start, end)
			theirs.SetRange(start, end)
		}
		rows, size := int64(ours.GetCardinality()), ours.GetSerializedSizeInBytes()
		file := lake.DataFile{Rows: math.MaxUint32, Deletes: lake.DeletionVector{Rows: rows}}
		equal(t, "theirs, read by us", must(dvblob.Decode(must(dv.SerializeDV(theirs)), file)).Equals(ours), true)
		read := must(dv.DeserializeDV(must(dvblob.Encode(ours, dvblob.Wide)), rows))
		equal(t, "ours, read by them", slices.Equal(slices.Collect(read.Positions()), slices.Collect(theirs.Positions())), true)
		equal(t, "the caller's bitmap", ours.GetSerializedSizeInBytes(), size)
	}
}

func TestOnePuffinFileHoldsACommitsVectors(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	added := f.phantoms(2)
	f.commit(lake.Commit{Added: added, Deletes: masks{added[0].Path: roaring.BitmapOf(1), added[1].Path: roaring.BitmapOf(1, 2)}})
	files := f.files()
	blobs := must(puffin.NewReader(bytes.NewReader(f.read(f.keyOf(files[0].Deletes.Path))))).Blobs()
	equal(t, "blobs", len(blobs), 2)
	for _, file := range files {
		b := blobs[slices.IndexFunc(blobs, func(b puffin.BlobMetadata) bool { return b.Properties["referenced-data-file"] == file.Path })]
		equal(t, "blob", []any{files[0].Deletes.Path, b.Offset, b.Length, b.Properties["cardinality"]},
			[]any{file.Deletes.Path, file.Deletes.Offset, file.Deletes.Bytes, file.Deletes.Rows})
	}
}

func TestReadDeletesChecksTheVector(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	good := must(dvblob.Encode(roaring.BitmapOf(1, 7), dvblob.Wide))
	// changed returns the blob with one byte changed and a checksum to match.
	changed := func(at int, b byte) []byte {
		blob := slices.Clone(good[:len(good)-4])
		blob[at] = b
		return binary.BigEndian.AppendUint32(blob, crc32.ChecksumIEEE(blob[4:]))
	}
	read := func(blob []byte, change func(*lake.DataFile)) error {
		check(f.store.Put(ctx, "v.puffin", blob))
		file := lake.DataFile{Rows: 8, Deletes: lake.DeletionVector{Path: "/lake/v.puffin", Bytes: int64(len(blob)), Rows: 2}}
		if change != nil {
			change(&file)
		}
		_, err := f.ReadDeletes(ctx, file)
		return err
	}
	check(read(good, nil))
	for words, err := range map[string]error{
		"length":             read(good[:10], nil),
		"magic":              read(changed(5, 0), nil),
		"end early":          read(changed(15, 0x7f), nil),
		"bytes follow":       read(changed(8, 0), nil),
		"beyond any file":    read(changed(16, 1), nil),
		"sorted":             read(changed(len(good)-6, 0), nil),
		"manifest says 3":    read(good, func(d *lake.DataFile) { d.Deletes.Rows = 3 }),
		"position 7 of 7":    read(good, func(d *lake.DataFile) { d.Rows = 7 }),
		"outside the file":   read(good, func(d *lake.DataFile) { d.Deletes.Bytes = math.MaxInt64 }),
		"puffinx is missing": read(good, func(d *lake.DataFile) { d.Deletes.Path += "x" }),
	} {
		expect.Error(t, err, errs.ErrCorrupt, words)
	}
	for at := range good {
		flipped := slices.Clone(good)
		flipped[at] ^= 4
		expect.Error(t, read(flipped, nil), errs.ErrCorrupt, "/lake/v.puffin")
	}
}

func TestFileWithoutVectorNeedsNoStore(t *testing.T) {
	t.Parallel()
	positions := must(New(nil, newFixture(t, testLayout(1), "id long").env).Open(testLayout(1)).ReadDeletes(ctx, lake.DataFile{Rows: 3}))
	equal(t, "positions", positions, "{}")
}
