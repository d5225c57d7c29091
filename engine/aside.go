package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot/retention"
)

// Recovery deletes nothing that is damaged. Local files are renamed where they
// lie, and the lake's are copied into this folder beside the table.
func (t *Table) asideDir() string { return path.Join(catalog.Dir(t.Definition().Name()), "set-aside") }

// copyAside keeps a copy of an object, if it exists.
func (t *Table) copyAside(ctx context.Context, key string) error {
	s, e := t.store, t.engine.config.Env
	object, err := s.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = object.Close() }()
	copied, err := s.Create(ctx, path.Join(t.asideDir(), fmt.Sprintf("%08x-%s", uint32(e.Uint64()), path.Base(key))))
	if err != nil {
		return err
	}
	defer copied.Abort()
	if _, err := io.Copy(copied, io.NewSectionReader(object, 0, object.Size())); err != nil {
		return err
	}
	return copied.Commit()
}

// listAside names each thing by its location.
func (t *Table) listAside(ctx context.Context) (found []retention.Object, err error) {
	w, d := t.engine, t.Definition()
	err = w.store.Walk(ctx, t.asideDir(), func(key string, e store.Entry) error {
		found = append(found, retention.Object{Key: w.store.Location(key), Bytes: e.Bytes, Modified: e.Modified})
		return nil
	})
	fsys := w.config.FS
	dirs := []string{w.localDir("changelog", d), w.localDir("state", d)}
	for bucket := range d.Buckets {
		dirs = append(dirs, fsys.PathJoin(dirs[1], strconv.Itoa(bucket)))
	}
	for _, dir := range dirs {
		names, failed := disk.List(fsys, dir)
		for _, name := range names {
			var millis int64
			// The others are what a recovery that was killed was working on.
			if _, unparsed := fmt.Sscanf(name, disk.AsidePrefix+"%d-", &millis); unparsed == nil || name == scratchDir || strings.HasSuffix(name, replacementSuffix) {
				size, unread := disk.Size(fsys, fsys.PathJoin(dir, name))
				found, err = append(found, retention.Object{Key: fsys.PathJoin(dir, name), Bytes: size, Modified: time.UnixMilli(millis)}), errors.Join(err, unread)
			}
		}
		err = errors.Join(err, failed)
	}
	return found, err
}

func (t *Table) removeAside(ctx context.Context, location string) error {
	if key, err := t.engine.store.Key(location); err == nil && strings.HasPrefix(key, t.asideDir()+"/") {
		return t.engine.store.Delete(ctx, key)
	}
	return disk.RemoveAll(t.engine.config.FS, location)
}
