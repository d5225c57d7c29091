package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func (a *app) upsertCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "upsert TABLE FILE...",
		Short: "Insert rows, or replace those with the same key",
		Long: `Insert rows, or replace those with the same key. Later rows apply after earlier ones.

A FILE is CSV, JSON Lines, Parquet, Arrow IPC or .xlsx, or - for standard input. All the files
are one transaction: a bad row, an interrupt or a crash before the commit writes nothing.
With --key, a table that does not exist is created from the files.`,
		Example: `  tarn upsert orders orders.csv --key order_id
  tarn upsert orders changes/*.parquet --id changes-2026-03-01
  tarn upsert orders export.xlsx --delete-missing --dry-run
  tarn upsert orders messy.csv --on-error skip --rejects bad.jsonl
  echo '{"order_id": 7, "status": "paid"}' | tarn upsert orders - --partial`,
		Args: takes(2, -1),
	}
	w := a.addFileWrite(command)
	command.Flags().BoolVar(&w.options.DeleteMissing, "delete-missing", false, "make the table equal to the input, deleting the keys that it lacks")
	command.Flags().BoolVarP(&w.options.DeleteMost, "yes", "y", false, "let --delete-missing delete more than half of the rows")
	command.RunE = a.does(func(ctx context.Context, args []string) error { return w.run(ctx, args[0], args[1:]) })
	return command
}

// fileWrite is a write of files to a table that it may have to create.
type fileWrite struct {
	*write
	spec *specFlags
	// columns is what a dry run found that the table would have.
	columns *arrow.Schema
	// bar is nil for a stream.
	bar *progress
	// warnedUnmatched keeps a stream from warning at each batch.
	warnedUnmatched bool
}

func (a *app) addFileWrite(command *cobra.Command) *fileWrite {
	w := &fileWrite{write: a.addWrite(command)}
	w.addDryRunFlag(command)
	command.Flags().BoolVar(&w.options.Partial, "partial", false, "leave the columns that the input lacks as they are")
	command.Flags().BoolVar(&w.options.Evolve, "evolve", false, "add the input's new columns to the table")
	w.spec, w.files = addSpecFlags(command), addFileFlags(command)
	w.files.rejects = addRejectFlags(command)
	return w
}

func (w *fileWrite) run(ctx context.Context, name string, paths []string) error {
	if _, err := w.spec.parse(); err != nil {
		return err
	}
	var result tarn.LoadResult
	w.files.rejects.mayRepeat = w.options.ID != ""
	err := w.app.withFiles(ctx, paths, w.files, func(files *ingest.Files, bar *progress) error {
		w.bar = bar
		return w.app.withDB(ctx, func(db *tarn.DB) (err error) {
			result, err = w.load(ctx, db, name, files, w.watched(name, bar))
			return err
		})
	})
	if err == nil && w.options.DryRun && !*w.asJSON {
		err = w.printColumns()
	}
	if err == nil {
		w.summarize(name, result)
	}
	return err
}

func (w *fileWrite) load(ctx context.Context, db *tarn.DB, name string, files *ingest.Files, options tarn.LoadOptions) (result tarn.LoadResult, err error) {
	defer w.warnIfUnmatched(files)
	defer func() { w.files.infinite, w.files.rounded = files.Adjusted() }()
	table, err := db.Table(ctx, name)
	if errors.Is(err, tarn.ErrNotFound) {
		if len(w.spec.spec.Key) == 0 {
			return result, fmt.Errorf("%w Add --key to create it from the input", err)
		}
		if result, err = w.create(ctx, db, name, files, options); !errors.Is(err, tarn.ErrExists) {
			return result, err
		}
		// Another command may have created it meanwhile.
		table, _ = db.Table(ctx, name)
		if table == nil {
			return result, err
		}
	} else if err != nil {
		return result, err
	}
	if err = w.spec.agreeWith(table.Describe()); err == nil && options.DryRun {
		w.columns, err = files.SchemaAfter(ctx, table, options)
	}
	if err != nil {
		return result, err
	}
	if result, err = files.Load(ctx, table, options); err == nil {
		w.printNotes(files)
	}
	return result, err
}

// printNotes says why new columns have types that may surprise.
func (w *fileWrite) printNotes(files *ingest.Files) {
	for _, note := range files.Notes() {
		w.notef("%s", sentence(note))
	}
}

func (w *fileWrite) notef(format string, args ...any) {
	if w.bar != nil {
		w.bar.clear()
	}
	w.app.notef(format, args...)
}

func (w *fileWrite) warnIfUnmatched(files *ingest.Files) {
	if other := files.UnmatchedTable(); other != "" && !w.warnedUnmatched {
		w.warnedUnmatched = true
		w.app.warn(fmt.Errorf("no event so far is about --from-table %q. Some are about %q", w.files.changes.Table, other))
	}
}

func (w *fileWrite) create(ctx context.Context, db *tarn.DB, name string, files *ingest.Files, options tarn.LoadOptions) (tarn.LoadResult, error) {
	spec, err := w.spec.parse()
	if err == nil && spec.Schema == nil {
		spec.Schema, err = files.Schema(ctx, spec.Key...)
	}
	w.columns = spec.Schema
	if err != nil {
		return tarn.LoadResult{}, err
	}
	result, err := files.Create(ctx, db, name, spec, options)
	if err != nil {
		return result, err
	}
	columns, err := conform.Fields(spec.Schema)
	if err == nil && !options.DryRun {
		w.notef("Created table %s with the columns %s.", name, schema.FormatColumns(columns))
	}
	w.printNotes(files)
	return result, err
}

func (w *fileWrite) printColumns() error {
	columns, err := conform.Fields(w.columns)
	if err != nil {
		return err
	}
	return printLines(w.app.stdout, func(line func(...any)) {
		line("COLUMN", "TYPE")
		for _, column := range columns {
			line(column.Name, column.Type)
		}
	})
}
