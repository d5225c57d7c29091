package input

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

const (
	// The downloads that run at once each hold at most a buffer.
	downloads     = 4
	downloadBytes = 16 << 20
)

// s3Tree finds the objects that a URL names. Its paths are keys.
type s3Tree struct {
	bucket store.Store
	// files have their keys as paths.
	files []*file
}

func (t *s3Tree) join(dir, name string) string { return path.Join(dir, name) }
func (t *s3Tree) name(key string) string       { return t.bucket.Location(key) }

func (t *s3Tree) list(ctx context.Context, dir string) ([]store.Entry, error) {
	return t.bucket.List(ctx, dir)
}

func (t *s3Tree) add(_ context.Context, key string, size int64) error {
	t.files = append(t.files, &file{name: t.name(key), path: key, size: size, partitions: partitionsOf(path.Dir(key))})
	return nil
}

// addURL copies objects into one temporary file. An input is read several times, and
// so is fetched once, cannot change meanwhile, and cannot fail in the middle of a load.
func (in *Input) addURL(ctx context.Context, url string) error {
	bucket, key, err := store.OpenBucketOf(ctx, url)
	if err != nil {
		return err
	}
	t := &s3Tree{bucket: bucket}
	if err := t.find(ctx, key); err != nil {
		return err
	} else if len(t.files) == 0 {
		return errs.Invalidf("no data file matches %s", url)
	}
	temp, err := in.createTemp()
	if err != nil {
		return err
	}
	if err := t.download(ctx, temp); err != nil {
		return err
	}
	for _, f := range t.files {
		if err := in.addFile(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

// find tries an object first, which needs no right to list.
func (t *s3Tree) find(ctx context.Context, key string) error {
	if key != "" && !strings.HasSuffix(key, "/") {
		object, err := t.bucket.Open(ctx, key)
		if err == nil {
			defer func() { _ = object.Close() }()
			// Some stores give an empty object for a directory.
			if object.Size() == 0 {
				if err := addFolder(ctx, t, key); len(t.files) > 0 || err != nil && !errors.Is(err, errs.ErrDenied) {
					return err
				}
			}
			return t.add(ctx, key, object.Size())
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errs.ErrDenied) {
			return err
		}
	}
	if !isPattern(key) {
		return addFolder(ctx, t, key)
	}
	return t.match(ctx, "", strings.Split(strings.TrimSuffix(key, "/"), "/"))
}

// match lists only the directories that a pattern can lead to.
func (t *s3Tree) match(ctx context.Context, dir string, pattern []string) error {
	for len(pattern) > 1 && !isPattern(pattern[0]) {
		dir, pattern = path.Join(dir, pattern[0]), pattern[1:]
	}
	entries, err := t.list(ctx, dir)
	slices.SortFunc(entries, byNaturalName)
	for _, e := range entries {
		matches, _ := path.Match(pattern[0], e.Name) // A malformed pattern matches nothing.
		switch key, last := path.Join(dir, e.Name), len(pattern) == 1; {
		case err != nil, !matches, isClutter(e.Name) && !isClutter(pattern[0]):
		case e.IsDir && last:
			err = addFolder(ctx, t, key)
		case e.IsDir:
			err = t.match(ctx, key, pattern[1:])
		case last:
			err = t.add(ctx, key, e.Bytes)
		}
	}
	return err
}

func (t *s3Tree) download(ctx context.Context, temp *disk.Unnamed) error {
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(downloads)
	var end int64
	for _, f := range t.files {
		at := end
		end += f.size
		f.content = io.NewSectionReader(temp, at, f.size)
		all.Go(func() error {
			object, err := t.bucket.Open(ctx, f.path)
			if errors.Is(err, fs.ErrNotExist) || err == nil && object.Size() != f.size {
				return errs.Newf(errs.ErrRetry, "%s was replaced or removed while it was being read", f.name)
			} else if err != nil {
				return err
			}
			buffer := make([]byte, min(f.size+1, downloadBytes))
			_, err = io.CopyBuffer(io.NewOffsetWriter(temp, at), io.NewSectionReader(object, 0, f.size), buffer)
			return errors.Join(err, object.Close())
		})
	}
	return all.Wait()
}

// openURL streams one object.
func openURL(ctx context.Context, url string) (io.ReadCloser, error) {
	object, err := store.OpenObjectURL(ctx, url)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Invalidf("there is no file %s", url)
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(object, 0, object.Size()), object}, nil
}
