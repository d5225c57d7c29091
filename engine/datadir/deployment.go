package datadir

import (
	"context"
	"errors"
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

// ReadDeployment returns the zero value if the lake has none.
func ReadDeployment(ctx context.Context, lake store.Store) (d Deployment, err error) {
	if err = deploymentFormat.ReadJSON(ctx, lake, deploymentKey, &d); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return d, err
}

// Create stores the record, and frees the lake from its folder. It fails with fs.ErrExist if the lake has one.
func (d Deployment) Create(ctx context.Context, lake store.Store) error {
	file, err := deploymentFormat.EncodeJSON(d)
	if err != nil {
		return err
	} else if err := lake.PutIfAbsent(ctx, deploymentKey, file); err != nil {
		return err
	}
	return lake.Delete(ctx, ownerKey)
}

// checkUndeployed keeps a folder off a lake that has its changelogs elsewhere.
func checkUndeployed(ctx context.Context, lake store.Store) error {
	d, err := ReadDeployment(ctx, lake)
	if err == nil && d.ID != "" {
		return errs.Invalidf("the lake at %s has its changelogs at %s. Use --server, with a server that was given that --changelog", lake.Location(""), d.Location)
	}
	return err
}

// CheckOwner makes sure that a lake that is paired with a folder is deployed from that one.
func CheckOwner(ctx context.Context, dir string, lake store.Store) error {
	owner, err := readPairing(ctx, ownerFormat, lake, ownerKey)
	if owner == nil {
		return err
	} else if link, err := readLink(ctx, dir); err != nil || link != nil && link.ID == owner.ID {
		return err
	}
	return errs.Invalidf("the lake %s belongs to the folder %s on %s, which has its changelogs. Start the first node there", lake.Location(""), owner.Dir, owner.Host)
}
