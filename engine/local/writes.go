package local

import (
	"context"
	"sync"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/tablet"
)

// writable opens the tablet for a write.
func (h Handler) writable(ctx context.Context, ignoresBacklog bool) (*tablet.Tablet, error) {
	target, err := h.open(ctx)
	if err != nil {
		return nil, err
	} else if err := h.Table.CheckLake(ctx); err != nil || ignoresBacklog {
		return target, err
	}
	untiered, err := target.BytesFrom(h.Table.TieredOffset(h.Bucket))
	if err != nil {
		return nil, err
	}
	return target, h.Table.CheckBacklog(ctx, h.Bucket, untiered)
}

// bind returns a write under a version, which a later one of the table replaces if the write has had to wait.
func (h Handler) bind(ctx context.Context, asked table.Write, v *catalog.Version) tablet.Write {
	t, w := h.Table, asked.Under(v)
	w.Refresh = func(w *tablet.Write) {
		if now := t.Version(); now.Schema().ID >= v.Schema().ID && now != v {
			*w = h.bind(ctx, asked, now)
		}
	}
	if asked.Forced == merge.Keep {
		// A row that is written as it was must still win over another engine's delete that Tarn has yet to adopt.
		w.Renew = sync.OnceValue(func() bool {
			head, err := t.Lake.Head(ctx)
			return err != nil || t.Snapshot.Adopter.Unadopted(head)
		})
	}
	return w
}

func (h Handler) Write(ctx context.Context, asked table.Write) (api.WriteResult, error) {
	target, err := h.writable(ctx, asked.IgnoresBacklog)
	if err != nil {
		return api.WriteResult{}, err
	}
	return target.Write(ctx, h.bind(ctx, asked, h.Table.Version()))
}

// Stage checks the backlog only at a transaction's first step, so that a load has no limit but the disk.
func (h Handler) Stage(ctx context.Context, asked table.Step) (tablet.Staged, error) {
	target, err := h.writable(ctx, asked.IgnoresBacklog || asked.Number > 0)
	if err != nil {
		return tablet.Staged{}, err
	}
	v, proposed, err := h.Table.VersionFor(asked.Attempt)
	if err != nil {
		return tablet.Staged{}, err
	} else if asked.Proposes && !proposed {
		return tablet.Staged{}, table.ErrAltered
	}
	step := tablet.Step{Attempt: asked.Attempt, Log: asked.Log, Number: asked.Number, Commits: asked.Commits, MostUnsynced: asked.MostUnsynced}
	for _, w := range asked.Writes {
		step.Writes = append(step.Writes, h.bind(ctx, w, v))
	}
	return target.Stage(ctx, step)
}

func (h Handler) Finish(ctx context.Context, attempt, branch uint64, outcome tablet.Outcome) error {
	target, err := h.open(ctx)
	if err == nil {
		target.Finish(attempt, branch, outcome)
	}
	return err
}

func (h Handler) Seal(ctx context.Context) error {
	target, err := h.open(ctx)
	if err != nil {
		return err
	}
	return target.Seal(ctx)
}
