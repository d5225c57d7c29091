package input

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/source"
)

// createTemp returns a file that lasts until Close.
func (in *Input) createTemp() (*disk.Unnamed, error) {
	temp, err := disk.CreateUnnamed("", "tarn-input-")
	if err == nil {
		in.copies = append(in.copies, temp)
	}
	return temp, err
}

// spool copies a stream to a temporary file, which it returns under this name. Nothing can
// interrupt a read of a pipe, so when ctx ends the copy is left to fail at its next write.
func (in *Input) spool(ctx context.Context, name string, open func() (io.ReadCloser, error)) (*file, error) {
	temp, err := in.createTemp()
	if err != nil {
		return nil, err
	}
	f, done := &file{name: name, content: temp}, make(chan error, 1)
	go func() {
		stream, err := open()
		if err == nil {
			// The wrappers keep the copy out of the kernel, where Close would wait for it.
			f.size, err = io.Copy(&rowGuard{name: name, out: temp}, struct{ io.Reader }{stream})
			err = cmp.Or(err, stream.Close())
		}
		done <- err
	}()
	select {
	case err = <-done:
		return f, cmp.Or(err, ctx.Err())
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (in *Input) addPipe(ctx context.Context, name string, open func() (io.ReadCloser, error)) error {
	f, err := in.spool(ctx, name, open)
	if err != nil {
		return err
	}
	return in.addFile(ctx, f)
}

// A rowGuard ends the copy of a text whose row is surely past the limit, since that text may never end.
type rowGuard struct {
	name string
	out  io.Writer
	// head is the start of the text, and run the bytes since anything that could end a row.
	head       []byte
	run, lines int
}

func (g *rowGuard) Write(p []byte) (int, error) {
	g.head = append(g.head, p[:min(len(p), headBytes-len(g.head))]...)
	g.lines += bytes.Count(p, []byte("\n"))
	g.run += len(p)
	if bytes.IndexByte(p, '\n') >= 0 || bytes.IndexByte(p, '\r') >= 0 || bytes.IndexByte(p, '}') >= 0 {
		g.run = 0
	}
	if g.run > utf8.UTFMax*source.MaxRowBytes { // UTF-32 takes that many bytes for each one of UTF-8.
		f := &file{name: g.name, content: bytes.NewReader(g.head), size: int64(len(g.head)), encoding: encoding.Nop}
		g.run = 0
		if f.detect(false) == nil && f.compression == plain && f.format <= formatJSON {
			return 0, f.at(int64(g.lines+1)).Fault("", source.ErrRowTooLong)
		}
	}
	return g.out.Write(p)
}
