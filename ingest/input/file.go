package input

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/rpc/safeipc"
	"github.com/tarn-db/tarn/source/cell"
)

type format uint8

const (
	formatCSV format = iota
	formatJSON
	formatXLSX
	formatParquet
	formatArrowFile
	formatArrowStream
)

func (f format) needsSeeking() bool {
	return f == formatXLSX || f == formatParquet || f == formatArrowFile
}

// hasSchema reports whether the format yields batches, not rows of cells.
func (f format) hasSchema() bool { return f >= formatParquet }

func (f format) hasHeader() bool { return f == formatCSV || f == formatXLSX }

type compression uint8

const (
	plain compression = iota
	gzipped
	zstandard
)

// A file is one file of an Input.
type file struct {
	// name is for messages, and the bytes are in content, or else at path.
	name, path        string
	content           io.ReaderAt
	size, bytesBefore int64
	format            format
	compression       compression
	partitions        []partition
	// encoding is nil for a chunk. converted says that the text was not UTF-8.
	encoding  encoding.Encoding
	converted bool
	// fromPandas is set once a file with a schema has been opened.
	fromPandas bool
	// columns is what inference has learned of the file's columns.
	columns []column
	// survey is the one that has read furthest into the file so far.
	survey *survey
	// linesBefore counts the lines of a stream that come before this chunk of it.
	linesBefore int64
}

// A stream is a file's bytes, decompressed.
type stream struct {
	io.Reader
	raw     rawFile
	release func()
}

type rawFile interface {
	io.ReadSeekCloser
	io.ReaderAt
}

// A sectionFile reads shared content at a position of its own, and leaves that content open.
type sectionFile struct{ *io.SectionReader }

func (sectionFile) Close() error { return nil }

func (f *file) open() (_ *stream, err error) {
	var raw rawFile
	if f.content != nil {
		raw = sectionFile{io.NewSectionReader(f.content, 0, f.size)}
	} else if raw, err = os.Open(f.path); err != nil {
		return nil, err
	}
	s := &stream{Reader: raw, raw: raw, release: func() {}}
	switch f.compression {
	case gzipped:
		s.Reader, err = gzip.NewReader(bufio.NewReaderSize(raw, chunkBytes))
	case zstandard:
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(256<<20)); err == nil {
			s.Reader, s.release = decoder, decoder.Close
		}
	}
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return s, nil
}

func (s *stream) Close() error {
	s.release()
	return s.raw.Close()
}

// DoneBytes returns how much of the file as stored has been read.
func (s *stream) DoneBytes() int64 {
	at, _ := s.raw.Seek(0, io.SeekCurrent) // It only feeds a progress bar.
	return at
}

// headBytes is how much of a file tells its format.
const headBytes = 4096

func (f *file) head() ([]byte, error) {
	s, err := f.open()
	if err != nil {
		return nil, err
	}
	head, err := io.ReadAll(io.LimitReader(s, headBytes))
	return head, errors.Join(err, s.Close())
}

var unreadable = []struct{ magic, what string }{
	{"\xd0\xcf\x11\xe0", "an .xls or password-protected workbook. Save it as .xlsx or CSV"},
	{"\xfd7zXZ\x00", "compressed with xz. Decompress it, or use gzip or zstd"},
	{"BZh91AY", "compressed with bzip2. Decompress it, or use gzip or zstd"},
	{"\x1f\x8b", "compressed twice. Decompress it once"},
	{"Obj\x01", "an Avro file. Convert it to Parquet"},
	{"SQLite format 3\x00", "a SQLite database. Export a table as CSV"},
}

var (
	jsonStart     = regexp.MustCompile(`^\s*(\{\s*["}]|\[\s*[{\]])`)
	jsonName      = regexp.MustCompile(`(?i)\.(json|jsonl|ndjson)(\.gz|\.zstd?)?$`)
	jsonLinesName = regexp.MustCompile(`(?i)\.(jsonl|ndjson)(\.gz|\.zstd?)?$`)
	parquetStart  = regexp.MustCompile(`^PAR1[\x00-\x08\x15\x19]`)
	binaryStart   = regexp.MustCompile(`^[^\r\n]*[\x00\x02-\x08]`)
)

// detect goes by the content. The name only decides what a text that is neither
// clearly JSON nor clearly CSV is reported as.
func (f *file) detect(events bool) error {
	head, err := f.head()
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	if starts("\x1f\x8b") {
		f.compression = gzipped
	} else if starts("\x28\xb5\x2f\xfd") || starts("\x50\x2a\x4d\x18") {
		f.compression = zstandard
	}
	if f.compression != plain {
		head, err = f.head()
	}
	if err != nil {
		return err
	}
	for _, known := range unreadable {
		if starts(known.magic) {
			return fmt.Errorf("it is %s", known.what)
		}
	}
	switch {
	case events:
		f.format = formatJSON
	case parquetStart.Match(head):
		f.format = formatParquet
	case starts(safeipc.FileMark + "\x00\x00"):
		f.format = formatArrowFile
	case starts(safeipc.MessageMark):
		f.format = formatArrowStream
	case starts("PK\x03\x04"):
		f.format = formatXLSX
	default:
		return f.detectText(head)
	}
	return nil
}

func (f *file) detectText(head []byte) error {
	decoded, _ := io.ReadAll(f.text(bytes.NewReader(head))) // Memory cannot fail.
	switch start := string(decoded); {
	case binaryStart.MatchString(start):
		return errors.New("it is not CSV, JSON, Parquet, Arrow or .xlsx. If it is text, name its encoding, as in --encoding utf-16le")
	case strings.TrimSpace(start) == "" && len(head) < headBytes && !jsonLinesName.MatchString(f.name):
		return errors.New("it is empty, without even a header. Check what wrote it, or leave it out")
	case jsonStart.MatchString(start), strings.HasPrefix(start, "{") && !strings.Contains(start, "}"),
		jsonName.MatchString(f.name) && !looksLikeHeader.MatchString(start):
		f.format = formatJSON
	}
	return nil
}

var looksLikeHeader = regexp.MustCompile(`^"?\w[^\r\n{]*[,;\t|]`)

// rows reads a file of CSV, JSON or .xlsx.
type rows interface {
	// next returns a cell for each name, valid until the next call, or io.EOF.
	next() ([]cell.Cell, error)
	// names grows as JSON rows bring new members. An empty name is a column with
	// no header.
	names() []string
	// number is the line or row at which the last row began.
	number() int64
	layout() layout
	DoneBytes() int64
	Close() error
}

// openRows opens a file at its first row. Known columns, if any, help to find
// the header.
func (in *Input) openRows(ctx context.Context, f *file, known *conform.Matcher) (rows, error) {
	s, err := f.open()
	if err != nil {
		return nil, err
	}
	var opened rows
	switch f.format {
	case formatXLSX:
		opened, err = openSheet(ctx, f, s, in.opt.NoHeader, known)
	case formatJSON:
		opened = newJSONRows(f, s)
	default:
		opened, err = openCSV(f, s, in.opt, known)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return opened, nil
}
