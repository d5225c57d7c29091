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
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// app is one run of the command line.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	place
	// started is set once the call has parsed. An error before that is a wrong call.
	started bool
	// committed is the id of a write's transaction, once that has committed. streamed says that some of a stream's batches have.
	committed string
	streamed  bool
}

// writingGroup is the group of verbs, in the help, that write rows.
const writingGroup = "Writing"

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
		{"Tables", []*cobra.Command{a.createCommand(), a.tablesCommand(), a.describeCommand(), a.alterCommand(), a.truncateCommand(), a.dropCommand()}},
		{writingGroup, []*cobra.Command{a.upsertCommand(), a.updateCommand(), a.deleteCommand(), a.applyCommand(), a.settleCommand()}},
		{"Reading", []*cobra.Command{a.getCommand(), a.scanCommand(), a.pinCommand(), a.unpinCommand(), a.changesCommand(), a.dvCommand()}},
		{"Operating", []*cobra.Command{
			a.tierCommand(), a.compactCommand(), a.gcCommand(), a.checkpointCommand(), a.statusCommand(), a.filesCommand(), a.snapshotsCommand(),
			a.verifyCommand(), a.recoverCommand(), a.inspectCommand(),
		}},
		{"Serving", []*cobra.Command{a.serveCommand(), a.connectCommand(), a.clusterCommand()}},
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

// does makes a verb's action, which runs once its call has parsed.
func (a *app) does(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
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

// completeTable offers tables for a verb's first argument, and files after it to the verbs that write.
func (a *app) completeTable(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 && command.GroupID == writingGroup {
		return nil, cobra.ShellCompDirectiveDefault
	}
	if len(args) == 0 {
		_ = a.withDB(command.Context(), func(db *tarn.DB) (err error) {
			names, err = db.Tables(command.Context())
			return err
		})
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeColumn(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		_ = a.withDB(command.Context(), func(db *tarn.DB) error {
			description, err := db.Describe(command.Context(), args[0])
			for _, column := range description.Columns {
				names = append(names, column.Name)
			}
			return err
		})
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeAlter(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	switch {
	case len(args) == 1:
		return []string{"add", "drop", "rename", "widen", "set"}, cobra.ShellCompDirectiveNoFileComp
	case len(args) > 1 && args[1] == "set":
		return catalog.OptionNames(), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	case len(args) == 2 && args[1] != "add":
		return a.completeColumn(command, args, typed)
	}
	return a.completeTable(command, args, typed)
}

func offer(command *cobra.Command, flag string, choices ...string) {
	_ = command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}
