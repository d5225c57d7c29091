package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) dropCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "drop TABLE",
		Short:   "Remove a table and all its files, its lake table too",
		Example: "  tarn drop orders --yes",
		Args:    takes(1, 1),
	}
	confirm := a.addConfirmation(command, "Remove table %s and all its files?")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		if err := confirm(ctx, args[0]); err != nil {
			return err
		}
		return a.withDB(ctx, func(db *tarn.DB) error {
			err := db.DropTable(ctx, args[0])
			if err == nil {
				a.notef("Dropped table %s.", args[0])
			}
			return err
		})
	})
	return command
}
