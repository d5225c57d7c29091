// Package ingest writes files to Tarn tables: CSV, JSON, Parquet, Arrow IPC and .xlsx.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/input"
	"github.com/tarn-db/tarn/internal/schema"
)

// FileOptions settles what a file leaves open. The zero value detects everything.
type FileOptions struct {
	// Stdin is read for the path "-". Nil means os.Stdin.
	Stdin io.Reader
	// Nulls are texts that mean null in every column.
	Nulls     []string
	Delimiter rune
	// DateOrder is "dmy" or "mdy".
	DateOrder string
	// DecimalMark is '.' or ','.
	DecimalMark rune
	// Progress, if set, is called during each pass over the files.
	Progress func(doneBytes, totalBytes int64)
}

// Files is one input, whose rows apply in order. It is not safe for concurrent use.
type Files struct{ input *input.Input }

// OpenFiles opens files, folders, globs and "-". It reads a pipe to its end, so
// open the files before the table if the pipe's writer may be holding that table.
func OpenFiles(ctx context.Context, paths []string, options FileOptions) (*Files, error) {
	opened, err := input.Open(ctx, paths, input.Options{
		Stdin: options.Stdin, Nulls: options.Nulls, Delimiter: options.Delimiter,
		DateOrder: options.DateOrder, DecimalMark: options.DecimalMark, Progress: options.Progress,
	})
	if err != nil {
		return nil, err
	}
	return &Files{opened}, nil
}

// Close removes the copies of pipes.
func (f *Files) Close() error { return f.input.Close() }

// Schema returns columns that hold every value of every file exactly. The
// columns named in key get a type that a key can have, if their values allow.
func (f *Files) Schema(ctx context.Context, key ...string) (*arrow.Schema, error) {
	fields, err := f.input.Infer(ctx, key...)
	if err != nil {
		return nil, err
	}
	return schema.ArrowSchema(fields), nil
}

// Load applies the files as [tarn.Table.Load] does. An error about a row names its file, line and column.
func (f *Files) Load(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (tarn.LoadResult, error) {
	result, err := f.load(ctx, table, options)
	if errors.Is(err, input.ErrMissingColumn) && !options.Delete && !options.Partial && partialWouldHelp(table.Describe(), err) {
		err = fmt.Errorf("%w. To leave missing columns as they are, use --partial", err)
	}
	return result, err
}

func (f *Files) load(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (tarn.LoadResult, error) {
	columns, err := columnsOf(table)
	if err == nil && options.Evolve {
		err = columns.addNew(ctx, f.input)
	}
	if err != nil {
		return tarn.LoadResult{}, err
	}
	want := columns.want(options)
	rows, err := f.input.Read(ctx, columns.fields, want)
	if err != nil {
		return tarn.LoadResult{}, err
	}
	defer rows.Release()
	return table.Load(ctx, rows, options)
}

// Create makes a table and loads the files into it. A nil spec.Schema is taken
// from the files. Bad input leaves no table behind.
func (f *Files) Create(ctx context.Context, db *tarn.DB, name string, spec tarn.TableSpec, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
	if spec.Schema == nil {
		if spec.Schema, err = f.Schema(ctx, spec.Key...); err != nil {
			return result, err
		}
	}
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
func partialWouldHelp(table tarn.Description, missing error) bool {
	version, _ := strings.CutPrefix(table.Merge, "versioned:")
	needed := func(name string) bool { return strings.Contains(missing.Error(), strconv.Quote(name)) }
	return table.Merge != "first" && !needed(version) && !slices.ContainsFunc(table.Key, needed)
}
