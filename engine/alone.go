package engine

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// A node with no registry cannot hear of a successor's drops, tables or snapshots. So each
// node notes its start beside the changelogs, and a lone one reads that note before each call.
// Nor would a cluster hear of what a lone node does, so none may start on a cluster's changelogs.

var startFormat = checksummed.Format{Kind: "start", Version: 1}

type start struct {
	Run string `json:"run"`
}

func (d Deployment) startKey() string { return path.Join(d.ID, "newest.start") }

func (d Deployment) sharedKey() string { return path.Join(d.ID, "cluster.start") }

func noteStart(ctx context.Context, changelogs store.Store, e env.Env, keys ...string) (string, error) {
	run := e.UUID().String()
	file, err := startFormat.EncodeJSON(start{run})
	for i := 0; i < len(keys) && err == nil; i++ {
		err = changelogs.Put(ctx, keys[i], file)
	}
	return run, err
}

// StartShared shuts out any lone node, whether it is running or starts later.
func (d Deployment) StartShared(ctx context.Context, changelogs store.Store, e env.Env) error {
	_, err := noteStart(ctx, changelogs, e, d.sharedKey(), d.startKey())
	return err
}

// StartAlone shuts out any lone node that is running, and returns the id of this run. It looks for a cluster
// after writing its note, so that a cluster which it does not see has yet to replace that note.
func (d Deployment) StartAlone(ctx context.Context, changelogs store.Store, e env.Env) (string, error) {
	run, err := noteStart(ctx, changelogs, e, d.startKey())
	if err != nil {
		return "", err
	}
	if _, err = changelogs.Get(ctx, d.sharedKey()); errors.Is(err, fs.ErrNotExist) {
		return run, nil
	} else if err != nil {
		return "", err
	}
	return "", errs.Invalidf("this changelog is a cluster's, so the server needs --etcd. To run it alone, stop every node, and then delete %s", changelogs.Location(d.sharedKey()))
}

var errSuperseded = errs.Newf(errs.ErrRetry, "another server has taken over this changelog, so this one has stopped using it. Run only one, or give them all --etcd")

// Superseded returns an error once a lone node has noticed another.
func (w *Engine) Superseded() error {
	if w.superseded.Load() {
		return errSuperseded
	}
	return nil
}

func (w *Engine) noteFenced() {
	if w.config.Cluster.Alone != "" {
		w.superseded.Store(true)
	}
}

// confirmNewest fails on a lone node if another had started when it was called.
func (w *Engine) confirmNewest(ctx context.Context) error {
	c := w.config.Cluster
	if c == nil || c.Alone == "" || w.superseded.Load() {
		return w.Superseded()
	}
	newest, err := w.newestStart.Do(ctx, func() (s start, _ error) {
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
