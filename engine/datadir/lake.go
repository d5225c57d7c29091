package datadir

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// A table is its lake table and its changelog together. So a folder whose lake lies elsewhere
// is paired with it: the folder's link names the lake, and the lake's owner names the folder.
// The owner is written first, and both before any table is made or opened.

const (
	linkName = "lake.link"
	// No namespace has a dot in its name.
	ownerKey = "_tarn/folder.owner"
)

var (
	linkFormat  = checksummed.Format{Kind: "link", Version: 1}
	ownerFormat = checksummed.Format{Kind: "owner", Version: 1}
)

// pairing is the content of both files.
type pairing struct {
	ID   string `json:"id"`
	Lake string `json:"lake"`
	Host string `json:"host"`
	Dir  string `json:"dir"`
}

// readPairing returns nil if there is none.
func readPairing(ctx context.Context, format checksummed.Format, s store.Store, key string) (*pairing, error) {
	p := new(pairing)
	if err := format.ReadJSON(ctx, s, key, p); err != nil {
		return nil, errs.Ignore(err, fs.ErrNotExist)
	}
	return p, nil
}

func folderStore(dir string) store.Store { return store.NewFolder(vfs.Default, dir, env.System()) }

func readLink(ctx context.Context, dir string) (*pairing, error) {
	return readPairing(ctx, linkFormat, folderStore(dir), linkName)
}

func ownLake(dir string) string { return filepath.Join(dir, "lake") }

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// FindLake returns where the lake of a Folder's Dir lies. given may be empty, and
// is refused if the folder has another. It looks only at this machine's files.
func FindLake(ctx context.Context, dir, given string) (string, error) {
	link, err := readLink(ctx, dir)
	if err == nil && given != "" {
		given, err = spellLake(dir, given)
	}
	switch own := ownLake(dir); {
	case err != nil:
		return "", err
	case link != nil && given != "" && given != link.Lake:
		return "", errs.Invalidf("the folder %s uses the lake %s, not %s. Give that lake a folder of its own, with --dir", dir, link.Lake, given)
	case link != nil:
		return link.Lake, nil
	case given != "" && given != own && exists(own, "_tarn"):
		return "", errs.Invalidf("the folder %s has its own lake, in %s. Give %s a folder of its own, with --dir", dir, own, given)
	default:
		return cmp.Or(given, own), nil
	}
}

// spellLake gives a lake one spelling.
func spellLake(dir, given string) (string, error) {
	given, err := store.ParseFileURL(given)
	if err != nil {
		return "", err
	} else if store.IsURL(given) {
		return store.CleanURL(given)
	} else if strings.HasPrefix(strings.ToLower(given), "s3:") {
		return "", errs.Invalidf("%q is not spelled as s3://bucket/prefix", given)
	}
	path, err := realFolder(given)
	if err != nil {
		return "", err
	}
	own, _ := resolveLinks(ownLake(dir)) // It is only compared.
	switch parent := filepath.Dir(path); {
	case path == own:
		return ownLake(dir), nil
	case strings.HasPrefix(path+string(filepath.Separator), dir+string(filepath.Separator)):
		return "", errs.Invalidf("the lake must be %s, or lie outside %s", ownLake(dir), dir)
	case path == ownLake(parent) && exists(parent, locksDir) && !exists(parent, linkName):
		return "", errs.Invalidf("the lake %s belongs to the folder %s, which has its changelogs. Use that folder, with --dir", path, parent)
	}
	return path, nil
}

// UseLake gives the folder the lake that FindLake named. A folder that has no lake
// yet is paired with it by its first table, or at once if it is being served.
func (f *Folder) UseLake(ctx context.Context, location string) error {
	f.pairedWith = location
	if err := f.ShareLake(ctx, location); err != nil || f.Lake == nil {
		return err
	}
	opened := f.Lake
	if store.IsURL(location) {
		f.Lake = store.CheckBeforeWriting(opened)
	}
	if f.serving {
		if err := store.CheckConditionalWrites(ctx, opened); err != nil {
			return err
		}
	} else if !exists(f.Dir, linkName) {
		return nil
	}
	return f.pair(ctx)
}

// ShareLake is UseLake for a node, whose folder has no changelog and so is paired with nothing.
func (f *Folder) ShareLake(ctx context.Context, location string) (err error) {
	if location == ownLake(f.Dir) {
		return nil
	}
	f.Lake, err = store.OpenURL(ctx, location, env.System())
	if bucket, onS3 := f.Lake.(*store.S3); onS3 {
		f.EngineSettings = bucket.EngineSettings()
	}
	return err
}

func (f *Folder) pair(ctx context.Context) (err error) {
	if f.pairedWith == "" || f.paired.Load() {
		return nil
	}
	defer func() { f.paired.CompareAndSwap(false, err == nil) }()
	if f.Lake != nil && !exists(f.Dir, linkName) {
		lock, err := f.lock(ctx, catalog.Name{Table: "lake"})
		if err != nil {
			return err
		}
		defer func() { _ = lock.Close() }()
	}
	// Another process may have paired the folder since this one looked.
	if _, err := FindLake(ctx, f.Dir, f.pairedWith); err != nil {
		return err
	}
	lake := cmp.Or(f.Lake, folderStore(f.pairedWith))
	if err := checkUndeployed(ctx, lake); err != nil {
		return err
	}
	owner, ownerErr := readPairing(ctx, ownerFormat, lake, ownerKey)
	link, linkErr := readLink(ctx, f.Dir)
	host, _ := os.Hostname() // Without one, folders differ by their ids and paths.
	self := &pairing{Lake: f.pairedWith, Host: host, Dir: f.Dir}
	switch {
	case ownerErr != nil || linkErr != nil:
		return cmp.Or(ownerErr, linkErr)
	case owner == nil && f.Lake == nil:
		return nil
	case owner == nil && link != nil:
		return errs.Invalidf("the folder %s uses the lake %s, but %s is not there. Check that this is the same store (AWS_ENDPOINT_URL, or a mount). If the lake is gone for good, delete %s",
			f.Dir, f.pairedWith, ownerKey, filepath.Join(f.Dir, linkName))
	case owner == nil:
		return f.claim(ctx, self)
	case link != nil && link.ID == owner.ID && owner.Dir == f.Dir:
		return nil
	case link != nil && link.ID == owner.ID && owner.Host == host && !exists(owner.Dir, linkName):
		self.ID = owner.ID // The folder was moved, and not copied.
		return ownerFormat.WriteJSON(ctx, lake, ownerKey, self)
	case link == nil && f.Lake != nil && owner.Host == host && owner.Dir == f.Dir:
		// A claim that was interrupted has left no table.
		if names, err := (catalog.Catalog{Store: lake}).List(ctx); err != nil {
			return err
		} else if len(names) == 0 {
			return linkFormat.WriteJSON(ctx, folderStore(f.Dir), linkName, owner)
		}
	}
	return errs.Invalidf("the lake %s belongs to the folder %s on %s, which has its changelogs. Use that folder or its server. If it is lost for good, delete %s, and run tarn recover on each table from a new folder",
		f.pairedWith, owner.Dir, owner.Host, lake.Location(ownerKey))
}

func (f *Folder) claim(ctx context.Context, self *pairing) error {
	self.ID = env.System().UUID().String()
	if err := ownerFormat.CreateJSON(ctx, f.Lake, ownerKey, self); errors.Is(err, fs.ErrExist) {
		return errs.Invalidf("another folder has just taken the lake %s", f.pairedWith)
	} else if err != nil {
		return err
	}
	return linkFormat.WriteJSON(context.WithoutCancel(ctx), folderStore(f.Dir), linkName, self)
}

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
	err = deploymentFormat.ReadJSON(ctx, lake, deploymentKey, &d)
	return d, errs.Ignore(err, fs.ErrNotExist)
}

// Create stores the record, and frees the lake from its folder. It fails with fs.ErrExist if the lake has one.
func (d Deployment) Create(ctx context.Context, lake store.Store) error {
	if err := deploymentFormat.CreateJSON(ctx, lake, deploymentKey, d); err != nil {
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
