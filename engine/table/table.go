// Package table is what the parts of the engine share about one open table: its definition, its lifecycle, and
// the two interfaces that hide whether it lies on one machine or in a cluster, Tablets and Leadership.
package table

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// Table is safe for concurrent use. Every call passes its Gate, and then takes locks in this order:
//
//  1. maintain.Maintainer's: maintaining, and then collecting or rounds
//  2. snapshot.Table's, but for those of its Leases
//  3. Writing, of each of a transaction's tables
//  4. a tablet's write turn, which a transaction keeps until it ends
//  5. Committing, of each table
//  6. the commit log's, or SchemaLock and then TabletLock, or those of the Leases
//  7. a tablet's others
//
// A small transaction takes 5 before 4. Whoever has the turn then is a single write, which needs neither 3 nor 5.
type Table struct {
	Shared *Shared
	Format lake.Format
	Lake   lake.Table
	// Store has the lake table's files, wherever its catalog has put them, and Tarn's own.
	Store store.Store
	// Commits is the namespace's.
	Commits *commitlog.Log
	// The table's host sets these three before any call.
	Tablets    Tablets
	Leadership Leadership
	Snapshot   *snapshot.Table

	Gate    *Gate
	version atomic.Pointer[catalog.Version]
	// Writing is held by the transaction that has some of the table's tablets. Committing is held while it prepares and
	// commits, and while a reader looks for a read point. Both only keep this process's calls from getting in each other's way.
	Writing, Committing Lock
	// LoadBegan is when the transaction that has Writing began, if that is not a small one.
	LoadBegan atomic.Pointer[time.Time]
	// SchemaLock is locked to change the definition on this node, and read-locked to make sure that it is durable.
	SchemaLock sync.RWMutex
	// TabletLock is read-locked during a lookup, so that no row is stored under a version that it does not know.
	TabletLock sync.RWMutex
	// lakeChecked is set once the lake table has been found to be this table's, in this place.
	lakeChecked atomic.Bool
}

// New returns a table that its host has yet to attach.
func New(ctx context.Context, shared *Shared, d *catalog.Definition, commits *commitlog.Log) (*Table, error) {
	format, err := shared.Format(d)
	if err != nil {
		return nil, err
	}
	t := &Table{
		Shared: shared, Format: format, Lake: format.Open(d.Layout()), Store: shared.Store, Gate: newGate(),
		Commits: commits, Writing: make(Lock, 1), Committing: make(Lock, 1),
	}
	if cataloged, is := format.(lake.Cataloged); is {
		t.Store = cataloged.Store()
	}
	v, err := t.NewVersion(d)
	if err != nil {
		return nil, err
	}
	t.version.Store(v)
	return t, t.checkNewestSchema(ctx)
}

// Close ends all calls, and closes the tablets.
func (t *Table) Close() error {
	t.Gate.Drain()
	return t.Tablets.Close()
}

// Version returns the table's newest definition, with what follows from it.
func (t *Table) Version() *catalog.Version { return t.version.Load() }

// Definition returns the table's newest definition.
func (t *Table) Definition() *catalog.Definition { return t.Version().Definition }

// Buckets returns how many tablets the table has.
func (t *Table) Buckets() int { return t.Version().Buckets }

// NewVersion stores nothing.
func (t *Table) NewVersion(d *catalog.Definition) (*catalog.Version, error) {
	return catalog.NewVersion(d, t.Format.Bucketer)
}

// Use makes a stored version the table's, unless it has a later one.
func (t *Table) Use(v *catalog.Version) {
	t.TabletLock.Lock()
	defer t.TabletLock.Unlock()
	if v.Version > t.Definition().Version {
		t.version.Store(v)
	}
}

// CodecAt returns the codec of the table as it was under one of its schemas.
func (t *Table) CodecAt(schemaID int) (*row.Codec, error) {
	v := t.Version()
	if schemaID == v.Schema().ID {
		return v.Codec, nil
	} else if schemaID < 0 || schemaID > v.Schema().ID {
		return nil, errs.Invalidf("table %s has no schema %d", v.Name(), schemaID)
	}
	return row.NewCodec(v.Schemas[:schemaID+1], v.Key), nil
}

// Readable returns the id of the snapshot that reads start from.
func (t *Table) Readable() ids.SnapshotID { return t.Snapshot.Leases.Readable().ID }

// TieredOffset returns the first offset of a bucket that the readable snapshot lacks.
func (t *Table) TieredOffset(bucket int) ids.Offset {
	return t.Snapshot.Leases.Readable().Bases[bucket].Tiered
}
