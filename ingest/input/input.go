// Package input reads the files that people have (CSV, JSON, Parquet, Arrow IPC
// and .xlsx) as Arrow batches in a table's exact types, in bounded memory.
//
// Formats of text yield rows of cells, which a profile turns into a type and a
// column turns into values. Binary formats yield batches, which package conform
// casts. docs/input.md lists the accepted forms.
package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

const (
	// maxRowBytes bounds one row of text, and so each value in it.
	maxRowBytes   = 16 << 20
	maxBatchRows  = 64 << 10
	maxBatchBytes = 16 << 20
)

var errRowTooLong = fmt.Errorf("the row is longer than the limit of %d MB. Check it for an unclosed quote, or shorten its values", maxRowBytes>>20)

// Options settle what a file leaves open. The zero value detects everything.
type Options struct {
	// Stdin is read for the path "-". Nil means os.Stdin.
	Stdin io.Reader
	// TempDir holds copies of pipes until Close. Empty means the system's.
	TempDir string
	// Nulls are texts that mean null in every column, strings too.
	Nulls     []string
	Delimiter rune
	// Quote is the character around CSV fields, or "none". Empty means the double quote.
	Quote string
	// Escape, in CSV, makes the quote, delimiter, line end or escape after it an ordinary character.
	Escape rune
	// Encoding names that of texts with no byte-order mark. Empty means UTF-8.
	Encoding string
	// NoHeader says that the first row of CSV or of a sheet is data.
	NoHeader bool
	// IgnoreColumns names columns of the files that are not read.
	IgnoreColumns []string
	// DateOrder is "dmy" or "mdy".
	DateOrder string
	// DecimalMark is '.' or ','.
	DecimalMark rune
	// Progress is called as each Infer or Read goes through the files.
	Progress func(doneBytes, totalBytes int64)
	// SkipBadRows reads on after a row that is malformed or has a bad value.
	SkipBadRows bool
	// Debezium, if set, says that the files hold its events.
	Debezium *Debezium
}

func (o Options) check() error {
	switch {
	case o.DateOrder != "" && o.DateOrder != dayFirst && o.DateOrder != monthFirst:
		return errs.Invalidf("--date-order is dmy or mdy, not %q", o.DateOrder)
	case o.DecimalMark != 0 && o.DecimalMark != '.' && o.DecimalMark != ',':
		return errs.Invalidf(`--decimal-mark is "." or ",", not %q`, string(o.DecimalMark))
	case o.Delimiter < 0 || o.Delimiter >= utf8.RuneSelf || o.Delimiter == '"' || o.Delimiter == '\n' || o.Delimiter == '\r':
		return errs.Invalidf("--delimiter is one ASCII character other than a quote or a line end, not %q", string(o.Delimiter))
	case o.Quote != "" && o.Quote != noQuote && (len(o.Quote) > 1 || !isPunctuation(rune(o.Quote[0]), o.Delimiter)):
		return errs.Invalidf("--quote is none, or one ASCII sign other than a delimiter, not %q", o.Quote)
	case o.Escape != 0 && !isPunctuation(o.Escape, o.Delimiter):
		return errs.Invalidf("--escape is one ASCII sign other than a delimiter, not %q", string(o.Escape))
	}
	if _, err := encodingNamed(o.Encoding); err != nil || o.Debezium == nil {
		return err
	}
	return o.Debezium.check()
}

func isPunctuation(r, delimiter rune) bool {
	return r != delimiter && strings.ContainsRune("!\"#$%&'()*+-./:<=>?@[\\]^_`{}~", r)
}

const noQuote = "none"

func (o Options) dialect() dialect {
	d := dialect{quote: cmp.Or(o.Quote, `"`)[0], escape: byte(o.Escape)}
	if o.Quote == noQuote {
		d.quote = 0
	} else if d.escape == d.quote {
		d.escape = 0 // A doubled quote is always read as one.
	}
	return d
}

func (o Options) encoding() encoding.Encoding {
	named, _ := encodingNamed(o.Encoding) // check has found it.
	return named
}

// Input is a list of files that can be read any number of times, by one
// goroutine at a time.
type Input struct {
	opt        Options
	files      []*file
	totalBytes int64
	// copies hold what was piped or had to be decompressed.
	copies []*disk.Unnamed
	// findings is set once every file has been examined.
	findings []finding
	// notes explain the types of the last inference.
	notes []string
	// chunked says that the input is a part of an endless one. before and after link it to its neighbours.
	chunked       bool
	before, after streamState
	// spellings is shared by the chunks of a stream, and has what they have settled, by field id.
	spellings map[int]spelling
}

// Open finds the files that paths name, as files, folders, globs, s3:// URLs or "-", and
// detects their formats. It copies pipes and objects to temporary files.
func Open(ctx context.Context, paths []string, opt Options) (*Input, error) {
	if err := opt.check(); err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, errs.Invalidf("no input file is named. Use - for standard input")
	}
	in := &Input{opt: opt}
	for _, path := range paths {
		if err := in.addPath(ctx, path); err != nil {
			return nil, errors.Join(err, in.Close())
		}
	}
	return in, nil
}

// Close removes the temporary files. Release every reader first.
func (in *Input) Close() (err error) {
	for _, temp := range in.copies {
		err = errors.Join(err, temp.Close())
	}
	in.copies = nil
	return err
}

func (in *Input) report(f *file, doneBytes int64) {
	if in.opt.Progress != nil {
		in.opt.Progress(f.bytesBefore+min(doneBytes, f.size), in.totalBytes)
	}
}

// RowError is a fault in one row of a file. Its class is errs.ErrInvalid.
type RowError struct {
	File string
	// Unit is "line" in a text file, and "row" in any other.
	Unit string
	// Number counts from 1.
	Number int64
	// Column is empty if the fault is not in one value.
	Column string
	Err    error
	// Text is the row as a JSON object, or as it was written if it is malformed.
	// It is empty if the reader cannot go on.
	Text string
}

func (e *RowError) Error() string {
	if e.Column == "" {
		return fmt.Sprintf("%s %s %d: %v", e.File, e.Unit, e.Number, e.Err)
	}
	return fmt.Sprintf("%s %s %d, column %q: %v", e.File, e.Unit, e.Number, e.Column, e.Err)
}

// IsBadValue reports whether the fault is in one value, so that Options.SkipBadRows would read on.
func (e *RowError) IsBadValue() bool { return e.Column != "" && !errors.As(e.Err, new(unsettled)) }

// Unwrap returns the class and the cause.
func (e *RowError) Unwrap() []error { return []error{errs.ErrInvalid, e.Err} }

func (f *file) rowError(number int64, column string, err error) error {
	var placed *RowError
	if errors.As(err, &placed) || isFailure(err) {
		return err
	}
	return &RowError{File: f.name, Unit: f.unit(), Number: number, Column: column, Err: err}
}

func (f *file) unit() string {
	if f.format == formatCSV || f.format == formatJSON {
		return "line"
	}
	return "row"
}

// blame names the file in an error, and classes it as the file's fault unless
// it is the machine's.
func (f *file) blame(err error) error {
	var placed *RowError
	switch {
	case err == nil, errors.As(err, &placed), errors.As(err, new(stopped)):
		return err
	case isFailure(err):
		return fmt.Errorf("%s: %w", f.name, err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errs.Invalidf("%s: the file is cut short: %w", f.name, err)
	default:
		return errs.Invalidf("%s: %w", f.name, err)
	}
}

func isFailure(err error) bool {
	// A damaged file can make a decoder seek to an invalid place.
	code, fromSystem := errors.AsType[syscall.Errno](err)
	return fromSystem && code != syscall.EINVAL || errors.Is(err, errs.ErrRetry) || errors.Is(err, errs.ErrDenied) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
