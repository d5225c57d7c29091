// Package inspect prints Tarn's stored files for people. It only reads, takes no
// lock, and knows a file by its first bytes, wherever it lies.
package inspect

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake/paimon"
	"github.com/tarn-db/tarn/lake/parquetio"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

// inspection is one call of Print. Errors of out are left to its Flush.
type inspection struct {
	ctx  context.Context
	out  *bufio.Writer
	path string
	fs   vfs.FS
	file vfs.File
	size int64
}

// Print prints the file, the s3:// object or the database folder, at path. Of a damaged one it prints what is sound, and then fails.
func Print(ctx context.Context, w io.Writer, path string) error {
	path, err := store.ParseFileURL(path)
	if err != nil {
		return err
	}
	in := &inspection{ctx: ctx, out: bufio.NewWriter(w), path: path, fs: vfs.Default}
	return cmp.Or(in.print(), in.out.Flush())
}

func (in *inspection) print() (err error) {
	if store.IsURL(in.path) {
		return in.object()
	}
	info, err := os.Stat(in.path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return in.missing()
	case err != nil:
		return err
	case info.IsDir():
		return in.database()
	case !info.Mode().IsRegular():
		return errs.Invalidf("%s is not a file", in.path)
	}
	if in.file, err = in.fs.Open(in.path); err != nil {
		return err
	}
	defer func() { _ = in.file.Close() }()
	in.size = info.Size()
	return in.contents()
}

func (in *inspection) missing() error {
	return errs.Newf(errs.ErrNotFound, "there is no file %s. To trace a key of a table, add --key", in.path)
}

func (in *inspection) contents() error {
	start := make([]byte, min(in.size, 64))
	if _, err := io.ReadFull(in.reader(), start); err != nil {
		return err
	}
	switch {
	case bytes.HasPrefix(start, []byte("tarn ")):
		return in.checksummed(start)
	case bytes.HasPrefix(start, []byte(changelog.Magic)):
		return in.segment()
	case bytes.HasPrefix(start, []byte(runs.Magic)):
		return kv.PrintRun(in, in.fs, in.path)
	case bytes.HasPrefix(start, []byte("PFA1")):
		return in.puffin()
	case bytes.HasPrefix(start, []byte("PAR1")):
		return in.parquet()
	case paimon.IsIndexFile(start):
		return in.paimonIndex()
	}
	return errs.Invalidf("%s does not start as a file of Tarn's own does, nor as Parquet or a file of deletion vectors. It is of another kind, or damaged", in.path)
}

func (in *inspection) reader() *io.SectionReader { return io.NewSectionReader(in.file, 0, in.size) }

func (in *inspection) printf(format string, args ...any) { _, _ = fmt.Fprintf(in.out, format, args...) }

// damaged names the file in an error of one of its parts.
func (in *inspection) damaged(cause error) error {
	if cause == nil || errors.Is(cause, errs.ErrRetry) {
		return cause
	}
	return errs.Corruptf("%s is damaged: %w", in.path, cause)
}

func (in *inspection) parquet() error {
	file, err := parquetio.Open(in.file, in.size)
	if err != nil {
		return in.named(err)
	}
	file.PrintFooter(in.out)
	return in.positionDeletes(file)
}

func (in *inspection) database() error {
	dir, err := filepath.Abs(in.path)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, runs.ListName)); err == nil {
		return kv.Print(in, vfs.Default, in.path)
	} else if filepath.Base(dir) == "rowpos" {
		err = localdb.Inspect(vfs.Default, in.path, func(key, value []byte) error {
			if err := rowpos.PrintIndexEntry(in.out, key, value); err != nil {
				return errs.Corruptf("the key %x: %w", key, err)
			}
			return in.ctx.Err()
		})
		if !errors.Is(err, errs.ErrNotFound) {
			return cmp.Or(in.ctx.Err(), in.named(err))
		}
	}
	return errs.Invalidf("%s is a folder, and neither the kv nor the rowpos database of a bucket's state. Name a file in it", in.path)
}

// Write prints, until the inspection is cancelled.
func (in *inspection) Write(p []byte) (int, error) {
	if err := in.ctx.Err(); err != nil {
		return 0, err
	}
	return in.out.Write(p)
}

func (in *inspection) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", in.path, err)
}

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
