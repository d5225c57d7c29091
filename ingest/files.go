// Package ingest writes to Tarn tables what is not yet Arrow. [Files] reads CSV,
// JSON, Parquet, Arrow IPC and .xlsx, as rows or as changes; a [Stream] reads
// without end; and an [Ingester] takes a Go program's own rows.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// FileOptions settles what a file leaves open. The zero value detects everything.
type FileOptions struct {
	// Stdin is read for the path "-". Nil means os.Stdin.
	Stdin io.Reader
	// Nulls are texts that mean null in every column.
	Nulls     []string
	Delimiter rune
	// Quote is the character around CSV fields, or "none". Empty means the double quote.
	Quote string
	// Escape, in CSV, makes the quote, delimiter, line end or escape after it an ordinary character.
	Escape rune
	// Encoding, such as "windows-1252", is that of texts with no byte-order mark. Empty means UTF-8.
	Encoding string
	// NoHeader says that the first row of CSV or of a sheet is data. Its fields are the table's
	// columns in order, and for a new table they are named column_1, column_2 and so on.
	NoHeader bool
	// IgnoreColumns names columns of the files that are not read.
	IgnoreColumns []string
	// DateOrder is "dmy" or "mdy".
	DateOrder string
	// DecimalMark is '.' or ','.
	DecimalMark rune
	// Progress, if set, is called during each pass over the files.
	Progress func(doneBytes, totalBytes int64)
	// Reject, if set, is given each bad row, and the others are loaded. Its error fails the load.
	Reject func(Rejection) error
	// Changes, if set, reads the files as a change stream.
	Changes *ChangeFormat
}

func (o FileOptions) convert() (converted input.Options, err error) {
	converted = input.Options{
		Stdin: o.Stdin, Nulls: o.Nulls, Delimiter: o.Delimiter, Quote: o.Quote, Escape: o.Escape,
		Encoding: o.Encoding, NoHeader: o.NoHeader, IgnoreColumns: o.IgnoreColumns,
		DateOrder: o.DateOrder, DecimalMark: o.DecimalMark, Progress: o.Progress, SkipBadRows: o.Reject != nil,
	}
	if o.Changes != nil {
		converted.Debezium, err = o.Changes.convert()
	}
	return converted, err
}

func (o FileOptions) files(opened *input.Input) *Files {
	return &Files{input: opened, reject: o.Reject, changes: o.Changes}
}

// ErrNoRows, of class [tarn.ErrInvalid], means that the files have nothing to take a new table's columns from.
var ErrNoRows = input.ErrNoRows

// Files is one input, whose rows apply in order. It is not safe for concurrent use.
type Files struct {
	input   *input.Input
	reject  func(Rejection) error
	changes *ChangeFormat
}

// OpenFiles opens files, folders and globs, here or at s3://, and "-". It reads a pipe to its
// end, so open the files before the table if the pipe's writer may be holding that table.
func OpenFiles(ctx context.Context, paths []string, options FileOptions) (*Files, error) {
	converted, err := options.convert()
	if err != nil {
		return nil, err
	}
	opened, err := input.Open(ctx, paths, converted)
	if err != nil {
		return nil, err
	}
	return options.files(opened), nil
}

// Close removes the copies of pipes and objects.
func (f *Files) Close() error { return f.input.Close() }

// Schema returns columns that hold every value of every file exactly. The
// columns named in key get a type that a key can have, if their values allow.
func (f *Files) Schema(ctx context.Context, key ...string) (*arrow.Schema, error) {
	fields, err := f.infer(ctx, key...)
	if err != nil {
		return nil, err
	}
	f.input.NameDocumentKey(fields, key)
	return schema.ArrowSchema(fields), nil
}

// Notes explains the column types that were last inferred, for a new table or for new columns. For each
// column of mostly numbers or dates that became a string, it names the value that made it one.
func (f *Files) Notes() []string { return f.input.Notes() }

// describesChange reports whether a column of the input is about the change, and not part of the row.
func (f *Files) describesChange(name string) bool {
	return f.changes != nil && !f.changes.Debezium && (&input.Changes{OpColumn: f.changes.OpColumn}).Describes(name)
}

func (f *Files) infer(ctx context.Context, key ...string) ([]schema.Field, error) {
	fields, err := f.input.Infer(ctx, key...)
	return slices.DeleteFunc(fields, func(column schema.Field) bool { return f.describesChange(column.Name) }), err
}

// SchemaAfter returns the schema that the table would have after [Files.Load].
func (f *Files) SchemaAfter(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (*arrow.Schema, error) {
	columns, err := f.columnsFor(ctx, table, options)
	if err != nil {
		return nil, err
	}
	return schema.ArrowSchema(columns.fields), nil
}

// Load applies the files as [tarn.Table.Load] does. An error about a row names its file, line and column.
// It sets the options Refused and SkipRefused itself.
func (f *Files) Load(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (tarn.LoadResult, error) {
	result, err := f.load(ctx, table, options)
	if errors.Is(err, input.ErrMissingColumn) && !options.Delete && !options.Partial && partialWouldHelp(table.Describe(), f.changes, err) {
		err = fmt.Errorf("%w. To leave missing columns as they are, use --partial", err)
	}
	return result, err
}

func (f *Files) load(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (tarn.LoadResult, error) {
	if f.changes != nil && (options.Delete || options.DeleteMissing) {
		return tarn.LoadResult{}, errs.Invalidf("a change stream says itself what it deletes")
	}
	columns, err := f.columnsFor(ctx, table, options)
	if err != nil {
		return tarn.LoadResult{}, err
	}
	options.Evolve = columns.evolved
	return f.loadAndLocate(ctx, table, columns.read(f.changes, options), options)
}

// Create makes a table and loads the files into it. A nil spec.Schema is taken
// from the files. Bad input leaves no table behind, and nor does a dry run.
func (f *Files) Create(ctx context.Context, db *tarn.DB, name string, spec tarn.TableSpec, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
	if spec.Schema == nil {
		if spec.Schema, err = f.Schema(ctx, spec.Key...); err != nil {
			return result, err
		}
	}
	if options.DryRun {
		return f.rehearseCreate(ctx, name, spec, options)
	}
	return f.create(ctx, db, name, spec, options)
}

// rehearseCreate tries the table out in a folder of its own.
func (f *Files) rehearseCreate(ctx context.Context, name string, spec tarn.TableSpec, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
	dir, err := os.MkdirTemp("", "tarn-dry-run-")
	if err != nil {
		return result, err
	}
	scratch, err := tarn.Open(dir)
	if err == nil {
		result, err = f.create(ctx, scratch, name, spec, options)
		err = errors.Join(err, scratch.Close())
	}
	return result, errors.Join(err, os.RemoveAll(dir))
}

func (f *Files) create(ctx context.Context, db *tarn.DB, name string, spec tarn.TableSpec, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
	table, err := db.CreateTable(ctx, name, spec)
	if err != nil {
		return result, err
	}
	if result, err = f.Load(ctx, table, options); errors.Is(err, tarn.ErrInvalid) {
		err = errors.Join(err, db.DropTable(ctx, name))
	}
	return result, err
}

// partialWouldHelp is false if the table takes no partial write, or the missing columns are ones that it needs too.
func partialWouldHelp(table tarn.Description, changes *ChangeFormat, missing error) bool {
	version, _ := strings.CutPrefix(table.Merge, "versioned:")
	needed := func(name string) bool { return strings.Contains(missing.Error(), strconv.Quote(name)) }
	if changes != nil && (needed(changes.OpColumn) || needed(changes.PositionColumn)) {
		return false
	}
	return table.Merge != "first" && !needed(version) && !slices.ContainsFunc(table.Key, needed)
}
