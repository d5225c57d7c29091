package localdb

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
)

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
