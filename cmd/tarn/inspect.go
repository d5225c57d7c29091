package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cmd/tarn/internal/inspect"
)

// keyFlag is one --key, and how many arguments came before it.
type keyFlag struct {
	value string
	after int
}

func (a *app) inspectCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "inspect (PATH | TABLE --key VALUE...)",
		Short: "Print a stored file, or trace a key to its rows and their masks",
		Long: `Print a file, here or at s3://: any of Tarn's own, the deletion vectors of a Puffin file, a Parquet
footer, or a kv or rowpos folder under state/. Of a damaged file it prints what is sound, and fails.

With --key, and a value for each key column, say where that key's row lies, which of its versions the
readable snapshot's files hold, and what masks them. Repeat --key before a value that starts with -.`,
		Example: `  tarn inspect tarn-data/lake/_tarn/default/orders/readable
  tarn inspect orders --key 42`,
		Args: takes(1, -1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveDefault
		},
	}
	var keys []keyFlag
	command.Flags().Func("key", "trace the key that has this `value`, and those after it", func(value string) error {
		keys = append(keys, keyFlag{value, command.Flags().NArg()})
		return nil
	})
	asJSON := command.Flags().Bool("json", false, "with --key, print JSON")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		switch {
		case len(keys) > 0:
			name, key := splitKey(args, keys)
			return a.withTable(ctx, name, func(table *tarn.Table) error {
				trace, err := table.TraceKey(ctx, keyValues(key)...)
				if err != nil {
					return err
				}
				return a.report(*asJSON, trace, func(line func(...any)) { describeTrace(line, trace) })
			})
		case len(args) > 1:
			return badCallf("%q is one argument too many: tarn %s", args[1], command.Use)
		case *asJSON:
			return badCallf("--json needs --key")
		}
		return inspect.Print(ctx, a.stdout, args[0])
	})
	return command
}

// splitKey takes the table from before the first --key, or else from the end. The rest are values, in the order typed.
func splitKey(args []string, keys []keyFlag) (table string, values []string) {
	at := len(args) - 1
	if keys[0].after > 0 {
		at = 0
	}
	for i := range len(args) + 1 {
		for ; len(keys) > 0 && keys[0].after <= i; keys = keys[1:] {
			values = append(values, keys[0].value)
		}
		if i != at && i < len(args) {
			values = append(values, args[i])
		}
	}
	return args[at], values
}

func describeTrace(line func(...any), trace tarn.KeyTrace) {
	line("bucket", trace.Bucket)
	if row := trace.Row; row == nil {
		line("row", "none")
	} else {
		line("row", fmt.Sprintf("rowid %d, %s", row.RowID, map[bool]string{true: "in the lake", false: "not in the lake yet"}[row.RowID < trace.Tiered]))
		line(map[bool]string{true: "row store", false: "changelog"}[row.InRowStore], fmt.Sprintf("%d bytes at byte %d of %s", row.Bytes, row.FirstByte, row.File))
	}
	if !trace.Tombstone.IsZero() {
		line("tombstone", "deleted at "+trace.Tombstone.Format(millisecondTime))
	}
	if trace.SnapshotID == 0 {
		line("snapshot", "none yet")
		return
	}
	line("snapshot", fmt.Sprintf("%d, up to offset %d, has %s of this key", trace.SnapshotID, trace.Tiered, plural(len(trace.LakeRows), "row")))
	for _, row := range trace.LakeRows {
		label := "no rowid"
		if row.RowID != nil {
			label = fmt.Sprintf("rowid %d", *row.RowID)
		}
		line(label, fmt.Sprintf("position %d of %s", row.Position, row.File))
		if row.DeletionVector != "" {
			line("", "masked by the deletion vector in "+row.DeletionVector)
		}
		if row.InLakeDV {
			line("", "masked by the LakeDv, for a change that is not in the lake yet")
		} else if row.DeletionVector == "" {
			line("", "not masked")
		}
	}
}
