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
