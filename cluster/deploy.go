package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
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
		if d.Inherited, err = tierAll(ctx, config); err != nil {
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

// tierAll returns, by UUID, the offsets that the folder's tables have reached.
func tierAll(ctx context.Context, config engine.Config) (offsets map[string][]ids.Offset, err error) {
	if err := datadir.CheckOwner(ctx, config.Dir, config.Lake); err != nil {
		return nil, err
	}
	config.OnRound = nil // Whoever listens has yet to start.
	folder := engine.Open(config)
	defer func() { err = errors.Join(err, folder.Close()) }()
	names, err := folder.Tables(ctx)
	offsets = map[string][]ids.Offset{}
	for _, name := range names {
		t, err := folder.Table(ctx, name)
		if err == nil {
			_, err = t.Tier(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("table %s must be tiered from the folder that has its changelog, so start the first node there: %w", name, err)
		}
		for bucket := range t.Definition().Buckets {
			offsets[t.Definition().UUID] = append(offsets[t.Definition().UUID], t.TieredOffset(bucket))
		}
	}
	return offsets, err
}
