package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

const (
	mostFilesDrawn = 20
	barCells       = 30
)

// statusReport lacks Storage, and says why, if the table's folders could not be surveyed.
type statusReport struct {
	tarn.Status
	Storage        []tarn.Usage `json:"storage,omitempty"`
	StorageFailure string       `json:"storage_failure,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status TABLE",
		Short:   "Print a table's row count, lake location, each bucket's lag, where its bytes are, and its largest files",
		Example: "  tarn status orders\n  tarn status orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		status, err := table.Status(ctx)
		if err != nil {
			return err
		}
		report := statusReport{Status: status}
		if report.Storage, err = table.Storage(ctx); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			report.Storage, report.StorageFailure = nil, err.Error()
		}
		var files []tarn.File
		if !*asJSON {
			if files, err = table.Files(ctx); err != nil {
				return err
			}
		}
		return a.report(*asJSON, report, func(line func(...any)) {
			line("rows", status.Rows)
			if status.SnapshotID == 0 {
				line("snapshot", "none yet")
			} else {
				line("snapshot", status.SnapshotID)
			}
			line("lake", status.LakeLocation)
			line("metadata", status.MetadataLocation)
			line("tiering", cmp.Or(status.TieringReason, status.Tiering))
			line("compaction", strings.TrimSuffix(status.Compaction+": "+status.CompactionReason, ": "))
			if status.GCFailure != "" {
				line("gc", "failing: "+status.GCFailure)
			}
			line("row positions", fmt.Sprintf("%d, in %s", status.RowPosEntries, plural(status.RowPosSSTs, "SST")))
			line()
			describeTablets(line, status.Tablets)
			line()
			report.describeStorage(line)
			if len(files) > 0 {
				line()
				drawFiles(line, files)
			}
		})
	})
	return command
}

func (r statusReport) describeStorage(line func(...any)) {
	if r.StorageFailure != "" {
		line("storage", "unknown: "+r.StorageFailure)
		return
	}
	line("STORAGE", "SIZE", "WHAT IT IS", "FREED BY")
	var total int64
	for _, u := range r.Storage {
		total += u.Bytes
		line(u.Reason, size(u.Bytes), u.Meaning, cmp.Or(u.FreedBy, "-"))
	}
	line("total", size(total))
}

func describeTablets(line func(...any), tablets []tarn.TabletStatus) {
	line("BUCKET", "ACKNOWLEDGED", "VISIBLE", "TIERED", "INDEXED", "UNTIERED", "AGE")
	for _, t := range tablets {
		withLag := func(offset uint64) string {
			if offset >= t.Acknowledged {
				return fmt.Sprint(offset)
			}
			return fmt.Sprintf("%d (%d behind)", offset, t.Acknowledged-offset)
		}
		line(t.Bucket, t.Acknowledged, withLag(t.Visible), withLag(t.Tiered), withLag(t.Indexed),
			size(t.UntieredBytes), time.Duration(t.UntieredSeconds*float64(time.Second)).Round(time.Second/10))
	}
}

// drawFiles gives the largest files a bar each, as long as the file is large, and sums up the rest.
func drawFiles(line func(...any), files []tarn.File) {
	slices.SortStableFunc(files, func(a, b tarn.File) int { return cmp.Compare(b.Bytes, a.Bytes) })
	deletedShare := func(f tarn.File) float64 { return min(float64(f.Deleted)/float64(max(f.Rows, 1)), 1) }
	describe := func(bucket any, f tarn.File, bar, name string) {
		line(bucket, f.Rows, size(f.Bytes), fmt.Sprintf("%.1f%%", 100*deletedShare(f)), bar, name)
	}
	line("BUCKET", "ROWS", "SIZE", "DELETED", "█ LIVE ░ DELETED", "FILE")
	drawn := min(len(files), mostFilesDrawn)
	for _, f := range files[:drawn] {
		cells := max(int(barCells*f.Bytes/max(files[0].Bytes, 1)), 1)
		deleted := max(int(math.Round(float64(cells)*deletedShare(f))), 0)
		describe(f.Bucket, f, strings.Repeat("█", cells-deleted)+strings.Repeat("░", deleted), path.Base(f.Path))
	}
	if rest := files[drawn:]; len(rest) > 0 {
		var sum tarn.File
		for _, f := range rest {
			sum.Rows, sum.Deleted, sum.Bytes = sum.Rows+f.Rows, sum.Deleted+f.Deleted, sum.Bytes+f.Bytes
		}
		describe("", sum, "", fmt.Sprintf("and %s, which 'tarn files' lists", plural(len(rest), "other file")))
	}
}
