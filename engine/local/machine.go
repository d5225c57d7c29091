// Package local serves the tablets that are open in this process. Handler does so for one machine
// and for a cluster's node alike. The rest is table.Tablets and table.Leadership for one machine.
package local

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
)

// Open attaches a table that lies on this machine alone, and whose lock this process holds.
func Open(ctx context.Context, t *table.Table, leader table.Leader) (err error) {
	l, config := attach(t), t.SnapshotConfig()
	l.leader = leader
	// No earlier server can have leased anything of a table that has never been written.
	if _, err := t.Shared.FS.Stat(t.Shared.LocalDir("changelog", t.Definition())); errors.Is(err, fs.ErrNotExist) {
		config.KeepPinsUntil = time.Time{}
	}
	if t.Snapshot, err = snapshot.Open(ctx, config); err != nil {
		return err
	} else if err := l.term.EnsureLake(ctx); err != nil {
		return err
	}
	if err := l.term.Resume(ctx); err != nil {
		return err
	}
	return leader.FinishTruncate(ctx, l.term)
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

// leadership is one term, which lasts as long as the table is open. It has nobody to ask or to tell.
type leadership struct {
	term   *table.Term
	leader table.Leader
	// settled is set while the definition in use is known to be the stored one, durably. After saveFailed a later one may be stored.
	settled, saveFailed atomic.Bool
}

func (*leadership) Refresh(context.Context) error                                  { return nil }
func (l *leadership) Lead(context.Context) (*table.Term, error)                    { return l.term, nil }
func (l *leadership) Term() *table.Term                                            { return l.term }
func (*leadership) AwaitLeader(context.Context) error                              { return nil }
func (*leadership) Confirm(context.Context, uint64) error                          { return nil }
func (*leadership) AnnounceDefinition(context.Context) error                       { return nil }
func (*leadership) AnnounceSnapshot(context.Context, ids.SnapshotID, string) error { return nil }

func (l *leadership) CallLeader(ctx context.Context, request table.CatalogRequest) (lake.Metadata, error) {
	return l.leader.ServeCatalog(ctx, request)
}

func (l *leadership) Commit(ctx context.Context, batch table.Batch) (api.WriteResult, error) {
	return l.leader.ServeBatch(ctx, batch)
}

func (l *leadership) Claim(ctx context.Context, bucket int, fence uint64) (tablet.Commits, error) {
	return l.term.ServeClaim(ctx, bucket, fence)
}

func (l *leadership) Outcome(ctx context.Context, bucket int, attempt, branch uint64) (tablet.Outcome, error) {
	return l.term.ServeOutcome(ctx, bucket, attempt, branch)
}

func (l *leadership) Save(ctx context.Context, d *catalog.Definition) error {
	if err := l.Settle(ctx); err != nil {
		return err
	}
	err := l.term.Shared.Definitions.Save(ctx, d)
	if err != nil {
		l.saveFailed.Store(!errors.Is(err, errs.ErrRetry))
		l.settled.Store(false)
		_ = l.Settle(context.WithoutCancel(ctx)) // Else the next write or change does it.
	}
	return err
}

// Settle withdraws a definition whose save has failed, in case it was stored all the same.
func (l *leadership) Settle(ctx context.Context) error {
	if l.settled.Load() {
		return nil
	}
	if err := l.term.Shared.Definitions.Settle(ctx, l.term.Definition(), l.saveFailed.Load()); err != nil {
		return err
	}
	l.saveFailed.Store(false)
	l.settled.Store(true)
	return nil
}

// MarkDropped ends the table's calls first.
func (l *leadership) MarkDropped(ctx context.Context) (*catalog.Definition, error) {
	l.term.Gate.Drain()
	dropped := l.term.Definition().Next()
	dropped.Dropped = true
	return dropped, l.term.Shared.Definitions.Save(ctx, dropped)
}
