package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify TABLE",
		Short: "Check the lake, the changelog and the indexes against one another",
		Long: `Check the lake, the changelog and the indexes against one another, and name each difference.
It reads the whole table, changes nothing, and exits with 1 if it finds a difference.`,
		Example: "  tarn verify orders\n  tarn verify orders --json",
		Args:    takes(1, 1),
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
		findings, err := db.Verify(ctx, args[0], tarn.VerifyOptions{Progress: a.noteProgress})
		// Half a report in JSON would be taken for a whole one.
		if err != nil && *asJSON {
			return err
		}
		printErr := a.report(*asJSON, map[string]any{"sound": len(findings) == 0, "findings": findings}, func(line func(...any)) {
			for _, f := range findings {
				line(f.Part, f.Text)
			}
		})
		switch {
		case err != nil:
			return err
		case len(findings) > 0:
			return fmt.Errorf("found %s. See what can be mended with: tarn recover %s --dry-run", plural(len(findings), "difference"), args[0])
		case printErr == nil:
			a.notef("Table %s is sound.", args[0])
		}
		return printErr
	})
	return command
}

func (a *app) noteProgress(line string) { a.notef("%s...", line) }
