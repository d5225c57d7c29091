package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go/puffin"

	"github.com/tarn-db/tarn/lake/iceberg"
	"github.com/tarn-db/tarn/lake/paimon"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// puffin goes on past a damaged vector, since each has a checksum of its own.
func (in *inspection) puffin() (firstDamage error) {
	reader, err := puffin.NewReader(in.reader())
	if err != nil {
		return in.damaged(err)
	}
	in.printf("Puffin file, %d bytes\n", in.size)
	for _, blob := range reader.Blobs() {
		if blob.Type != puffin.BlobTypeDeletionVector {
			in.printf("byte %d: blob of type %q, %d bytes\n", blob.Offset, blob.Type, blob.Length)
			continue
		}
		in.printf("byte %d: deletion vector of %q\n", blob.Offset, blob.Properties["referenced-data-file"])
		if positions, err := readVector(reader, blob); err != nil {
			in.printf("  damaged\n")
			firstDamage = cmp.Or(firstDamage, in.damaged(fmt.Errorf("the deletion vector at byte %d: %w", blob.Offset, err)))
		} else {
			in.positions(positions)
		}
		if err := in.ctx.Err(); err != nil {
			return err
		}
	}
	return firstDamage
}

func readVector(reader *puffin.Reader, blob puffin.BlobMetadata) (*roaring.Bitmap, error) {
	masked, err := strconv.ParseInt(blob.Properties["cardinality"], 10, 64)
	if err != nil {
		return nil, fmt.Errorf("its cardinality: %w", err)
	}
	data, err := reader.ReadBlobByMetadata(blob)
	if err != nil {
		return nil, err
	}
	return iceberg.InspectVector(data, masked)
}

// positionDeletes prints nothing for a data file.
func (in *inspection) positionDeletes(file *parquetio.File) error {
	byPath, err := iceberg.InspectPositions(in.ctx, file)
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		in.printf("position deletes of %q\n", path)
		in.positions(byPath[path])
	}
	return cmp.Or(in.ctx.Err(), in.damaged(err))
}

func (in *inspection) paimonIndex() error {
	in.printf("Paimon index file, %d bytes\n", in.size)
	return in.damaged(paimon.InspectIndexFile(in.file, in.size, func(at int64, positions *roaring.Bitmap) {
		in.printf("byte %d: deletion vector\n", at)
		in.positions(positions)
	}))
}

// positions prints runs as ranges.
func (in *inspection) positions(positions *roaring.Bitmap) {
	in.printf("  masks %d:", positions.GetCardinality())
	for each := positions.Iterator(); each.HasNext(); {
		first := each.Next()
		last := first
		for each.HasNext() && each.PeekNext() == last+1 {
			last = each.Next()
		}
		in.printf(" %d", first)
		if last > first {
			in.printf("-%d", last)
		}
	}
	in.printf("\n")
}
