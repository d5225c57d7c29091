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
)

// maxChunkBytes ends a chunk early when the rows come faster than they are written.
const maxChunkBytes = 8 << 20

// Chunks cuts an endless text of CSV or JSON Lines into inputs, each of whole rows.
type Chunks struct {
	name   string
	opt    Options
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
	last            *Input
}

// OpenChunks starts to read a file, a pipe or "-".
func OpenChunks(path string, opt Options) (*Chunks, error) {
	if err := opt.check(); err != nil {
		return nil, err
	}
	c := &Chunks{name: stdinName, opt: opt, reads: make(chan []byte, 64), fieldStart: true, decided: opt.Debezium != nil, isJSON: opt.Debezium != nil}
	source := cmp.Or[io.Reader](opt.Stdin, os.Stdin)
	ctx, stop := context.WithCancel(context.Background())
	if path != "-" {
		opened, err := openStream(ctx, path)
		if err != nil {
			stop()
			return nil, err
		}
		c.name, c.closer, source = path, opened, opened
	}
	c.stop = stop
	go c.read(ctx, source)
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
func (c *Chunks) read(ctx context.Context, source io.Reader) {
	defer close(c.reads)
	source, c.converted = decode(source, c.opt.encoding())
	for buffer := make([]byte, chunkBytes); c.failure == nil; {
		var n int
		n, c.failure = source.Read(buffer)
		select {
		case c.reads <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}

// Close stops reading.
func (c *Chunks) Close() error {
	if c.stop(); c.closer == nil {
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

// cut returns where the next chunk ends. It keeps a first half back, once.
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
	return &RowError{File: c.name, Unit: "line", Number: c.lines + int64(bytes.Count(c.pending[:c.whole], []byte("\n"))) + 1, Err: err}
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
			c.lines += int64(bytes.Count(c.pending[:c.scanned], []byte("\n")))
			c.header, c.pending = bytes.Clone(c.pending[c.whole:c.scanned]), c.pending[c.scanned:]
			c.whole, c.scanned = 0, 0
			continue
		case len(row) > 0 && !isTombstone(row):
			c.lastRow = c.whole
		}
		c.whole = c.scanned
	}
	if len(c.pending)-c.whole > maxRowBytes {
		return c.fault(errRowTooLong)
	}
	return nil
}

func isTombstone(line []byte) bool {
	return string(line) == "null" || bytes.HasSuffix(line, []byte(`"payload":null}`))
}

// findEnd moves scanned past the next line end that is not inside a quoted field.
func (c *Chunks) findEnd() bool {
	if c.isJSON {
		n := bytes.IndexByte(c.pending[c.scanned:], '\n')
		if c.scanned += n + 1; n < 0 {
			c.scanned = len(c.pending)
		}
		return n >= 0
	}
	for d := c.opt.dialect(); c.scanned < len(c.pending); {
		b := c.pending[c.scanned]
		switch c.scanned++; {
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
	f, start := c.last.files[0], 0
	for _, end := range lineEnd.FindAllIndex(f.data, int(c.last.after.unpaired-1-f.linesBefore)) {
		start = end[1]
	}
	return f.data[start:]
}

// take makes an input of the first bytes that are pending.
func (c *Chunks) take(end int) (*Input, error) {
	lead := slices.Concat(c.header, c.unpaired())
	f := &file{name: c.name, converted: c.converted, data: append(lead, c.pending[:end]...), linesBefore: c.lines - int64(bytes.Count(lead, []byte("\n")))}
	if f.size = int64(len(f.data)); c.isJSON {
		f.format = formatJSON
	}
	in := &Input{opt: c.opt, files: []*file{f}, totalBytes: f.size, chunked: true, spellings: map[int]spelling{}}
	if c.last != nil {
		in.before, in.spellings = c.last.after, c.last.spellings
	}
	in.before.unpaired = 0
	in.after, c.last = in.before, in
	if c.lines += int64(bytes.Count(c.pending[:end], []byte("\n"))); c.pending[end-1] != '\n' {
		c.lines++
	}
	c.pending = c.pending[:copy(c.pending, c.pending[end:])]
	c.whole, c.lastRow, c.scanned = max(c.whole-end, 0), 0, max(c.scanned-end, 0)
	return in, nil
}
