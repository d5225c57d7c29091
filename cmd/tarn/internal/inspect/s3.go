package inspect

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/storage/store"
)

// object prints what an s3:// URL names.
func (in *inspection) object() error {
	object, err := store.OpenObjectURL(in.ctx, in.path)
	if errors.Is(err, fs.ErrNotExist) {
		return in.missing()
	} else if err != nil {
		return err
	}
	defer func() { _ = object.Close() }()
	in.file = objectFile{object: object}
	in.fs, in.size = objectFS{file: in.file}, object.Size()
	return in.contents()
}

// objectFile passes an object to the code that reads local files, which needs only these methods.
type objectFile struct {
	vfs.File
	object store.Object
}

func (f objectFile) ReadAt(p []byte, at int64) (int, error) { return f.object.ReadAt(p, at) }
func (f objectFile) Stat() (vfs.FileInfo, error)            { return objectInfo{size: f.object.Size()}, nil }
func (objectFile) Close() error                             { return nil }

type objectInfo struct {
	vfs.FileInfo
	size int64
}

func (i objectInfo) Size() int64 { return i.size }

type objectFS struct {
	vfs.FS
	file vfs.File
}

func (o objectFS) Open(string, ...vfs.OpenOption) (vfs.File, error) { return o.file, nil }
