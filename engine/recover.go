package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
)

// remedy is one step of a recovery.
type remedy struct {
	text   string
	losses []string
	// alone is set if it needs the table closed. After final, the table must be opened and examined again.
	alone, final bool
	apply        func(context.Context) error
}

// Recover mends a table. It can be interrupted, and run again. If it must move
// the table's files it closes the table, and handles of it then fail with ErrClosed.
func (w *Engine) Recover(ctx context.Context, name string, options api.RecoverOptions) (api.RecoverResult, error) {
	if options.Adopt && options.Revert {
		return api.RecoverResult{}, errs.Invalidf("another engine's change can be adopted or reverted, not both")
	}
	r := &recovery{RecoverOptions: options, rebuilt: map[int]bool{}}
	// Each pass mends one layer of damage, which may have hidden the next.
	const mostPasses = 12
	for range mostPasses {
		alone := r.needsAlone
		r.again, r.needsAlone = false, false
		if err := w.withPatient(ctx, name, alone, r.pass); err != nil || !r.again {
			return r.RecoverResult, err
		}
	}
	return r.RecoverResult, errs.Corruptf("the table is still damaged after %d passes. Run tarn verify", mostPasses)
}

type recovery struct {
	api.RecoverOptions
	api.RecoverResult
	again, needsAlone, begun bool
	// rebuilt has the buckets whose KV has been set aside.
	rebuilt map[int]bool
}

func appendNew(list []string, texts ...string) []string {
	for _, text := range texts {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

func (r *recovery) pass(ctx context.Context, p *patient) error {
	if r.Adopt {
		p.stance = snapshot.Accept
	} else if r.Revert {
		p.stance = snapshot.Revert
	}
	p.resumed = r.begun
	d, err := p.diagnose(ctx, r.Progress)
	if err != nil {
		return err
	}
	remedies, err := r.prescribe(ctx, p, d)
	remedies = append(remedies, p.prescribeStream(d)...)
	if err == nil && !p.alone && !r.DryRun && slices.ContainsFunc(remedies, func(m remedy) bool { return m.alone }) {
		r.again, r.needsAlone = true, true
		if r.AcceptLoss || !slices.ContainsFunc(remedies, func(m remedy) bool { return len(m.losses) > 0 }) {
			return nil
		}
		r.again = false
	}
	for _, f := range d.findings {
		r.Problems = appendNew(r.Problems, f.Text)
	}
	accepted := len(r.Losses)
	for _, m := range remedies {
		r.Steps, r.Losses = appendNew(r.Steps, m.text), appendNew(r.Losses, m.losses...)
	}
	switch {
	case err != nil || r.DryRun || len(r.Losses) > accepted && (r.begun || !r.AcceptLoss):
		return err
	case len(remedies) == 0 && d.stopped:
		return p.rounds.Adopter.Blocked(ctx, p.term())
	case len(remedies) == 0 && len(d.findings) > 0:
		return errs.Corruptf("%s. Tarn cannot mend that: restore the file from a backup", d.findings[0].Text)
	}
	r.Done, r.again, r.begun = len(remedies) == 0, len(remedies) > 0, true
	for _, m := range remedies {
		report(r.Progress, m.text)
		if err := m.apply(ctx); err != nil || m.final {
			return err
		}
	}
	return nil
}

const repairText = "Write the rows of the damaged data files again, from the KV"

// prescribe lists the remedies in order. It changes nothing.
func (r *recovery) prescribe(ctx context.Context, p *patient, d *diagnosis) (remedies []remedy, err error) {
	if p.clustered() {
		return p.prescribeInCluster(ctx, d)
	}
	readable := p.rounds.Leases.Readable()
	if d.moved != nil {
		return []remedy{{
			text:  fmt.Sprintf("Commit the table again under its paths here. Older snapshots cannot be read here, and nothing in %s is touched", d.moved.From),
			alone: true, apply: func(ctx context.Context) error { return p.rounds.Recovery.Relocate(ctx, p.term()) },
		}}, nil
	}
	if p.stale != nil && readable.Lost == nil {
		remedies = append(remedies, remedy{text: "Record Tarn's last commit as the readable snapshot", alone: true, apply: p.republish})
	}
	rewrite, repair := d.unlisted || readable.Lost != nil, false
	var local []remedy
	for bucket, b := range d.buckets {
		local = append(local, r.prescribeLocal(p, bucket, b)...)
		if len(b.SSTs) > 0 && b.Restorable {
			remedies = append(remedies, remedy{
				text:  fmt.Sprintf("Write the damaged RowPos SSTs of bucket %d again, from the index", bucket),
				apply: func(ctx context.Context) error { return p.restoreSSTs(ctx, bucket, b.SSTs) },
			})
		}
		rewrite = rewrite || len(b.SSTs) > 0 && !b.Restorable || b.Tombstones != nil || b.noKV || b.OnlyKV || b.remains != nil && len(b.Files) > 0
		repair = repair || len(b.Files) > 0
	}
	if len(local) > 0 {
		local[len(local)-1].final = true
	}
	switch remedies = append(remedies, local...); {
	case rewrite:
		m, err := p.prescribeRewrite(ctx, d)
		return append(remedies, m), err
	case d.stopped && p.stance != snapshot.Adopt:
		stance, err := p.prescribeStance(ctx)
		return append(remedies, stance...), err
	case repair:
		remedies = append(remedies, remedy{
			text:  repairText,
			apply: func(ctx context.Context) error { return p.repairFiles(ctx, d) },
		})
	}
	if p.Definition().Recovering && len(local) == 0 {
		remedies = slices.Insert(remedies, 0, remedy{text: "Let the table be used again", alone: true, apply: func(ctx context.Context) error { return p.markRecovering(ctx, false) }})
	}
	return remedies, nil
}

func (r *recovery) prescribeLocal(p *patient, bucket int, b bucketDiagnosis) (remedies []remedy) {
	add := func(format string, apply func(context.Context, int) error, losses ...string) {
		remedies = append(remedies, remedy{
			text: fmt.Sprintf(format, bucket), losses: losses, alone: true, apply: func(ctx context.Context) error { return apply(ctx, bucket) },
		})
	}
	// A checkpoint may have copied the damage.
	if b.checkpoint || b.KV && r.rebuilt[bucket] {
		add("Set the checkpoint of bucket %d aside", p.setCheckpointAside)
	}
	switch remains := b.remains; {
	case b.unfinished:
		add("Start the changelog of bucket %d again", p.restartLog)
	case remains != nil:
		var losses []string
		if remains.Known > remains.End {
			losses = append(losses, fmt.Sprintf("Bucket %d loses offsets %d to %d, and any after them", bucket, remains.End, remains.Known-1))
		} else if remains.Open {
			losses = append(losses, fmt.Sprintf("Bucket %d loses whatever was written from offset %d on", bucket, remains.End))
		}
		kept := "none"
		if remains.Start < remains.End {
			kept = fmt.Sprintf("offsets %d to %d", remains.Start, remains.End-1)
		}
		add("Set the changelog of bucket %d aside, and go on from the last snapshot with "+kept+" of it",
			func(ctx context.Context, bucket int) error { return p.replaceLog(ctx, bucket, *remains) }, losses...)
	case b.KV:
		var losses []string
		if b.Differs {
			losses = append(losses, fmt.Sprintf("What the KV of bucket %d has for the keys that differ: the lake and the changelog are taken to be right", bucket))
		}
		add("Set the KV of bucket %d aside, and rebuild it", func(_ context.Context, bucket int) error {
			r.rebuilt[bucket] = true
			return p.setStateAside(bucket, tablet.KVPart)
		}, losses...)
	}
	if b.Index {
		add("Set the index of bucket %d aside, and rebuild it", func(_ context.Context, bucket int) error { return p.setStateAside(bucket, tablet.IndexPart) })
	}
	return remedies
}

func (p *patient) prescribeRewrite(ctx context.Context, d *diagnosis) (remedy, error) {
	m := remedy{
		text:  "Write the whole table again, by key, under fresh offsets. Leases, checkpoints and subscribers' offsets become void",
		alone: true, final: true, apply: func(ctx context.Context) error { return p.rewriteAll(ctx, d) },
	}
	for bucket, b := range d.buckets {
		if !b.noKV && (b.remains == nil || !d.unlisted && len(b.Files) == 0) {
			continue
		} else if d.unlisted {
			return m, errs.Corruptf("neither the lake nor a KV can give the rows of bucket %d. Restore the table from a backup", bucket)
		}
		for _, file := range b.Files {
			m.losses = append(m.losses, fmt.Sprintf("Up to %d rows of %s, which no KV holds any more", file.Rows-file.Deletes.Rows, file.Path))
		}
		if b.Tombstones != nil || p.rounds.Leases.Readable().Lost != nil {
			m.losses = append(m.losses, fmt.Sprintf("What bucket %d remembers of deleted versions and of retries, so an old write that is sent again can be applied", bucket))
		}
	}
	head, err := p.lake.Head(ctx)
	if err == nil && head.Current.ID != head.Tarn.ID && p.stance != snapshot.Revert {
		m.losses = append(m.losses, fmt.Sprintf("What other engines committed after Tarn's snapshot %d", head.Tarn.ID))
	}
	return m, ignoreDamage(err)
}

func (p *patient) prescribeStance(ctx context.Context) ([]remedy, error) {
	text, err := p.describeStance(ctx)
	if err != nil {
		return nil, err
	}
	head, err := p.lake.Head(ctx)
	if err != nil {
		return nil, err
	} else if head.RestoreExpires {
		text += fmt.Sprintf(". The snapshots before %d expire, unless they have a tag", head.Current.ID)
	}
	return []remedy{{text: text, apply: p.takeStance}}, nil
}

func (p *patient) describeStance(ctx context.Context) (string, error) {
	const revertText = "Leave the other engines' commits behind, and commit Tarn's table again"
	outside, err := p.rounds.Adopter.Inspect(ctx, p.term())
	if p.stance == snapshot.Revert && errors.Is(err, errs.ErrStopped) {
		return revertText, nil
	} else if err != nil {
		return "", err
	}
	counts := fmt.Sprintf("%d new, %d changed and %d deleted rows", outside.Added, outside.Changed, outside.Gone)
	if p.stance == snapshot.Revert {
		return revertText + ". That undoes " + counts, nil
	}
	text := "Apply " + counts + " as writes, and commit the table under Tarn's columns and partitioning"
	if outside.Overwritten > 0 {
		text += fmt.Sprintf(". Tarn has since written %d of those keys, and they stay as they are", outside.Overwritten)
	}
	return text, nil
}
