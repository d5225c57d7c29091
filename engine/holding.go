package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// CacheDir, in a node's folder, has all that it keeps of its tablets. No later process uses it.
const CacheDir = "cache"

// holding is a node's time as the owner of a tablet, from its fence on. It starts from the
// store alone, in a folder of its own, so nothing that an earlier owner left can mislead it.
type holding struct {
	// id is never 0.
	id uint64
	// opened is closed once tablet or err is set.
	opened chan struct{}
	tablet *tablet.Tablet
	err    error
	// retry is when a failed holding may be replaced, and failures how many have failed in a row.
	retry    time.Time
	failures int

	life context.Context
	end  context.CancelCauseFunc
	// calls counts the errands that use the tablet. It grows only while the holding is its bucket's.
	calls sync.WaitGroup
}

var (
	errMoved = errs.Newf(ErrUnanswered, "the tablet has moved to another node")
	// errLogDamaged marks why a tablet does not open, if the changelog that the lake lacks cannot be read.
	errLogDamaged = errors.New("the changelog is damaged")
)

// failure returns nil unless the takeover has ended, and failed.
func (h *holding) failure() error {
	select {
	case <-h.opened:
		return h.err
	default:
		return nil
	}
}

// hold returns a bucket's holding once its tablet is open. The caller then calls calls.Done.
func (t *Table) hold(ctx context.Context, bucket int) (*holding, error) {
	h, lazy := t.takeOver(bucket), &t.tablets[bucket]
	select {
	case <-h.opened:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if h.err != nil {
		return nil, h.err
	}
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	if lazy.held != h || h.life.Err() != nil {
		return nil, unreachedf("bucket %d has moved to another node", bucket)
	}
	h.calls.Add(1)
	return h, nil
}

// takeOver returns a bucket's holding, and starts one if it has none that is of use.
func (t *Table) takeOver(bucket int) *holding {
	lazy := &t.tablets[bucket]
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	h := &holding{opened: make(chan struct{})}
	if last := lazy.held; last != nil && last.life.Err() == nil {
		if last.failure() == nil || t.engine.config.Env.Now().Before(last.retry) {
			return last
		}
		last.end(errMoved)
		h.failures = last.failures
	}
	h.id = t.engine.config.Env.Uint64() | 1
	h.life, h.end = context.WithCancelCause(t.life)
	leave, err := t.enter()
	if lazy.held = h; err != nil {
		h.err = err
		close(h.opened)
		return h
	}
	go func() {
		defer leave()
		t.keep(h, bucket)
	}()
	return h
}

func (t *Table) letGo(bucket int) {
	lazy := &t.tablets[bucket]
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	if lazy.held != nil {
		lazy.held.end(errMoved)
		lazy.held = nil
	}
}

// keep opens a holding's tablet, and closes it once the holding has ended.
func (t *Table) keep(h *holding, bucket int) {
	w := t.engine
	dir := t.cacheDir(bucket)
	defer func() { _ = disk.RemoveAll(w.config.FS, dir) }() // The next start clears the cache.
	if h.tablet, h.err = t.openHeld(h.life, bucket, dir); h.err != nil {
		// Each try leaves a fence, so damage is not tried too often.
		const longestPause = time.Minute
		if errors.Is(h.err, errs.ErrRetry) || h.life.Err() != nil {
			h.err = unreachedf("bucket %d is not open yet: %s", bucket, interrupted(h.life, h.err).Error())
		} else {
			h.retry, h.failures = w.config.Env.Now().Add(min(time.Second<<min(h.failures, 6), longestPause)), h.failures+1
		}
		close(h.opened)
		return
	}
	close(h.opened)
	<-h.life.Done()
	lazy := &t.tablets[bucket]
	lazy.mu.Lock()
	if lazy.held == h {
		lazy.held = nil
	}
	lazy.mu.Unlock()
	h.calls.Wait()
	_ = h.tablet.Close() // Its files are about to be removed.
}

func (t *Table) cacheDir(bucket int) string {
	config := t.engine.config
	return config.FS.PathJoin(config.Dir, CacheDir, fmt.Sprintf("%s.%d.%016x", t.Definition().Name(), bucket, config.Env.Uint64()))
}

func (t *Table) logPlace(bucket int) fenced.Place {
	w := t.engine
	return fenced.Place{Store: w.logs, Dir: path.Join(w.logsDir(t.Definition()), strconv.Itoa(bucket)), Writer: w.config.Cluster.Member.ID()}
}

func (t *Table) openHeld(life context.Context, bucket int, dir string) (_ *tablet.Tablet, err error) {
	defer errs.CatchPanic(&err)
	w := t.engine
	if err := w.takingOver.Acquire(life, 1); err != nil {
		return nil, err
	}
	defer w.takingOver.Release(1)
	if err := t.confirmMine(life, bucket); err != nil {
		return nil, err
	}
	fsys := w.config.FS
	log, err := changelog.Take(life, t.logPlace(bucket), fsys, fsys.PathJoin(dir, "changelog"), int64(w.config.Limits.SegmentBytes))
	if err != nil {
		return nil, markLogDamage(err)
	}
	// Only what is read after the fence knows every row's schema, and starts where the changelog still reaches.
	if err = t.reloadDefinition(life); err == nil {
		err = t.confirmMine(life, bucket)
	}
	if from := w.config.Cluster.Inherited[t.Definition().UUID]; err == nil && from != nil && log.End() < from[bucket] {
		err = log.Begin(from[bucket])
	}
	readable := t.Readable()
	config := t.tabletConfig(bucket)
	if err == nil {
		err = markLogDamage(checkTail(life, log, config))
	}
	if err != nil {
		return nil, errors.Join(t.excuseOutdated(life, log, readable, err), log.Close())
	}
	config.StateDir, config.FlushInterval = fsys.PathJoin(dir, "state"), w.config.Cluster.FlushInterval
	opened, err := tablet.OpenOn(life, config, log)
	return opened, t.excuseOutdated(life, log, readable, err)
}

// excuseOutdated corrects the error of a takeover that has itself been fenced, or that began from a snapshot which
// a gc was free to remove. It asks the lake, since the registry may have been restored from an old copy.
func (t *Table) excuseOutdated(ctx context.Context, log *changelog.Log, from ids.SnapshotID, err error) error {
	if !errors.Is(err, errs.ErrCorrupt) {
		return err
	} else if doubt := errors.Join(log.Confirm(ctx), t.refresh(ctx), t.rounds.Leases.LearnLast(ctx)); errors.Is(doubt, errs.ErrRetry) {
		return errs.Newf(errs.ErrRetry, "%s", doubt.Error())
	} else if t.Readable() != from {
		return errs.Newf(errs.ErrRetry, "snapshot %d was replaced while it was read", from)
	}
	return err
}

func (t *Table) confirmMine(ctx context.Context, bucket int) error {
	if err := t.refresh(ctx); err != nil {
		return err
	} else if !t.isMine(bucket) {
		return errMoved
	} else if t.Placement().Readable == nil {
		return errs.Newf(errs.ErrRetry, "no coordinator has said which snapshot is readable")
	}
	return nil
}

// checkTail fetches and reads what the lake lacks.
func checkTail(ctx context.Context, log *changelog.Log, config tablet.Config) error {
	if tiered := config.Tiered; log.Start() > tiered || log.End() < tiered {
		return &tablet.LostError{Dir: config.LogDir, From: min(tiered, log.End()), To: max(tiered, log.Start())}
	}
	return log.Scan(ctx, config.Tiered, math.MaxUint64, changelog.WithImages, func(*changelog.Batch) error { return nil })
}

func markLogDamage(err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		return errs.Newf(errLogDamaged, "%w", err)
	}
	return err
}
