package rowpos

import (
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/internal/storage/store"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func newStore() Store {
	return Store{Store: store.NewFolder(vfs.NewMem(), "/", env.Seeded(1)), Dir: "ssts"}
}

func TestSSTMapsBothWays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, shape := range []struct {
		rows, stride int
		shuffled     bool
		mostBytes    int
	}{
		{1, 1, false, 100}, {150_000, 1, false, 200}, {150_000, 2, true, 3 * 150_000}, {40, 100_000, true, 40 * 50},
	} {
		rowIDs := make([]ids.RowID, shape.rows)
		for i := range rowIDs {
			rowIDs[i] = ids.RowID(1<<40 - 5 + i*shape.stride)
		}
		if shape.shuffled {
			random.Shuffle(len(rowIDs), func(i, j int) { rowIDs[i], rowIDs[j] = rowIDs[j], rowIDs[i] })
		}
		ssts := newStore()
		check(ssts.Write(t.Context(), 1, rowIDs))
		sst := must(ssts.Read(t.Context(), 1))
		wanted, positions := []ids.RowID{3, 1 << 50}, []uint32{}
		for position := 0; position < len(rowIDs); position += 1 + random.IntN(9) {
			wanted, positions = append(wanted, rowIDs[position]), append(positions, uint32(position))
		}
		slices.Sort(wanted)
		if !slices.Equal(must(sst.RowIDs(int64(len(rowIDs)))), rowIDs) || !slices.Equal(must(sst.Locate(wanted)).ToArray(), positions) {
			t.Errorf("%+v: the map is wrong", shape)
		}
		if size := len(must(ssts.Store.Get(t.Context(), ssts.Key(1)))); size > shape.mostBytes {
			t.Errorf("%+v: the SST takes %d bytes", shape, size)
		}
	}
}

func TestR11CleaningOneFileLeavesAnothersEntries(t *testing.T) {
	ssts, config := newStore(), localdb.Config{FS: vfs.NewMem()}
	check(ssts.Write(t.Context(), 1, []ids.RowID{5, 6, 70_000}))
	check(ssts.Write(t.Context(), 2, []ids.RowID{70_000, 5}))
	index := must(OpenIndex(config, "index"))
	check(index.Load(t.Context(), ssts, []ids.FileID{1, 2}))
	second := map[ids.FileID]bool{2: true}
	if located := must(index.Locate([]ids.RowID{5}, second)); len(located) != 1 || !located[2].Contains(1) {
		t.Errorf("with both files loaded, RowId 5 is at %v", located)
	}
	check(errors.Join(index.Clean(second), index.Close()))

	index = must(OpenIndex(config, "index"))
	defer func() { check(index.Close()) }()
	both := map[ids.FileID]bool{1: true, 2: true}
	if located := must(index.Locate([]ids.RowID{5, 70_000}, both)); len(located) != 1 || located.Count() != 2 || index.Entries() != 2 {
		t.Errorf("after cleaning, %d entries give %v", index.Entries(), located)
	}
	if _, err := index.Locate([]ids.RowID{6}, both); !errors.Is(err, errs.ErrCorrupt) {
		t.Errorf("a RowId that no file holds gives %v", err)
	}
}

func TestStoredBytes(t *testing.T) {
	ssts := newStore()
	check(ssts.Write(t.Context(), 1, []ids.RowID{9, 5, 65_536}))
	const want = "7461726e20726f77706f732076312063346435363838650a0000000000000001000000000000000327000000000000000014" +
		"3a3000000100000000000100100000000500090001020200000000000000250000000000000001123a300000010000000000" +
		"000010000000000004000000000000000000"
	if got := hex.EncodeToString(must(ssts.Store.Get(t.Context(), ssts.Key(1)))); got != want {
		t.Fatalf("got %s", got)
	}
}
