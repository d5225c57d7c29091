package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status TABLE",
		Short:   "Print a table's row count, lake location, and each bucket's offsets",
		Example: "  tarn status orders\n  tarn status orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		status, err := table.Status(ctx)
		if err != nil {
			return err
		}
		return a.report(*asJSON, status, func(line func(...any)) {
			line("rows", status.Rows)
			if status.SnapshotID == 0 {
				line("snapshot", "none yet")
			} else {
				line("snapshot", status.SnapshotID)
			}
			line("lake", status.LakeLocation)
			line("metadata", status.MetadataLocation)
			line("tiering", cmp.Or(status.TieringReason, status.Tiering))
			line("row positions", fmt.Sprintf("%d, in %s", status.RowPosEntries, plural(status.RowPosSSTs, "SST")))
			line()
			line("BUCKET", "ACKNOWLEDGED", "VISIBLE", "TIERED", "INDEXED", "UNTIERED BYTES")
			for _, t := range status.Tablets {
				line(t.Bucket, t.Acknowledged, t.Visible, t.Tiered, t.Indexed, t.UntieredBytes)
			}
		})
	})
	return command
}
