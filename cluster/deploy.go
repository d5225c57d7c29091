package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Deploy returns the deployment of config's lake, whose changelogs must lie in this store.
// A lake that has none gets one, after its tables have been tiered from config's folder.
func Deploy(ctx context.Context, config engine.Config, changelogs store.Store) (datadir.Deployment, error) {
	for {
		d, err := datadir.ReadDeployment(ctx, config.Lake)
		if given := changelogs.Location(""); err == nil && d.ID != "" && d.Location != given {
			return d, errs.Invalidf("the lake at %s has its changelogs at %s, not %s", config.Lake.Location(""), d.Location, given)
		} else if err != nil || d.ID != "" {
			return d, err
		}
		d = datadir.Deployment{ID: config.Env.UUID().String(), Location: changelogs.Location("")}
		if d.Inherited, err = inherit(ctx, config, changelogs, d.ID); err != nil {
			if other, _ := datadir.ReadDeployment(ctx, config.Lake); other.ID != "" {
				continue
			}
			return d, err
		}
		if err := d.Create(ctx, config.Lake); !errors.Is(err, fs.ErrExist) {
			return d, err
		}
	}
}

// inherit tiers the folder's tables, and copies their namespaces' ids and positions to a new deployment.
// It returns, by UUID, the offsets that the tables have reached.
func inherit(ctx context.Context, config engine.Config, changelogs store.Store, id string) (offsets map[string][]ids.Offset, err error) {
	if err := datadir.CheckOwner(ctx, config.Dir, config.Lake); err != nil {
		return nil, err
	}
	config.OnRound = nil // Whoever listens has yet to start.
	folder := engine.Open(config)
	defer func() { err = errors.Join(err, folder.Close()) }()
	names, err := folder.Tables(ctx)
	offsets, logs := map[string][]ids.Offset{}, map[string]*commitlog.Log{}
	for _, name := range names {
		t, err := folder.Table(ctx, name)
		if err == nil {
			_, err = t.Tier(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("table %s must be tiered from the folder that has its changelog, so start the first node there: %w", name, err)
		}
		logs[t.Definition().Namespace] = t.Commits
		for bucket := range t.Definition().Buckets {
			offsets[t.Definition().UUID] = append(offsets[t.Definition().UUID], t.TieredOffset(bucket))
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(logs)) {
		if err := copyCommitLog(ctx, config, logs[namespace], changelogs, table.CommitsDirIn(id, namespace)); err != nil {
			return nil, fmt.Errorf("the commit log of namespace %s cannot be copied: %w", namespace, err)
		}
	}
	return offsets, err
}

// copyCommitLog writes where no node looks before the deployment is stored.
func copyCommitLog(ctx context.Context, config engine.Config, from *commitlog.Log, changelogs store.Store, dir string) error {
	place := fenced.Place{Store: changelogs, Dir: path.Join(dir, "log"), Writer: "deploy"}
	to := commitlog.New(commitlog.Config{Store: changelogs, Dir: dir, Env: config.Env, Open: func(life context.Context) (*changelog.Log, error) {
		return changelog.Take(life, place, vfs.NewMem(), "/log", changelog.DefaultSegmentBytes)
	}})
	defer to.Close()
	return from.CopyTo(ctx, to)
}

// A standalone node has its changelogs in an object store, and shares no registry. It cannot hear of what a
// successor does. So each node records its start beside the changelogs, and a standalone one reads that record
// before each call. Nor would a cluster hear of what a standalone node does, so none may start on a cluster's changelogs.

var startFormat = checksummed.Format{Kind: "start", Version: 1}

type start struct {
	Run string `json:"run"`
}

func (c Config) newestStartKey() string { return path.Join(c.ID, "newest.start") }

func (c Config) clusterStartKey() string { return path.Join(c.ID, "cluster.start") }

// StartShared shuts out any standalone node, whether it is running or starts later.
func (c Config) StartShared(ctx context.Context, e env.Env) error {
	record := start{e.UUID().String()}
	if err := startFormat.WriteJSON(ctx, c.Changelog, c.clusterStartKey(), record); err != nil {
		return err
	}
	return startFormat.WriteJSON(ctx, c.Changelog, c.newestStartKey(), record)
}

// StartStandalone shuts out any standalone node that is running, and returns the id of this run. It looks
// for a cluster after writing its record, so that a cluster which it does not see has yet to replace that record.
func (c Config) StartStandalone(ctx context.Context, e env.Env) (string, error) {
	run := e.UUID().String()
	err := startFormat.WriteJSON(ctx, c.Changelog, c.newestStartKey(), start{run})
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
