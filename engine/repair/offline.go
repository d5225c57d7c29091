package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

// Offline is the method for one machine, where a table can be closed and its files moved.
type Offline struct{}

func (Offline) ClosesTables() bool { return true }

func (Offline) commitLogFiles(shared *table.Shared, namespace string) commitlog.Files {
	return commitlog.FolderFiles{FS: shared.FS, Dir: shared.LocalCommitLog(namespace)}
}

func (Offline) hasShares(ctx context.Context, shared *table.Shared, d *catalog.Definition) (bool, error) {
	errFound := errors.New("found")
	for bucket := range d.Buckets {
		err := changelog.Undamaged(ctx, shared.FS, shared.FS.PathJoin(shared.LocalDir("changelog", d), strconv.Itoa(bucket)), func(b *changelog.Batch) error {
			if b.Share != nil {
				return errFound
			}
			return nil
		})
		// Another process may hold the table, and remove or cut its files.
		if err := errs.Ignore(err, fs.ErrNotExist, errs.ErrCorrupt); err != nil {
			return errors.Is(err, errFound), errs.Ignore(err, errFound)
		}
	}
	return false, nil
}

func (s *session) localTablets() *local.Tablets { return s.Tablets.(*local.Tablets) }

func (Offline) diagnoseTablet(ctx context.Context, s *session, d *diagnosis, readable *snapshot.Readable, bucket int) error {
	b, config := &d.buckets[bucket], s.TabletConfig(bucket)
	if _, err := s.localTablets().OpenStrictly(ctx, bucket); errors.Is(err, errs.ErrCorrupt) {
		return s.diagnoseUnopened(ctx, d, bucket, err)
	} else if err != nil {
		return err
	}
	err := s.examine(ctx, d, readable, bucket)
	if err != nil || !b.LogDamaged || b.OnlyKV {
		return err
	}
	// What the files lack is not lost while the commit log has it. The next pass sees what is.
	if b.redo, err = tablet.OpenWouldMend(ctx, config); err != nil || b.redo {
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
	commits, err := config.Commits(ctx, 0)
	if err != nil {
		return err
	}
	remains, err := changelog.Examine(ctx, config.Local.FS, config.LogDir, config.Tiered)
	for _, part := range commits.Parts {
		if last := remains.Last; part.Branch == last.Branch && part.End == last.End {
			remains.KeepLast()
		}
		reached = max(reached, part.End)
	}
	remains.Known = max(remains.Known, reached)
	b.remains = &remains
	return err
}

func (Offline) plan(ctx context.Context, s *session, d *diagnosis) (steps []step, err error) {
	readable := s.Snapshot.Leases.Readable()
	if d.moved != nil {
		return []step{{
			text:      fmt.Sprintf("Commit the table again under its paths here. Older snapshots cannot be read here, and nothing in %s is touched", d.moved.From),
			exclusive: true, apply: s.relocate,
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
			steps = append(steps, s.restoreSSTs(bucket, b.SSTs))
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
		last, err := s.planRewrite(ctx, d)
		return append(steps, last), err
	case d.stopped && s.outside != snapshot.Adopt:
		outside, err := s.planOutside(ctx)
		return append(steps, outside...), err
	case repair:
		steps = append(steps, s.repairFiles(d))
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
	case b.redo:
		add("Write the last transactions of bucket %d again, from the commit log", func(_ context.Context, bucket int) error {
			return errs.Ignore(s.localTablets().CloseBucket(bucket), errs.ErrCorrupt)
		})
	case remains != nil:
		kept := "none"
		if remains.Start < remains.End {
			kept = fmt.Sprintf("offsets %d to %d", remains.Start, remains.End-1)
		}
		add("Set the changelog of bucket %d aside, and go on from the last snapshot with "+kept+" of it",
			func(ctx context.Context, bucket int) error { return s.replaceLog(ctx, bucket, *remains) }, lossesOf(bucket, *remains)...)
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

func lossesOf(bucket int, remains changelog.Salvageable) (losses []string) {
	if remains.Known > remains.End {
		losses = append(losses, fmt.Sprintf("Bucket %d loses offsets %d to %d, and any after them", bucket, remains.End, remains.Known-1))
	} else if remains.Open {
		losses = append(losses, fmt.Sprintf("Bucket %d loses whatever was written from offset %d on", bucket, remains.End))
	}
	if last := remains.Last; last.Branch != 0 {
		losses = append(losses, fmt.Sprintf("Bucket %d loses its share of transaction %s, which is not known to be committed and whole", bucket, cmp.Or(last.ID, "(its id is lost)")))
	}
	if remains.Gapped {
		losses = append(losses, fmt.Sprintf("Bucket %d loses a batch without rows, which may have held a source's position, a writer's sequence number or tombstones", bucket))
	}
	if len(losses) > 0 {
		losses = append(losses, lostWholeness)
	}
	return losses
}

func (s *session) planRewrite(ctx context.Context, d *diagnosis) (step, error) {
	m := step{
		text:      "Write the whole table again, by key, under fresh offsets. Leases, pins, checkpoints and subscribers' offsets become void",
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
	return m, errs.Ignore(err, errs.ErrCorrupt)
}

// markRecovering keeps everyone but a recovery out of a table whose parts do not yet fit together.
func (s *session) markRecovering(ctx context.Context, recovering bool) error {
	if s.Definition().Recovering == recovering {
		return nil
	}
	// A recovery that was killed may have left a changelog's new name unsynced.
	dir := s.Shared.LocalDir("changelog", s.Definition())
	if err := errors.Join(disk.MakeDir(s.Shared.FS, dir), disk.SyncDir(s.Shared.FS, dir)); err != nil {
		return err
	}
	return s.Redefine(ctx, func(d *catalog.Definition) error {
		d.Recovering = recovering
		return nil
	})
}

// relocate leaves behind the snapshots that pins hold.
func (s *session) relocate(ctx context.Context) error {
	if err := s.Commits.UnpinTable(ctx, s.Definition().UUID); err != nil {
		return err
	}
	return s.Snapshot.Recovery.Relocate(ctx, s.Term)
}

func (s *session) republish(ctx context.Context) error {
	pointer, _ := s.Snapshot.Recovery.OwnKeys()
	if err := s.copyAside(ctx, pointer); err != nil {
		return err
	}
	return s.Snapshot.Recovery.Republish(ctx, s.Term)
}

func (s *session) setStateAside(bucket int, part tablet.State) error {
	if err := errs.Ignore(s.localTablets().CloseBucket(bucket), errs.ErrCorrupt); err != nil {
		return err
	}
	return tablet.SetAside(s.TabletConfig(bucket), part)
}

// replaceLog puts what remains of a changelog in its place. The KV and the checkpoint point into the old one, so they go first.
func (s *session) replaceLog(ctx context.Context, bucket int, remains changelog.Salvageable) error {
	config := s.TabletConfig(bucket)
	fsys, next := config.Local.FS, replacementOf(config)
	for _, step := range []func() error{
		func() error { return errs.Ignore(s.localTablets().CloseBucket(bucket), errs.ErrCorrupt) },
		func() error { return disk.RemoveAll(fsys, next) },
		func() error {
			return changelog.CopySalvageable(ctx, fsys, config.LogDir, remains, next, config.SegmentBytes)
		},
		func() error { return s.markRecovering(ctx, true) },
		func() error { return config.Checkpoints.Drop(ctx) },
		func() error { return tablet.SetAside(config, tablet.KVPart) },
		func() error { return disk.SetAside(fsys, config.LogDir, config.Env.Now()) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return FinishReplacing(ctx, s.Table, bucket)
}

func replacementOf(config tablet.Config) string { return config.LogDir + table.ReplacementSuffix }

// FinishReplacing moves a recovered changelog into place, if the old one has been set aside.
func FinishReplacing(ctx context.Context, t *table.Table, bucket int) error {
	config := t.TabletConfig(bucket)
	fsys, next := config.Local.FS, replacementOf(config)
	old, err := disk.List(fsys, config.LogDir)
	if err != nil {
		return err
	}
	if recovered, err := disk.List(fsys, next); err != nil || len(old) > 0 || len(recovered) == 0 {
		return err
	}
	// The commit log's parts name places in the old changelog.
	if err := t.Commits.Abandon(ctx, t.InLog(bucket)); err != nil {
		return err
	}
	if err := errors.Join(disk.RemoveAll(fsys, config.LogDir), fsys.Rename(next, config.LogDir)); err != nil {
		return err
	}
	return disk.SyncDir(fsys, fsys.PathDir(next))
}

func (s *session) restartLog(ctx context.Context, bucket int) error {
	tiered := s.TieredOffset(bucket)
	if err := s.setStateAside(bucket, tablet.IndexPart); err != nil {
		return err
	}
	return s.replaceLog(ctx, bucket, changelog.Salvageable{Start: tiered, End: tiered})
}

// rewriteAll gives every row a new RowId (R13). The next pass starts the changelogs again.
func (s *session) rewriteAll(ctx context.Context, d *diagnosis) (err error) {
	fsys := s.Shared.FS
	scratch := fsys.PathJoin(s.Shared.LocalDir("state", s.Definition()), table.ScratchDir)
	if err := errors.Join(s.copyDamageAside(ctx, d), disk.RemoveAll(fsys, scratch)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.RemoveAll(fsys, scratch)) }()
	sources := make([]*tablet.Tablet, s.Buckets())
	for bucket, b := range d.buckets {
		if !b.noKV {
			sources[bucket], err = s.localTablets().Open(ctx, bucket)
		} else {
			config := s.TabletConfig(bucket)
			config.StateDir = fsys.PathJoin(scratch, fsys.PathBase(config.StateDir))
			config.Checkpoints = checkpoint.Store{Store: config.Checkpoints.Store, Dir: path.Join(config.Checkpoints.Dir, "none")}
			config.Seed = func() tablet.Seed { return s.Snapshot.Recovery.SeedByKey(bucket, b.Damage) }
			if sources[bucket], err = tablet.Open(ctx, config); err == nil {
				defer func() { err = errors.Join(err, sources[bucket].Close()) }()
			}
		}
		if err != nil {
			return err
		}
	}
	if d.headless {
		if err := s.Format.Create(ctx, s.Confirm, s.Definition().Layout(), s.Definition().Schemas[0]); err != nil {
			return fmt.Errorf("%w. Tarn cannot mend that: restore the file from a backup", err)
		}
	}
	if err := errors.Join(s.reserveFieldIDs(ctx), s.markRecovering(ctx, true)); err != nil {
		return err
	}
	return s.Snapshot.Recovery.RewriteAll(ctx, s.Term, sources)
}
