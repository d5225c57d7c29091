package main

import (
	"context"
	"fmt"
	"path"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) dvCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dv TABLE [--bucket B] [--file PATH]...",
		Short: "Print the masks that a union read applies",
		Long: `Print the masks that a union read applies: what the changelog has retracted since the
last round. This is the reply of GetLakeDvSnapshot, so it has lake masks only for the
files that are asked for. 'tarn files' lists their paths.`,
		Example: `  tarn dv orders --bucket 0 --all-files
  tarn dv orders --bucket 0 --file "$path" --json`,
		Args: takes(1, 1),
	}
	flags := command.Flags()
	bucket := flags.Int("bucket", 0, "the `bucket`")
	paths := flags.StringArray("file", nil, "the `path` of a data file to plan (repeatable)")
	all := flags.Bool("all-files", false, "plan every data file of the bucket")
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		if *all {
			files, err := table.Files(ctx)
			if err != nil {
				return err
			}
			for _, file := range files {
				if file.Bucket == *bucket {
					*paths = append(*paths, file.Path)
				}
			}
		}
		masks, err := table.Masks(ctx, *bucket, *paths)
		if err != nil {
			return err
		}
		return a.report(*asJSON, masks, func(line func(...any)) {
			line("changelog", fmt.Sprintf("offsets %d to %d", masks.StartOffset, masks.EndOffset))
			line("LogDv", "RowIds "+abridge(masks.LogDV))
			for _, mask := range masks.LakeDV {
				line("LakeDv", fmt.Sprintf("positions %s of %s", abridge(mask.Positions), path.Base(mask.File)))
			}
		})
	})
	return command
}

func abridge[N uint32 | uint64](numbers []N) string {
	const mostShown = 16
	if len(numbers) > mostShown {
		return fmt.Sprintf("%v and %d more", numbers[:mostShown], len(numbers)-mostShown)
	}
	return fmt.Sprint(numbers)
}
