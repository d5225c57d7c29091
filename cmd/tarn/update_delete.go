package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
)

func (a *app) updateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "update TABLE --set COLUMN=VALUE... --where FILTER",
		Short: "Set columns in the rows that match a filter",
		Long: `Set columns in the rows that match a filter, whatever the merge engine.

A VALUE is plain text, text in single quotes as in SQL, JSON for a nested column, or NULL.
A row that another writer changes after it matched is left as that writer made it.`,
		Example: `  tarn update orders --set status=void --set note=NULL --where "placed < '2024-01-01'"`,
		Args:    takes(1, 1),
	}
	w := a.addWrite(command)
	w.addDryRunFlag(command)
	assignments := command.Flags().StringArray("set", nil, "a new value, as `COLUMN=VALUE` (repeatable)")
	where := command.Flags().String("where", "", "update the rows that match this SQL `filter`; TRUE matches all")
	_ = command.MarkFlagRequired("set")
	_ = command.MarkFlagRequired("where")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		texts, err := parseAssignments("--set", *assignments)
		if err != nil {
			return err
		}
		set := map[string]any{}
		for name, text := range texts {
			set[name] = newValue(text)
		}
		return w.changeMatches(ctx, args[0], func(table *tarn.Table, options tarn.WhereOptions) (tarn.LoadResult, error) {
			return ingest.UpdateWhere(ctx, table, *where, set, options)
		})
	})
	return command
}

func newValue(text string) any {
	text = strings.TrimSpace(text)
	switch {
	case strings.EqualFold(text, "null"):
		return nil
	case len(text) >= 2 && text[0] == '\'' && text[len(text)-1] == '\'':
		return strings.ReplaceAll(text[1:len(text)-1], "''", "'")
	}
	return text
}

// changeMatches runs a write that reads no file.
func (w *write) changeMatches(ctx context.Context, name string, change func(*tarn.Table, tarn.WhereOptions) (tarn.LoadResult, error)) error {
	bar := &progress{app: w.app}
	o := w.watched(name, bar)
	var result tarn.LoadResult
	err := w.app.withTable(ctx, name, func(table *tarn.Table) (err error) {
		defer bar.clear()
		result, err = change(table, tarn.WhereOptions{ID: o.ID, NoTier: o.NoTier, DryRun: o.DryRun, Progress: o.Progress, Committed: o.Committed})
		return err
	})
	if err == nil {
		w.summarize(name, result)
	}
	return err
}

func (a *app) deleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete TABLE (FILE... | --where FILTER)",
		Short: "Delete the keys in files, or the rows that match a filter",
		Long: `Delete the keys in files, or the rows that match a filter.

A file's other columns are ignored, but for the version in a versioned table.
A key that has no row counts as unchanged, as does a row that another writer
changes after it matched.`,
		Example: `  tarn delete orders cancelled.csv
  tarn delete orders --where "status = 'void' AND placed < '2024-01-01'"`,
		Args: takes(1, -1),
	}
	w := a.addWrite(command)
	w.addDryRunFlag(command)
	w.options.Delete = true
	where := command.Flags().String("where", "", "delete the rows that match this SQL `filter`")
	fileFlags := addFileFlags(command)
	fileFlags.rejects = addRejectFlags(command)
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		name, paths := args[0], args[1:]
		switch byFilter := command.Flags().Changed("where"); {
		case byFilter == (len(paths) > 0):
			return badCallf("give either files of keys or --where")
		case byFilter:
			return w.changeMatches(ctx, name, func(table *tarn.Table, options tarn.WhereOptions) (tarn.LoadResult, error) {
				return table.DeleteWhere(ctx, *where, options)
			})
		}
		var result tarn.LoadResult
		w.files, fileFlags.rejects.mayRepeat = fileFlags, w.options.ID != ""
		err := a.withFiles(ctx, paths, fileFlags, func(files *ingest.Files, bar *progress) error {
			return a.withTable(ctx, name, func(table *tarn.Table) (err error) {
				result, err = files.Load(ctx, table, w.watched(name, bar))
				return err
			})
		})
		if err == nil {
			w.summarize(name, result)
		}
		return err
	})
	return command
}
