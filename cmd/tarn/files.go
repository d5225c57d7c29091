package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) filesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "files TABLE",
		Short:   "List the data files of the readable snapshot",
		Example: "  tarn files orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		files, err := table.Files(ctx)
		if err != nil {
			return err
		}
		return a.report(*asJSON, files, func(line func(...any)) {
			line("BUCKET", "ROWS", "DELETED", "BYTES", "PATH")
			for _, f := range files {
				line(f.Bucket, f.Rows, f.Deleted, f.Bytes, f.Path)
			}
		})
	})
	return command
}
