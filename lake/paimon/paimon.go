// Package paimon keeps lake tables as Apache Paimon's primary-key tables with deletion vectors.
// It is a part of the engine, not a stable API.
//
// Paimon's readers take each file above level 0 as it is, without the rows of its deletion
// vector, and merge nothing. Tarn writes only such files, so each snapshot is exact at once.
// Streaming readers follow changelog files instead, which each commit that changes rows carries.
//
// A commit is the creation of the next snapshot file. Paimon has no ref that could move in the
// same step, so Tarn knows its snapshots by their commit user, and tags each afterwards. It also
// keeps a copy outside the table, since a rollback deletes snapshots and their tags.
package paimon

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"sync"
	"sync/atomic"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

type format struct {
	store store.Store
	env   env.Env
	cache *cache.Cache
}

// New returns the format of the Paimon tables in s. Each lies at the key
// namespace.db/name, in the layout of Paimon's file-system catalog.
func New(s store.Store, e env.Env) lake.Format {
	return &format{store: s, env: e, cache: cache.New(cache.DefaultBytes)}
}

type table struct {
	*format
	layout catalog.Layout
	dir    string
	// former is set for the view of a moved table, which writes nothing.
	former bool
	// seen is the last state that was loaded, or nil.
	seen atomic.Pointer[state]
	// changing orders this process's loads with its changes to hints, tags and copies.
	changing sync.Mutex
}

func (*format) Dir(layout catalog.Layout) string {
	return path.Join(layout.Namespace+".db", layout.Name)
}

func (f *format) Open(layout catalog.Layout) lake.Table { return f.open(layout) }

func (f *format) open(layout catalog.Layout) *table {
	return &table{format: f, layout: layout, dir: f.Dir(layout)}
}

func (t *table) Location() string { return t.store.Location(t.dir) }

func (f *format) Create(ctx context.Context, guard lake.Guard, layout catalog.Layout, columns *schema.Schema) error {
	if err := f.Check(layout, columns); err != nil {
		return err
	}
	t := f.open(layout)
	numbers, err := t.numbered(ctx, t.key(schemaDir), schemaPrefix)
	if err == nil && len(numbers) == 0 {
		err = t.putSchema(ctx, guard, t.nextSchema(nil, columns))
	}
	if err != nil && !errors.Is(err, lake.ErrConflict) {
		return err
	}
	newest, err := t.newestSchema(ctx)
	if err != nil {
		return err
	} else if newest.Options[uuidOption] != layout.UUID {
		return errs.Newf(errs.ErrExists, "another Paimon table already exists at %s", t.Location())
	}
	_, err = t.reload(ctx)
	return err
}

// Paimon's ids for its system columns.
const (
	keyFieldIDs     = 1<<30 - 1
	sequenceFieldID = 1<<31 - 2
	kindFieldID     = 1<<31 - 3
)

const keyPrefix = "_KEY_"

var (
	sequenceField = schema.Field{ID: sequenceFieldID, Name: "_SEQUENCE_NUMBER", Type: schema.Type{Kind: schema.Long}, Required: true}
	kindField     = schema.Field{ID: kindFieldID, Name: "_VALUE_KIND", Type: schema.Type{Kind: schema.Int}, Required: true}
)

// SystemColumns makes every row an insert with the sequence number 0. A key has
// one row that is not masked, so only Paimon's own writes need to be ordered after it.
func (t *table) SystemColumns(columns *schema.Schema) (system []lake.SystemColumn) {
	for _, f := range sortKey(t.layout, columns) {
		copied := schema.Field{ID: keyFieldIDs + f.ID, Name: keyPrefix + f.Name, Type: f.Type, Required: true}
		system = append(system, lake.SystemColumn{Field: copied, CopyOf: f.ID})
	}
	return append(system, lake.SystemColumn{Field: sequenceField}, lake.SystemColumn{Field: kindField})
}

func (*table) LineageFields() []schema.Field { return nil }

// read returns a file that the table's metadata names, so one that is missing is damage.
func (t *table) read(ctx context.Context, key string) ([]byte, error) {
	data, err := t.store.Get(ctx, key)
	return data, lake.MissingIsCorrupt(t.store.Location(key), err)
}

func (t *table) exists(ctx context.Context, key string) (bool, error) {
	object, err := t.store.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, object.Close()
}

func (t *table) damaged(key string, cause any) error {
	return errs.Corruptf("%s is damaged: %v", t.store.Location(key), cause)
}
