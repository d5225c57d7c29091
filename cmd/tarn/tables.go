package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) tablesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "tables",
		Short:             "List the tables",
		Example:           "  tarn tables --dir /data/tarn",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, _ []string) error {
		names, err := db.Tables(ctx)
		if err != nil {
			return err
		}
		return a.report(*asJSON, names, func(line func(...any)) {
			for _, name := range names {
				line(name)
			}
		})
	})
	return command
}
