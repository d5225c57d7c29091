package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Alter changes the table's columns or options. The change is durable when it
// returns, and reaches the lake with the next round. Only an added default makes that rewrite rows.
func (t *Table) Alter(ctx context.Context, asked api.Alteration) error {
	change, err := catalog.ParseAlteration(asked)
	if err != nil {
		return err
	}
	return t.Redefine(ctx, change)
}

// Redefine stores the next definition of the table, as change makes it.
func (t *Table) Redefine(ctx context.Context, change catalog.Alteration) (err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	t.steady.Lock()
	defer t.steady.Unlock()
	next, err := t.following(t.version.Load(), change)
	if err == nil {
		err = t.checkLowering(ctx, next.Definition)
	}
	if err != nil {
		return err
	}
	return t.install(ctx, next)
}

// following works out the version that would follow v, and stores nothing.
func (t *Table) following(v *catalog.Version, change catalog.Alteration) (*catalog.Version, error) {
	d, err := v.Alter(change)
	if err == nil {
		err = cmp.Or(t.format.CheckChange(d.Layout(), v.Schema(), d.Schema()), t.format.Check(d.Layout(), d.Schema()))
	}
	if err != nil {
		return nil, err
	}
	return catalog.NewVersion(d, t.format.Bucketer)
}

// evolved returns the version that also has the input's new columns: v itself, if there are none.
func (t *Table) evolved(v *catalog.Version, input *arrow.Schema) (*catalog.Version, error) {
	unknown := slices.DeleteFunc(input.Fields(), func(f arrow.Field) bool {
		_, err := conform.Match([]string{f.Name}, v.Schema().Fields)
		return err == nil || schema.MarksAbsent(f)
	})
	if len(unknown) == 0 {
		return v, nil
	}
	fields, err := conform.Fields(arrow.NewSchema(unknown, nil))
	if err != nil {
		return nil, err
	}
	columns := make([]catalog.NewColumn, len(fields))
	for i, f := range fields {
		f.Required = false
		columns[i].Field = f
		if value, given := unknown[i].Metadata.GetValue(change.DefaultKey); given {
			columns[i].DefaultText = &value
		}
	}
	return t.following(v, catalog.AddColumns(columns...))
}

// install stores a version before any row is written under it. The caller holds steady.
func (t *Table) install(ctx context.Context, next *catalog.Version) error {
	if next.Version != t.version.Load().Version+1 {
		return errs.Newf(errs.ErrRetry, "table %s was altered meanwhile. Try again", next.Name())
	}
	if err := t.settleDefinition(ctx); err != nil {
		return err
	}
	if err := t.engine.catalog.Save(ctx, next.Definition); err != nil {
		t.saveFailed.Store(!errors.Is(err, errs.ErrRetry))
		t.settled.Store(false)
		_ = t.settleDefinition(context.WithoutCancel(ctx)) // Else the next write or change does it.
		return err
	}
	if next.Schema().ID != t.Definition().Schema().ID {
		t.engine.noteNewestSchema(ctx, next.Definition)
	}
	if t.use(next); t.clustered() {
		return t.announce(ctx, noNews)
	}
	return nil
}

// settleDefinition makes sure that the next open finds the version in use, before
// anything is stored under it. The caller holds steady, at least to read.
func (t *Table) settleDefinition(ctx context.Context) error {
	// Another node may already use a definition whose save failed here, so none is withdrawn.
	if t.settled.Load() || t.clustered() {
		return nil
	}
	if err := t.engine.catalog.Settle(ctx, t.Definition(), t.saveFailed.Load()); err != nil {
		return err
	}
	t.saveFailed.Store(false)
	t.settled.Store(true)
	return nil
}

// lockAndSettleDefinition is settleDefinition for a caller that does not hold steady.
func (t *Table) lockAndSettleDefinition(ctx context.Context) error {
	t.steady.RLock()
	defer t.steady.RUnlock()
	return t.settleDefinition(ctx)
}

// Truncate deletes every row, whatever the merge engine, and forgets every
// tombstone. Each row gets its -D, so that the changelog still replays to the
// table. No call sees it half done: once begun, the next open finishes it.
func (t *Table) Truncate(ctx context.Context) (deleted int64, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return 0, err
	}
	defer leave(&err)
	t.steady.Lock()
	defer t.steady.Unlock()
	if err := t.markTruncating(ctx, t.version.Load(), true); err != nil {
		return 0, t.abandonTruncate(err)
	}
	deleted, err = t.finishTruncate(context.WithoutCancel(ctx))
	return deleted, t.abandonTruncate(err)
}

// abandonTruncate leaves a truncate that has failed to the next open, or the next coordinator.
func (t *Table) abandonTruncate(cause error) error {
	switch {
	case cause != nil && t.clustered():
		t.resign()
	case cause != nil && t.Definition().Truncating:
		t.stop()
	}
	return cause
}

// truncateTablet empties a tablet, as long as the table is at the version that began the truncate.
type truncateTablet struct{ Version int }

func (q truncateTablet) answer(ctx context.Context, at site) (int64, error) {
	at.serving.RLock()
	defer at.serving.RUnlock()
	if v := at.version.Load(); v.Version == q.Version {
		return at.target.Truncate(ctx, v.Codec)
	}
	return 0, ErrDeposed
}

func (t *Table) markTruncating(ctx context.Context, v *catalog.Version, truncating bool) error {
	next, err := t.following(v, func(d *catalog.Definition) error {
		d.Truncating = truncating
		return nil
	})
	if err != nil {
		return err
	}
	return t.install(ctx, next)
}

// finishTruncate keeps to one version, since a new office may finish the truncate meanwhile, and writes follow.
func (t *Table) finishTruncate(ctx context.Context) (deleted int64, err error) {
	v := t.version.Load()
	if !v.Truncating {
		return 0, ErrDeposed
	}
	for bucket := range t.tablets {
		n, err := ask(ctx, t, bucket, truncateTablet{v.Version})
		if deleted += n; err != nil {
			return deleted, err
		}
	}
	if err := t.loads.forgetAll(ctx); err != nil {
		return deleted, err
	}
	return deleted, t.markTruncating(ctx, v, false)
}

// truncateIsOrphaned reports whether a truncate has begun that no call is running: its failed save has landed late.
func (t *Table) truncateIsOrphaned() bool {
	if !t.steady.TryRLock() {
		return false
	}
	defer t.steady.RUnlock()
	return t.Definition().Truncating
}
