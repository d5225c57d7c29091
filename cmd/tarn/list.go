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

func (a *app) filesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "files TABLE",
		Short:   "List the data files of the readable snapshot",
		Example: "  tarn files orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		files, err := table.Files(ctx)
		if err != nil {
			return err
		}
		return a.report(*asJSON, files, func(line func(...any)) {
			line("BUCKET", "ROWS", "DELETED", "BYTES", "PATH")
			for _, f := range files {
				line(f.Bucket, f.Rows, f.Deleted, f.Bytes, f.Path)
			}
		})
	})
	return command
}

// millisecondTime is as exact as a snapshot's time, so that --as-of finds that very snapshot.
const millisecondTime = "2006-01-02T15:04:05.000Z07:00"

func (a *app) snapshotsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "snapshots TABLE",
		Short:   "List the lake table's snapshots, oldest first",
		Example: "  tarn snapshots orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, _ []string) error {
		snapshots, err := table.Snapshots(ctx)
		if err != nil {
			return err
		}
		return a.report(*asJSON, snapshots, func(line func(...any)) {
			line("SNAPSHOT", "TIME", "OPERATION", "BY")
			for _, s := range snapshots {
				by := "another engine"
				if s.Readable {
					by = "Tarn, readable"
				} else if s.ByTarn {
					by = "Tarn"
				}
				line(s.ID, s.Time.Format(millisecondTime), s.Operation, by)
			}
		})
	})
	return command
}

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
