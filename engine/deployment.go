package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
)

const deploymentKey = "_tarn/cluster.deployment"

var deploymentFormat = checksummed.Format{Kind: "deployment", Version: 1}

// Deployment is a lake's record that its changelogs lie in an object store. It is written once.
type Deployment struct {
	// ID is in the name of each of its changelog objects and etcd keys.
	ID string `json:"id"`
	// Location is the changelog's store.
	Location string `json:"changelog"`
	// Inherited has, by UUID, the offsets that tables had reached in a folder.
	Inherited map[string][]ids.Offset `json:"inherited,omitempty"`
}

func readDeployment(ctx context.Context, lake store.Store) (d Deployment, err error) {
	if err = deploymentFormat.ReadJSON(ctx, lake, deploymentKey, &d); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return d, err
}

// Deploy returns the deployment of config's lake, whose changelogs must lie in this store.
// A lake that has none gets one, after its tables have been tiered from config's folder.
func Deploy(ctx context.Context, config Config, changelogs store.Store) (Deployment, error) {
	for {
		d, err := readDeployment(ctx, config.Lake)
		if given := changelogs.Location(""); err == nil && d.ID != "" && d.Location != given {
			return d, errs.Invalidf("the lake at %s has its changelogs at %s, not %s", config.Lake.Location(""), d.Location, given)
		} else if err != nil || d.ID != "" {
			return d, err
		}
		d = Deployment{ID: config.Env.UUID().String(), Location: changelogs.Location("")}
		if d.Inherited, err = tierAll(ctx, config); err != nil {
			if other, _ := readDeployment(ctx, config.Lake); other.ID != "" {
				continue
			}
			return d, err
		}
		file, err := deploymentFormat.EncodeJSON(d)
		if err == nil {
			err = config.Lake.PutIfAbsent(ctx, deploymentKey, file)
		}
		if err == nil {
			return d, config.Lake.Delete(ctx, ownerKey)
		} else if !errors.Is(err, fs.ErrExist) {
			return d, err
		}
	}
}

func tierAll(ctx context.Context, config Config) (offsets map[string][]ids.Offset, err error) {
	if err := checkOwner(ctx, config); err != nil {
		return nil, err
	}
	config.OnRound = nil // Whoever listens has yet to start.
	w := Open(config)
	defer func() { err = errors.Join(err, w.Close()) }()
	names, err := w.List(ctx)
	offsets = map[string][]ids.Offset{}
	for _, name := range names {
		t, err := w.Table(ctx, name.String())
		if err == nil {
			_, err = t.Tier(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("table %s must be tiered from the folder that has its changelog, so start the first node there: %w", name, err)
		}
		for _, base := range t.rounds.Leases.Readable().Bases {
			offsets[t.Definition().UUID] = append(offsets[t.Definition().UUID], base.Tiered)
		}
	}
	return offsets, err
}

// checkUndeployed keeps a folder off a lake that has its changelogs elsewhere.
func checkUndeployed(ctx context.Context, lake store.Store) error {
	d, err := readDeployment(ctx, lake)
	if err == nil && d.ID != "" {
		return errs.Invalidf("the lake at %s has its changelogs at %s. Use --server, with a server that was given that --changelog", lake.Location(""), d.Location)
	}
	return err
}

// checkOwner makes sure that a lake that is paired with a folder is deployed from that one.
func checkOwner(ctx context.Context, config Config) error {
	owner, err := readPairing(ctx, ownerFormat, config.Lake, ownerKey)
	if owner == nil {
		return err
	} else if link, err := readLink(ctx, config.Dir); err != nil || link != nil && link.ID == owner.ID {
		return err
	}
	return errs.Invalidf("the lake %s belongs to the folder %s on %s, which has its changelogs. Start the first node there", config.Lake.Location(""), owner.Dir, owner.Host)
}
