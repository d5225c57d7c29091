package table

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
)

// Term is one process's time as a table's leader. Whatever only the leader may do takes one. It implements snapshot.Term.
type Term struct {
	Caller
	// LeasesEnd is when the leases that earlier leaders gave out have all expired.
	LeasesEnd time.Time
	// Stager holds the snapshots that have been staged for other engines.
	Stager *snapshot.Stager
	// Life ends with the term, at End or when the table closes.
	Life context.Context
	End  context.CancelCauseFunc
}

// NewTerm returns a term that has yet to Resume.
func (t *Table) NewTerm(epoch uint64, leasesEnd time.Time) *Term {
	term := &Term{Caller: Caller{t, epoch}, LeasesEnd: leasesEnd}
	term.Life, term.End = context.WithCancelCause(t.Gate.Life())
	return term
}

// Lead starts a long call that only the leader may make. It is cancelled when the term ends, and leave may then reclassify its error.
func (t *Table) Lead(ctx context.Context) (_ context.Context, _ *Term, leave func(*error), err error) {
	ctx, done, err := t.Gate.EnterLong(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	term, err := t.Leadership.Lead(ctx)
	if err != nil {
		done()
		return nil, nil, nil, err
	}
	ctx, left := Until(ctx, term.Life)
	return ctx, term, func(err *error) {
		if !term.Running() {
			*err = CauseOf(ctx, *err)
		}
		*err = term.AsRetryable(*err)
		left()
		done()
	}, nil
}

// TakeLead returns once this process leads the table. It is ErrUnreached if another is to.
func (t *Table) TakeLead(ctx context.Context) (*Term, error) {
	_, term, leave, err := t.Lead(ctx)
	if err == nil {
		leave(&err)
	}
	return term, err
}

// Running is false for a nil term too.
func (t *Term) Running() bool { return t != nil && t.Life.Err() == nil }

// AsRetryable turns an error into ErrRetry if a later term has begun. What looked like damage, or
// like another engine's work, may then have been the next leader's gc or commit. The term may be nil.
func (t *Term) AsRetryable(err error) error {
	if t == nil || err == nil || errors.Is(err, errs.ErrRetry) {
		return err
	} else if doubt := t.Confirm(t.Gate.Life()); errors.Is(doubt, errs.ErrRetry) {
		return doubt
	}
	return err
}

// EnsureLake makes the lake table, if Tarn has never committed to it. One whose folder a catalog has chosen cannot be made again.
func (t *Term) EnsureLake(ctx context.Context) error {
	if d := t.Definition(); t.Readable() == ids.NoSnapshot && d.Hosting.Location == "" {
		return t.Format.Create(ctx, t.Confirm, d.Layout(), d.Schemas[0])
	}
	return nil
}

// Resume takes up what earlier leaders left: proposed columns, and staged snapshots.
func (t *Term) Resume(ctx context.Context) (err error) {
	if err := t.Conclude(ctx); err != nil {
		return err
	}
	config := snapshot.StagerConfig{
		Lifetime: cmp.Or(t.Shared.LiveTerm, DefaultLiveTerm),
		Memory:   t.Shared.staging, MemoryBytes: int64(t.Shared.Limits.SortBytes),
	}
	if !t.LeasesEnd.IsZero() {
		config.InheritedUntil = t.LeasesEnd.Add(config.Lifetime)
	}
	t.Stager, err = snapshot.OpenStager(ctx, t.Snapshot, t, config)
	return err
}

// Confirm is described in snapshot.Term, as are Announce and WriteCuts.
func (t *Term) Confirm(ctx context.Context) error { return t.Leadership.Confirm(ctx, t.Epoch) }

func (t *Term) Announce(ctx context.Context, id ids.SnapshotID, manifest string) error {
	return t.Leadership.AnnounceSnapshot(ctx, id, manifest)
}

func (t *Term) WriteCuts(ctx context.Context, cuts []dv.Masks, settings snapshot.Settings) ([]snapshot.WrittenFile, error) {
	return t.Tablets.WriteCuts(ctx, t.Epoch, cuts, settings)
}

// TabletStates returns each tablet's Status over the readable snapshot.
func (t *Term) TabletStates(ctx context.Context, withIndex bool) ([]TabletState, error) {
	readable, release := t.Snapshot.Leases.Lease()
	defer release()
	states := make([]TabletState, t.Buckets())
	return states, t.EachBucket(ctx, func(ctx context.Context, bucket int) (err error) {
		states[bucket], err = t.At(bucket).Status(ctx, readable.Bases[bucket].Tiered, withIndex)
		return err
	})
}
