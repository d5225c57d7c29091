package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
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
	if err := format.ReadJSON(ctx, s, key, p); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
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

// FindLake returns where the lake of a folder from FolderConfig lies. given may be empty, and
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

// UseLake points a configuration from FolderConfig at the lake that FindLake gave. A folder that
// has no lake yet is paired with it by its first table, or at once if it is being served.
func (c *Config) UseLake(ctx context.Context, location string, serving bool) error {
	p := &pairer{dir: c.Dir, location: location, lock: c.Lock, env: c.Env}
	c.Lock = func(ctx context.Context, name catalog.Name) (io.Closer, error) {
		if err := p.pair(ctx); err != nil {
			return nil, err
		}
		return p.lock(ctx, name)
	}
	if err := c.ShareLake(ctx, location); err != nil || c.Lake == nil {
		return err
	}
	opened := c.Lake
	if store.IsURL(location) {
		c.Lake = store.CheckBeforeWriting(opened)
	}
	if p.lake = c.Lake; serving {
		if err := store.CheckConditionalWrites(ctx, opened); err != nil {
			return err
		}
	} else if !exists(c.Dir, linkName) {
		return nil
	}
	return p.pair(ctx)
}

// ShareLake is UseLake for a node, whose folder has no changelog and so is paired with nothing.
func (c *Config) ShareLake(ctx context.Context, location string) (err error) {
	if location == ownLake(c.Dir) {
		return nil
	}
	c.Lake, err = store.OpenURL(ctx, location, c.Env)
	if bucket, onS3 := c.Lake.(*store.S3); onS3 {
		c.EngineSettings = bucket.EngineSettings()
	}
	return err
}

type pairer struct {
	dir, location string
	// lake is nil for the folder's own.
	lake   store.Store
	lock   func(context.Context, catalog.Name) (io.Closer, error)
	env    env.Env
	paired atomic.Bool
}

func (p *pairer) pair(ctx context.Context) (err error) {
	if p.paired.Load() {
		return nil
	}
	defer func() { p.paired.CompareAndSwap(false, err == nil) }()
	if p.lake != nil && !exists(p.dir, linkName) {
		lock, err := p.lock(ctx, catalog.Name{Table: "lake"})
		if err != nil {
			return err
		}
		defer func() { _ = lock.Close() }()
	}
	// Another process may have paired the folder since this one looked.
	if _, err := FindLake(ctx, p.dir, p.location); err != nil {
		return err
	}
	lake := cmp.Or(p.lake, folderStore(p.location))
	if err := checkUndeployed(ctx, lake); err != nil {
		return err
	}
	owner, ownerErr := readPairing(ctx, ownerFormat, lake, ownerKey)
	link, linkErr := readLink(ctx, p.dir)
	host, _ := os.Hostname() // Without one, folders differ by their ids and paths.
	self := &pairing{Lake: p.location, Host: host, Dir: p.dir}
	switch {
	case ownerErr != nil || linkErr != nil:
		return cmp.Or(ownerErr, linkErr)
	case owner == nil && p.lake == nil:
		return nil
	case owner == nil && link != nil:
		return errs.Invalidf("the folder %s uses the lake %s, but %s is not there. Check that this is the same store (AWS_ENDPOINT_URL, or a mount). If the lake is gone for good, delete %s",
			p.dir, p.location, ownerKey, filepath.Join(p.dir, linkName))
	case owner == nil:
		return p.claim(ctx, self)
	case link != nil && link.ID == owner.ID && owner.Dir == p.dir:
		return nil
	case link != nil && link.ID == owner.ID && owner.Host == host && !exists(owner.Dir, linkName):
		self.ID = owner.ID // The folder was moved, and not copied.
		return writePairing(ctx, ownerFormat, lake.Put, ownerKey, self)
	case link == nil && p.lake != nil && owner.Host == host && owner.Dir == p.dir:
		// A claim that was interrupted has left no table.
		if names, err := (catalog.Catalog{Store: lake}).List(ctx); err != nil {
			return err
		} else if len(names) == 0 {
			return writePairing(ctx, linkFormat, folderStore(p.dir).Put, linkName, owner)
		}
	}
	return errs.Invalidf("the lake %s belongs to the folder %s on %s, which has its changelogs. Use that folder or its server. If it is lost for good, delete %s, and run tarn recover on each table from a new folder",
		p.location, owner.Dir, owner.Host, lake.Location(ownerKey))
}

func (p *pairer) claim(ctx context.Context, self *pairing) error {
	self.ID = p.env.UUID().String()
	if err := writePairing(ctx, ownerFormat, p.lake.PutIfAbsent, ownerKey, self); errors.Is(err, fs.ErrExist) {
		return errs.Invalidf("another folder has just taken the lake %s", p.location)
	} else if err != nil {
		return err
	}
	return writePairing(context.WithoutCancel(ctx), linkFormat, folderStore(p.dir).Put, linkName, self)
}

func writePairing(ctx context.Context, format checksummed.Format, put func(context.Context, string, []byte) error, key string, p *pairing) error {
	file, err := format.EncodeJSON(p)
	if err != nil {
		return err
	}
	return put(ctx, key, file)
}

// EngineSettings returns what other engines need to reach the lake, other than credentials.
func (w *Engine) EngineSettings() map[string]string { return w.config.EngineSettings }
