package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// flakyStore fails the read that takes its countdown to zero.
type flakyStore struct {
	store.Store
	countdown atomic.Int64
}

func flaky[T any](s *flakyStore, read func() (T, error)) (none T, _ error) {
	if s.countdown.Add(-1) == 0 {
		return none, store.ErrUnavailable
	}
	return read()
}

func (s *flakyStore) Get(ctx context.Context, key string) ([]byte, error) {
	return flaky(s, func() ([]byte, error) { return s.Store.Get(ctx, key) })
}

func (s *flakyStore) List(ctx context.Context, dir string) ([]store.Entry, error) {
	return flaky(s, func() ([]store.Entry, error) { return s.Store.List(ctx, dir) })
}

func (s *flakyStore) Open(ctx context.Context, key string) (store.Object, error) {
	return flaky(s, func() (store.Object, error) {
		object, err := s.Store.Open(ctx, key)
		return flakyObject{object, s}, err
	})
}

type flakyObject struct {
	store.Object
	store *flakyStore
}

func (o flakyObject) ReadAt(p []byte, at int64) (int, error) {
	return flaky(o.store, func() (int, error) { return o.Object.ReadAt(p, at) })
}

func TestAnUnavailableLakeIsNeitherDamagedNorMissing(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	lake := &flakyStore{Store: store.NewMemory(f.config.Env)}
	check(f.engine.Close())
	f.config.Lake = lake
	f.Table = must(f.start().Create(ctx, "t", must(catalog.FromSpec(api.TableSpec{Schema: schema.ArrowSchema(must(schema.ParseColumns("id long, v string"))), Key: []string{"id"}}))))
	f.upsert("1 a", "2 b", "3 c")
	f.tier()
	must(f.Checkpoint(ctx))
	f.remove("2")
	f.tier()
	check(f.engine.Close())

	use := func(w *Engine) error {
		table, err := w.Table(ctx, "t")
		if err != nil {
			return err
		}
		if rows, err := table.Count(ctx, api.Query{Where: "v < 'c'"}); err != nil {
			return err
		} else if rows != 1 {
			t.Errorf("counted %d rows", rows)
		}
		recovery, err := w.Recover(ctx, "t", api.RecoverOptions{DryRun: true})
		if err == nil && len(recovery.Problems) > 0 {
			t.Errorf("recovery found %v", recovery.Problems)
		}
		return err
	}
	for nth := int64(1); lake.countdown.Load() <= 0; nth++ {
		check(f.disk.RemoveAll("/data/state"))
		lake.countdown.Store(nth)
		w := f.start()
		if err := errors.Join(use(w), w.Close()); err != nil && (!errors.Is(err, errs.ErrRetry) || errors.Is(err, errs.ErrCorrupt) || lake.countdown.Load() > 0) {
			t.Fatalf("read %d: %v", nth, err)
		}
	}
}
