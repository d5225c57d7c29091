package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
)

// fileFlags settle what an input file leaves open.
type fileFlags struct {
	nulls                             []string
	delimiter, dateOrder, decimalMark string
}

func addFileFlags(command *cobra.Command) *fileFlags {
	f, flags := new(fileFlags), command.Flags()
	flags.StringArrayVar(&f.nulls, "null", nil, "a `text` that means null in every column (repeatable)")
	flags.StringVar(&f.delimiter, "delimiter", "", "the `character` between CSV fields, or tab (default: detected)")
	flags.StringVar(&f.dateOrder, "date-order", "", "the `order` of dates like 03/04/2024: dmy or mdy")
	flags.StringVar(&f.decimalMark, "decimal-mark", "", "the `character` before a fraction: . or ,")
	offer(command, "date-order", "dmy", "mdy")
	return f
}

func oneCharacter(flag, text string) (rune, error) {
	switch {
	case text == "":
		return 0, nil
	case text == `\t` || strings.EqualFold(text, "tab"):
		return '\t', nil
	case utf8.RuneCountInString(text) > 1:
		return 0, badCallf("--%s takes one character, not %q", flag, text)
	}
	return []rune(text)[0], nil
}

// withFiles runs use with the files open. It comes before any table is opened,
// because the command that feeds standard input may be holding that table.
func (a *app) withFiles(ctx context.Context, paths []string, flags *fileFlags, use func(*ingest.Files, *progress) error) error {
	bar := &progress{app: a}
	defer bar.clear()
	options := ingest.FileOptions{Stdin: a.stdin, Nulls: flags.nulls, DateOrder: flags.dateOrder, Progress: bar.reading}
	var delimiterErr, markErr error
	options.Delimiter, delimiterErr = oneCharacter("delimiter", flags.delimiter)
	options.DecimalMark, markErr = oneCharacter("decimal-mark", flags.decimalMark)
	if err := errors.Join(delimiterErr, markErr); err != nil {
		return err
	}
	files, err := ingest.OpenFiles(ctx, paths, options)
	if err != nil {
		return err
	}
	return errors.Join(use(files, bar), files.Close())
}

func addNoTierFlag(command *cobra.Command, noTier *bool) *bool {
	command.Flags().BoolVar(noTier, "no-tier", false, "leave the changes out of the lake until a later round")
	return noTier
}

// summarize ends a write by saying what it did.
func (a *app) summarize(table string, result tarn.LoadResult) {
	line := fmt.Sprintf("%s: %d inserted, %d updated, %d deleted, %d unchanged, %s",
		table, result.Inserted, result.Updated, result.Deleted, result.Unchanged, plural(result.RepeatedKeys, "repeated key"))
	if result.Ignored > 0 {
		line += fmt.Sprintf(", %d ignored (delete.behavior is ignore)", result.Ignored)
	}
	if result.Replayed > 0 {
		line += fmt.Sprintf(". Resumed after the %s that an unfinished run had applied", plural(result.Replayed, "row"))
	}
	a.notef("%s.", line)
	if result.TieringStopped != nil {
		a.warn(result.TieringStopped)
	}
}
