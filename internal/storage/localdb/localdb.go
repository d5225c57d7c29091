// Package localdb opens the Pebble databases that hold RowPosIndexes. They have no
// write-ahead log: what a crash takes from them is derived again from the lake.
package localdb

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Config is what the databases of one table share.
type Config struct {
	FS vfs.FS
	// Cache may be nil.
	Cache *pebble.Cache
	// MemtableBytes may be 0 for Pebble's default.
	MemtableBytes uint64
}

// DB is a Pebble database that flushes when it closes. A failing disk fails no
// commit and no read: what it refuses waits in memory. Ask Ready before adding to that.
type DB struct {
	*pebble.DB
	dir     string
	backlog *backlogFS
}

// Open opens or creates the database in dir.
func Open(config Config, dir string) (*DB, error) {
	dir = config.FS.PathJoin(dir)
	backlog := &backlogFS{FS: config.FS}
	options := &pebble.Options{
		FS:                 backlog,
		Cache:              config.Cache,
		MemTableSize:       config.MemtableBytes,
		DisableWAL:         true,
		FormatMajorVersion: pebble.FormatTableFormatV6,
		Logger:             quietLogger{},
		// Pebble's default handler ends the process. The failed read reports the damage instead.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
		// The manifest is also held in memory.
		MaxManifestFileSize: 1 << 20,
	}
	// The values are packed positions, which do not compress.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.EnsureDefaults()
	db := &DB{dir: dir, backlog: backlog}
	var err error
	if db.DB, err = pebble.Open(dir, options); err != nil {
		// Pebble has no class for a file that it lists and cannot find.
		if _, isSystem := errors.AsType[syscall.Errno](err); errors.Is(err, fs.ErrNotExist) || !isSystem && strings.Contains(err.Error(), "unknown to the objstorage") {
			err = errs.Corruptf("a file is missing")
		}
		return nil, db.Explain(err)
	}
	return db, nil
}

// Explain names the database in err, and says how to repair damage.
func (db *DB) Explain(err error) error {
	if pebble.IsCorruptionError(err) {
		err = errs.Corruptf("%w", err)
	}
	return errs.Rebuildable(db.dir, err)
}

// Ready stores what the disk has refused so far, or says why it still cannot.
func (db *DB) Ready() error {
	if !db.backlog.behind() {
		return nil
	}
	return db.backlog.catchUp()
}

// Flush makes every commit durable.
func (db *DB) Flush() error {
	if err := db.Ready(); err != nil {
		return err
	}
	return cmp.Or(db.DB.Flush(), db.Ready())
}

// Close flushes if the disk lets it, so that the next open has nothing to derive again.
func (db *DB) Close() error {
	_ = db.Flush()
	return db.Explain(db.DB.Close())
}

// unlockedFS lets a reader leave a database to its owner.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Inspect visits, in order, what the database in dir has flushed, and changes nothing.
// It may fail if the owner compacts meanwhile. It is ErrNotFound if dir has no database.
func Inspect(fsys vfs.FS, dir string, visit func(key, value []byte) error) (err error) {
	defer errs.CatchPanic(&err)
	db, err := pebble.Open(dir, &pebble.Options{
		FS: unlockedFS{fsys}, ReadOnly: true, Logger: quietLogger{},
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
	})
	if errors.Is(err, pebble.ErrDBDoesNotExist) {
		return errs.Newf(errs.ErrNotFound, "%w", err)
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	iter, err := db.NewIter(nil)
	if err != nil {
		return err
	}
	for iter.First(); iter.Valid() && err == nil; iter.Next() {
		err = visit(iter.Key(), iter.Value())
	}
	return errors.Join(err, iter.Close())
}

type quietLogger struct{}

func (quietLogger) Infof(string, ...any)  {}
func (quietLogger) Errorf(string, ...any) {}

// Fatalf must not return: Pebble calls it when it can no longer trust its own state.
func (quietLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
