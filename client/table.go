package client

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/formats"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Table is a table on a server.
type Table struct {
	serverReader
	TableControl
	tablets    tarnv1.TabletServiceClient
	definition atomic.Pointer[catalog.Definition]
	// buckets finds the bucket of a key, which no alteration changes. It is nil outside a cluster.
	buckets *catalog.Version
	// storage returns nil if the lake cannot be read from here. Only a scan pays for finding out.
	storage func() *storage
}

type storage struct {
	store  store.Store
	format lake.Format
	table  lake.Table
}

// readOnly skips the repairs that opening a lake table makes. A reader may lack
// the right to write, and could put an older version hint over the server's.
type readOnly struct{ store.Store }

func (readOnly) Put(context.Context, string, []byte) error { return nil }
func (readOnly) Delete(context.Context, string) error      { return nil }

// Create makes a table and opens it.
func (c *Client) Create(ctx context.Context, name string, spec api.Description) (*Table, error) {
	request := &tarnv1.CreateTableRequest{Table: name}
	if err := wire.Copy(&request.Spec, spec); err != nil {
		return nil, err
	} else if _, err := c.service.CreateTable(ctx, request); err != nil {
		return nil, err
	}
	return c.Table(ctx, name)
}

// Table finds a table.
func (c *Client) Table(ctx context.Context, name string) (*Table, error) {
	described, err := c.service.DescribeTable(ctx, &tarnv1.DescribeTableRequest{Table: name})
	if err != nil {
		return nil, err
	}
	t := &Table{serverReader: serverReader{client: c, name: name}, TableControl: TableControl{c.service, name}}
	d, err := t.learn(described.GetDefinition())
	if err != nil {
		return nil, err
	}
	routed := conn{c, name, d.UUID}
	t.rows, t.tablets = tarnv1.NewRowServiceClient(routed), tarnv1.NewTabletServiceClient(routed)
	// A newer release's table may have a format or an option that is unknown here. Its coordinator then finds the owners.
	if format := formats.All(nil, env.System())[d.Format]; c.nodes != nil && format != nil {
		if version, err := catalog.NewVersion(d, format.Bucketer); err == nil {
			t.buckets = version
		}
	}
	t.storage = sync.OnceValue(func() *storage { return c.findStorage(described.GetLakeRoot(), d) })
	return t, nil
}

// lakeTimeout is how long a lake that does not answer delays a scan, which then goes through the server.
const lakeTimeout = 3 * time.Second

// findStorage takes a folder or a bucket for the server's only if it holds this very table.
func (c *Client) findStorage(root string, d *catalog.Definition) *storage {
	if c.config.ViaServer || !filepath.IsAbs(root) && !store.IsURL(root) {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.life, lakeTimeout)
	defer cancel()
	opened, known := c.lakes.Load(root)
	if !known {
		fresh, err := store.OpenURL(ctx, root, env.System())
		if err != nil {
			return nil
		}
		opened, _ = c.lakes.LoadOrStore(root, fresh)
	}
	s := &storage{store: readOnly{opened.(store.Store)}}
	if found, _ := (catalog.Catalog{Store: s.store}).Newest(ctx, d.Name()); found == nil || found.UUID != d.UUID {
		return nil
	}
	s.format = formats.All(s.store, env.System())[d.Format]
	if s.format == nil {
		return nil
	}
	if d.Hosting.Location != "" {
		return findHosted(ctx, s, d)
	}
	s.table = s.format.Open(d.Layout())
	return s
}

// findHosted reaches a folder that a catalog has chosen with this process's own AWS settings, since vended credentials stay on the server.
func findHosted(ctx context.Context, own *storage, d *catalog.Definition) *storage {
	// With a local lake, nothing suggests that it has any, and looking for them takes seconds.
	if d.Hosting.Vended && !store.IsURL(own.store.Location("")) {
		return nil
	}
	ownSettings := func(context.Context) (store.S3Access, error) { return store.S3Access{}, nil }
	mounted, err := store.Mount(own.store, own.format.Dir(d.Layout()), d.Hosting.Location, ownSettings, env.System())
	if err != nil {
		return nil
	}
	s := &storage{store: readOnly{mounted}}
	s.format = formats.All(s.store, env.System())[d.Format]
	s.table = s.format.Open(d.Layout())
	if _, err := s.table.Head(ctx); err != nil {
		return nil
	}
	return s
}

// learn reads a definition that the server sent, and keeps it if it is the newest.
func (t *Table) learn(encoded []byte) (*catalog.Definition, error) {
	d := new(catalog.Definition)
	if err := json.Unmarshal(encoded, d); err != nil || len(d.Schemas) == 0 {
		return nil, fmt.Errorf("the server's definition of table %s cannot be read", t.name)
	}
	for {
		known := t.definition.Load()
		if known != nil && known.UUID != d.UUID {
			return nil, errs.Newf(errs.ErrClosed, "table %s was dropped and made again. Open it again", t.name)
		}
		if known != nil && known.Version >= d.Version || t.definition.CompareAndSwap(known, d) {
			return d, nil
		}
	}
}

// Definition returns the newest definition that this handle has seen.
func (t *Table) Definition() *catalog.Definition { return t.definition.Load() }

// Alter changes the table's columns or options, and learns the new definition.
func (t *Table) Alter(ctx context.Context, change api.Alteration) error {
	request, err := wire.Alteration(change)
	if err != nil {
		return err
	}
	request.Table = t.name
	if _, err := t.service.AlterTable(ctx, request); err != nil {
		return err
	}
	return t.refresh(ctx)
}

// TraceKey says where a key's rows lie.
func (t *Table) TraceKey(ctx context.Context, key []any) (api.KeyTrace, error) {
	spelled, err := t.Definition().KeyText(key)
	if err != nil {
		return api.KeyTrace{}, err
	}
	return valueOf[api.KeyTrace](t.service.TraceKey(ctx, &tarnv1.TraceKeyRequest{Table: t.name, Key: spelled}))
}

// refresh fetches the table's definition.
func (t *Table) refresh(ctx context.Context) error {
	described, err := t.service.DescribeTable(ctx, &tarnv1.DescribeTableRequest{Table: t.name})
	if err == nil {
		_, err = t.learn(described.GetDefinition())
	}
	return err
}
