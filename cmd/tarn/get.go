package main

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cmd/tarn/output"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/stream"
)

// valueMark goes before an argument that looks like a flag and is not one. No real argument can hold it.
const valueMark = "\x00"

var negativeNumber = regexp.MustCompile(`^-\.?\d`)

// protectNegativeValues lets `tarn get t -5` mean the key -5.
func protectNegativeValues(args []string) []string {
	verb := slices.Index(args, "get")
	if verb < 0 {
		return args
	}
	args = slices.Clone(args)
	for i := verb + 1; i < len(args); i++ {
		if negativeNumber.MatchString(args[i]) && args[i-1] != "--null" {
			args[i] = valueMark + args[i]
		}
	}
	return args
}

func keyValues(args []string) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = strings.TrimPrefix(arg, valueMark)
	}
	return values
}

func (a *app) getCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "get TABLE (VALUE... | --prefix VALUE... | --keys FILE)",
		Short: "Print the rows that have some keys",
		Long: `Print the row that has a key: one value for each key column, in key order.
The exit status is 3 if a key, or the prefix, has no row.`,
		Example: `  tarn get orders 1042
  tarn get readings sensor-7 temperature -o jsonl
  tarn get readings --prefix sensor-7
  tarn get orders --keys wanted.csv`,
		Args: takes(1, -1),
	}
	prefix := command.Flags().Bool("prefix", false, "the values are those of the leading key columns")
	keys := command.Flags().String("keys", "", "look up every key in this `file`")
	command.MarkFlagsMutuallyExclusive("prefix", "keys")
	format, fileFlags := addFormatFlag(command), addFileFlags(command)
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		name, values := args[0], keyValues(args[1:])
		if (*keys == "") == (len(values) == 0) {
			return badCallf("give either the values of a key or --keys")
		}
		if *keys != "" {
			return a.withFiles(ctx, []string{*keys}, fileFlags, func(files *ingest.Files, _ *progress) error {
				return a.withTable(ctx, name, func(table *tarn.Table) error { return a.getKeys(ctx, table, files, *format) })
			})
		}
		return a.withTable(ctx, name, func(table *tarn.Table) error {
			rows, err := findRows(ctx, table, values, *prefix)
			if err != nil {
				return err
			}
			return a.printFound(*format, rows)
		})
	})
	return command
}

// printFound releases found. If that has no rows, nothing is printed.
func (a *app) printFound(format formatFlag, found array.RecordReader) error {
	var w output.Writer
	err := stream.Each(found, func(rows arrow.RecordBatch) (err error) {
		if w == nil && rows.NumRows() > 0 {
			w, err = a.newOutput(format, rows.Schema())
		}
		if w == nil {
			return err
		}
		return w.Write(rows)
	})
	if err != nil {
		return err
	} else if w == nil {
		return errKeyNotFound
	}
	return w.Close()
}

func findRows(ctx context.Context, table *tarn.Table, values []any, isPrefix bool) (array.RecordReader, error) {
	if isPrefix {
		return table.GetPrefix(ctx, values...)
	}
	row, err := table.Get(ctx, values...)
	if err != nil {
		return nil, err
	}
	defer row.Release()
	return array.NewRecordReader(row.Schema(), []arrow.RecordBatch{row})
}

func (a *app) getKeys(ctx context.Context, table *tarn.Table, files *ingest.Files, format formatFlag) error {
	w, err := a.newOutput(format, table.Schema())
	if err != nil {
		return err
	}
	missing, err := files.Lookup(ctx, table, w.Write)
	if err == nil {
		err = w.Close()
	}
	if err == nil && missing > 0 {
		return errs.Newf(errKeyNotFound, "%s had no row", plural(missing, "key"))
	}
	return err
}
