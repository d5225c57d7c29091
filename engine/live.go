package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// DefaultLiveTerm is long, because no engine can renew its lease on a staged snapshot.
const DefaultLiveTerm = time.Hour

// openLive takes over what was staged before. The leases of whoever did that end at leasesEnd, or it is zero.
func (t *Table) openLive(ctx context.Context, leasesEnd time.Time) error {
	w := t.engine
	config := snapshot.StagerConfig{
		Lifetime: cmp.Or(w.config.LiveTerm, DefaultLiveTerm), SchemaLock: t.steady.RLocker(),
		Memory: w.staging, MemoryBytes: int64(w.config.Limits.SortBytes),
	}
	if !leasesEnd.IsZero() {
		config.InheritedUntil = leasesEnd.Add(config.Lifetime)
	}
	stager, err := snapshot.OpenStager(ctx, t.rounds, t.term(), config)
	if earlier := t.live.Swap(stager); earlier != nil {
		earlier.Abandon()
	}
	return err
}

// LiveMetadata returns the table as an uncommitted snapshot, which has every
// write that was acknowledged before the call. It can be read for the live term.
func (t *Table) LiveMetadata(ctx context.Context) (lake.Metadata, error) {
	return t.askForMetadata(ctx, serveMetadata{Live: true})
}

// LakeMetadata returns the table as it was last committed.
func (t *Table) LakeMetadata(ctx context.Context) (lake.Metadata, error) {
	return t.askForMetadata(ctx, serveMetadata{})
}

// CommitToLake makes another engine's commit. See lake.Servable.
func (t *Table) CommitToLake(ctx context.Context, request []byte) (lake.Metadata, error) {
	return t.askForMetadata(ctx, serveMetadata{Commits: true, Request: request})
}

func (t *Table) askForMetadata(ctx context.Context, q serveMetadata) (lake.Metadata, error) {
	ctx, leave, err := t.enterLong(ctx)
	if err != nil {
		return lake.Metadata{}, err
	}
	defer leave()
	return ask(ctx, t, atCoordinator, q)
}

// serveMetadata is a request to one of the catalogs.
type serveMetadata struct {
	Live, Commits bool
	Request       []byte
}

func (q serveMetadata) onceOnly() bool { return q.Commits }

func (q serveMetadata) answer(ctx context.Context, at site) (metadata lake.Metadata, err error) {
	ctx, leave, err := at.enterLeading(ctx)
	if err != nil {
		return metadata, err
	}
	defer leave(&err)
	switch table, servable := at.lake.(lake.Servable); {
	case !servable:
		d := at.Definition()
		return metadata, errs.Newf(errs.ErrNotFound, "table %s has the format %s, and an Iceberg catalog serves only Iceberg tables", d.Name(), d.Format)
	case q.Live:
		life := at.coordinating()
		if metadata, err = at.live.Load().Stage(ctx, life); err != nil && life.Err() != nil {
			err = context.Cause(life)
		}
		return metadata, err
	case q.Commits:
		if metadata, err = table.Update(ctx, confirmOffice, q.Request); err == nil {
			err = at.showOutsideDeletes(ctx)
		}
		return metadata, err
	default:
		return table.Metadata(ctx)
	}
}

// collectStaged removes the staged files that no unexpired load needs. With now, later
// loads reuse none of the others, so an erased row has left them once their leases end.
func (t *Table) collectStaged(ctx context.Context, now bool) (keptBytes int64, err error) {
	if err := t.live.Load().Collect(ctx, now); err != nil {
		return 0, err
	}
	return t.live.Load().Bytes(ctx)
}

// CollectStaged removes, from each open table, the staged files that no unexpired load needs.
func (w *Engine) CollectStaged(ctx context.Context) (err error) {
	w.mu.Lock()
	names := slices.Collect(maps.Keys(w.slots))
	w.mu.Unlock()
	for _, name := range names {
		t := w.opened(name)
		if t == nil {
			continue
		}
		if ctx, leave, closed := t.enterLeading(ctx); closed == nil {
			err = errors.Join(err, t.live.Load().Collect(ctx, false))
			leave(new(error))
		}
	}
	return err
}
