package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

func (a *app) dropCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "drop TABLE",
		Short:   "Remove a table and all its files, its lake table too",
		Example: "  tarn drop orders --yes",
		Args:    takes(1, 1),
	}
	confirm := a.addConfirmation(command, "Remove table %s and all its files?")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		if err := confirm(ctx, args[0]); err != nil {
			return err
		}
		return a.withDB(ctx, func(db *tarn.DB) error {
			err := db.DropTable(ctx, args[0])
			if err == nil {
				a.notef("Dropped table %s.", args[0])
			}
			return err
		})
	})
	return command
}

func (a *app) truncateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "truncate TABLE",
		Short: "Delete every row, and keep the table",
		Long: `Delete every row, and keep the table.

The table still knows what it has had from each --source of "tarn apply".
To apply the same changes again, give them a new source name.`,
		Example: "  tarn truncate orders --yes",
		Args:    takes(1, 1),
	}
	confirm, w := a.addConfirmation(command, "Delete every row of table %s?"), a.addWrite(command)
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		if err := confirm(ctx, args[0]); err != nil {
			return err
		}
		return a.withDB(ctx, func(db *tarn.DB) error {
			table, err := db.Table(ctx, args[0])
			if err != nil {
				return err
			}
			tx := db.Begin(tarn.TransactionOptions{ID: w.options.ID})
			tx.Truncate(table)
			result, err := tx.Commit(ctx)
			if err != nil {
				return err
			}
			w.announce(args[0], result.LoadResult())
			a.notef("%s: %d deleted.", args[0], result.Deleted)
			return a.tierAfter(ctx, table, w.options.NoTier)
		})
	})
	return command
}

// addConfirmation adds --yes, and returns the check to make before a table is
// held. question has one %s, for the table.
func (a *app) addConfirmation(command *cobra.Command, question string) func(ctx context.Context, table string) error {
	yes := command.Flags().BoolP("yes", "y", false, "do not ask first")
	return func(ctx context.Context, table string) error {
		if *yes {
			return nil
		}
		err := a.withDB(ctx, func(db *tarn.DB) error {
			_, err := db.Describe(ctx, table)
			return err
		})
		if err != nil {
			return err
		}
		if !isTerminal(a.stdin) {
			return badCallf("%s cannot be undone, and there is no terminal to ask on. Add --yes", command.Name())
		}
		_, _ = fmt.Fprintf(a.stderr, question+" [y/N] ", table)
		answers := make(chan string, 1)
		go func() {
			line, _ := bufio.NewReader(a.stdin).ReadString('\n')
			answers <- strings.ToLower(strings.TrimSpace(line))
		}()
		select {
		case answer := <-answers:
			if answer == "y" || answer == "yes" {
				return nil
			}
			return errors.New("nothing was changed")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
