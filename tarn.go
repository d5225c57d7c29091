// Package tarn is a primary-key table engine whose tables are plain Iceberg or Paimon.
// [Open] embeds it in a program, and [Connect] uses a server.
//
// A write is durable, and in every later read, when its call returns. It
// reaches the lake, where other engines see it, at the next [Table.Tier],
// which a server calls by itself.
// Rows go in and come out as Arrow batches. Everything here is safe for
// concurrent use.
package tarn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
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
	// ErrClosed means that the DB was closed, or the table dropped.
	ErrClosed = errs.ErrClosed
)

// DB is the tables of a folder, a server or a cluster.
type DB struct {
	control tarnv1.TableServiceClient
	table   func(ctx context.Context, name string) (tableData, error)
	reader  func(ctx context.Context, name string) (engine.Reader, error)
	close   func() error
	served  bool
}

// Close closes the tables, and lets other processes have them. Scans that are still running fail.
func (db *DB) Close() error { return db.close() }

// Served reports whether the DB goes through a server, which then tiers in the background.
func (db *DB) Served() bool { return db.served }

// CreateTable makes a table named "name" or "namespace.name", and opens it.
func (db *DB) CreateTable(ctx context.Context, name string, spec TableSpec) (*Table, error) {
	converted, err := spec.convert()
	if err == nil {
		_, err = db.control.CreateTable(ctx, &tarnv1.CreateTableRequest{Table: name, Spec: converted})
	}
	if err != nil {
		return nil, err
	}
	return db.Table(ctx, name)
}

// Table opens a table. In a folder, it waits while another process has the
// table open, and then holds it until [DB.Close].
func (db *DB) Table(ctx context.Context, name string) (*Table, error) {
	data, err := db.table(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Table{name: name, control: db.control, table: data}, nil
}

// DropTable removes a table, its lake table and all their files.
func (db *DB) DropTable(ctx context.Context, name string) error {
	_, err := db.control.DropTable(ctx, &tarnv1.DropTableRequest{Table: name})
	return err
}

// Tables returns the tables' names, by namespace and name.
func (db *DB) Tables(ctx context.Context) ([]string, error) {
	response, err := db.control.ListTables(ctx, &tarnv1.ListTablesRequest{})
	return append([]string{}, response.GetTables()...), err
}

// Describe says what a table is, without opening it.
func (db *DB) Describe(ctx context.Context, name string) (Description, error) {
	response, err := db.control.DescribeTable(ctx, &tarnv1.DescribeTableRequest{Table: name})
	return describe(response.GetTable(), response.GetSpec()), err
}

// Scan is [Table.Scan] by name. It also reads the system tables T$files, T$snapshots and T$tablets.
func (db *DB) Scan(ctx context.Context, name string, query Query) (array.RecordReader, error) {
	reader, err := db.reader(ctx, name)
	if err != nil {
		return nil, err
	}
	return run(ctx, query, reader.Scan)
}

// Count returns how many rows [DB.Scan] would.
func (db *DB) Count(ctx context.Context, name string, query Query) (int64, error) {
	reader, err := db.reader(ctx, name)
	if err != nil {
		return 0, err
	}
	return run(ctx, query, reader.Count)
}
