package warehouse

import (
	"context"
	"path"

	"github.com/tarn-db/tarn/internal/env"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/sealed"
	"github.com/tarn-db/tarn/internal/store"
)

// A node with no registry cannot hear of a successor's drops, tables or snapshots. So each
// node notes its start beside the changelogs, and a lone one reads that note before each call.

var startFormat = sealed.Format{Kind: "start", Version: 1}

type start struct {
	Run string `json:"run"`
}

func (d Deployment) startKey() string { return path.Join(d.ID, "newest.start") }

// NoteStart shuts out any lone node that is running, and returns the id of this run.
func (d Deployment) NoteStart(ctx context.Context, changelogs store.Store, e env.Env) (string, error) {
	run := e.UUID().String()
	file, err := startFormat.SealJSON(start{run})
	if err != nil {
		return "", err
	}
	return run, changelogs.Put(ctx, d.startKey(), file)
}

var errSuperseded = errs.Newf(errs.ErrRetry, "another server has taken over this changelog, so this one has stopped using it. Run only one, or give them all --etcd")

// Superseded returns an error once a lone node has noticed another.
func (w *Warehouse) Superseded() error {
	if w.superseded.Load() {
		return errSuperseded
	}
	return nil
}

func (w *Warehouse) noteFenced() {
	if w.config.Cluster.Alone != "" {
		w.superseded.Store(true)
	}
}

// confirmNewest fails on a lone node if another had started when it was called.
func (w *Warehouse) confirmNewest(ctx context.Context) error {
	c := w.config.Cluster
	if c == nil || c.Alone == "" || w.superseded.Load() {
		return w.Superseded()
	}
	newest, err := w.newestStart.Ask(ctx, func() (s start, _ error) {
		err := startFormat.ReadJSON(context.WithoutCancel(ctx), w.logs, c.startKey(), &s)
		return s, err
	})
	if err != nil {
		return err
	} else if newest.Run != c.Alone {
		w.superseded.Store(true)
	}
	return w.Superseded()
}
