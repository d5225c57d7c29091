package main

import (
	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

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
