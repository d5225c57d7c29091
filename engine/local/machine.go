// Package local serves the tablets that are open in this process. Handler does so for one machine
// and for a cluster's node alike. The rest is table.Tablets and table.Leadership for one machine.
package local

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
)

// Open attaches a table that lies on this machine alone, and whose lock this process holds.
// serveCatalog is what the table's leader does with a catalog's request.
func Open(ctx context.Context, t *table.Table, serveCatalog func(context.Context, table.CatalogRequest) (lake.Metadata, error)) (err error) {
	l, config := attach(t), t.SnapshotConfig()
	l.serveCatalog = serveCatalog
	// No earlier server can have leased anything of a table that has never been written.
	if _, err := t.Shared.FS.Stat(t.Shared.LocalDir("changelog", t.Definition())); errors.Is(err, fs.ErrNotExist) {
		config.KeepPinsUntil = time.Time{}
	}
	if t.Snapshot, err = snapshot.Open(ctx, config); err != nil {
		return err
	} else if err := l.term.EnsureLake(ctx); err != nil {
		return err
	}
	return l.term.Resume(ctx)
}

// OpenDamaged is Open for a repair, which alone uses the table. stale is as from snapshot.OpenDamaged.
func OpenDamaged(ctx context.Context, t *table.Table) (stale, err error) {
	attach(t)
	t.Snapshot, stale, err = snapshot.OpenDamaged(ctx, t.SnapshotConfig())
	return stale, err
}

func attach(t *table.Table) *leadership {
	l := &leadership{term: t.NewTerm(table.NoEpoch, t.Shared.KeepPinsUntil)}
	t.Tablets, t.Leadership = &Tablets{table: t, slots: make([]slot, t.Buckets())}, l
	return l
}

// Tablets opens each tablet on first use, so that a lookup pays for one bucket only. It implements table.Tablets and Owner.
type Tablets struct {
	table *table.Table
	slots []slot
}

type slot struct {
	mu     sync.Mutex
	tablet *tablet.Tablet
}

func (t *Tablets) Tablet(bucket int, _ uint64) table.Tablet { return Handler{t.table, bucket, t} }

func (*Tablets) AtOnce() int { return 1 }

func (t *Tablets) WriteCuts(ctx context.Context, _ uint64, cuts []dv.Masks, settings snapshot.Settings) ([]snapshot.WrittenFile, error) {
	return t.table.Snapshot.Storage.WriteCuts(ctx, t.table.Anyone(), cuts, settings)
}

func (t *Tablets) Advance(ctx context.Context, step snapshot.Step, bucket int, id ids.SnapshotID, epoch uint64) error {
	return t.table.Snapshot.Rounds.Advance(ctx, t.table.Anyone(), step, bucket, id, epoch)
}

// Open rebuilds a damaged KV.
func (t *Tablets) Open(ctx context.Context, bucket int) (*tablet.Tablet, error) {
	return t.open(ctx, bucket, false)
}

// OpenStrictly fails on a damaged KV.
func (t *Tablets) OpenStrictly(ctx context.Context, bucket int) (*tablet.Tablet, error) {
	return t.open(ctx, bucket, true)
}

func (t *Tablets) open(ctx context.Context, bucket int, strict bool) (_ *tablet.Tablet, err error) {
	if err := t.table.Definition().CheckBucket(bucket); err != nil {
		return nil, err
	}
	s := &t.slots[bucket]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tablet == nil {
		config := t.table.TabletConfig(bucket)
		config.Strict = strict
		s.tablet, err = tablet.Open(ctx, config)
	}
	return s.tablet, err
}

// CheckWhole has nothing to check, since a truncate holds the schema lock.
func (*Tablets) CheckWhole() error { return nil }

// CheckWrite has nothing to check, since no write comes late.
func (*Tablets) CheckWrite() error { return nil }

// CloseBucket closes a tablet that no call is using, until its next use.
func (t *Tablets) CloseBucket(bucket int) error {
	open := t.slots[bucket].tablet
	if open == nil {
		return nil
	}
	t.slots[bucket].tablet = nil
	return open.Close()
}

func (t *Tablets) Close() (err error) {
	for bucket := range t.slots {
		err = errors.Join(err, t.CloseBucket(bucket))
	}
	return err
}
