package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) tierCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "tier TABLE [--pause | --resume]",
		Short: "Commit the changelog to the lake, as one snapshot",
		Long: `Commit the changelog to the lake, as one snapshot.

--pause stops the rounds that a server starts and that writes end with, until --resume.`,
		Example: "  tarn upsert orders monday.csv --no-tier\n  tarn tier orders\n  tarn tier orders --pause",
		Args:    takes(1, 1),
	}
	pause := command.Flags().Bool("pause", false, "stop automatic rounds")
	resume := command.Flags().Bool("resume", false, "start automatic rounds again")
	command.MarkFlagsMutuallyExclusive("pause", "resume")
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		if !*pause && !*resume {
			return a.tier(ctx, table)
		}
		change := table.ResumeTiering
		if *pause {
			change = table.PauseTiering
		}
		err := change(ctx)
		if err == nil {
			a.notef("Tiering is %s.", map[bool]string{true: "paused", false: "running"}[*pause])
		}
		return err
	})
	return command
}

func (a *app) tier(ctx context.Context, table *tarn.Table) error {
	round, err := table.Tier(ctx)
	if err != nil {
		return err
	}
	if round.AdoptedFiles > 0 {
		a.notef("Adopted %s that another engine wrote.", plural(round.AdoptedFiles, "file"))
	}
	switch {
	case round.Committed:
		a.notef("Committed snapshot %d: %s in %s, %s masked, %s dropped.", round.SnapshotID,
			plural(round.AddedRows, "row"), plural(round.AddedFiles, "new file"),
			plural(round.MaskedRows, "old row"), plural(round.RemovedFiles, "file"))
	default:
		a.notef("The lake table is already current.")
	}
	return nil
}
