package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Offline is the method for one machine, where a table can be closed and its files moved.
type Offline struct{}

func (Offline) ClosesTables() bool { return true }

func (s *session) localTablets() *local.Tablets { return s.Tablets.(*local.Tablets) }

func (Offline) diagnoseTablet(ctx context.Context, s *session, d *diagnosis, readable *snapshot.Readable, bucket int) error {
	b, config := &d.buckets[bucket], s.TabletConfig(bucket)
	if _, err := s.localTablets().OpenStrictly(ctx, bucket); errors.Is(err, errs.ErrCorrupt) {
		return s.diagnoseUnopened(ctx, d, bucket, err)
	} else if err != nil {
		return err
	}
	if err := s.examine(ctx, d, readable, bucket); err != nil || !b.LogDamaged || b.OnlyKV {
		return err
	}
	return b.examineLog(ctx, config, b.Visible)
}

// diagnoseUnopened finds which part keeps a tablet from opening.
func (s *session) diagnoseUnopened(ctx context.Context, d *diagnosis, bucket int, cause error) error {
	b, config := &d.buckets[bucket], s.TabletConfig(bucket)
	if lost, isLost := errors.AsType[*tablet.LostError](cause); isLost {
		_, _ = d.findings.Note("changelog", cause)
		return b.examineLog(ctx, config, lost.To)
	}
	if damaged, err := d.findings.Note("changelog", tablet.CheckLog(ctx, config)); err != nil {
		return err
	} else if damaged {
		return b.examineLog(ctx, config, 0)
	}
	b.KV = errors.Is(cause, tablet.ErrStateDamaged)
	b.noKV = !b.KV
	_, err := d.findings.Note("kv", cause)
	return err
}

func (b *bucketDiagnosis) examineLog(ctx context.Context, config tablet.Config, reached ids.Offset) error {
	remains, err := changelog.Examine(ctx, config.Local.FS, config.LogDir, config.Tiered)
	remains.Known = max(remains.Known, reached)
	b.remains = &remains
	return err
}

func (Offline) plan(ctx context.Context, s *session, d *diagnosis) (steps []step, err error) {
	readable := s.Snapshot.Leases.Readable()
	if d.moved != nil {
		return []step{{
			text:      fmt.Sprintf("Commit the table again under its paths here. Older snapshots cannot be read here, and nothing in %s is touched", d.moved.From),
			exclusive: true, apply: func(ctx context.Context) error { return s.Snapshot.Recovery.Relocate(ctx, s.Term) },
		}}, nil
	}
	if s.Stale != nil && readable.Lost == nil {
		steps = append(steps, step{text: "Record Tarn's last commit as the readable snapshot", exclusive: true, apply: s.republish})
	}
	rewrite, repair := d.unlisted || readable.Lost != nil, false
	var onDisk []step
	for bucket, b := range d.buckets {
		onDisk = append(onDisk, s.planLocal(bucket, b)...)
		if len(b.SSTs) > 0 && b.Restorable {
			steps = append(steps, step{
				text:  fmt.Sprintf("Write the damaged RowPos SSTs of bucket %d again, from the index", bucket),
				apply: func(ctx context.Context) error { return s.restoreSSTs(ctx, bucket, b.SSTs) },
			})
		}
		rewrite = rewrite || len(b.SSTs) > 0 && !b.Restorable || b.Tombstones != nil || b.noKV || b.OnlyKV || b.remains != nil && len(b.Files) > 0
		repair = repair || len(b.Files) > 0
	}
	if len(onDisk) > 0 {
		onDisk[len(onDisk)-1].final = true
	}
	steps = append(steps, onDisk...)
	switch {
	case rewrite:
		m, err := s.planRewrite(ctx, d)
		return append(steps, m), err
	case d.stopped && s.outside != snapshot.Adopt:
		outside, err := s.planOutside(ctx)
		return append(steps, outside...), err
	case repair:
		steps = append(steps, step{
			text:  repairText,
			apply: func(ctx context.Context) error { return s.repairFiles(ctx, d) },
		})
	}
	if s.Definition().Recovering && len(onDisk) == 0 {
		steps = slices.Insert(steps, 0, step{text: "Let the table be used again", exclusive: true, apply: func(ctx context.Context) error { return s.markRecovering(ctx, false) }})
	}
	return steps, nil
}

func (s *session) planLocal(bucket int, b bucketDiagnosis) (steps []step) {
	add := func(format string, apply func(context.Context, int) error, losses ...string) {
		steps = append(steps, step{
			text: fmt.Sprintf(format, bucket), losses: losses, exclusive: true, apply: func(ctx context.Context) error { return apply(ctx, bucket) },
		})
	}
	// A checkpoint may have copied the damage.
	if b.checkpoint || b.KV && s.rebuilt[bucket] {
		add("Set the checkpoint of bucket %d aside", s.setCheckpointAside)
	}
	switch remains := b.remains; {
	case b.unfinished:
		add("Start the changelog of bucket %d again", s.restartLog)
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
			func(ctx context.Context, bucket int) error { return s.replaceLog(ctx, bucket, *remains) }, losses...)
	case b.KV:
		var losses []string
		if b.Differs {
			losses = append(losses, fmt.Sprintf("What the KV of bucket %d has for the keys that differ: the lake and the changelog are taken to be right", bucket))
		}
		add("Set the KV of bucket %d aside, and rebuild it", func(_ context.Context, bucket int) error {
			s.rebuilt[bucket] = true
			return s.setStateAside(bucket, tablet.KVPart)
		}, losses...)
	}
	if b.Index {
		add("Set the index of bucket %d aside, and rebuild it", func(_ context.Context, bucket int) error { return s.setStateAside(bucket, tablet.IndexPart) })
	}
	return steps
}

func (s *session) planRewrite(ctx context.Context, d *diagnosis) (step, error) {
	m := step{
		text:      "Write the whole table again, by key, under fresh offsets. Leases, checkpoints and subscribers' offsets become void",
		exclusive: true, final: true, apply: func(ctx context.Context) error { return s.rewriteAll(ctx, d) },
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
		if b.Tombstones != nil || s.Snapshot.Leases.Readable().Lost != nil {
			m.losses = append(m.losses, fmt.Sprintf("What bucket %d remembers of deleted versions and of retries, so an old write that is sent again can be applied", bucket))
		}
	}
	head, err := s.Lake.Head(ctx)
	if err == nil && head.Current.ID != head.Tarn.ID && s.outside != snapshot.Revert {
		m.losses = append(m.losses, fmt.Sprintf("What other engines committed after Tarn's snapshot %d", head.Tarn.ID))
	}
	return m, IgnoreDamage(err)
}
