package main

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn/ingest"
)

// fileFlags settle what an input file leaves open.
type fileFlags struct {
	nulls, ignored                    []string
	quote, escape, encoding           string
	noHeader                          bool
	delimiter, dateOrder, decimalMark string
	// These are nil for the verbs that do not have them.
	rejects *rejects
	changes *ingest.ChangeFormat
	// infinite and rounded count the values of events that were stored as the nearest that a column holds.
	infinite, rounded int64
}

func addFileFlags(command *cobra.Command) *fileFlags {
	f, flags := new(fileFlags), command.Flags()
	flags.StringArrayVar(&f.nulls, "null", nil, "a `text` that means null in every column (repeatable)")
	flags.StringVar(&f.delimiter, "delimiter", "", "the `character` between CSV fields, or tab (default: detected)")
	flags.StringVar(&f.quote, "quote", "", "the `character` around CSV fields, or none (default: \")")
	flags.StringVar(&f.escape, "escape", "", "the `character` that protects a quote or a delimiter in CSV, such as \\")
	flags.StringVar(&f.encoding, "encoding", "", "the `name` of the text's encoding, such as windows-1252 (default: UTF-8)")
	flags.BoolVar(&f.noHeader, "no-header", false, "the first row is data, in the order of the table's columns")
	flags.StringSliceVar(&f.ignored, "ignore-columns", nil, "leave out these `columns` of the input")
	flags.StringVar(&f.dateOrder, "date-order", "", "the `order` of dates like 03/04/2024: dmy or mdy")
	flags.StringVar(&f.decimalMark, "decimal-mark", "", "the `character` before a fraction: . or ,")
	offer(command, "date-order", "dmy", "mdy")
	offer(command, "quote", "none")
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

// options opens the file of rejects, which the caller closes.
func (f *fileFlags) options(a *app, paths []string, endless bool) (options ingest.FileOptions, err error) {
	options = ingest.FileOptions{
		Stdin: a.stdin, Nulls: f.nulls, Quote: f.quote, Encoding: f.encoding, NoHeader: f.noHeader,
		IgnoreColumns: trimAll(f.ignored), DateOrder: f.dateOrder, Changes: f.changes,
	}
	var delimiterErr, escapeErr, markErr error
	options.Escape, escapeErr = oneCharacter("escape", f.escape)
	options.Delimiter, delimiterErr = oneCharacter("delimiter", f.delimiter)
	options.DecimalMark, markErr = oneCharacter("decimal-mark", f.decimalMark)
	if err = errors.Join(delimiterErr, escapeErr, markErr); err == nil {
		options.Reject, err = f.rejects.open(paths, endless)
	}
	return options, err
}

// withFiles runs use with the files open. It comes before any table is opened,
// because the command that feeds standard input may be holding that table.
func (a *app) withFiles(ctx context.Context, paths []string, flags *fileFlags, use func(*ingest.Files, *progress) error) error {
	bar := &progress{app: a}
	defer bar.clear()
	options, err := flags.options(a, paths, false)
	if err != nil {
		return err
	}
	options.Progress = bar.reading
	files, err := ingest.OpenFiles(ctx, paths, options)
	if err == nil {
		err = errors.Join(use(files, bar), files.Close())
	}
	return errors.Join(err, flags.rejects.close())
}

func addNoTierFlag(command *cobra.Command, noTier *bool) *bool {
	command.Flags().BoolVar(noTier, "no-tier", false, "leave the changes out of the lake until a later round")
	return noTier
}

// progress shows one bar at a time on a terminal, and nothing elsewhere.
type progress struct {
	app   *app
	mu    sync.Mutex
	bar   *progressbar.ProgressBar
	label string
	done  int64
}

func (p *progress) reading(doneBytes, totalBytes int64) {
	p.show("reading", doneBytes, totalBytes, true)
}

func (p *progress) writing(doneRows, totalRows int64) { p.show("writing", doneRows, totalRows, false) }

func (p *progress) show(label string, done, total int64, inBytes bool) {
	if !isTerminal(p.app.stderr) || total <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar == nil || label != p.label || done < p.done {
		p.clearLocked()
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.app.stderr), progressbar.OptionSetDescription(label),
			progressbar.OptionShowBytes(inBytes), progressbar.OptionShowCount(),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	p.label, p.done = label, done
	_ = p.bar.Set64(min(done, total))
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clearLocked()
}

func (p *progress) clearLocked() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}
