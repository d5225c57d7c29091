package repair

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

// markRecovering keeps everyone but a recovery out of a table whose parts do not yet fit together.
func (s *session) markRecovering(ctx context.Context, recovering bool) error {
	if s.Definition().Recovering == recovering {
		return nil
	}
	// A recovery that was killed may have left a changelog's new name unsynced.
	if err := disk.MakeDir(s.Shared.FS, s.Shared.FS.PathJoin(s.Shared.LocalDir("changelog", s.Definition()), "loads")); err != nil {
		return err
	}
	return s.Redefine(ctx, func(d *catalog.Definition) error {
		d.Recovering = recovering
		return nil
	})
}

func (s *session) republish(ctx context.Context) error {
	pointer, _ := s.Snapshot.Recovery.OwnKeys()
	if err := s.copyAside(ctx, pointer); err != nil {
		return err
	}
	return s.Snapshot.Recovery.Republish(ctx, s.Term)
}

func (s *session) setStateAside(bucket int, part tablet.Part) error {
	if err := IgnoreDamage(s.localTablets().CloseBucket(bucket)); err != nil {
		return err
	}
	return tablet.SetAside(s.TabletConfig(bucket), part)
}

// replaceLog puts what remains of a changelog in its place. The KV and the checkpoint point into the old one, so they go first.
func (s *session) replaceLog(ctx context.Context, bucket int, remains changelog.Salvageable) error {
	config := s.TabletConfig(bucket)
	fsys, next := config.Local.FS, replacementOf(config)
	for _, step := range []func() error{
		func() error { return IgnoreDamage(s.localTablets().CloseBucket(bucket)) },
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
	return FinishReplacing(config)
}

func replacementOf(config tablet.Config) string { return config.LogDir + table.ReplacementSuffix }

// FinishReplacing moves a recovered changelog into place, if the old one has been set aside.
func FinishReplacing(config tablet.Config) error {
	fsys, next := config.Local.FS, replacementOf(config)
	old, err := disk.List(fsys, config.LogDir)
	if err != nil {
		return err
	}
	if recovered, err := disk.List(fsys, next); err != nil || len(old) > 0 || len(recovered) == 0 {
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
		if err := s.Format.Create(ctx, s.Term.Confirm, s.Definition().Layout(), s.Definition().Schemas[0]); err != nil {
			return fmt.Errorf("%w. Tarn cannot mend that: restore the file from a backup", err)
		}
	}
	if err := errors.Join(s.reserveFieldIDs(ctx), s.markRecovering(ctx, true)); err != nil {
		return err
	}
	return s.Snapshot.Recovery.RewriteAll(ctx, s.Term, sources)
}
