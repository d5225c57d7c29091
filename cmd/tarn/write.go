package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/api"
)

// write is what the verbs that commit a transaction share: their flags, and what they say.
type write struct {
	app     *app
	options tarn.LoadOptions
	asJSON  *bool
	// files is nil if the write reads none.
	files *fileFlags
}

// idFlag is --id, checked as it is parsed. An empty one is refused, since a script's unset variable would make each run a new write.
type idFlag string

func (f *idFlag) String() string { return string(*f) }
func (f *idFlag) Type() string   { return "id" }

func (f *idFlag) Set(text string) error {
	*f = idFlag(text)
	return api.CheckID(text)
}

func (a *app) addWrite(command *cobra.Command) *write {
	w := &write{app: a, asJSON: addJSONFlag(command)}
	command.Flags().Var((*idFlag)(&w.options.ID), "id", "name the transaction, so that it is applied once however often it is run in 48 hours")
	addNoTierFlag(command, &w.options.NoTier)
	return w
}

func (w *write) addDryRunFlag(command *cobra.Command) {
	command.Flags().BoolVar(&w.options.DryRun, "dry-run", false, "say what would change, and change nothing")
}

// watched returns the options of a load that shows its progress, and says when it has committed.
func (w *write) watched(table string, bar *progress) tarn.LoadOptions {
	options := w.options
	options.Progress = bar.writing
	options.Committed = func(result tarn.LoadResult) {
		bar.clear()
		w.announce(table, result)
	}
	return options
}

// announce comes before the round, which may take long or fail.
func (w *write) announce(table string, result tarn.LoadResult) {
	w.app.committed = result.ID
	if w.files != nil {
		w.files.rejects.committed(result.AlreadyCommitted)
	}
	switch {
	case result.AlreadyCommitted:
		w.app.notef("Transaction %s had already committed, so it was not applied again. The counts are those of its first run.", result.ID)
	case w.options.ID != "":
		w.app.notef("Committed transaction %s.", result.ID)
	default:
		w.app.notef("Committed.")
	}
	w.printResult(table, result)
}

func (w *write) printResult(table string, result tarn.LoadResult) {
	if !*w.asJSON {
		return
	}
	err := w.app.printJSON(struct {
		Table string `json:"table"`
		tarn.LoadResult
	}{table, result})
	if err != nil {
		w.app.warn(fmt.Errorf("the result could not be printed: %w", err))
	}
}

func describeCounts(c tarn.WriteResult) string {
	return fmt.Sprintf("%d inserted, %d updated, %d deleted, %d unchanged", c.Inserted, c.Updated, c.Deleted, c.Unchanged)
}

// summarize ends a write by saying what it did.
func (w *write) summarize(table string, result tarn.LoadResult) {
	files, line := w.files, table+": "+describeCounts(result.WriteResult)
	if files == nil || files.changes == nil {
		line += ", " + plural(result.RepeatedKeys, "repeated key")
	}
	if result.Ignored > 0 {
		line += fmt.Sprintf(", %d ignored (delete.behavior is ignore)", result.Ignored)
	}
	if result.Replayed > 0 {
		line += fmt.Sprintf(". Passed over %s that the table already had from %s", plural(result.Replayed, "change"), w.options.Source)
	}
	if files != nil && files.rejects.count > 0 {
		line += fmt.Sprintf(". Skipped %s: see %s", plural(files.rejects.count, "bad row"), files.rejects.path)
	}
	if files != nil && files.rejects.path != "" && (result.Replayed > 0 || result.AlreadyCommitted) {
		line += ". Rows that the merge engine refused in an earlier try may not be listed"
	}
	if files != nil && files.infinite > 0 {
		line += fmt.Sprintf(". Stored %s as the first or last instant of the years 1 to 9999", plural(files.infinite, "infinite value"))
	}
	if files != nil && files.rounded > 0 {
		line += fmt.Sprintf(". Rounded %s down to microseconds", plural(files.rounded, "value"))
	}
	if w.options.DryRun {
		line += ". This was a dry run: nothing was written"
	}
	if w.app.committed == "" { // A dry run or a stream has not been announced.
		w.printResult(table, result)
	}
	w.app.notef("%s.", line)
	if result.TieringStopped != nil {
		w.app.warn(result.TieringStopped)
	}
}

var errNotCommitted = errors.New("has not committed, and no attempt so far will. Its id may be used again")

func (a *app) settleCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "settle ID [NAMESPACE]",
		Short: "Say whether the write with an id has committed",
		Long: `Say whether the write with an id has committed in the last 48 hours. If it has not, the
exit status is 3, and any attempt that is on its way or under way is aborted. A command
that is still running may make a new attempt, so stop it first.`,
		Example:           "  tarn upsert orders monday.csv --id monday\n  tarn settle monday",
		Args:              takes(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := addJSONFlag(command)
	command.RunE = a.onDB(func(ctx context.Context, db *tarn.DB, args []string) error {
		namespace := ""
		if len(args) > 1 {
			namespace = args[1]
		}
		result, err := db.Settle(ctx, namespace, args[0])
		if err != nil {
			return err
		}
		err = a.report(*asJSON, result, func(line func(...any)) {
			if result.Committed {
				line(fmt.Sprintf("Transaction %s committed at %s.", result.ID, result.Time.Format(time.RFC3339)))
			}
			for _, table := range result.Tables {
				line(table.Table + ": " + describeCounts(table.WriteResult) + ".")
			}
		})
		if err == nil && !result.Committed {
			return fmt.Errorf("transaction %s %w", result.ID, errNotCommitted)
		}
		return err
	})
	return command
}
