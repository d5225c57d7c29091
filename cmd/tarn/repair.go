package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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

// recoverer is one run of tarn recover.
type recoverer struct {
	*app
	name    string
	options tarn.RecoverOptions
	asJSON  *bool
	yes     bool
	confirm func(ctx context.Context, table string) error
	// told is everything that has been reported so far.
	told tarn.RecoverResult
}

func (a *app) recoverCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "recover TABLE [--dry-run] [--adopt | --revert]",
		Short: "Mend a table that is damaged, was copied, or was changed by another engine",
		Long: `Say what is wrong with a table, what will be done and what would be lost, and then do it.
It asks only if something would be lost. Damaged files are set aside, not deleted. It can be
interrupted, and run again.`,
		Example: "  tarn recover orders --dry-run\n  tarn recover orders\n  tarn recover orders --adopt",
		Args:    takes(1, 1),
	}
	r := &recoverer{app: a, confirm: a.addConfirmation(command, "Recover table %s, and lose that?")}
	flags := command.Flags()
	dryRun := flags.Bool("dry-run", false, "report, and change nothing")
	flags.BoolVar(&r.options.Adopt, "adopt", false, "keep another engine's change that has stopped tiering")
	flags.BoolVar(&r.options.Revert, "revert", false, "undo that change")
	command.MarkFlagsMutuallyExclusive("adopt", "revert")
	r.asJSON = addJSONFlag(command)
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		r.name = args[0]
		r.options.Progress = a.noteProgress
		r.yes, _ = flags.GetBool("yes")
		r.told = tarn.RecoverResult{Problems: []string{}, Steps: []string{}, Losses: []string{}}
		err := a.withDB(ctx, func(db *tarn.DB) error { return r.run(ctx, db, *dryRun) })
		if *r.asJSON && (err == nil || len(r.told.Problems) > 0) {
			return cmp.Or(a.printJSON(r.told), err)
		}
		return err
	})
	return command
}

func (r *recoverer) run(ctx context.Context, db *tarn.DB, dryRun bool) error {
	r.options.DryRun = true
	if err := r.attempt(ctx, db); errors.Is(err, tarn.ErrStopped) && dryRun {
		r.warn(err)
	} else if err != nil && !errors.Is(err, tarn.ErrStopped) {
		return err
	}
	switch {
	case len(r.told.Problems)+len(r.told.Steps) == 0:
		r.told.Done = true
		r.notef("Table %s is sound. There is nothing to do.", r.name)
		return nil
	case dryRun:
		r.notef("This was a dry run. Nothing was changed.")
		return nil
	}
	// A loss may come to light only once other damage has been mended.
	r.options.DryRun = false
	for outcome := "Nothing was done"; !r.told.Done; outcome = "Only steps that lose nothing were taken" {
		r.options.AcceptLoss = len(r.told.Losses) > 0
		if r.options.AcceptLoss {
			if !r.yes && !isTerminal(r.stdin) {
				return errors.New("recovering would lose data, and there is no terminal to ask on. " + outcome + ". To accept the loss, add --yes")
			} else if err := r.confirm(ctx, r.name); err != nil {
				return err
			}
		}
		known := len(r.told.Losses)
		if err := r.attempt(ctx, db); err != nil {
			return err
		} else if !r.told.Done && len(r.told.Losses) == known {
			return errors.New("the recovery did not finish. Run it again")
		}
	}
	r.notef("Table %s is sound again.", r.name)
	return nil
}

// attempt calls Recover, and prints what is new in its report.
func (r *recoverer) attempt(ctx context.Context, db *tarn.DB) error {
	found, err := db.Recover(ctx, r.name, r.options)
	r.told.Done = found.Done
	problems, steps, losses := addNew(&r.told.Problems, found.Problems), addNew(&r.told.Steps, found.Steps), addNew(&r.told.Losses, found.Losses)
	// People need the report before a question, also when the data is JSON.
	out := r.stdout
	if *r.asJSON {
		out = r.stderr
	}
	return cmp.Or(err, printLines(out, func(line func(...any)) {
		list := func(title string, texts []string) {
			for i, text := range texts {
				if i == 0 {
					line(title)
				}
				line("  " + sentence(text))
			}
		}
		list("What is wrong:", problems)
		list("Steps:", steps)
		list("What would be lost:", losses)
		if r.options.DryRun && len(steps) > 0 && len(losses) == 0 {
			line("These steps lose no write that Tarn acknowledged.")
		}
	}))
}

// addNew adds to known the texts that it lacks, and returns those.
func addNew(known *[]string, texts []string) []string {
	before := len(*known)
	for _, text := range texts {
		if !slices.Contains(*known, text) {
			*known = append(*known, text)
		}
	}
	return (*known)[before:]
}
