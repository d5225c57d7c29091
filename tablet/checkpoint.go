package tablet

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

// Checkpoint copies the KV beside the lake. Reads and writes go on.
func (t *Tablet) Checkpoint(ctx context.Context) (_ checkpoint.Result, err error) {
	t.tending.Lock()
	defer t.tending.Unlock()
	s := t.acquire()
	defer t.release(s)
	fsys := t.config.Local.FS
	frozen := fsys.PathJoin(s.dir, "checkpoint")
	if err := disk.RemoveAll(fsys, frozen); err != nil {
		return checkpoint.Result{}, err
	}
	defer func() { err = errors.Join(err, disk.RemoveAll(fsys, frozen)) }()
	m := checkpoint.Manifest{Time: t.config.Env.Now().UTC(), Floor: s.Floor, Rows: s.Rows}
	if m.Applied, err = s.kv.CopyTo(frozen); err != nil {
		return checkpoint.Result{}, err
	}
	return t.config.Checkpoints.Save(ctx, m, fsys, [][2]string{{treeDir, frozen}, {rowsDir, fsys.PathJoin(s.dir, rowsDir)}})
}

// restoreCheckpoint makes a generation of the checkpoint, if the changelog can bring that up to date.
func (t *Tablet) restoreCheckpoint(ctx context.Context, generation int) (s *state, err error) {
	m, err := t.config.Checkpoints.Read(ctx)
	if err != nil {
		return nil, err
	} else if m == nil || m.Floor < t.log.Start() {
		return nil, errUnsound
	} else if err := t.checkReached(m.Applied); err != nil {
		return nil, err
	}
	if err = t.config.Checkpoints.Restore(ctx, m, t.config.Local.FS, t.generationDir(generation)); err == nil {
		s, err = t.openState(generation, origin{Floor: m.Floor, Rows: m.Rows})
	}
	if err != nil {
		return nil, errors.Join(err, t.removeGeneration(generation))
	}
	return t.finish(s)
}
