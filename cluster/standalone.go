package cluster

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// A standalone node has its changelogs in an object store, and shares no registry. It cannot hear of what a
// successor does. So each node records its start beside the changelogs, and a standalone one reads that record
// before each call. Nor would a cluster hear of what a standalone node does, so none may start on a cluster's changelogs.

var startFormat = checksummed.Format{Kind: "start", Version: 1}

type start struct {
	Run string `json:"run"`
}

func (c Config) newestStartKey() string { return path.Join(c.ID, "newest.start") }

func (c Config) clusterStartKey() string { return path.Join(c.ID, "cluster.start") }

func (c Config) recordStart(ctx context.Context, e env.Env, keys ...string) (string, error) {
	run := e.UUID().String()
	file, err := startFormat.EncodeJSON(start{run})
	for i := 0; i < len(keys) && err == nil; i++ {
		err = c.Changelog.Put(ctx, keys[i], file)
	}
	return run, err
}

// StartShared shuts out any standalone node, whether it is running or starts later.
func (c Config) StartShared(ctx context.Context, e env.Env) error {
	_, err := c.recordStart(ctx, e, c.clusterStartKey(), c.newestStartKey())
	return err
}

// StartStandalone shuts out any standalone node that is running, and returns the id of this run. It looks
// for a cluster after writing its record, so that a cluster which it does not see has yet to replace that record.
func (c Config) StartStandalone(ctx context.Context, e env.Env) (string, error) {
	run, err := c.recordStart(ctx, e, c.newestStartKey())
	if err != nil {
		return "", err
	}
	if _, err = c.Changelog.Get(ctx, c.clusterStartKey()); errors.Is(err, fs.ErrNotExist) {
		return run, nil
	} else if err != nil {
		return "", err
	}
	return "", errs.Invalidf("this changelog is a cluster's, so the server needs --etcd. To run it alone, stop every node, and then delete %s", c.Changelog.Location(c.clusterStartKey()))
}

var errSuperseded = errs.Newf(errs.ErrRetry, "another server has taken over this changelog, so this one has stopped using it. Run only one, or give them all --etcd")

// Superseded returns an error once a standalone node has noticed another.
func (n *Node) Superseded() error {
	if n.superseded.Load() {
		return errSuperseded
	}
	return nil
}

// noteFenced is called when another node has taken a tablet or a table from this one.
func (n *Node) noteFenced() {
	if n.config.Standalone != "" {
		n.superseded.Store(true)
	}
}

// confirmNewest fails on a standalone node if another had started when it was called.
func (n *Node) confirmNewest(ctx context.Context) error {
	if n.config.Standalone == "" || n.superseded.Load() {
		return n.Superseded()
	}
	newest, err := n.newestStart.Do(ctx, func() (s start, _ error) {
		err := startFormat.ReadJSON(context.WithoutCancel(ctx), n.Shared.Logs, n.config.newestStartKey(), &s)
		return s, err
	})
	if err != nil {
		return err
	} else if newest.Run != n.config.Standalone {
		n.superseded.Store(true)
	}
	return n.Superseded()
}
