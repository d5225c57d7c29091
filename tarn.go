// Package tarn is a primary-key table engine whose tables are plain Iceberg or Paimon.
// [Open] embeds it in a program, and [Connect] uses a server.
//
// Every write is a transaction: all of it happens, or none. It is durable, and in every later read,
// when its call returns. It reaches the lake, where other engines see it, at the next [Table.Tier],
// which a server calls by itself.
// Rows go in and come out as Arrow batches. Everything here is safe for
// concurrent use.
//
// Options and results, such as [Status], are aliases. To read about their fields, follow the link, or run
//
//	go doc github.com/tarn-db/tarn/internal/api.Status
package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/client"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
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
	// ErrDenied means that a server needs a token, or a stronger one.
	ErrDenied = errs.ErrDenied
	// ErrInDoubt means that a transaction may or may not have committed. Send it again under its id, or call [DB.Settle].
	ErrInDoubt = errs.ErrInDoubt
	// ErrClosed means that the DB was closed, or the table dropped.
	ErrClosed = errs.ErrClosed
)

// DB is the tables of a folder, a server or a cluster.
type DB struct {
	backend backend
	// create and open are the methods whose result is an *engine.Table or a *client.Table.
	create func(ctx context.Context, name string, spec Description) (backendTable, error)
	open   func(ctx context.Context, name string) (backendTable, error)
	// server is nil in a folder.
	server *client.Client
}

// backend is an engine.Engine or a client.Client.
type backend interface {
	Tables(context.Context) ([]string, error)
	Describe(ctx context.Context, name string) (Description, error)
	Reader(ctx context.Context, name string) (api.Reader, error)
	Drop(ctx context.Context, name string) error
	Verify(ctx context.Context, name string, options VerifyOptions) ([]Finding, error)
	Recover(ctx context.Context, name string, options RecoverOptions) (RecoverResult, error)
	Transact(ctx context.Context, request api.TransactionRequest, next func() (api.TableWrite, error)) (TransactionResult, error)
	Settle(ctx context.Context, namespace, id string) (TransactionResult, error)
	Position(ctx context.Context, namespace, source string) ([]byte, error)
	Pin(ctx context.Context, namespace string, options PinOptions) (Pin, error)
	Unpin(ctx context.Context, id string) error
	Close() error
}

func newDB[T backendTable](of interface {
	backend
	Create(ctx context.Context, name string, spec Description) (T, error)
	Table(ctx context.Context, name string) (T, error)
}) *DB {
	server, _ := any(of).(*client.Client)
	return &DB{
		backend: of, server: server,
		create: func(ctx context.Context, name string, spec Description) (backendTable, error) {
			return of.Create(ctx, name, spec)
		},
		open: func(ctx context.Context, name string) (backendTable, error) { return of.Table(ctx, name) },
	}
}

// Close closes the tables, and lets other processes have them. Scans that are still running fail.
func (db *DB) Close() error { return db.backend.Close() }

// Served reports whether the DB goes through a server, which then tiers in the background.
func (db *DB) Served() bool { return db.server != nil }

// CreateTable makes a table named "name" or "namespace.name", and opens it.
func (db *DB) CreateTable(ctx context.Context, name string, spec TableSpec) (*Table, error) {
	described, err := catalog.FromSpec(spec)
	if err != nil {
		return nil, err
	}
	created, err := db.create(ctx, name, described)
	if err != nil {
		return nil, err
	}
	return &Table{table: created, db: db, name: name}, nil
}

// Table opens a table. In a folder, it waits while another process has the
// table open, and then holds it until [DB.Close].
func (db *DB) Table(ctx context.Context, name string) (*Table, error) {
	opened, err := db.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Table{table: opened, db: db, name: name}, nil
}

// DropTable removes a table, its lake table and all their files.
func (db *DB) DropTable(ctx context.Context, name string) error {
	return db.backend.Drop(ctx, name)
}

// Tables returns the tables' names, by namespace and name.
func (db *DB) Tables(ctx context.Context) ([]string, error) {
	names, err := db.backend.Tables(ctx)
	return orEmpty(names), err
}

// Describe says what a table is, without opening it.
func (db *DB) Describe(ctx context.Context, name string) (Description, error) {
	description, err := db.backend.Describe(ctx, name)
	description.PartitionBy = orEmpty(description.PartitionBy)
	return description, err
}

// Scan is [Table.Scan] by name. It also reads the system tables T$files, T$snapshots, T$tablets and T$transactions.
func (db *DB) Scan(ctx context.Context, name string, query Query) (array.RecordReader, error) {
	reader, err := db.backend.Reader(ctx, name)
	if err != nil {
		return nil, err
	}
	return run(ctx, query, reader.Scan)
}

// Count returns how many rows [DB.Scan] would.
func (db *DB) Count(ctx context.Context, name string, query Query) (int64, error) {
	reader, err := db.backend.Reader(ctx, name)
	if err != nil {
		return 0, err
	}
	return run(ctx, query, reader.Count)
}
