package table

import (
	"context"

	"github.com/tarn-db/tarn/internal/data/catalog"
)

// Truncate deletes every row, whatever the merge engine, and forgets every
// tombstone. Each row gets its -D, so that the changelog still replays to the
// table. No call sees it half done: once begun, the next term finishes it.
func (t *Table) Truncate(ctx context.Context) (deleted int64, err error) {
	ctx, term, leave, err := t.Lead(ctx)
	if err != nil {
		return 0, err
	}
	defer leave(&err)
	return term.Truncate(ctx)
}

// Truncate is the table's, within one term.
func (t *Term) Truncate(ctx context.Context) (deleted int64, err error) {
	t.SchemaLock.Lock()
	defer t.SchemaLock.Unlock()
	if err = t.markTruncating(ctx, t.Version(), true); err == nil {
		deleted, err = t.finishTruncate(context.WithoutCancel(ctx))
	}
	if err != nil {
		t.Leadership.StepDown()
	}
	return deleted, err
}

func (t *Term) markTruncating(ctx context.Context, v *catalog.Version, truncating bool) error {
	next, err := t.Following(v, func(d *catalog.Definition) error {
		d.Truncating = truncating
		return nil
	})
	if err != nil {
		return err
	}
	return t.Install(ctx, next)
}

// finishTruncate keeps to one version, since the next leader may finish the truncate meanwhile, and writes follow.
func (t *Term) finishTruncate(ctx context.Context) (deleted int64, err error) {
	v := t.Version()
	if !v.Truncating {
		return 0, ErrDeposed
	}
	for bucket := range t.Buckets() {
		result, err := t.At(bucket).Truncate(ctx, v.Version)
		deleted += result.Deleted
		if err != nil {
			return deleted, err
		}
	}
	if err := t.Loads.ForgetAll(ctx, t.Confirm); err != nil {
		return deleted, err
	}
	return deleted, t.markTruncating(ctx, v, false)
}

// TruncateIsOrphaned reports whether a truncate has begun that no call is running. That happens when a save that seemed to fail lands late.
func (t *Table) TruncateIsOrphaned() bool {
	if !t.SchemaLock.TryRLock() {
		return false
	}
	defer t.SchemaLock.RUnlock()
	return t.Definition().Truncating
}
