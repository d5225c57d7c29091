package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

//go:embed engines
var engineFiles embed.FS

var engineNames = []string{"spark", "trino", "flink", "clickhouse", "duckdb", "datafusion", "pyiceberg", "polars", "daft"}

// connection fills an engine's template. Names of tables hold nothing that would need escaping.
type connection struct {
	// Catalog is the name that the engine knows the catalog by.
	Catalog, URL     string
	NeedsToken, OnS3 bool
	catalog.Name
}

func (a *app) connectCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "connect " + strings.Join(engineNames, "|") + " [TABLE]",
		Short: "Print the lines that open the server's tables in another engine",
		Long: `Print the lines that open the server's tables in another engine.

The engine sees every acknowledged write, and needs to read the lake: its folder at the server's path, or its bucket.
The lines take any token from $TARN_TOKEN. Their example reads TABLE, or else the first table.

A TABLE that the engine would misread is refused. With no TABLE, each such table gets a warning.`,
		Example: `  tarn connect pyiceberg orders
  tarn connect spark --committed
  tarn connect spark --at "$(tarn pin)"`,
		Args: takes(1, 2),
		ValidArgsFunction: func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return engineNames, cobra.ShellCompDirectiveNoFileComp
			}
			return a.completeTable(command, args[1:], typed)
		},
	}
	committed := command.Flags().Bool("committed", false, "open the committed tables, on which the engine can also run maintenance")
	var pin string
	command.Flags().Var(pinFlag{&pin}, "at", "open the tables as they were at this `pin`, from tarn pin")
	command.MarkFlagsMutuallyExclusive("at", "committed")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		engine := strings.ToLower(args[0])
		if !slices.Contains(engineNames, engine) {
			return badCallf("%q is not one of %s.%s", args[0], strings.Join(engineNames, ", "), errs.Suggest(engine, engineNames))
		}
		return a.withDB(ctx, func(db *tarn.DB) error {
			name, err := a.exampleTable(ctx, db, engine, pin, args[1:])
			if err != nil {
				return err
			}
			endpoints, err := db.Endpoints(ctx)
			if err != nil {
				return err
			}
			c := connection{Catalog: "tarn", URL: endpoints.Live, NeedsToken: endpoints.NeedsToken, OnS3: endpoints.OnS3, Name: name}
			if *committed {
				c.Catalog, c.URL = "tarn_lake", endpoints.Lake
			} else if pin != "" {
				c.Catalog, c.URL = "tarn_pin", endpoints.AtPin(pin)
			}
			return template.Must(template.ParseFS(engineFiles, "engines/*")).ExecuteTemplate(a.stdout, engine+".tmpl", c)
		})
	})
	return command
}

// exampleTable returns the table that was named, or else the first that the engine can read.
func (a *app) exampleTable(ctx context.Context, db *tarn.DB, engine, pin string, named []string) (catalog.Name, error) {
	// A scan with no rows fails if the pin has ended, or lacks the table.
	checkPin := func(name string) (err error) {
		if pin != "" {
			_, err = db.Count(ctx, name, tarn.Query{At: pin, Where: "FALSE"})
		}
		return err
	}
	if len(named) > 0 {
		described, err := db.Describe(ctx, named[0])
		if err != nil {
			return catalog.Name{}, err
		} else if described.Format != "iceberg" {
			return catalog.Name{}, badCallf("%s is a Paimon table, and these lines are for Iceberg. Give Paimon's file-system catalog the lake, DIR/lake or --lake, as its warehouse", named[0])
		} else if err := cmp.Or(checkReadable(engine, described), checkPin(named[0])); err != nil {
			return catalog.Name{}, err
		}
		return catalog.ParseName(named[0])
	}
	tables, err := db.Tables(ctx)
	if err != nil {
		return catalog.Name{}, err
	}
	first := ""
	for _, name := range tables {
		if described, err := db.Describe(ctx, name); err != nil || described.Format != "iceberg" {
			continue
		} else if err := checkReadable(engine, described); err != nil {
			a.warn(err)
		} else if first != "" {
			continue
		} else if err := checkPin(name); err == nil {
			first = name
		} else if !errors.Is(err, tarn.ErrNotFound) {
			return catalog.Name{}, err
		}
	}
	return catalog.ParseName(cmp.Or(first, "my_table"))
}

// engineLimit is a kind of table from which some engines would get wrong rows, or none.
type engineLimit struct {
	engines []string
	applies func(tarn.Description, tarn.Column) bool
	// reason takes the table and the column.
	reason string
}

var engineLimits = []engineLimit{
	{[]string{"daft"}, func(d tarn.Description, _ tarn.Column) bool { return d.Options["iceberg.format-version"] != "2" },
		"Daft cannot read the deletes of %[1]s, which has Iceberg format version 3. Copy it to a table made with --set iceberg.format-version=2"},
	{[]string{"spark"}, isTime, "Spark cannot load %s, since its column %q is a time. Keep such values as a long or a string"},
	{[]string{"flink"}, isTime, "Flink would cut the times of %s, in column %q, to milliseconds. Keep such values as a long or a string"},
	{[]string{"spark", "trino", "flink"}, isFixedPartition,
		"Iceberg's Java cannot read the manifests of %s, since its partition column %q is a fixed. Make it a binary in a new table"},
	{[]string{"clickhouse"}, isTruncatedWideDecimal,
		"ClickHouse cannot read %s, whose partitions truncate column %q, a decimal of over 18 digits. Partition a new table in another way"},
	{[]string{"flink", "clickhouse"}, hasUnwrittenDefault, "this engine would read null in %s for the default of column %q. " + backfillAdvice},
	{[]string{"pyiceberg"}, func(d tarn.Description, c tarn.Column) bool { return hasUnwrittenDefault(d, c) && c.Type == "date" },
		"PyIceberg would miss rows of %s when it filters on the default of column %q. " + backfillAdvice},
}

const backfillAdvice = "Have it written into the files: tarn alter %[1]s set defaults.backfill=true, then tarn tier %[1]s"

func isTime(_ tarn.Description, c tarn.Column) bool { return c.Type == "time" }

func isFixedPartition(d tarn.Description, c tarn.Column) bool {
	return strings.HasPrefix(c.Type, "fixed") && slices.Contains(d.PartitionBy, schema.QuoteName(c.Name))
}

func isTruncatedWideDecimal(d tarn.Description, c tarn.Column) bool {
	t, err := schema.ParseType(c.Type)
	return err == nil && t.Precision > 18 && slices.ContainsFunc(d.PartitionBy, func(term string) bool {
		transform, rest, _ := strings.Cut(term, ", ")
		return strings.HasPrefix(transform, "truncate(") && rest == schema.QuoteName(c.Name)+")"
	})
}

func hasUnwrittenDefault(d tarn.Description, c tarn.Column) bool {
	return c.Default != nil && d.Options["defaults.backfill"] == "false"
}

// checkReadable says why an engine cannot be trusted with an Iceberg table.
func checkReadable(engine string, table tarn.Description) error {
	for _, limit := range engineLimits {
		for _, column := range table.Columns {
			if slices.Contains(limit.engines, engine) && limit.applies(table, column) {
				return badCallf(limit.reason, table.Name, column.Name)
			}
		}
	}
	return nil
}
