package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// CacheDir, in a node's folder, has all that it keeps of its tablets. No later process uses it.
const CacheDir = "cache"

// slot is what a node knows of one bucket.
type slot struct {
	mu    sync.Mutex
	owned *ownership
}

// ownership is a node's time as the owner of a tablet, from its fence on. It starts from the
// store alone, in a folder of its own, so nothing that an earlier owner left can mislead it.
type ownership struct {
	// opened is closed once tablet or err is set.
	opened chan struct{}
	tablet *tablet.Tablet
	err    error
	// retry is when a failed ownership may be replaced. pauses carries on from the one that it replaced.
	retry  time.Time
	pauses backoff.ExponentialBackOff

	life context.Context
	end  context.CancelCauseFunc
	// calls counts the requests that use the tablet. It grows only while the ownership is in its slot.
	calls sync.WaitGroup
}

var errMoved = errs.Newf(ErrUnanswered, "the tablet has moved to another node")

// failure returns nil unless the tablet has failed to open.
func (o *ownership) failure() error {
	select {
	case <-o.opened:
		return o.err
	default:
		return nil
	}
}

// acquire returns a bucket's ownership once its tablet is open. The caller then calls calls.Done.
func (s *sharedTable) acquire(ctx context.Context, bucket int) (*ownership, error) {
	o := s.own(bucket)
	select {
	case <-o.opened:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if o.err != nil {
		return nil, o.err
	}
	slot := &s.slots[bucket]
	slot.mu.Lock()
	defer slot.mu.Unlock()
	if slot.owned != o || o.life.Err() != nil {
		return nil, unreachedf("bucket %d has moved to another node", bucket)
	}
	o.calls.Add(1)
	return o, nil
}

// own returns a bucket's ownership, and starts one if it has none that is of use.
func (s *sharedTable) own(bucket int) *ownership {
	t, slot := s.table, &s.slots[bucket]
	slot.mu.Lock()
	defer slot.mu.Unlock()
	pauses := backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: time.Minute}
	if last := slot.owned; last != nil && last.life.Err() == nil {
		if last.failure() == nil || t.Shared.Env.Now().Before(last.retry) {
			return last
		}
		last.end(errMoved)
		pauses = last.pauses
	}
	o := &ownership{opened: make(chan struct{}), pauses: pauses}
	o.life, o.end = context.WithCancelCause(t.Gate.Life())
	slot.owned = o
	if o.err = t.Gate.Enter(); o.err != nil {
		close(o.opened)
		return o
	}
	go func() {
		defer t.Gate.Leave()
		s.keepOpen(o, bucket)
	}()
	return o
}

func (s *sharedTable) disown(bucket int) {
	slot := &s.slots[bucket]
	slot.mu.Lock()
	defer slot.mu.Unlock()
	if slot.owned != nil {
		slot.owned.end(errMoved)
		slot.owned = nil
	}
}

// Close has nothing left to do: each ownership has closed its tablet before the table's last call has ended.
func (*sharedTable) Close() error { return nil }

// keepOpen opens an ownership's tablet, and closes it once the ownership has ended.
func (s *sharedTable) keepOpen(o *ownership, bucket int) {
	dir := s.cacheDir(bucket)
	defer func() { _ = disk.RemoveAll(s.table.Shared.FS, dir) }() // The next start clears the cache.
	o.tablet, o.err = s.takeOver(o.life, bucket, dir)
	if o.err != nil && (errors.Is(o.err, errs.ErrRetry) || o.life.Err() != nil) {
		o.err = unreachedf("bucket %d is not open yet: %s", bucket, table.CauseOf(o.life, o.err).Error())
	} else if o.err != nil {
		// Each try leaves a fence, so a damaged tablet is not tried too often.
		o.retry = s.table.Shared.Env.Now().Add(o.pauses.NextBackOff())
	}
	close(o.opened)
	if o.err != nil {
		return
	}
	<-o.life.Done()
	slot := &s.slots[bucket]
	slot.mu.Lock()
	if slot.owned == o {
		slot.owned = nil
	}
	slot.mu.Unlock()
	o.calls.Wait()
	_ = o.tablet.Close() // Its files are about to be removed.
}

func (s *sharedTable) cacheDir(bucket int) string {
	shared := s.table.Shared
	return shared.FS.PathJoin(shared.Dir, CacheDir, fmt.Sprintf("%s.%d.%016x", s.table.Definition().Name(), bucket, shared.Env.Uint64()))
}

func (s *sharedTable) logPlace(bucket int) fenced.Place {
	shared := s.table.Shared
	return fenced.Place{Store: shared.Logs, Dir: path.Join(shared.LogsDirOf(s.table.Definition()), strconv.Itoa(bucket)), Writer: s.node.config.Member.ID()}
}

// takeOver fences off a tablet's earlier owners, and opens it in dir.
func (s *sharedTable) takeOver(life context.Context, bucket int, dir string) (_ *tablet.Tablet, err error) {
	defer errs.CatchPanic(&err)
	if err := s.node.opening.Acquire(life, 1); err != nil {
		return nil, err
	}
	defer s.node.opening.Release(1)
	if err := s.confirmMine(life, bucket); err != nil {
		return nil, err
	}
	t, fsys := s.table, s.table.Shared.FS
	log, err := changelog.Take(life, s.logPlace(bucket), fsys, fsys.PathJoin(dir, "changelog"), int64(t.Shared.Limits.SegmentBytes))
	if err != nil {
		return nil, markLogDamage(err)
	}
	// Only a snapshot read after the fence is one that the changelog still reaches back to.
	if err = s.confirmMine(life, bucket); err == nil {
		err = tablet.ResolveLog(life, log, t.TabletConfig(bucket))
		if !errors.Is(err, commitlog.ErrDamaged) {
			err = markLogDamage(err)
		}
	}
	// Only a definition read after that knows every row's schema.
	if err == nil {
		err = s.reloadDefinition(life)
	}
	if from := s.node.config.Inherited[t.Definition().UUID]; err == nil && from != nil && log.End() < from[bucket] {
		err = log.Begin(from[bucket])
	}
	readable := t.Snapshot.Leases.Readable().ID
	config := t.TabletConfig(bucket)
	if err == nil {
		err = markLogDamage(checkTail(life, log, config))
	}
	if err != nil {
		return nil, errors.Join(s.retryIfOutdated(life, log.Confirm, readable, err), log.Close())
	}
	config.StateDir, config.FlushInterval = fsys.PathJoin(dir, "state"), s.node.config.FlushInterval
	opened, err := tablet.OpenOn(life, config, log)
	return opened, s.retryIfOutdated(life, log.Confirm, readable, err)
}

// retryIfOutdated turns seeming damage into ErrRetry if the owner has been fenced, or built its KV from a snapshot
// that a gc was free to remove. It asks the lake, since the registry may have been restored from an old copy.
func (s *sharedTable) retryIfOutdated(ctx context.Context, confirmOwner func(context.Context) error, from ids.SnapshotID, err error) error {
	leases := s.table.Snapshot.Leases
	if !errors.Is(err, errs.ErrCorrupt) {
		return err
	} else if doubt := errors.Join(confirmOwner(ctx), s.Refresh(ctx), leases.LearnLast(ctx)); errors.Is(doubt, errs.ErrRetry) {
		return errs.Newf(errs.ErrRetry, "%s", doubt.Error())
	} else if leases.Readable().ID != from {
		return errs.Newf(errs.ErrRetry, "snapshot %d was replaced while it was read", from)
	}
	return err
}

func (s *sharedTable) confirmMine(ctx context.Context, bucket int) error {
	if err := s.Refresh(ctx); err != nil {
		return err
	} else if !s.isMine(bucket) {
		return errMoved
	} else if s.placement().Readable == nil {
		return errs.Newf(errs.ErrRetry, "no coordinator has said which snapshot is readable")
	}
	return nil
}

// checkTail fetches and reads the part of the changelog that the lake lacks.
func checkTail(ctx context.Context, log *changelog.Log, config tablet.Config) error {
	if tiered := config.Tiered; log.Start() > tiered || log.End() < tiered {
		return &tablet.LostError{Dir: config.LogDir, From: min(tiered, log.End()), To: max(tiered, log.Start())}
	}
	return log.Scan(ctx, config.Tiered, math.MaxUint64, changelog.WithImages, func(*changelog.Batch) error { return nil })
}

func markLogDamage(err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		return errs.Newf(table.ErrLogDamaged, "%w", err)
	}
	return err
}

// reopen ends an ownership. With RestartAt, the changelog then starts again at that offset.
type reopen struct{ RestartAt *ids.Offset }

func (r reopen) onceOnly() bool { return r.RestartAt != nil }

func (r reopen) handle(ctx context.Context, h handler) (empty, error) {
	defer h.shared.disown(h.Bucket)
	if r.RestartAt == nil {
		return empty{}, nil
	}
	fsys, dir := h.Table.Shared.FS, h.shared.cacheDir(h.Bucket)
	return empty{}, errors.Join(changelog.Restart(ctx, h.shared.logPlace(h.Bucket), fsys, dir, *r.RestartAt), disk.RemoveAll(fsys, dir))
}
