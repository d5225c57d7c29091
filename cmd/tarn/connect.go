package main

import (
	"cmp"
	"context"
	"embed"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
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
  tarn connect spark --committed`,
		Args: takes(1, 2),
		ValidArgsFunction: func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return engineNames, cobra.ShellCompDirectiveNoFileComp
			}
			return a.completeTable(command, args[1:], typed)
		},
	}
	committed := command.Flags().Bool("committed", false, "open the committed tables, on which the engine can also run maintenance")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		engine := strings.ToLower(args[0])
		if !slices.Contains(engineNames, engine) {
			return badCallf("%q is not one of %s.%s", args[0], strings.Join(engineNames, ", "), errs.Suggest(engine, engineNames))
		}
		return a.withDB(ctx, func(db *tarn.DB) error {
			c, err := a.describeConnection(ctx, db, engine, args[1:], *committed)
			if err != nil {
				return err
			}
			return template.Must(template.ParseFS(engineFiles, "engines/*")).ExecuteTemplate(a.stdout, engine+".tmpl", c)
		})
	})
	return command
}

func (a *app) describeConnection(ctx context.Context, db *tarn.DB, engine string, tables []string, committed bool) (c connection, err error) {
	if c.Name, err = a.exampleTable(ctx, db, engine, tables); err != nil {
		return c, err
	}
	endpoints, err := db.Endpoints(ctx)
	c.NeedsToken, c.OnS3 = endpoints.NeedsToken, endpoints.OnS3
	c.Catalog, c.URL = "tarn", endpoints.Live
	if committed {
		c.Catalog, c.URL = "tarn_lake", endpoints.Lake
	}
	return c, err
}

// exampleTable returns the table that was named, or else the first that the engine can read.
func (a *app) exampleTable(ctx context.Context, db *tarn.DB, engine string, named []string) (catalog.Name, error) {
	if len(named) > 0 {
		described, err := db.Describe(ctx, named[0])
		if err != nil {
			return catalog.Name{}, err
		} else if described.Format != "iceberg" {
			return catalog.Name{}, badCallf("%s is a Paimon table, and these lines are for Iceberg. Give Paimon's file-system catalog the lake, DIR/lake or --lake, as its warehouse", named[0])
		} else if err := checkReadable(engine, described); err != nil {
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
		} else {
			first = cmp.Or(first, name)
		}
	}
	return catalog.ParseName(cmp.Or(first, "my_table"))
}
