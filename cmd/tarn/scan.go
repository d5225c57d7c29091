package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
)

func (a *app) scanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "scan TABLE",
		Short: "Print the current rows: the lake and the changelog together",
		Example: `  tarn scan orders --limit 10
  tarn scan orders --columns id,total --where "status IN ('open', 'paid') AND total > 100"
  tarn scan orders --count
  tarn scan orders --as-of 10m                      # or '2026-03-01 09:30', or --snapshot ID
  tarn scan orders --at "$pin"                      # pin=$(tarn pin)
  tarn scan 'orders$files' --where 'deleted > 0'    # also $snapshots, $tablets and $transactions
  tarn scan orders -o parquet > orders.parquet`,
		Args: takes(1, 1),
	}
	var query tarn.Query
	flags := command.Flags()
	flags.StringSliceVar(&query.Columns, "columns", nil, "the `columns` to print (default: all)")
	flags.StringVar(&query.Where, "where", "", "print only the rows that match this SQL `filter`")
	flags.Int64Var(&query.Limit, "limit", 0, "print at most this many `rows`")
	flags.BoolVar(&query.LakeOnly, "lake-only", false, "read the last round's snapshot, as other engines do")
	flags.BoolVar(&query.RowID, "rowid", false, "add the column __rowid")
	flags.Int64Var(&query.SnapshotID, "snapshot", 0, "read the retained snapshot with this `id`")
	flags.Var(timeFlag{&query.AsOf}, "as-of", "read the snapshot that was current at this `time`, or that long ago")
	flags.Var(pinFlag{&query.At}, "at", "read the table as it was at this `pin`, from tarn pin")
	count := flags.Bool("count", false, "print only the number of rows")
	format := addFormatFlag(command)
	_ = command.RegisterFlagCompletionFunc("columns", a.completeColumn)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
		query.Columns = trimAll(query.Columns)
		if flags.Changed("columns") && len(query.Columns) == 0 {
			return badCallf("--columns names no column")
		}
		if flags.Changed("snapshot") && query.SnapshotID == 0 {
			return badCallf("no snapshot has the id 0")
		}
		if flags.Changed("limit") && query.Limit == 0 {
			query.Where = "FALSE"
		}
		if *count {
			n, err := db.Count(ctx, args[0], query)
			if err == nil {
				_, err = fmt.Fprintln(a.stdout, n)
			}
			return err
		}
		rows, err := db.Scan(ctx, args[0], query)
		if err != nil {
			return err
		}
		w, err := a.newOutput(*format, rows.Schema())
		if err != nil {
			rows.Release()
			return err
		}
		// After an error the output is left unfinished, so that nothing takes it for whole.
		if err := stream.Each(rows, w.Write); err != nil {
			return err
		}
		return w.Close()
	})
	return command
}
