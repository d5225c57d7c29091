package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
)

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
	options := tarn.LoadOptions{Delete: true}
	addWriteFlags(command, &options)
	where := command.Flags().String("where", "", "delete the rows that match this SQL `filter`")
	fileFlags := addFileFlags(command)
	fileFlags.rejects = addRejectFlags(command)
	command.RunE = a.does(func(ctx context.Context, args []string) (err error) {
		name, paths := args[0], args[1:]
		var result tarn.LoadResult
		switch byFilter := command.Flags().Changed("where"); {
		case byFilter == (len(paths) > 0):
			return badCallf("give either files of keys or --where")
		case byFilter:
			return a.changeMatches(ctx, name, options, func(table *tarn.Table, options tarn.WhereOptions) (tarn.LoadResult, error) {
				return table.DeleteWhere(ctx, *where, options)
			})
		default:
			err = a.withFiles(ctx, paths, fileFlags, func(files *ingest.Files, bar *progress) error {
				options.Progress = bar.writing
				return a.withTable(ctx, name, func(table *tarn.Table) (err error) {
					result, err = files.Load(ctx, table, options)
					return err
				})
			})
		}
		if err == nil {
			a.summarize(name, result, options, fileFlags)
		}
		return err
	})
	return command
}
