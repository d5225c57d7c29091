package input

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

// maxChunkBytes ends a chunk early when the rows come faster than they are written.
const maxChunkBytes = 8 << 20

// Chunks cuts an endless text of CSV or JSON Lines into inputs, each of whole rows.
type Chunks struct {
	name   string
	opt    *settings
	closer io.Closer
	stop   context.CancelFunc
	// reads carries the text as it comes. failure is set before it is closed.
	reads   chan []byte
	failure error
	// converted is set before the first read.
	converted bool

	// pending has been read and not handed out. Its first whole bytes are complete rows,
	// of which the last starts at lastRow, and it has been searched up to scanned.
	pending                 []byte
	whole, lastRow, scanned int
	quoted, fieldStart      bool
	escaped                 bool
	// held is the size of a row that was kept back from the last chunk.
	held int
	// isJSON is decided by the first row, which for CSV is header.
	decided, isJSON bool
	header          []byte
	lines           int64
	// last is the latest chunk, and lastText its bytes.
	last     *Input
	lastText []byte
}

// OpenChunks starts to read a file, a pipe or "-".
func OpenChunks(path string, options Options) (*Chunks, error) {
	opt, err := options.settle()
	if err != nil {
		return nil, err
	}
	c := &Chunks{name: stdinName, opt: opt, reads: make(chan []byte, 64), fieldStart: true, decided: opt.debezium != nil, isJSON: opt.debezium != nil}
	r := cmp.Or[io.Reader](opt.Stdin, os.Stdin)
	ctx, stop := context.WithCancel(context.Background())
	if path != "-" {
		opened, err := openStream(ctx, path)
		if err != nil {
			stop()
			return nil, err
		}
		c.name, c.closer, r = path, opened, opened
	}
	c.stop = stop
	go c.read(ctx, r)
	return c, nil
}

func openStream(ctx context.Context, path string) (io.ReadCloser, error) {
	if store.IsURL(path) {
		return openURL(ctx, path)
	}
	opened, err := os.Open(path)
	if err != nil {
		return nil, errs.Invalidf("%w", err)
	}
	return opened, nil
}

// read cannot be interrupted while it waits for standard input, so after Close it is left to end at its next bytes.
func (c *Chunks) read(ctx context.Context, r io.Reader) {
	defer close(c.reads)
	r, c.converted = decode(r, c.opt.encoding)
	for buffer := make([]byte, chunkBytes); c.failure == nil; {
		var n int
		n, c.failure = r.Read(buffer)
		select {
		case c.reads <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}

// Close stops reading.
func (c *Chunks) Close() error {
	c.stop()
	if c.closer == nil {
		return nil
	}
	return c.closer.Close()
}

// Lines returns how many lines the chunks so far have had.
func (c *Chunks) Lines() int64 { return c.lines }

// Next waits for a row, and returns it with those that come within wait, or
// io.EOF. The last chunk must have been read to its end. After ctx's error it may be called again.
func (c *Chunks) Next(ctx context.Context, wait time.Duration) (*Input, error) {
	var due <-chan time.Time
	for c.whole < maxChunkBytes {
		if c.whole > 0 && due == nil {
			due = time.After(wait)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-due:
			if end := c.cut(); end > 0 {
				return c.take(end)
			}
			due = nil
		case more, open := <-c.reads:
			if !open {
				return c.finish()
			}
			c.pending = append(c.pending, more...)
			if err := c.scan(); err != nil {
				return nil, err
			}
		}
	}
	return c.take(cmp.Or(c.cut(), c.whole))
}

// firstHalf matches a row that may need the next: a delete that starts a change of key, or a -U.
var firstHalf = regexp.MustCompile(`"op"\s*:\s*"d"|-U`)

// cut returns where the next chunk ends. It keeps a last row back if that is a first half, but not for a second chunk.
func (c *Chunks) cut() int {
	if (c.lastRow > 0 || c.held == 0) && firstHalf.Match(c.pending[c.lastRow:c.whole]) {
		c.held = c.whole - c.lastRow
		return c.lastRow
	}
	c.held = 0
	return c.whole
}

func (c *Chunks) finish() (*Input, error) {
	switch rest := bytes.TrimSpace(c.pending[c.whole:]); {
	case c.whole > 0:
		return c.take(c.whole)
	case c.failure != io.EOF:
		return nil, c.failure
	case len(rest) == 0:
		return nil, io.EOF
	case !c.isJSON:
		// Its writer may have died inside a number.
		return nil, c.fault(errors.New("the stream ends in the middle of a row. Send that row again, with its line end"))
	}
	return c.take(len(c.pending))
}

func (c *Chunks) fault(err error) error {
	return (&file{name: c.name}).at(c.lines+countLines(c.pending[:c.whole])+1).Fault("", err)
}

// scan finds the ends of rows in what has come.
func (c *Chunks) scan() error {
	if !c.decided {
		start := bytes.TrimSpace(c.pending)
		if len(start) == 0 {
			return nil
		}
		c.decided, c.isJSON = true, start[0] == '{'
	}
	if head := c.pending[:min(len(c.pending), headBytes)]; c.lines == 0 && (binaryStart.Match(head) || jsonStart.Match(head) && !c.isJSON) {
		return errs.Invalidf("%s: a stream is CSV or JSON Lines, and not compressed. Convert it, or name its --encoding", c.name)
	}
	for c.findEnd() {
		row := bytes.TrimSpace(c.pending[c.whole:c.scanned])
		switch {
		case !c.isJSON && !c.opt.NoHeader && c.header == nil && len(row) > 0:
			c.lines += countLines(c.pending[:c.scanned])
			c.header, c.pending = bytes.Clone(c.pending[c.whole:c.scanned]), c.pending[c.scanned:]
			c.whole, c.scanned = 0, 0
			continue
		case len(row) > 0 && !isTombstone(row):
			c.lastRow = c.whole
		}
		c.whole = c.scanned
	}
	if len(c.pending)-c.whole > source.MaxRowBytes {
		return c.fault(source.ErrRowTooLong)
	}
	return nil
}

func countLines(text []byte) int64 { return int64(bytes.Count(text, []byte("\n"))) }

func isTombstone(line []byte) bool {
	return string(line) == "null" || bytes.HasSuffix(line, []byte(`"payload":null}`))
}

// findEnd moves scanned past the next line end that is not inside a quoted field.
func (c *Chunks) findEnd() bool {
	if c.isJSON {
		n := bytes.IndexByte(c.pending[c.scanned:], '\n')
		c.scanned += n + 1
		if n < 0 {
			c.scanned = len(c.pending)
		}
		return n >= 0
	}
	for d := c.opt.dialect; c.scanned < len(c.pending); {
		b := c.pending[c.scanned]
		c.scanned++
		switch {
		case c.escaped || b == d.escape && b != 0:
			c.escaped, c.fieldStart = !c.escaped, false
		case b == d.quote && b != 0 && (c.quoted || c.fieldStart):
			c.quoted, c.fieldStart = !c.quoted, true // A doubled quote opens the field again.
		case b == '\n' && !c.quoted:
			c.fieldStart = true
			return true
		case b != ' ':
			c.fieldStart = b == ',' || b == ';' || b == '\t' || b == '|' || rune(b) == c.opt.Delimiter
		}
	}
	return false
}

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// unpaired returns the text of a -U that ended the last chunk. It has done nothing yet, since the next row decides what it means.
func (c *Chunks) unpaired() []byte {
	if c.last == nil || c.last.after.unpaired == 0 {
		return nil
	}
	start := 0
	for _, end := range lineEnd.FindAllIndex(c.lastText, int(c.last.after.unpaired-1-c.last.files[0].linesBefore)) {
		start = end[1]
	}
	return c.lastText[start:]
}

// take makes an input of the first bytes that are pending.
func (c *Chunks) take(end int) (*Input, error) {
	lead := slices.Concat(c.header, c.unpaired())
	c.lastText = append(lead, c.pending[:end]...)
	f := &file{name: c.name, content: bytes.NewReader(c.lastText), size: int64(len(c.lastText)), converted: c.converted, linesBefore: c.lines - countLines(lead)}
	if c.isJSON {
		f.format = formatJSON
	}
	in := &Input{opt: c.opt, files: []*file{f}, totalBytes: f.size, chunked: true, spellings: map[int]cell.Spelling{}}
	if c.last != nil {
		in.before, in.spellings = c.last.after, c.last.spellings
	}
	in.before.unpaired = 0
	in.after = in.before
	c.last = in
	c.lines += countLines(c.pending[:end])
	if c.pending[end-1] != '\n' {
		c.lines++
	}
	c.pending = c.pending[:copy(c.pending, c.pending[end:])]
	c.whole, c.lastRow, c.scanned = max(c.whole-end, 0), 0, max(c.scanned-end, 0)
	return in, nil
}
