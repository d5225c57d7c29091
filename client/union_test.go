package client_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

// keyVersions is the newest version of a key that its writer has begun, and has had acknowledged.
type keyVersions struct{ begun, acknowledged atomic.Int64 }

// Every fifth version of a key is its deletion.
const deleteEvery = 5

func (k *keyVersions) writeNext(r *servertest.Rig, table *tarn.Table, id int64) (err error) {
	version := k.begun.Add(1)
	if row := servertest.PairBatch(id, id+1, version); version%deleteEvery == 0 {
		_, err = table.Delete(r.Ctx, row)
	} else {
		_, err = table.Upsert(r.Ctx, row)
	}
	k.acknowledged.Store(version)
	return err
}

func checkUnionRead(r *servertest.Rig, table *tarn.Table, keys []keyVersions) error {
	oldest := make([]int64, len(keys))
	for id := range keys {
		oldest[id] = keys[id].acknowledged.Load()
	}
	got, err := servertest.ReadPairs(table.Scan(r.Ctx, tarn.Query{}))
	if err != nil {
		return err
	}
	for id := range keys {
		newest := keys[id].begun.Load()
		version, found := got[int64(id)]
		if !found {
			version = newest - newest%deleteEvery
		}
		if version < oldest[id] || version > newest {
			return fmt.Errorf("a read gave %v, and key %d must be at a version from %d to %d", got, id, oldest[id], newest)
		}
	}
	return nil
}

func TestUnionReadsAreExactDuringWritesAndRounds(t *testing.T) {
	t.Parallel()
	const readers, writers, writesPerBurst = 4, 2, 12
	reads, bursts := 10_000, 50
	if testing.Short() {
		reads, bursts = 400, 8
	}
	r := servertest.Start(t, server.Config{})
	table := r.Create(tarn.TableSpec{Buckets: 2})
	direct, streamed := r.Open(tarn.WithRetryFor(0)), r.Open(tarn.WithRetryFor(0), tarn.WithScansViaServer())
	keys := make([]keyVersions, 6)

	// Reads set the pace of writes, and writes that of rounds, which bounds the lake's metadata on any machine.
	mayWrite, mayTier := make(chan struct{}, bursts), make(chan struct{}, 1)
	var reading, writing, tiering errgroup.Group
	for reader := range readers {
		reading.Go(func() error {
			for i := reader; i < reads; i += readers {
				from := direct
				if i%7 == 0 {
					from = streamed
				}
				if i%(reads/bursts) == 0 {
					mayWrite <- struct{}{}
				}
				if err := checkUnionRead(r, from, keys); err != nil {
					return fmt.Errorf("read %d: %w", i, err)
				}
			}
			return nil
		})
	}
	for writer := range writers {
		writing.Go(func() error {
			random := rand.New(rand.NewPCG(1, uint64(writer)))
			for range mayWrite {
				for range writesPerBurst {
					id := random.IntN(len(keys)/writers)*writers + writer
					if err := keys[id].writeNext(r, table, int64(id)); err != nil {
						return err
					}
					select {
					case mayTier <- struct{}{}:
					default:
					}
				}
			}
			return nil
		})
	}
	rounds := 0
	tiering.Go(func() error {
		for range mayTier {
			if _, err := table.Tier(r.Ctx); err != nil {
				return err
			}
			rounds++
		}
		return nil
	})
	readErr := reading.Wait()
	close(mayWrite)
	writeErr := writing.Wait()
	close(mayTier)
	for _, err := range []error{tiering.Wait(), writeErr, readErr, checkUnionRead(r, direct, keys)} {
		r.OK(err)
	}
	t.Logf("%d reads beside %d rounds", reads, rounds)
}

func TestSplitsGiveEachRowOnce(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	table := r.Create(tarn.TableSpec{Buckets: 3})
	readers := []*tarn.Table{r.Open(), r.Open(tarn.WithScansViaServer())}
	r.Put(table, 0, 100, 1)
	r.Tier(table)
	r.Put(table, 80, 120, 2)
	r.Tier(table)
	r.OK(table.AddColumn(r.Ctx, tarn.Column{Name: "w", Type: "long", Default: new("7")}))
	r.Put(table, 110, 130, 3)
	r.Put(table, 125, 140, 4)
	r.Done(table.Delete(r.Ctx, servertest.PairBatch(10, 20, 0)))

	type planned struct {
		query  tarn.Query
		splits [][]byte
		want   map[int64]int64
	}
	var plans []planned
	for _, c := range []struct {
		query tarn.Query
		rows  int
	}{
		{tarn.Query{Columns: []string{"id", "v"}}, 130},
		{tarn.Query{Columns: []string{"id", "w"}, Where: "v >= 2 AND id < 128"}, 48},
		{tarn.Query{Columns: []string{"id"}, Where: "w = 7", RowID: true}, 130},
		{tarn.Query{Columns: []string{"id", "v"}, LakeOnly: true}, 120},
		{tarn.Query{Columns: []string{"id"}, Where: "id = 15"}, 0},
	} {
		want, err := servertest.ReadPairs(readers[1].Scan(r.Ctx, c.query))
		if r.OK(err); len(want) != c.rows {
			t.Fatalf("%+v gives %d rows, want %d", c.query, len(want), c.rows)
		}
		plan, err := table.Plan(r.Ctx, c.query)
		r.OK(err)
		defer plan.Close()
		splits, err := plan.Splits(4)
		r.OK(err)
		plans = append(plans, planned{c.query, splits, want})
	}

	r.OK(table.RenameColumn(r.Ctx, "v", "renamed"))
	r.OK(table.DropColumn(r.Ctx, "w"))
	r.Done(table.Truncate(r.Ctx))
	r.Tier(table)
	r.Restart()
	for _, plan := range plans {
		for i, reader := range readers {
			got, rows := map[int64]int64{}, 0
			for _, split := range plan.splits {
				part, err := servertest.ReadPairs(reader.ReadSplit(r.Ctx, split))
				r.OK(err)
				maps.Copy(got, part)
				rows += len(part)
			}
			if rows != len(plan.want) || !maps.Equal(got, plan.want) {
				t.Errorf("reader %d, %+v: got %d rows, %v, want %v", i, plan.query, rows, got, plan.want)
			}
		}
	}
	for _, reader := range readers {
		for _, damaged := range [][]byte{nil, plans[0].splits[0][:40]} {
			_, err := reader.ReadSplit(r.Ctx, damaged)
			r.WantClass(err, tarn.ErrInvalid)
		}
	}
}

func TestDirectScanGoesOnAfterADrop(t *testing.T) {
	t.Parallel()
	const rows = 30_000
	r := servertest.Start(t, server.Config{})
	table := r.Create(tarn.TableSpec{})
	for from := int64(0); from < rows; from += rows / 10 {
		r.Put(table, from, from+rows/10, 1)
	}
	r.Relay.ToClient.Store(rows * 12)
	r.WantRows(table, servertest.PairMap(0, rows, 1))
	if r.Relay.ToClient.Load() != 0 {
		t.Error("the connection did not break")
	}
}

func TestDirectScanWritesNothing(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 3, 1)
	r.Tier(table)
	state, err := table.Status(r.Ctx)
	r.OK(err)
	// The hint lags like this in the middle of every commit.
	hint := filepath.Join(filepath.Dir(store.WithoutScheme(state.MetadataLocation)), "version-hint.text")
	r.OK(os.WriteFile(hint, []byte("1"), 0o600))
	r.WantRows(table, servertest.PairMap(0, 3, 1))
	if got, err := os.ReadFile(hint); err != nil || string(got) != "1" {
		t.Errorf("the reader left the hint as %q, %v", got, err)
	}
}
