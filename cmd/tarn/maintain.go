package main

import (
	"context"
	"errors"
	"fmt"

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
	if !round.Committed {
		a.notef("The lake table is already current.")
		return nil
	}
	a.notef("Committed snapshot %d: %s in %s, %s masked, %s dropped.", round.SnapshotID,
		plural(round.AddedRows, "row"), plural(round.AddedFiles, "new file"),
		plural(round.MaskedRows, "old row"), plural(round.RemovedFiles, "file"))
	return nil
}

// tierAfter brings the lake table up to date with a change that is already durable.
func (a *app) tierAfter(ctx context.Context, table *tarn.Table, noTier bool) error {
	if noTier {
		return nil
	}
	status, err := table.Status(ctx)
	if err == nil && status.Tiering != "paused" {
		_, err = table.Tier(ctx)
	}
	if errors.Is(err, tarn.ErrStopped) {
		a.warn(err)
	} else if err != nil {
		return fmt.Errorf("the change is stored, but is not in the lake yet: %s. Run 'tarn tier' to finish", err.Error())
	}
	return nil
}

func (a *app) compactCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "compact TABLE [--full]",
		Short: "Merge small files, and rewrite those with many deleted rows",
		Long: `Tier, then merge small files and rewrite those with many deleted rows. Writes and reads go on.
Tarn also does this by itself, unless compaction.enabled is false.

The old files stay until their snapshots expire: see 'tarn gc'.`,
		Example: "  tarn compact orders\n  tarn compact orders --full && tarn gc orders --older-than 0s",
		Args:    takes(1, 1),
	}
	var options tarn.CompactOptions
	command.Flags().BoolVar(&options.Full, "full", false, "leave no deleted row in the new snapshot")
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		result, err := table.Compact(ctx, options)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return a.printJSON(result)
		case result.InputFiles == 0:
			a.notef("No file needs rewriting.")
		default:
			a.notef("Rewrote %s (%s) as %s (%s), in snapshot %d.", plural(result.InputFiles, "file"), size(result.InputBytes),
				plural(result.OutputFiles, "file"), size(result.OutputBytes), result.SnapshotID)
		}
		return nil
	})
	return command
}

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
			return a.printJSON(result)
		}
		a.notef("The checkpoint has %s (%s), and %d had to be copied (%s).",
			plural(result.Files, "file"), size(result.Bytes), result.NewFiles, size(result.NewBytes))
		return nil
	})
	return command
}
