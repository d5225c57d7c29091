package table

import (
	"context"
	"time"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/tablet"
)

// This file has what the namespace's coordinator does when a table's part in a transaction must be learnt from the commit log.

// InLog names a bucket to the commit log.
func (t *Table) InLog(bucket int) commitlog.Tablet {
	d := t.Definition()
	return commitlog.Tablet{Table: d.Table, UUID: d.UUID, Bucket: bucket}
}

// ServeClaim answers Leadership.Claim. The table then has the columns of every row that the answer commits.
func (t *Table) ServeClaim(ctx context.Context, bucket int, fence uint64) (tablet.Commits, error) {
	commits, err := t.Commits.Claim(ctx, t.InLog(bucket), fence)
	if err == nil {
		err = t.Leadership.Confirm(ctx, NoEpoch)
	}
	if err == nil {
		err = t.Conclude(ctx)
	}
	return commits, err
}

// ServeOutcome answers Leadership.Outcome, with the same effect.
func (t *Table) ServeOutcome(ctx context.Context, bucket int, attempt, branch uint64) (tablet.Outcome, error) {
	outcome, err := t.Commits.BranchOutcome(ctx, t.InLog(bucket), attempt, branch)
	if err == nil && outcome == tablet.Committed {
		err = t.Conclude(ctx)
	}
	return outcome, err
}

// Propose stores the columns that an attempt is to give the table. base is the version that they were worked out from.
// Storing them takes the table's next version, so no other change of its columns can come between.
func (t *Table) Propose(ctx context.Context, attempt uint64, base, evolved *catalog.Version) error {
	if err := t.Conclude(ctx); err != nil {
		return err
	}
	t.SchemaLock.Lock()
	defer t.SchemaLock.Unlock()
	d := t.Definition()
	if d.Proposal != nil || d.Schema().ID != base.Schema().ID {
		return ErrAltered
	}
	return t.installDefinition(ctx, d.Proposing(attempt, evolved.Definition))
}

// Conclude gives the table the proposed columns, or drops them, unless their attempt is still running.
func (t *Table) Conclude(ctx context.Context) error {
	proposal := t.Definition().Proposal
	if proposal == nil {
		return nil
	}
	outcome, err := t.Commits.ProposalOutcome(ctx, t.Definition().UUID, proposal.Attempt)
	if err != nil || outcome == tablet.Undecided {
		return err
	}
	t.SchemaLock.Lock()
	defer t.SchemaLock.Unlock()
	// Another node may have stored a later version, which may have concluded it too.
	if err := t.Leadership.Confirm(ctx, NoEpoch); err != nil {
		return err
	}
	d := t.Definition()
	if d.Proposal == nil || d.Proposal.Attempt != proposal.Attempt {
		return nil
	}
	return t.installDefinition(ctx, d.Concluded(outcome == tablet.Committed))
}

func (t *Table) installDefinition(ctx context.Context, d *catalog.Definition) error {
	v, err := t.NewVersion(d)
	if err != nil {
		return err
	}
	return t.Install(ctx, v)
}

// VersionFor returns the version under which an attempt writes: the one that it has proposed, or else the table's.
func (t *Table) VersionFor(attempt uint64) (v *catalog.Version, proposed bool, err error) {
	v = t.Version()
	if v.Proposal == nil || v.Proposal.Attempt != attempt {
		return v, false, nil
	}
	v, err = t.NewVersion(v.Concluded(true))
	return v, true, err
}

// TrimCommits leaves in the commit log no row that the table had there before the call.
// That costs a sync for each busy tablet of the namespace, so a checkpoint after the time since is enough, unless that is zero.
func (c Caller) TrimCommits(ctx context.Context, since time.Time) error {
	if recent, err := c.Commits.CheckpointedAfter(ctx, since); err != nil || recent && !since.IsZero() {
		return err
	}
	return c.Commits.Checkpoint(ctx, c.Definition().UUID, func(ctx context.Context, t commitlog.Tablet) error { return c.At(t.Bucket).Seal(ctx) })
}
