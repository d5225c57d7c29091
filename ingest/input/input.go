// Package input reads the files that people have (CSV, JSON, Parquet, Arrow IPC
// and .xlsx) as Arrow batches in a table's exact types, in bounded memory.
//
// Formats of text yield rows of cells. A survey of those rows infers their types, and
// package convert turns them into values. Binary formats yield batches, which package
// conform casts. docs/input.md lists the accepted forms.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/debezium"
)

const (
	maxBatchRows  = 64 << 10
	maxBatchBytes = 16 << 20
)

// Input is a list of files that can be read any number of times, by one
// goroutine at a time.
type Input struct {
	opt        *settings
	files      []*file
	totalBytes int64
	// copies hold what was piped or had to be decompressed.
	copies []*disk.Unnamed
	// columns is set once every file has been examined, and events too if the files are Debezium's.
	columns []column
	events  *debezium.Survey
	// notes explain the types of the last inference.
	notes []string
	// chunked says that the input is a part of an endless one. before and after link it to its neighbours.
	chunked       bool
	before, after streamState
	// spellings is shared by the chunks of a stream, and has what they have settled, by field id.
	spellings map[int]cell.Spelling
}

// streamState is what one chunk of a change stream hands to the next.
type streamState struct {
	events debezium.State
	// counter numbers rows that have an operation column.
	counter change.Counter
	// unpaired is the line of a last row that is a -U, which the next chunk reads again, or 0.
	unpaired int64
}

// Open finds the files that paths name, as files, folders, globs, s3:// URLs or "-", and
// detects their formats. It copies pipes and objects to temporary files.
func Open(ctx context.Context, paths []string, options Options) (*Input, error) {
	opt, err := options.settle()
	if err != nil {
		return nil, err
	} else if len(paths) == 0 {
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

// at returns the location of a line of a text, or of a row of any other file.
func (f *file) at(number int64) source.Location {
	if f.format == formatCSV || f.format == formatJSON {
		return source.Location{Input: f.name, Unit: "line", Number: number}
	}
	return source.Location{Input: f.name, Unit: "row", Number: number}
}

// classify names the file in an error, and classes it as bad input unless it is the machine's or the caller's.
func (f *file) classify(err error) error {
	switch {
	case err == nil, errors.As(err, new(*source.RowError)), errors.As(err, new(stopped)):
		return err
	case source.IsFailure(err):
		return fmt.Errorf("%s: %w", f.name, err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errs.Invalidf("%s: the file is cut short: %w", f.name, err)
	default:
		return errs.Invalidf("%s: %w", f.name, err)
	}
}
