package maintain

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot/retention"
)

// listAside lists, by location, what recoveries have set aside.
func listAside(ctx context.Context, t *table.Table) (found []retention.Object, err error) {
	s, d := t.Shared, t.Definition()
	err = s.Store.Walk(ctx, t.AsideDir(), func(key string, e store.Entry) error {
		found = append(found, retention.Object{Key: s.Store.Location(key), Bytes: e.Bytes, Modified: e.Modified})
		return nil
	})
	fsys := s.FS
	dirs := []string{s.LocalDir("changelog", d), s.LocalDir("state", d)}
	for bucket := range d.Buckets {
		dirs = append(dirs, fsys.PathJoin(dirs[1], strconv.Itoa(bucket)))
	}
	// A commit log that was set aside may have rows of any of the namespace's tables.
	for _, dir := range append(dirs, fsys.PathDir(s.LocalCommitLog(d.Namespace))) {
		names, failed := disk.List(fsys, dir)
		for _, name := range names {
			var millis int64
			// The others are what a recovery that was killed was working on.
			if _, unparsed := fmt.Sscanf(name, disk.AsidePrefix+"%d-", &millis); unparsed == nil || name == table.ScratchDir || strings.HasSuffix(name, table.ReplacementSuffix) {
				size, unread := disk.Size(fsys, fsys.PathJoin(dir, name))
				found = append(found, retention.Object{Key: fsys.PathJoin(dir, name), Bytes: size, Modified: time.UnixMilli(millis)})
				err = errors.Join(err, unread)
			}
		}
		err = errors.Join(err, failed)
	}
	return found, err
}

func removeAside(ctx context.Context, t *table.Table, location string) error {
	if key, err := t.Shared.Store.Key(location); err == nil && strings.HasPrefix(key, t.AsideDir()+"/") {
		return t.Shared.Store.Delete(ctx, key)
	}
	return disk.RemoveAll(t.Shared.FS, location)
}
