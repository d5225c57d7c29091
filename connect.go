package tarn

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/tarn-db/tarn/client"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// Option changes how [Open] or [Connect] behaves.
type Option func(*openOptions)

type openOptions struct {
	waiting datadir.Waiting
	client  client.Config
	catalog api.Catalog
	lake    string
}

// WithLake keeps a folder's lake at s3://bucket/prefix, reached with the usual AWS settings, or in
// another folder. The changelogs stay in the folder, which remembers its lake and refuses another.
func WithLake(location string) Option { return func(o *openOptions) { o.lake = location } }

// WithWaitNotice has notify called when a table in a folder must be waited for, with the process that holds it.
func WithWaitNotice(notify func(table, holder string)) Option {
	return func(o *openOptions) { o.waiting = notify }
}

// WithToken shows a server this bearer token. Without [WithTLS] it travels in the clear.
func WithToken(token string) Option { return func(o *openOptions) { o.client.Token = token } }

// WithTLS connects to a server over TLS.
func WithTLS(config *tls.Config) Option { return func(o *openOptions) { o.client.TLS = config } }

// WithRetryFor sets how long a call to a server is tried again. The default is 30 seconds.
func WithRetryFor(d time.Duration) Option { return func(o *openOptions) { o.client.RetryFor = d } }

// WithScansViaServer streams scans through the server, even if the lake's files can be read from here.
func WithScansViaServer() Option { return func(o *openOptions) { o.client.ViaServer = true } }

func choose(options []Option) openOptions {
	chosen := openOptions{client: client.Config{RetryFor: 30 * time.Second, OpenRowIDs: openRowIDs}}
	for _, option := range options {
		option(&chosen)
	}
	return chosen
}

// Open opens the folder dir, which is made when its first table is. If a server
// holds the folder, the DB goes through that server.
func Open(dir string, options ...Option) (*DB, error) {
	chosen := choose(options)
	folder, err := datadir.Open(dir, chosen.waiting, false)
	if err != nil {
		return nil, err
	}
	if err := chosen.catalog.Check(); err != nil {
		return nil, err
	}
	location, err := datadir.FindLake(context.Background(), folder.Dir, chosen.lake)
	if err != nil {
		return nil, err
	}
	// Only a lake that is asked for must be the server's, since a node's folder remembers none.
	var asked string
	if chosen.lake != "" {
		asked = location
	}
	if db, err := connectToHolder(folder.Dir, chosen.client, chosen.catalog.URL, asked); db != nil || err != nil {
		return db, err
	}
	if err := folder.UseLake(context.Background(), location); err != nil {
		return nil, err
	}
	config := engine.FolderConfig(folder)
	config.Catalog = chosen.catalog
	return newDB(engine.Open(config)), nil
}

// connectToHolder returns nil if no server holds dir. It waits for one that is starting or stopping.
func connectToHolder(dir string, config client.Config, catalogURL, lakeLocation string) (*DB, error) {
	config.TLS = nil
	config.TierLoads = true
	config.Locate = func() (address, token string, err error) {
		contact, err := datadir.FindServer(dir)
		if err == nil && contact == (datadir.Contact{}) {
			err = errors.New("no server holds the folder any more")
		}
		return contact.Address, contact.Token, err
	}
	for deadline := time.Now().Add(config.RetryFor); ; time.Sleep(50 * time.Millisecond) {
		contact, err := datadir.FindServer(dir)
		if err == nil && contact == (datadir.Contact{}) {
			return nil, nil
		} else if err == nil && catalogURL != "" && catalogURL != contact.Catalog {
			return nil, errs.Invalidf("a server holds %s, and was not started with the catalog %s", dir, catalogURL)
		} else if err == nil && contact.Lake != "" && lakeLocation != "" && lakeLocation != contact.Lake {
			return nil, errs.Invalidf("a server holds %s, with the lake %s", dir, contact.Lake)
		}
		var db *DB
		config.Address = contact.Address
		if err == nil {
			db, err = connect(context.Background(), config)
		}
		if !errors.Is(err, ErrRetry) || time.Now().After(deadline) {
			return db, err
		}
	}
}

// Connect opens the tables of the server at "host:port". The DB works as one
// from [Open] does. It reconnects and tries again by itself, and never applies a
// write twice. Its scans read the lake's files straight from storage if they can.
//
// For a cluster, address names any of its nodes, or several with commas between them.
// The DB learns of the rest, and sends each call to the node that has its rows.
func Connect(ctx context.Context, address string, options ...Option) (*DB, error) {
	chosen := choose(options)
	if chosen.catalog.URL != "" {
		return nil, errs.Invalidf("a server has its own catalog, which is given when it starts")
	} else if chosen.lake != "" {
		return nil, errs.Invalidf("a server has its own lake, which is given when it starts")
	}
	chosen.client.Address = address
	return connect(ctx, chosen.client)
}

func connect(ctx context.Context, config client.Config) (*DB, error) {
	c, err := client.Connect(ctx, config)
	if err != nil {
		return nil, err
	}
	return newDB(c), nil
}

func openRowIDs(ctx context.Context, d *catalog.Definition, table lake.Table, files store.Store) (client.RowIDs, error) {
	snapshots, err := snapshot.Open(ctx, snapshot.Config{Layout: d.Layout(), Lake: table, Store: files, Dir: catalog.Dir(d.Name())})
	if err != nil {
		return nil, err
	}
	return snapshots.Leases.RowIDs, nil
}

// Catalog is someone else's Iceberg REST catalog. A table remembers all of it but Token and Credential.
type Catalog struct {
	// URL is the address that /v1/config follows.
	URL, Warehouse string
	// Token is a bearer token.
	Token string
	// Credential is "client id:secret" for OAuth2. TokenURL defaults to the catalog's own, and Scope to "catalog".
	Credential, TokenURL, Scope string
	// SigningName, if set, is the AWS service to sign requests for, with the usual AWS credentials.
	// SigningRegion defaults to that of the usual AWS configuration.
	SigningName, SigningRegion string
	// NoTags keeps Tarn's tags out of new tables, even if the catalog would take them.
	NoTags bool
}

// WithCatalog has a catalog keep the tables that are created in a folder. Their files stay in the
// lake if the catalog can register them, and else lie where it says. A table that exists stays where it is kept.
// With no URL, it gives only the secrets for the catalogs that tables remember.
func WithCatalog(c Catalog) Option { return func(o *openOptions) { o.catalog = api.Catalog(c) } }
