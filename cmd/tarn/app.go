package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// app is one run of the command line.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	place
	// started is set once the call has parsed. An error before that is a wrong call.
	started bool
}

// The groups of verbs in the help.
const (
	tablesGroup    = "Tables"
	writingGroup   = "Writing"
	readingGroup   = "Reading"
	operatingGroup = "Operating"
	servingGroup   = "Serving"
)

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tarn",
		Short: "Primary-key tables in Iceberg or Paimon: fast upserts, and fresh reads at the cost of a plain scan",
		Example: `  tarn demo
  tarn upsert orders orders.csv --key order_id
  tarn scan orders --where "status = 'open'"`,
		Version:       cmp.Or(env.Version(), "(devel)"),
		SilenceErrors: true, SilenceUsage: true,
	}
	cobra.EnableCommandSorting = false
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.addFlags(root)
	for _, group := range []struct {
		title string
		verbs []*cobra.Command
	}{
		{tablesGroup, []*cobra.Command{a.createCommand(), a.tablesCommand(), a.describeCommand(), a.alterCommand(), a.truncateCommand(), a.dropCommand()}},
		{writingGroup, a.writingVerbs()},
		{readingGroup, []*cobra.Command{a.getCommand(), a.scanCommand(), a.changesCommand(), a.dvCommand()}},
		{operatingGroup, []*cobra.Command{
			a.tierCommand(), a.compactCommand(), a.gcCommand(), a.checkpointCommand(), a.statusCommand(), a.filesCommand(), a.snapshotsCommand(),
			a.verifyCommand(), a.recoverCommand(), a.inspectCommand(),
		}},
		{servingGroup, a.servingVerbs()},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, verb := range group.verbs {
			verb.GroupID = group.title
			if verb.ValidArgsFunction == nil {
				verb.ValidArgsFunction = a.completeTable
			}
			root.AddCommand(verb)
		}
	}
	root.AddCommand(a.demoCommand())
	return root
}

// action is a verb's work, once its call has parsed.
type action func(ctx context.Context, args []string) error

func (a *app) does(do action) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		a.started = true
		return do(command.Context(), args)
	}
}

// takes checks the number of a verb's arguments. most is negative for no limit.
func takes(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing: tarn %s", command.Use)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%q is one argument too many: tarn %s", args[most], command.Use)
		}
		return nil
	}
}

// onDB is the action of a verb that keeps the tables' folder or server open throughout.
func (a *app) onDB(use func(ctx context.Context, db *tarn.DB, args []string) error) func(*cobra.Command, []string) error {
	return a.does(func(ctx context.Context, args []string) error {
		return a.withDB(ctx, func(db *tarn.DB) error { return use(ctx, db, args) })
	})
}

// onTable is the action of a verb whose first argument is a table that it holds throughout.
func (a *app) onTable(use func(ctx context.Context, table *tarn.Table, rest []string) error) func(*cobra.Command, []string) error {
	return a.does(func(ctx context.Context, args []string) error {
		return a.withTable(ctx, args[0], func(table *tarn.Table) error { return use(ctx, table, args[1:]) })
	})
}

// notef writes a line for people, apart from the data.
func (a *app) notef(format string, args ...any) { _, _ = fmt.Fprintf(a.stderr, format+"\n", args...) }

func (a *app) warn(err error) { a.notef("Warning: %s", sentence(err.Error())) }

var badCallf = errs.Invalidf
