package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// specFlags describe a new table.
type specFlags struct {
	command                          *cobra.Command
	spec                             tarn.TableSpec
	schema                           string
	partitions, aggregates, settings []string
}

func addSpecFlags(command *cobra.Command) *specFlags {
	f, flags := &specFlags{command: command}, command.Flags()
	flags.StringSliceVar(&f.spec.Key, "key", nil, "the `columns` of the primary key")
	flags.StringVar(&f.schema, "schema", "", "the `columns`, as in 'id long, price decimal(15,2) not null'")
	flags.IntVar(&f.spec.Buckets, "buckets", 1, "how many tablets share the keys")
	flags.StringVar(&f.spec.BucketKey, "bucket-key", "", "the key `column` that picks the bucket (default: the first)")
	flags.StringArrayVar(&f.partitions, "partition-by", nil, "lay out the lake's files by these `terms`, as in 'day(ts),region'")
	flags.StringVar(&f.spec.Merge, "merge", "", "the merge `engine`: last (the default), first, versioned:COL or aggregate")
	flags.StringArrayVar(&f.aggregates, "agg", nil, "the aggregate `functions`, as in 'n=sum,hi=max'")
	flags.StringVar(&f.spec.Format, "format", "iceberg", "the lake `format`: iceberg or paimon")
	flags.StringArrayVar(&f.settings, "set", nil, "a table option, as `OPTION=VALUE` (repeatable)")
	offer(command, "merge", "last", "first", "versioned:", "aggregate")
	offer(command, "format", "iceberg", "paimon")
	offer(command, "set", catalog.OptionNames()...)
	return f
}

func (f *specFlags) parse() (spec tarn.TableSpec, err error) {
	if f.spec.Aggregates, err = parseAssignments("--agg", splitLists(f.aggregates)); err != nil {
		return spec, err
	}
	for name, function := range f.spec.Aggregates {
		f.spec.Aggregates[name] = strings.TrimSpace(function)
	}
	spec = f.spec
	spec.Key, spec.PartitionBy = trimAll(spec.Key), splitLists(f.partitions)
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

func splitLists(lists []string) (items []string) {
	for _, list := range lists {
		items = append(items, schema.SplitList(list)...)
	}
	return items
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
		name = strings.TrimSpace(name)
		if _, twice := parsed[name]; twice {
			return nil, badCallf("%s has %q twice", where, name)
		}
		parsed[name] = value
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
A key cannot be floating-point or nested.

The aggregate functions are sum, product, min, max, first, last, first_non_null,
last_non_null (the default), listagg, bool_and, bool_or, roaring32 and roaring64.`,
		Example: `  tarn create orders --key id --schema 'id long, customer string, total decimal(15,2)'
  tarn create shop.events --key user,seq --like events.parquet --buckets 8 --partition-by 'day(ts)'
  tarn create hits --key page --schema 'page string, n long' --merge aggregate --agg n=sum`,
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
		var notes []string
		if err == nil && spec.Schema == nil {
			err = a.withFiles(ctx, []string{*like}, fileFlags, func(files *ingest.Files, _ *progress) (err error) {
				spec.Schema, err = files.Schema(ctx, spec.Key...)
				notes = files.Notes()
				return err
			})
		}
		if err != nil {
			return err
		}
		return a.withDB(ctx, func(db *tarn.DB) error {
			_, err := db.CreateTable(ctx, args[0], spec)
			if err == nil {
				a.notef("Created table %s with %s.", args[0], plural(spec.Schema.NumFields(), "column"))
				for _, note := range notes {
					a.notef("%s", sentence(note))
				}
			}
			return err
		})
	})
	return command
}

// agreeWith refuses flags that describe another table than the one that exists.
func (f *specFlags) agreeWith(table tarn.Description) error {
	for _, flag := range []struct {
		name        string
		given, have []string
	}{
		{"key", f.spec.Key, table.Key},
		{"buckets", []string{fmt.Sprint(f.spec.Buckets)}, []string{fmt.Sprint(table.Buckets)}},
		{"bucket-key", []string{f.spec.BucketKey}, []string{table.BucketKey}},
		{"merge", []string{f.spec.Merge}, []string{table.Merge}},
		{"format", []string{f.spec.Format}, []string{table.Format}},
	} {
		if f.command.Flags().Changed(flag.name) && !slices.EqualFunc(flag.given, flag.have, strings.EqualFold) {
			return badCallf("table %s exists with --%s %s, not %s", table.Name, flag.name, strings.Join(flag.have, ","), strings.Join(flag.given, ","))
		}
	}
	if given := splitLists(f.partitions); given != nil && !slices.Equal(compact(given), compact(table.PartitionBy)) {
		return badCallf("table %s exists with --partition-by %q, not %q", table.Name, strings.Join(table.PartitionBy, ","), strings.Join(given, ","))
	}
	options, _ := parseAssignments("--set", f.settings) // parse has checked them.
	for name, value := range options {
		if have, known := table.Options[name]; !known {
			return badCallf("table %s has no option %q", table.Name, name)
		} else if have != value {
			return badCallf("table %s exists with %s=%s, not %s. Change it with 'tarn alter'", table.Name, name, have, value)
		}
	}
	for _, column := range table.Columns {
		for name, function := range f.spec.Aggregates {
			if strings.EqualFold(name, column.Name) && !strings.EqualFold(function, column.Aggregate) {
				return badCallf("table %s exists, and does not combine column %q by %s", table.Name, column.Name, function)
			}
		}
	}
	return nil
}

// compact makes partition terms comparable, whichever side of the column their width is on.
func compact(terms []string) []string {
	compacted := make([]string, len(terms))
	for i, term := range terms {
		words := strings.FieldsFunc(strings.ToLower(term), func(r rune) bool { return strings.ContainsRune(`()[], "`, r) })
		if len(words) > 1 {
			words[0] = strings.TrimSuffix(words[0], "s")
		}
		compacted[i] = strings.Join(slices.Sorted(slices.Values(slices.DeleteFunc(words, func(w string) bool { return w == "identity" }))), " ")
	}
	return compacted
}
