package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) checkpointCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "checkpoint TABLE",
		Short:   "Copy the KV, which maps keys to rows, beside the lake, for a faster recovery",
		Example: "  tarn checkpoint orders",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		result, err := table.Checkpoint(ctx)
		if err != nil {
			return err
		} else if *asJSON {
			return a.report(true, result, nil)
		}
		a.notef("The checkpoint has %s (%s), and %d had to be copied (%s).",
			plural(result.Files, "file"), size(result.Bytes), result.NewFiles, size(result.NewBytes))
		return nil
	})
	return command
}
