package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/catalog"
)

// specFlags describe a new table.
type specFlags struct {
	command  *cobra.Command
	spec     tarn.TableSpec
	schema   string
	settings []string
}

func addSpecFlags(command *cobra.Command) *specFlags {
	f, flags := &specFlags{command: command}, command.Flags()
	flags.StringSliceVar(&f.spec.Key, "key", nil, "the `columns` of the primary key")
	flags.StringVar(&f.schema, "schema", "", "the `columns`, as in 'id long, price decimal(15,2) not null'")
	flags.IntVar(&f.spec.Buckets, "buckets", 1, "how many tablets share the keys")
	flags.StringVar(&f.spec.BucketKey, "bucket-key", "", "the key `column` that picks the bucket (default: the first)")
	flags.StringVar(&f.spec.Format, "format", "iceberg", "the lake format")
	flags.StringArrayVar(&f.settings, "set", nil, "a table option, as `OPTION=VALUE` (repeatable)")
	offer(command, "format", "iceberg")
	offer(command, "set", catalog.OptionNames()...)
	return f
}

func (f *specFlags) parse() (spec tarn.TableSpec, err error) {
	spec = f.spec
	spec.Key = trimAll(spec.Key)
	if spec.Buckets == 0 {
		return spec, badCallf("--buckets must be at least 1")
	}
	if spec.Options, err = parseAssignments("--set", f.settings); err != nil {
		return spec, err
	}
	if f.command.Flags().Changed("schema") {
		spec.Schema, err = tarn.ParseSchema(f.schema)
	}
	return spec, err
}

func trimAll(names []string) []string {
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
	}
	return names
}

func parseAssignments(where string, assignments []string) (map[string]string, error) {
	parsed := map[string]string{}
	for _, assignment := range assignments {
		name, value, found := strings.Cut(assignment, "=")
		if !found {
			return nil, badCallf("%s takes NAME=VALUE, not %q", where, assignment)
		}
		parsed[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return parsed, nil
}

func (a *app) createCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create TABLE --key COLUMNS (--schema COLUMNS | --like FILE)",
		Short: "Create an empty table",
		Long: `Create an empty table, named name or namespace.name.

The types are boolean, int, long, float, double, decimal(P,S), date, time, timestamp,
timestamptz, string, uuid, fixed[N], binary, list<T>, map<K,V> and struct<name T, ...>.
A key cannot be floating-point or nested.`,
		Example: `  tarn create orders --key id --schema 'id long, customer string, total decimal(15,2)'
  tarn create shop.events --key user,seq --like events.parquet --buckets 8`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags, fileFlags := addSpecFlags(command), addFileFlags(command)
	like := command.Flags().String("like", "", "take the columns from this `file`")
	_ = command.MarkFlagRequired("key")
	command.MarkFlagsOneRequired("schema", "like")
	command.MarkFlagsMutuallyExclusive("schema", "like")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		spec, err := flags.parse()
		if err == nil && spec.Schema == nil {
			err = a.withFiles(ctx, []string{*like}, fileFlags, func(files *ingest.Files, _ *progress) (err error) {
				spec.Schema, err = files.Schema(ctx)
				return err
			})
		}
		if err != nil {
			return err
		}
		return a.withDB(func(db *tarn.DB) error {
			_, err := db.CreateTable(ctx, args[0], spec)
			if err == nil {
				a.notef("Created table %s with %s.", args[0], plural(spec.Schema.NumFields(), "column"))
			}
			return err
		})
	})
	return command
}
