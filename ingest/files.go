// Package ingest writes to Tarn tables what is not yet Arrow. [Files] reads CSV,
// JSON, Parquet, Arrow IPC and .xlsx, as rows or as changes; a [Stream] reads
// without end; and an [Ingester] takes a Go program's own rows.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
)

type (
	// FileOptions settles what a file leaves open. The zero value detects everything. [input.Options] has the fields.
	FileOptions = input.Options
	// ChangeFormat says that files hold inserts, updates and deletes.
	ChangeFormat = input.ChangeFormat
	// Rejection is a row that was skipped.
	Rejection = input.Rejection
)

// ErrNoRows, of class [tarn.ErrInvalid], means that the files have nothing to take a new table's columns from.
var ErrNoRows = input.ErrNoRows

// Files is one input, whose rows apply in order. It is not safe for concurrent use.
type Files struct {
	input   *input.Input
	options FileOptions
}

// OpenFiles opens files, folders and globs, here or at s3://, and "-". It reads a pipe to its
// end, so open the files before the table if the pipe's writer may be holding that table.
func OpenFiles(ctx context.Context, paths []string, options FileOptions) (*Files, error) {
	opened, err := input.Open(ctx, paths, options)
	if err != nil {
		return nil, err
	}
	return &Files{opened, options}, nil
}

// Close removes the copies of pipes and objects.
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

// Notes explains the column types that were last inferred, for a new table or for new columns. For each
// column of mostly numbers or dates that became a string, it names the value that made it one.
func (f *Files) Notes() []string { return f.input.Notes() }

// SchemaAfter returns the schema that the table would have after [Files.Load].
func (f *Files) SchemaAfter(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (*arrow.Schema, error) {
	columns, _, err := f.columnsFor(ctx, table, options)
	if err != nil {
		return nil, err
	}
	return schema.ArrowSchema(columns.Fields), nil
}

// Load applies the files as [tarn.Table.Load] does. An error about a row names its file, line and column.
// It sets the options Refused and SkipRefused itself.
func (f *Files) Load(ctx context.Context, table *tarn.Table, options tarn.LoadOptions) (tarn.LoadResult, error) {
	result, err := f.load(ctx, table, options)
	if errors.Is(err, tarn.ErrInvalid) && options.ID != "" && !options.DryRun {
		if repeated, isRepeat, failed := f.repeat(ctx, table, options); isRepeat {
			return repeated, failed
		}
	}
	if errors.Is(err, input.ErrMissingColumn) && !options.Delete && !options.Partial && partialWouldHelp(table.Describe(), f.options.Changes, err) {
		err = fmt.Errorf("%w. To leave missing columns as they are, use --partial", err)
	}
	return result, err
}

// UnmatchedTable is for use after a load. If no event was about [ChangeFormat.Table], it names a table
// that some were about, and otherwise it is empty. The earlier inputs of a [Stream] count too.
func (f *Files) UnmatchedTable() string { return f.input.EventState().Unmatched() }

// Adjusted is for use after a load. It counts the infinite dates and times that were read as the first or the last of
// the years 1 to 9999, and the values that [ChangeFormat.RoundNanos] rounded. The earlier inputs of a [Stream] count too.
func (f *Files) Adjusted() (infinite, rounded int64) {
	counts := f.input.EventState().Adjusted
	return counts.Infinite, counts.Rounded
}

// Create makes a table and loads the files into it. A nil spec.Schema is taken
// from the files. Bad input leaves no table behind, and nor does a dry run.
// Any other failure before the commit leaves it empty.
func (f *Files) Create(ctx context.Context, db *tarn.DB, name string, spec tarn.TableSpec, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
	if spec.Schema == nil {
		if spec.Schema, err = f.Schema(ctx, spec.Key...); err != nil {
			return result, err
		}
	}
	if options.DryRun {
		return f.dryRunCreate(ctx, name, spec, options)
	}
	return f.create(ctx, db, name, spec, options)
}

// dryRunCreate tries the table out in a folder of its own.
func (f *Files) dryRunCreate(ctx context.Context, name string, spec tarn.TableSpec, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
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
	if result, err = f.Load(ctx, table, options); !errors.Is(err, tarn.ErrInvalid) {
		return result, err
	}
	// Through a server, another client may have written to it meanwhile.
	if rows, uncounted := table.Count(ctx, tarn.Query{}); uncounted == nil && rows == 0 {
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

// lookupKeys keeps one call's rows within a table's limit, unless they average over 64 KB.
const lookupKeys = 4096

// Lookup emits the rows of the files' keys, in the files' order, and returns how
// many keys had none. A batch is valid only during emit.
func (f *Files) Lookup(ctx context.Context, table *tarn.Table, emit func(arrow.RecordBatch) error) (missing int64, err error) {
	columns, err := source.ColumnsOf(table)
	if err != nil {
		return 0, err
	}
	keys, err := f.input.Read(ctx, input.Read{Columns: source.Columns{Fields: columns.Fields}, Want: input.Want{Required: columns.Key, Only: columns.Key}})
	if err != nil {
		return 0, err
	}
	defer keys.Release()
	lookup := func(some arrow.RecordBatch) error {
		defer some.Release()
		rows, err := table.Lookup(ctx, some)
		if err != nil {
			return err
		}
		defer rows.Release()
		missing += some.NumRows() - rows.NumRows()
		return emit(rows)
	}
	for keys.Next() {
		batch := keys.RecordBatch()
		for start := int64(0); start < batch.NumRows(); start += lookupKeys {
			if err := lookup(batch.NewSlice(start, min(start+lookupKeys, batch.NumRows()))); err != nil {
				return missing, err
			}
		}
	}
	return missing, keys.Err()
}

// Stream cuts CSV or JSON Lines that may never end into small inputs. It is not safe for concurrent use.
type Stream struct {
	chunks  *input.Chunks
	options FileOptions
}

// OpenStream starts to read a file, a pipe or "-".
func OpenStream(path string, options FileOptions) (*Stream, error) {
	chunks, err := input.OpenChunks(path, options)
	if err != nil {
		return nil, err
	}
	return &Stream{chunks, options}, nil
}

// Next waits for a row, and returns it with those that come within wait, or io.EOF
// at the end. Load them before the next call; they need no closing. If ctx ends
// first, no row is lost, and Next may be called again.
func (s *Stream) Next(ctx context.Context, wait time.Duration) (*Files, error) {
	chunk, err := s.chunks.Next(ctx, wait)
	if err != nil {
		return nil, err
	}
	return &Files{chunk, s.options}, nil
}

// Lines returns how many lines Next has returned in all.
func (s *Stream) Lines() int64 { return s.chunks.Lines() }

// Close stops reading.
func (s *Stream) Close() error { return s.chunks.Close() }
