package engine

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

// Where a recovery builds a KV, in state/, and a changelog, beside the old one.
const (
	scratchDir        = "recovering"
	replacementSuffix = "-recovered"
)

// markRecovering keeps everyone but a recovery out of a table whose parts do not yet fit together.
func (p *patient) markRecovering(ctx context.Context, recovering bool) error {
	if p.Definition().Recovering == recovering {
		return nil
	}
	// A recovery that was killed may have left a changelog's new name unsynced.
	if err := disk.MakeDir(p.engine.config.FS, p.engine.config.FS.PathJoin(p.engine.localDir("changelog", p.Definition()), "loads")); err != nil {
		return err
	}
	return p.Redefine(ctx, func(d *catalog.Definition) error {
		d.Recovering = recovering
		return nil
	})
}

func (p *patient) republish(ctx context.Context) error {
	pointer, _ := p.rounds.Recovery.OwnKeys()
	if err := p.copyAside(ctx, pointer); err != nil {
		return err
	}
	return p.rounds.Recovery.Republish(ctx, p.term())
}

func (p *patient) restoreSSTs(ctx context.Context, bucket int, files []snapshot.DamagedFile) (err error) {
	for i := 0; i < len(files) && err == nil; i++ {
		if err = p.copyAside(ctx, p.rounds.Storage.SSTs().Key(files[i].ID)); err == nil {
			err = tell(ctx, p.Table, bucket, restoreSST{files[i].ID, files[i].Rows})
		}
	}
	return err
}

type restoreSST struct {
	File ids.FileID
	Rows int64
}

func (q restoreSST) answer(ctx context.Context, at site) (nothing, error) {
	return nothing{}, at.target.RestoreSST(ctx, q.File, q.Rows)
}

func (p *patient) setCheckpointAside(ctx context.Context, bucket int) error {
	shelf := p.checkpoints(bucket)
	if err := shelf.Store.Walk(ctx, shelf.Dir, func(key string, _ store.Entry) error { return p.copyAside(ctx, key) }); err != nil {
		return err
	}
	return shelf.Drop(ctx)
}

func (p *patient) closeTablet(bucket int) error {
	open := p.tablets[bucket].tablet
	if p.tablets[bucket].tablet = nil; open == nil {
		return nil
	}
	return ignoreDamage(open.Close())
}

func (p *patient) setStateAside(bucket int, part tablet.Part) error {
	if err := p.closeTablet(bucket); err != nil {
		return err
	}
	return tablet.SetAside(p.tabletConfig(bucket), part)
}

// replaceLog puts what remains of a changelog in its place. The KV and the checkpoint point into the old one, so they go first.
func (p *patient) replaceLog(ctx context.Context, bucket int, remains changelog.Remains) error {
	config := p.tabletConfig(bucket)
	fsys, next := config.Local.FS, replacementOf(config)
	for _, step := range []func() error{
		func() error { return p.closeTablet(bucket) },
		func() error { return disk.RemoveAll(fsys, next) },
		func() error {
			return changelog.CopyRemains(ctx, fsys, config.LogDir, remains, next, config.SegmentBytes)
		},
		func() error { return p.markRecovering(ctx, true) },
		func() error { return config.Checkpoints.Drop(ctx) },
		func() error { return tablet.SetAside(config, tablet.KVPart) },
		func() error { return disk.SetAside(fsys, config.LogDir, config.Env.Now()) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return finishReplacing(config)
}

func replacementOf(config tablet.Config) string { return config.LogDir + replacementSuffix }

// finishReplacing moves a recovered changelog into place, if the old one has been set aside.
func finishReplacing(config tablet.Config) error {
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

func (p *patient) restartLog(ctx context.Context, bucket int) error {
	tiered := p.rounds.Leases.Readable().Bases[bucket].Tiered
	if err := p.setStateAside(bucket, tablet.IndexPart); err != nil {
		return err
	}
	return p.replaceLog(ctx, bucket, changelog.Remains{Start: tiered, End: tiered})
}

func (p *patient) copyDamageAside(ctx context.Context, d *diagnosis) (err error) {
	var keys []string
	for _, b := range d.buckets {
		for _, file := range b.Files {
			for _, location := range []string{file.Path, file.Deletes.Path} {
				if key, outside := p.store.Key(location); outside == nil {
					keys = append(keys, key)
				}
			}
		}
		for _, file := range b.SSTs {
			keys = append(keys, p.rounds.Storage.SSTs().Key(file.ID))
		}
	}
	if _, manifest := p.rounds.Recovery.OwnKeys(); p.rounds.Leases.Readable().Lost != nil {
		keys = append(keys, manifest)
	}
	for i := 0; i < len(keys) && err == nil; i++ {
		err = p.copyAside(ctx, keys[i])
	}
	return err
}

func (p *patient) repairFiles(ctx context.Context, d *diagnosis) error {
	if err := p.copyDamageAside(ctx, d); err != nil {
		return err
	}
	// Adopting another engine's rewrite may mend the table, and would void the repair.
	_, err := p.compact(ctx, snapshot.Repair)
	if errors.Is(err, snapshot.ErrAbandoned) {
		return nil
	}
	return err
}

// rewriteAll gives every row a new RowId (R13). The next pass starts the changelogs again.
func (p *patient) rewriteAll(ctx context.Context, d *diagnosis) (err error) {
	fsys := p.engine.config.FS
	scratch := fsys.PathJoin(p.engine.localDir("state", p.Definition()), scratchDir)
	if err := errors.Join(p.copyDamageAside(ctx, d), disk.RemoveAll(fsys, scratch)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.RemoveAll(fsys, scratch)) }()
	sources := make([]*tablet.Tablet, len(p.tablets))
	for bucket, b := range d.buckets {
		if !b.noKV {
			sources[bucket], err = p.tablet(ctx, bucket)
		} else {
			config := p.tabletConfig(bucket)
			config.StateDir = fsys.PathJoin(scratch, fsys.PathBase(config.StateDir))
			config.Checkpoints = checkpoint.Shelf{Store: config.Checkpoints.Store, Dir: path.Join(config.Checkpoints.Dir, "none")}
			config.Seed = func() tablet.Seed { return p.rounds.Recovery.SeedByKey(bucket, b.Damage) }
			if sources[bucket], err = tablet.Open(ctx, config); err == nil {
				defer func() { err = errors.Join(err, sources[bucket].Close()) }()
			}
		}
		if err != nil {
			return err
		}
	}
	if d.headless {
		if err := p.format.Create(ctx, confirmOffice, p.Definition().Layout(), p.Definition().Schemas[0]); err != nil {
			return fmt.Errorf("%w. Tarn cannot mend that: restore the file from a backup", err)
		}
	}
	if err := errors.Join(p.reserveFieldIDs(ctx), p.markRecovering(ctx, true)); err != nil {
		return err
	}
	return p.rounds.Recovery.RewriteAll(ctx, p.term(), sources)
}

func (p *patient) takeStance(ctx context.Context) error {
	if err := p.reserveFieldIDs(ctx); err != nil {
		return err
	}
	_, err := p.roundWith(ctx, true, p.stance)
	return err
}

// reserveFieldIDs keeps a later column from taking the id of one that another engine added.
func (p *patient) reserveFieldIDs(ctx context.Context) error {
	head, err := p.lake.Head(ctx)
	if err != nil || head.LastFieldID <= p.Definition().LastFieldID {
		return err
	}
	return p.Redefine(ctx, func(d *catalog.Definition) error {
		d.LastFieldID = max(d.LastFieldID, head.LastFieldID)
		return nil
	})
}
