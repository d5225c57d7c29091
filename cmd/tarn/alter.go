package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func (a *app) alterCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "alter TABLE add 'COL TYPE' | drop COL | rename OLD NEW | widen COL TYPE | set OPTION=VALUE...",
		Short: "Change a table's columns or options",
		Long: `Change a table's columns or options.

An added column is null in the rows that exist, unless it has a default. A default is
written into the lake's files, and no other change rewrites data. An int widens to a
long, a float to a double, and a decimal to more digits at the same scale.`,
		Example: `  tarn alter orders add "region string default 'north'"
  tarn alter orders rename total amount
  tarn alter orders widen amount 'decimal(20,2)'
  tarn alter orders drop note
  tarn alter orders set delete.behavior=error`,
		Args: takes(3, -1),
	}
	command.ValidArgsFunction = a.completeAlter
	var added tarn.Column
	command.Flags().StringVar(&added.Aggregate, "agg", "", "the aggregate `function` of an added column")
	fallback := command.Flags().String("default", "", "the default `value` of an added column")
	noTier := addNoTierFlag(command, new(bool))
	command.RunE = a.onTable(func(ctx context.Context, table *tarn.Table, args []string) error {
		if command.Flags().Changed("default") {
			added.Default = fallback
		}
		if err := alter(ctx, table, strings.ToLower(args[0]), args[1:], added); err != nil {
			return err
		}
		a.notef("Altered table %s.", table.Describe().Name)
		return a.tierAfter(ctx, table, *noTier)
	})
	return command
}

func alter(ctx context.Context, table *tarn.Table, change string, args []string, added tarn.Column) error {
	switch {
	case change == "add":
		field, fallback, err := schema.ParseColumn(strings.Join(args, " "))
		if err != nil {
			return err
		}
		added.Name, added.Type, added.Required = field.Name, field.Type.String(), field.Required
		if fallback != nil {
			added.Default = fallback
		}
		if _, function, named := strings.Cut(added.Aggregate, "="); named {
			added.Aggregate = function
		}
		return table.AddColumn(ctx, added)
	case added != tarn.Column{}:
		return badCallf("--agg and --default go with add")
	case change == "drop" && len(args) == 1:
		return table.DropColumn(ctx, args[0])
	case change == "rename" && len(args) == 2:
		return table.RenameColumn(ctx, args[0], args[1])
	case change == "widen" && len(args) == 2:
		return table.WidenColumn(ctx, args[0], args[1])
	case change == "set":
		options, err := parseAssignments("set", args)
		if err != nil {
			return err
		}
		return table.SetOptions(ctx, options)
	}
	return badCallf("alter takes add 'COL TYPE', drop COL, rename OLD NEW, widen COL TYPE or set OPTION=VALUE")
}
