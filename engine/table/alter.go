package table

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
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
	ctx, term, leave, err := t.Lead(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	return term.Redefine(ctx, change)
}

// Redefine is Table.Redefine for a caller that leads the table already.
func (t *Term) Redefine(ctx context.Context, change catalog.Alteration) error {
	if err := t.lockUnproposed(ctx); err != nil {
		return err
	}
	defer t.SchemaLock.Unlock()
	next, err := t.Following(t.Version(), change)
	if err == nil {
		err = t.checkLowering(ctx, next.Definition)
	}
	if err != nil {
		return err
	}
	return t.Install(ctx, next)
}

// lockUnproposed takes the schema lock, once no transaction is changing the table's columns.
func (t *Table) lockUnproposed(ctx context.Context) error {
	for ; ctx.Err() == nil; retry.Sleep(ctx, 50*time.Millisecond) {
		if err := t.Conclude(ctx); err != nil {
			return err
		}
		t.SchemaLock.Lock()
		if t.Definition().Proposal == nil {
			return nil
		}
		t.SchemaLock.Unlock()
	}
	return context.Cause(ctx)
}

// Following works out the version that would follow v, and stores nothing.
func (t *Table) Following(v *catalog.Version, change catalog.Alteration) (*catalog.Version, error) {
	d, err := v.Alter(change)
	if err == nil {
		err = cmp.Or(t.Format.CheckChange(d.Layout(), v.Schema(), d.Schema()), t.Format.Check(d.Layout(), d.Schema()))
	}
	if err != nil {
		return nil, err
	}
	return t.NewVersion(d)
}

// checkLowering lets a table take back an upgrade of its format version that its catalog has not made.
func (t *Table) checkLowering(ctx context.Context, next *catalog.Definition) error {
	if next.LakeOptions().FormatVersion >= t.Definition().LakeOptions().FormatVersion {
		return nil
	}
	head, err := t.Lake.Head(ctx)
	if err != nil {
		return err
	}
	return next.CheckFormatVersion(head.FormatVersion)
}

// Install stores a version before any row is written under it. The caller holds the schema lock.
func (t *Table) Install(ctx context.Context, next *catalog.Version) error {
	if next.Version != t.Definition().Version+1 {
		return errs.Newf(errs.ErrRetry, "table %s was altered meanwhile. Try again", next.Name())
	}
	if err := t.Leadership.Save(ctx, next.Definition); err != nil {
		return err
	}
	if next.Schema().ID != t.Definition().Schema().ID {
		// This may fail: the change is already made, and only the check is weaker.
		_ = schemaMarkFormat.WriteJSON(context.WithoutCancel(ctx), t.Shared.Logs, t.schemaMarkKey(), schemaMark{next.Schema().ID, next.Version})
	}
	t.Use(next)
	return t.Leadership.AnnounceDefinition(ctx)
}

// Rows name their schema. If the newest definition were lost, the one before would pass for it, and
// misread them. So a file beside the changelog has the newest schema's id, as a high-water mark.

var schemaMarkFormat = checksummed.Format{Kind: "schema", Version: 1}

type schemaMark struct {
	Schema     int `json:"schema"`
	Definition int `json:"definition"`
}

func (t *Table) schemaMarkKey() string {
	return path.Join(t.Shared.LogsDirOf(t.Definition()), "schema")
}

func (t *Table) checkNewestSchema(ctx context.Context) error {
	d := t.Definition()
	var seen schemaMark
	if schemaMarkFormat.ReadJSON(ctx, t.Shared.Logs, t.schemaMarkKey(), &seen) != nil || seen.Schema <= d.Schema().ID {
		return nil
	}
	// Another node may have altered the table since d was read.
	if newest, err := t.Shared.Definitions.Newest(ctx, d.Name()); err != nil || newest != nil && newest.Version >= seen.Definition {
		return err
	}
	return errs.Corruptf("definition %d of table %s is missing from %s, and its rows cannot be read without it. Restore it from a backup",
		seen.Definition, d.Name(), t.Shared.Store.Location(catalog.Dir(d.Name())))
}
