// Package tablet is one bucket of one table: its changelog, its KV, its
// RowPosIndex, and the write path that keeps them in step. It is a part of the
// engine, not a stable API.
package tablet

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/checkpoint"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

// Config says where a tablet lives.
type Config struct {
	Local            localdb.Config
	Tree             runs.Config
	LogDir, StateDir string
	// Rows caches the rows that single lookups have read.
	Rows         *cache.Cache
	SegmentBytes int64
	SSTs         rowpos.Store
	Env          env.Env
	Checkpoints  checkpoint.Store
	Sort         extsort.Config
	// Codec returns a codec that knows every schema in the changelog.
	Codec              func() *row.Codec
	TombstoneRetention func() time.Duration
	// Seed returns the tablet's share of the readable snapshot.
	Seed func() Seed
	// Commits asks the commit log what it has for the tablet. No attempt that has prepared under a lower fence can commit afterwards.
	Commits func(ctx context.Context, fence uint64) (Commits, error)
	// Outcome asks it about one branch. Whatever schema a committed branch has used is then known to Codec.
	Outcome func(ctx context.Context, attempt, branch uint64) (Outcome, error)
	// Strict makes Open fail on a damaged KV. Otherwise Open sets the KV aside and rebuilds it.
	Strict bool
	// Tiered is an offset that the lake has reached. A changelog that ends before it has lost records.
	Tiered ids.Offset
	// FlushInterval is how long after a sync the next one waits, so that more writes share it.
	FlushInterval time.Duration
}

// Tablet is safe for concurrent use. Its KV shows exactly the records below the
// visible offset, which ends a batch (R2) and never passes what is durable (R1).
//
// Locks are taken in this order: maintenanceMu, the write turn (queue.turn), a branch's mu,
// views.mu, visibleMu, generations.mu. Nothing is locked under queue.mu.
type Tablet struct {
	config Config
	log    *changelog.Log
	// cacheOwner keeps this tablet's RowIds apart from other tablets' in Config.Rows.
	cacheOwner cache.Owner
	queue      writeQueue
	views      views
	// current may be read only with the write turn. Other callers use acquire.
	current     *generation
	generations generations
	// maintenanceMu lets one rebuild, checkpoint or expiry run at a time.
	maintenanceMu sync.Mutex

	// visibleMu makes a write appear in the KV and in visible as one step, so
	// that no view is older than a lookup that came before it.
	visibleMu sync.Mutex
	visible   ids.Offset
	// moved is closed when visible next moves. It is nil while nobody waits.
	moved chan struct{}
	// branch is that of the transaction that has the turn, if one has.
	branch *branch
	holds  holds
	// seen is the branch that ResolveStale last found.
	seen atomic.Pointer[branch]
	// oldest caches the answer of TimeOf.
	oldest atomic.Pointer[changelog.Batch]
}

// Close closes the tablet. No call may be running.
func (t *Tablet) Close() error {
	if b := t.openBranch(); b != nil {
		b.kv.Discard()
	} else if t.current != nil && !t.log.Stored() && t.queue.failure == nil {
		_ = t.log.Seal(context.Background()) // The commit log keeps what this has failed to.
	}
	err := t.log.Close()
	for _, gen := range t.generations.open {
		err = errors.Join(err, gen.close())
	}
	if t.views.index != nil {
		err = errors.Join(err, t.views.index.Close())
	}
	return err
}

// Visible returns the end of the acknowledged writes.
func (t *Tablet) Visible() ids.Offset {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	return t.visible
}

// Confirm returns nil only if the tablet was still this node's when it was called (R16).
// A read that starts after that has every write that any node has acknowledged.
func (t *Tablet) Confirm(ctx context.Context) error { return t.log.Confirm(ctx) }

// Sweep deletes from a stored changelog what has expired.
func (t *Tablet) Sweep(ctx context.Context) error { return t.log.Sweep(ctx) }

// Await returns once there is a visible record at or after offset.
func (t *Tablet) Await(ctx context.Context, offset ids.Offset) error {
	for {
		t.visibleMu.Lock()
		if t.moved == nil {
			t.moved = make(chan struct{})
		}
		visible, moved := t.visible, t.moved
		t.visibleMu.Unlock()
		if visible > offset {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// TimeOf returns when the visible batch that starts at offset was written.
func (t *Tablet) TimeOf(ctx context.Context, offset ids.Offset) (time.Time, error) {
	if known := t.oldest.Load(); known != nil && known.Base == offset {
		return known.Time, nil
	}
	written, err := t.batchTime(ctx, offset, offset+1)
	if err != nil {
		return time.Time{}, err
	}
	t.oldest.Store(&changelog.Batch{Base: offset, Time: written})
	return written, nil
}

// batchTime returns when the last batch that starts in [from, to) was written, or the zero time.
func (t *Tablet) batchTime(ctx context.Context, from, to ids.Offset) (written time.Time, err error) {
	err = t.log.Scan(ctx, from, to, changelog.IndexOnly, func(b *changelog.Batch) error {
		written = b.Time
		return nil
	})
	return written, err
}

// LastWrite returns the last batch committed for a writer, or zeros.
func (t *Tablet) LastWrite(writer string) (kv.LastWrite, error) {
	gen := t.acquire()
	defer t.release(gen)
	return gen.kv.LastWrite(writer)
}

// Forget drops writers that the readable snapshot has left out, unless they have written since.
func (t *Tablet) Forget(writers map[string]kv.LastWrite) {
	gen := t.acquire()
	defer t.release(gen)
	gen.kv.Forget(writers)
}

// BytesFrom returns about how many bytes the changelog holds from offset on.
func (t *Tablet) BytesFrom(offset ids.Offset) (int64, error) { return t.log.BytesFrom(offset) }
