package store

import (
	"context"
	"io"

	"github.com/tarn-db/tarn/internal/storage/disk"
)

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

func (f *Folder) link(ctx context.Context, from, to string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f.pruning.RLock()
	defer f.pruning.RUnlock()
	dir := f.fs.PathDir(f.Location(to))
	if err := disk.MakeDir(f.fs, dir); err != nil {
		return err
	} else if err := f.fs.Link(f.Location(from), f.Location(to)); err != nil {
		return err
	}
	return disk.SyncDir(f.fs, dir)
}

func (c *Counted) link(ctx context.Context, from, to string) error {
	return Clone(ctx, c.Store, from, to)
}

func (c callCounter) link(ctx context.Context, from, to string) error {
	c.put.Add(1)
	return Clone(ctx, c.Store, from, to)
}
