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
		Use:   "get TABLE VALUE...",
		Short: "Print the row that has a key",
		Long:  "Print the row that has a key: one value for each key column, in key order.\nThe exit status is 3 if there is none.",
		Example: `  tarn get orders 1042
  tarn get readings sensor-7 temperature -o jsonl`,
		Args: takes(2, -1),
	}
	format := addFormatFlag(command)
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, values []string) error {
		row, err := table.Get(ctx, keyValues(values)...)
		if err != nil {
			return err
		}
		defer row.Release()
		if row.NumRows() == 0 {
			return errKeyNotFound
		}
		rows, err := array.NewRecordReader(row.Schema(), []arrow.RecordBatch{row})
		if err != nil {
			return err
		}
		return a.printRows(*format, rows)
	})
	return command
}
