// Package store keeps objects in a folder, on S3 or in memory. Keys are relative paths with slashes.
package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
)

// Store holds objects that appear whole or not at all, and are durable once
// the call that made them has returned. A missing object is fs.ErrNotExist.
// A store that does not answer gives errs.ErrRetry. A write that failed so may
// have happened, or may still happen.
type Store interface {
	// Open opens an object, which can be read until ctx ends.
	Open(ctx context.Context, key string) (Object, error)
	// Get returns a whole object, in one request.
	Get(ctx context.Context, key string) ([]byte, error)
	// Create starts an object under a key that has never been used.
	Create(ctx context.Context, key string) (Writer, error)
	// Put makes or replaces an object.
	Put(ctx context.Context, key string, data []byte) error
	// PutIfAbsent makes an object, or fails with fs.ErrExist. Of racing calls, one wins.
	// fs.ErrExist means that the object is another call's, though perhaps one that failed.
	PutIfAbsent(ctx context.Context, key string, data []byte) error
	// List returns what lies directly under dir, by name. A missing dir is empty.
	// A directory may be listed for a while after its last object has gone.
	List(ctx context.Context, dir string) ([]Entry, error)
	// ListAfter returns, by name, the first limit objects directly under dir whose names sort after name.
	ListAfter(ctx context.Context, dir, name string, limit int) ([]Entry, error)
	// Walk visits every object under dir, at any depth, and the unfinished ones too.
	// It neither follows nor reports a symbolic link. visit may delete objects.
	Walk(ctx context.Context, dir string, visit func(key string, e Entry) error) error
	// Prune removes the empty directories under dir. Objects may be created meanwhile.
	Prune(ctx context.Context, dir string) error
	// Delete removes an object if it exists.
	Delete(ctx context.Context, key string) error
	// DeleteAll removes everything under dir, durably but not atomically.
	DeleteAll(ctx context.Context, dir string) error
	// Settle makes durable the objects that are visible in dir. A call that failed or was killed may have left one unsynced.
	Settle(ctx context.Context, dir string) error
	// Location returns key's absolute name: a URL, or in a folder a bare path.
	Location(key string) string
	// Key undoes Location, with or without WithScheme. It fails for a location outside the store.
	Key(location string) (string, error)
}

// Object is an open object. ReadAt is safe for concurrent use.
type Object interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Writer is an object in the making.
type Writer interface {
	io.Writer
	// Commit makes the object durable and visible.
	Commit() error
	// Abort discards the object. After Commit it does nothing.
	Abort()
}

// Entry is an object, or a directory of them.
type Entry struct {
	Name     string
	IsDir    bool
	Bytes    int64
	Modified time.Time
	// Unfinished marks what a Writer has not committed, and may never.
	Unfinished bool
}

// unfinishedPrefix starts the name under which Walk reports an object that is still being written.
const unfinishedPrefix = ".unfinished-"

// OpenURL returns the store at s3://bucket/prefix, with the process's AWS settings, or in a folder.
// It makes no request and no file.
func OpenURL(ctx context.Context, location string, e env.Env) (Store, error) {
	if IsURL(location) {
		s, err := OpenS3(ctx, location)
		if err != nil {
			return nil, err
		}
		return s, nil
	}
	root, err := filepath.Abs(location)
	if err != nil {
		return nil, err
	}
	return NewFolder(vfs.Default, root, e), nil
}

// IsEmpty reports whether nothing lies under dir, leaving aside the emptied directories that some buckets go on listing.
func IsEmpty(ctx context.Context, s Store, dir string) (bool, error) {
	entries, err := s.List(ctx, dir)
	if err != nil || len(entries) == 0 || !IsURL(s.Location(dir)) {
		return len(entries) == 0, err
	}
	err = s.Walk(ctx, dir, func(string, Entry) error { return fs.ErrExist })
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return true, err
}

// Write makes an object of what fill writes, under a key that has never been used. If fill fails, there is none.
func Write(ctx context.Context, s Store, key string, fill func(io.Writer) error) error {
	w, err := s.Create(ctx, key)
	if err != nil {
		return err
	}
	defer w.Abort()
	if err := fill(w); err != nil {
		return err
	}
	return w.Commit()
}

// OpenLocation opens an object by the name that Location gave it.
func OpenLocation(ctx context.Context, s Store, location string) (Object, error) {
	key, err := s.Key(location)
	if err != nil {
		return nil, err
	}
	return s.Open(ctx, key)
}

// linker is a store that may give an object a second name without writing its bytes again.
type linker interface {
	link(ctx context.Context, from, to string) error
}

// Clone makes an object with the bytes of another, under a key that has never been used. Either outlives
// the other's deletion. In a folder the two share their bytes, so neither may be changed in place.
func Clone(ctx context.Context, s Store, from, to string) error {
	if l, links := s.(linker); links {
		return l.link(ctx, from, to)
	}
	source, err := s.Open(ctx, from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	return Write(ctx, s, to, func(clone io.Writer) error {
		const mostBytesPerRead = 8 << 20
		buffer := make([]byte, min(source.Size()+1, mostBytesPerRead))
		_, err := io.CopyBuffer(clone, io.NewSectionReader(source, 0, source.Size()), buffer)
		return err
	})
}
