package input

import (
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/tarn-db/tarn/internal/storage/disk"
)

func (in *Input) createTemp() (*disk.Unnamed, error) {
	return disk.CreateUnnamed(in.opt.TempDir, "tarn-input-")
}

// A tempReader reads a temporary file at a position of its own, and leaves it open.
type tempReader struct{ *io.SectionReader }

func (tempReader) Close() error { return nil }

// A rowGuard ends the copy of a text whose row is surely past the limit, since that text may never end.
type rowGuard struct {
	out io.Writer
	// head is the start of the text, and run the bytes since anything that could end a row.
	head       []byte
	run, lines int
}

func (g *rowGuard) Write(p []byte) (int, error) {
	g.head = append(g.head, p[:min(len(p), headBytes-len(g.head))]...)
	g.lines += bytes.Count(p, []byte("\n"))
	if g.run += len(p); bytes.IndexByte(p, '\n') >= 0 || bytes.IndexByte(p, '\r') >= 0 || bytes.IndexByte(p, '}') >= 0 {
		g.run = 0
	}
	if g.run > utf8.UTFMax*maxRowBytes { // UTF-32 takes that many bytes for each one of UTF-8.
		f := &file{data: g.head, size: int64(len(g.head)), encoding: encoding.Nop}
		if g.run = 0; f.detect(false) == nil && f.compression == plain && f.format <= formatJSON {
			return 0, f.rowError(int64(g.lines+1), "", errRowTooLong)
		}
	}
	return g.out.Write(p)
}
