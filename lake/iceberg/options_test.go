package iceberg

import (
	"testing"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
)

func TestTheCodecFollowsTheOptionUntilAUserSetsOne(t *testing.T) {
	t.Parallel()
	layout := testLayout(1)
	layout.Options.Compression = "snappy"
	f := newFixture(t, layout, "id long")
	after := func(codec string) string {
		f.commit(lake.Commit{Options: catalog.LakeOptions{Compression: codec}})
		return f.stored().Properties()[table.ParquetCompressionKey]
	}
	equal(t, "codecs", []string{after(""), after("zstd")}, "[snappy zstd]")
	f.edit(func(b *table.MetadataBuilder) error {
		return b.SetProperties(ice.Properties{table.ParquetCompressionKey: "lz4"})
	})
	equal(t, "codecs after a user's", []string{after("zstd"), after("snappy")}, "[lz4 snappy]")
}

// claimedOrders returns the sort order id of each data file, or nil, by path.
func (f *fixture) claimedOrders() map[string]any {
	claimed := map[string]any{}
	for _, listed := range f.manifests() {
		check(f.readEntries(ctx, listed, func(e ice.ManifestEntry) error {
			if id := e.DataFile().SortOrderID(); id != nil {
				claimed[e.DataFile().FilePath()] = *id
			}
			return nil
		}))
	}
	return claimed
}

func TestOnlySortedFilesClaimTheKeysOrder(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	files := f.phantoms(3)
	files[0].Sorted, files[2].Sorted = true, true
	f.add(files[:2]...)
	// Another engine's order says nothing of Tarn's files.
	f.edit(func(b *table.MetadataBuilder) error {
		descending := keyOrder(f.layout, f.columns)
		descending[0].Direction = table.SortDESC
		return declareOrder(b, descending)
	})
	f.add(files[2])
	equal(t, "claims", f.claimedOrders(), map[string]any{files[0].Path: 1, files[2].Path: 1})
	equal(t, "the table's order", f.stored().DefaultSortOrder(), 2)
}

func TestTheOrderEndsBeforeAUUID(t *testing.T) {
	t.Parallel()
	layout := testLayout(1)
	layout.Key = []int{1, 2, 3}
	equal(t, "fields", newFixture(t, layout, "a long, b uuid, c long").stored().SortOrder().Len(), 1)
	equal(t, "orders, with the empty one", len(newFixture(t, layout, "a long, b uuid, c long").stored().SortOrders()), 2)
	equal(t, "fields", newFixture(t, layout, "a uuid, b long, c long").stored().SortOrder().Len(), 0)
}

func TestAnOldTableGainsItsOrderAndCodec(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.rewrite(map[string]any{"sort-orders": []table.SortOrder{table.UnsortedSortOrder}, "default-sort-order-id": 0})
	f.commit(lake.Commit{Options: catalog.LakeOptions{Compression: "snappy"}})
	equal(t, "declared", []any{f.stored().SortOrder().Len(), f.stored().Properties()[table.ParquetCompressionKey]}, "[1 snappy]")
	f.edit(func(b *table.MetadataBuilder) error { return declareOrder(b, nil) })
	f.add()
	equal(t, "the order after a user removed it", f.stored().SortOrder().Len(), 0)
}
