// Package checkpoint keeps a copy of a tablet's KV beside the lake. Files are
// named by their content, so a new checkpoint uploads only what has changed.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

var manifestFormat = checksummed.Format{Kind: "checkpoint", Version: 1}

const manifestName = "newest"

// Manifest describes a checkpoint.
type Manifest struct {
	Time time.Time `json:"time"`
	// Floor is the offset from which its KV reads rows in the changelog. The KV has reached at least Applied.
	Floor   ids.Offset `json:"floor"`
	Applied ids.Offset `json:"applied"`
	// Rows counts the rows in its row store.
	Rows  ids.Offset `json:"rows"`
	Files []File     `json:"files"`
}

// File is one file of a KV's folder.
type File struct {
	// Name is its folder and its own name, with a slash between.
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	Hash  string `json:"hash"`
}

// Store stores one tablet's checkpoint in a folder. A file is uploaded before a manifest names it,
// and removed only once none does. One call at a time may change the folder.
type Store struct {
	Store store.Store
	Dir   string
}

// Read returns the checkpoint, or nil if there is none.
func (s Store) Read(ctx context.Context) (*Manifest, error) {
	m, key := new(Manifest), path.Join(s.Dir, manifestName)
	if err := manifestFormat.ReadJSON(ctx, s.Store, key, m); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, file := range m.Files {
		if !fs.ValidPath(file.Name) || path.Base(file.Hash) != file.Hash {
			return nil, errs.Corruptf("%s names the file %q", s.Store.Location(key), file.Name)
		}
	}
	return m, nil
}

// Save replaces the checkpoint with the files of some folders. Each folder is its name in the checkpoint and its local path.
func (s Store) Save(ctx context.Context, m Manifest, fsys vfs.FS, folders [][2]string) (result api.CheckpointResult, err error) {
	stored, err := s.Store.List(ctx, s.Dir)
	if err != nil {
		return result, err
	}
	for _, folder := range folders {
		names, err := disk.List(fsys, folder[1])
		if err != nil {
			return result, err
		}
		for _, name := range slices.Sorted(slices.Values(names)) {
			local := fsys.PathJoin(folder[1], name)
			file, err := copyLocal(fsys, local, io.Discard)
			if err != nil {
				return result, err
			}
			if !slices.ContainsFunc(stored, func(e store.Entry) bool { return e.Name == file.Hash && e.Bytes == file.Bytes }) {
				if err := s.upload(ctx, fsys, local, file); err != nil {
					return result, err
				}
				stored = append(stored, store.Entry{Name: file.Hash, Bytes: file.Bytes})
				result.Add(api.CheckpointResult{NewFiles: 1, NewBytes: file.Bytes})
			}
			file.Name = path.Join(folder[0], name)
			m.Files = append(m.Files, file)
			result.Add(api.CheckpointResult{Files: 1, Bytes: file.Bytes})
		}
	}
	if err := manifestFormat.WriteJSON(ctx, s.Store, path.Join(s.Dir, manifestName), m); err != nil {
		return result, err
	}
	return result, s.Store.Walk(ctx, s.Dir, func(key string, _ store.Entry) error {
		if name := path.Base(key); name == manifestName || slices.ContainsFunc(m.Files, func(f File) bool { return f.Hash == name }) {
			return nil
		}
		return s.Store.Delete(ctx, key)
	})
}

func copyHashed(to io.Writer, from io.Reader) (File, error) {
	hash := xxh3.New()
	n, err := io.CopyBuffer(io.MultiWriter(hash, to), struct{ io.Reader }{from}, make([]byte, 128<<10))
	return File{Bytes: n, Hash: fmt.Sprintf("%x", hash.Sum128().Bytes())}, err
}

func copyLocal(fsys vfs.FS, local string, to io.Writer) (File, error) {
	from, err := fsys.Open(local)
	if err != nil {
		return File{}, err
	}
	file, err := copyHashed(to, from)
	return file, errors.Join(err, from.Close())
}

func (s Store) upload(ctx context.Context, fsys vfs.FS, local string, want File) error {
	return store.Write(ctx, s.Store, path.Join(s.Dir, want.Hash), func(object io.Writer) error {
		copied, err := copyLocal(fsys, local, object)
		if err == nil && copied != want {
			return fmt.Errorf("%s changed while it was copied", local)
		}
		return err
	})
}

// fetch copies one of the checkpoint's files, and checks it.
func (s Store) fetch(ctx context.Context, file File, to io.Writer) error {
	key := path.Join(s.Dir, file.Hash)
	object, err := s.Store.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return errs.Corruptf("the checkpoint file %s is missing", s.Store.Location(key))
	} else if err != nil {
		return err
	}
	copied, err := copyHashed(to, io.NewSectionReader(object, 0, object.Size()))
	if err == nil && copied.Hash != file.Hash {
		err = errs.Corruptf("the checkpoint file %s is damaged", s.Store.Location(key))
	}
	return errors.Join(err, object.Close())
}

// Check reads the whole checkpoint, if there is one.
func (s Store) Check(ctx context.Context) error {
	m, err := s.Read(ctx)
	for i := 0; err == nil && m != nil && i < len(m.Files); i++ {
		err = s.fetch(ctx, m.Files[i], io.Discard)
	}
	return err
}

// Restore copies a checkpoint's folders, durably, into dir.
func (s Store) Restore(ctx context.Context, m *Manifest, fsys vfs.FS, dir string) error {
	for i, file := range m.Files {
		folder := fsys.PathJoin(dir, path.Dir(file.Name))
		if err := disk.MakeDir(fsys, folder); err != nil {
			return err
		}
		local, err := disk.Create(fsys, fsys.PathJoin(folder, path.Base(file.Name)))
		if err != nil {
			return err
		}
		if err = s.fetch(ctx, file, disk.Writer(fsys, local)); err == nil {
			err = local.Sync()
		}
		err = errors.Join(err, local.Close())
		lastOfFolder := i == len(m.Files)-1 || path.Dir(m.Files[i+1].Name) != path.Dir(file.Name)
		if err == nil && lastOfFolder {
			err = disk.SyncDir(fsys, folder)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Drop removes the checkpoint.
func (s Store) Drop(ctx context.Context) error {
	// The manifest goes first, so that a crash leaves no checkpoint with files missing.
	if err := s.Store.DeleteAll(ctx, path.Join(s.Dir, manifestName)); err != nil {
		return err
	}
	return s.Store.DeleteAll(ctx, s.Dir)
}
