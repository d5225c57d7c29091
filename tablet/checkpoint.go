package tablet

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

// Checkpoint copies the KV beside the lake. Reads and writes go on.
func (t *Tablet) Checkpoint(ctx context.Context) (none api.CheckpointResult, err error) {
	t.maintenanceMu.Lock()
	defer t.maintenanceMu.Unlock()
	gen := t.acquire()
	defer t.release(gen)
	fsys := t.config.Local.FS
	kvCopy := fsys.PathJoin(gen.dir, "checkpoint")
	if err := disk.RemoveAll(fsys, kvCopy); err != nil {
		return none, err
	}
	defer func() { err = errors.Join(err, disk.RemoveAll(fsys, kvCopy)) }()
	m := checkpoint.Manifest{Time: t.config.Env.Now().UTC(), Floor: gen.Floor, Rows: gen.Rows}
	if m.Applied, err = gen.kv.CopyTo(kvCopy); err != nil {
		return none, err
	}
	return t.config.Checkpoints.Save(ctx, m, fsys, [][2]string{{treeDir, kvCopy}, {rowsDir, fsys.PathJoin(gen.dir, rowsDir)}})
}

// restoreCheckpoint makes a generation from the checkpoint, if the changelog still reaches back to the checkpoint's floor.
func (t *Tablet) restoreCheckpoint(ctx context.Context, number int) (gen *generation, err error) {
	m, err := t.config.Checkpoints.Read(ctx)
	if err != nil {
		return nil, err
	} else if m == nil || m.Floor < t.log.Start() {
		return nil, errUnusable
	} else if err := t.checkReached(m.Applied); err != nil {
		return nil, err
	}
	if err = t.config.Checkpoints.Restore(ctx, m, t.config.Local.FS, t.generationDir(number)); err == nil {
		gen, err = t.openGeneration(number, origin{Floor: m.Floor, Rows: m.Rows})
	}
	if err != nil {
		return nil, errors.Join(err, t.removeGeneration(number))
	}
	return t.finish(gen)
}
