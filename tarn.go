// Package tarn embeds a primary-key table engine whose tables are plain Iceberg.
//
// A write is durable, and in every later read, when its call returns. It
// reaches the lake, where other engines see it, at the next [Table.Tier].
// Rows go in and come out as Arrow batches. Everything here is safe for
// concurrent use.
package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/warehouse"
)

// Errors are classed by what the caller does next. Test for a class with
// errors.Is. An error with no class is a plain failure, such as a full disk.
var (
	// ErrInvalid means fix the call or the input. Nothing was written.
	ErrInvalid = errs.ErrInvalid
	// ErrNotFound means that the table does not exist.
	ErrNotFound = errs.ErrNotFound
	// ErrExists means that the table already exists.
	ErrExists = errs.ErrExists
	// ErrRetry means that the same call may succeed later.
	ErrRetry = errs.ErrRetry
	// ErrCorrupt means that stored data is damaged or missing. The message names it.
	ErrCorrupt = errs.ErrCorrupt
	// ErrStopped means that another engine changed the lake table, so tiering has stopped.
	ErrStopped = errs.ErrStopped
	// ErrClosed means that the DB was closed, or the table dropped.
	ErrClosed = errs.ErrClosed
)

// DB is a folder of tables.
type DB struct{ warehouse *warehouse.Warehouse }

// Option changes how [Open] behaves.
type Option func(*openOptions)

type openOptions struct{ waiting warehouse.Waiting }

// OnWait has notify called when a table must be waited for, with the process that holds it.
func OnWait(notify func(table, holder string)) Option {
	return func(o *openOptions) { o.waiting = notify }
}

// Open opens the folder dir, which is made when its first table is.
func Open(dir string, options ...Option) (*DB, error) {
	var chosen openOptions
	for _, option := range options {
		option(&chosen)
	}
	config, err := warehouse.FolderConfig(dir, chosen.waiting)
	if err != nil {
		return nil, err
	}
	return &DB{warehouse.Open(config)}, nil
}

// Close closes the tables, and lets other processes have them. Scans that are still running fail.
func (db *DB) Close() error { return db.warehouse.Close() }

// CreateTable makes a table named "name" or "namespace.name", and opens it.
func (db *DB) CreateTable(ctx context.Context, name string, spec TableSpec) (*Table, error) {
	converted, err := spec.convert()
	if err != nil {
		return nil, err
	}
	return wrapTable(db.warehouse.Create(ctx, name, converted))
}

// Table opens a table. It waits while another process has the table open, and
// then holds it until [DB.Close].
func (db *DB) Table(ctx context.Context, name string) (*Table, error) {
	return wrapTable(db.warehouse.Table(ctx, name))
}

// DropTable removes a table, its lake table and all their files.
func (db *DB) DropTable(ctx context.Context, name string) error { return db.warehouse.Drop(ctx, name) }

// Tables returns the tables' names, by namespace and name.
func (db *DB) Tables(ctx context.Context) ([]string, error) {
	found, err := db.warehouse.List(ctx)
	names := make([]string, len(found))
	for i, name := range found {
		names[i] = name.String()
	}
	return names, err
}

// Describe says what a table is, without opening it.
func (db *DB) Describe(ctx context.Context, name string) (Description, error) {
	definition, err := db.warehouse.Describe(ctx, name)
	if err != nil {
		return Description{}, err
	}
	return describe(definition), nil
}
