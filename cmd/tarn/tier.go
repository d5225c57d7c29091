package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) tierCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "tier TABLE",
		Short:   "Commit the changelog to the lake, as one snapshot",
		Example: "  tarn upsert orders monday.csv --no-tier\n  tarn upsert orders tuesday.csv --no-tier\n  tarn tier orders",
		Args:    takes(1, 1),
		RunE: a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
			round, err := table.Tier(ctx)
			switch {
			case err != nil:
				return err
			case round.Committed:
				a.notef("Committed snapshot %d: %s in %s, %s masked, %s dropped.", round.SnapshotID,
					plural(round.AddedRows, "row"), plural(round.AddedFiles, "new file"),
					plural(round.MaskedRows, "old row"), plural(round.RemovedFiles, "file"))
			default:
				a.notef("The lake table is already current.")
			}
			return nil
		}),
	}
}
