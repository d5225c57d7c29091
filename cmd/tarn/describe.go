package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) describeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "describe TABLE",
		Short:   "Print a table's columns, key and options",
		Example: "  tarn describe orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
		table, err := db.Describe(ctx, args[0])
		if err != nil {
			return err
		}
		return a.report(*asJSON, table, func(line func(...any)) { describeTable(table, line) })
	})
	return command
}

func describeTable(table tarn.Description, line func(...any)) {
	line("table", table.Name)
	line("key", strings.Join(table.Key, ", "))
	line("buckets", fmt.Sprintf("%d, by %s", table.Buckets, table.BucketKey))
	if len(table.PartitionBy) > 0 {
		line("partitions", strings.Join(table.PartitionBy, ", "))
	}
	line("merge", table.Merge)
	line("format", table.Format)
	line()
	line("COLUMN", "TYPE")
	for _, column := range table.Columns {
		if column.Required {
			column.Type += " not null"
		}
		if column.Default != nil {
			column.Type += " default '" + strings.ReplaceAll(*column.Default, "'", "''") + "'"
		}
		if column.Aggregate != "" {
			column.Type += ", " + column.Aggregate
		}
		line(column.Name, column.Type)
	}
	line()
	line("OPTION", "VALUE")
	for _, name := range slices.Sorted(maps.Keys(table.Options)) {
		line(name, table.Options[name])
	}
}
