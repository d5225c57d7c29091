package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot/retention"
)

func (a *app) gcCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "gc TABLE [--older-than AGE] [--dry-run]",
		Short: "Remove the snapshots, files and changelog that retention no longer keeps",
		Long: `Remove the snapshots, files and changelog that retention no longer keeps. Tarn also does this by itself.

--older-than takes the place of snapshot.retention, changelog.retention, gc.grace and
gc.foreign-grace. What a read is using, a tag or branch names, or the lake still lacks, stays all
the same. A short age can remove the files of a write that another engine has not committed yet.`,
		Example: "  tarn gc orders --dry-run\n  tarn gc orders --older-than 0s",
		Args:    takes(1, 1),
	}
	var options tarn.GCOptions
	command.Flags().Func("older-than", "keep history for this `age` only, such as 0s, 12h or 7d", func(given string) error {
		age, err := catalog.ParseDuration(given)
		if err != nil {
			return fmt.Errorf("it must be %w", err)
		}
		options.OlderThan = &age
		return nil
	})
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "list what would go, and why the rest stays")
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		result, err := table.GC(ctx, options)
		if err != nil {
			return err
		}
		describe := func(line func(...any)) { describeGC(line, result, options.DryRun) }
		// A dry run's list is its data. A real run has only a summary.
		if !options.DryRun && !*asJSON {
			return printLines(a.stderr, describe)
		}
		return a.report(*asJSON, result, describe)
	})
	return command
}

func describeGC(line func(...any), result tarn.GCResult, dryRun bool) {
	switch {
	case len(result.Removed) == 0:
		line("There is nothing to remove.")
	case dryRun:
		line("WOULD GO", "SIZE", "NAME")
		for _, item := range result.Removed {
			line(item.Kind, size(item.Bytes), item.Name)
		}
		line()
		line(fmt.Sprintf("Would free %s: %s.", sizeOf(result.Removed), countKinds(result.Removed)))
	default:
		line(fmt.Sprintf("Freed %s: %s.", sizeOf(result.Removed), countKinds(result.Removed)))
	}
	if len(result.Kept) == 0 {
		return
	}
	line()
	line("KEPT BY", "SIZE", "WHAT IT IS")
	for _, kept := range result.Kept {
		line(kept.Rule, sizeOf(kept.Items), kept.Meaning)
		if dryRun {
			line("", "", "  "+countKinds(kept.Items))
		}
	}
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func sizeOf(items []tarn.StoredItem) string {
	var bytes int64
	for _, item := range items {
		bytes += item.Bytes
	}
	return size(bytes)
}

func countKinds(items []tarn.StoredItem) string {
	counts := map[string]int{}
	for _, item := range items {
		counts[item.Kind]++
	}
	var parts []string
	if n := counts[retention.SnapshotKind]; n > 0 {
		parts = append(parts, plural(n, "snapshot"))
		delete(counts, retention.SnapshotKind)
	}
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, plural(counts[kind], kind+" file"))
	}
	return strings.Join(parts, ", ")
}
