package main

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn/ingest"
)

// rejects keeps the rows that --on-error skip leaves out.
type rejects struct {
	onError, path string
	count         int64
	file          *os.File
	out           *bufio.Writer
	// table is nil unless the file is CSV.
	table *csv.Writer
	// mayRepeat says that the write has an id. earlier is then set, if there is a file from an earlier run.
	mayRepeat bool
	earlier   *rewrite
	// repeated says that it had already committed.
	repeated bool
}

// rewrite replaces a file's content, but leaves the file as it is while the new content is the start of the old.
type rewrite struct {
	old      *os.File
	appended *os.File
	// matched is how many bytes have been the same. ended says that the old content past them is gone.
	matched int64
	ended   bool
}

func (w *rewrite) Write(p []byte) (int, error) {
	if !w.ended {
		old := make([]byte, len(p))
		if n, _ := w.old.ReadAt(old, w.matched); bytes.Equal(old[:n], p) {
			w.matched += int64(n)
			return n, nil
		} else if err := w.end(); err != nil {
			return 0, err
		}
	}
	return w.appended.Write(p)
}

func (w *rewrite) end() error {
	if w == nil || w.ended {
		return nil
	}
	err := os.Truncate(w.old.Name(), w.matched)
	w.ended = err == nil
	return err
}

func addRejectFlags(command *cobra.Command) *rejects {
	r := new(rejects)
	command.Flags().StringVar(&r.onError, "on-error", "abort", "what a bad row does: abort, or skip to write the others")
	command.Flags().StringVar(&r.path, "rejects", "", "the `file` for skipped rows and their reasons: JSON Lines, or CSV if so named")
	offer(command, "on-error", "abort", "skip")
	return r
}

// open returns the function that takes skipped rows, or nil if none are skipped.
// A file that grows keeps what earlier runs of a stream put in it.
func (r *rejects) open(inputs []string, grows bool) (reject func(ingest.Rejection) error, err error) {
	switch {
	case r == nil || r.onError == "abort" && r.path == "":
		return nil, nil
	case r.onError != "abort" && r.onError != "skip":
		return nil, badCallf("--on-error is abort or skip, not %q", r.onError)
	case r.onError == "abort" || r.path == "":
		return nil, badCallf("--on-error skip and --rejects FILE go together, so that no row is lost")
	}
	_, missing := os.Stat(r.path)
	if r.file, err = os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
		return nil, badCallf("--rejects: %w", err)
	}
	info, err := r.file.Stat()
	if err == nil && info.Mode().IsRegular() {
		if isAmong(info, inputs) {
			err = badCallf("--rejects names %s, which would be read as input", r.path)
		} else if r.mayRepeat && info.Size() > 0 {
			r.earlier = &rewrite{appended: r.file}
			r.earlier.old, err = os.Open(r.path)
		} else if !grows {
			err = os.Truncate(r.path, 0)
		}
	}
	if err != nil {
		if err = errors.Join(err, r.file.Close()); missing != nil {
			err = errors.Join(err, os.Remove(r.path))
		}
		return nil, err
	}
	r.out = bufio.NewWriter(r.file)
	if r.earlier != nil {
		r.out.Reset(r.earlier)
	}
	if strings.EqualFold(filepath.Ext(r.path), ".csv") {
		r.table = csv.NewWriter(r.out)
		if !grows || info.Size() == 0 {
			_ = r.table.Write([]string{"file", "line", "column", "reason", "row"}) // flush reports a failure.
		}
	}
	return r.add, nil
}

// isAmong reports whether a file is one of these files, or in these folders and globs.
func isAmong(info os.FileInfo, inputs []string) bool {
	isSame := func(other os.FileInfo, err error) bool { return err == nil && os.SameFile(info, other) }
	found := false
	for _, input := range inputs {
		matches, _ := filepath.Glob(input) // A malformed pattern is a plain name.
		for _, match := range append(matches, input) {
			_ = filepath.WalkDir(match, func(path string, _ os.DirEntry, _ error) error {
				found = found || isSame(os.Stat(path))
				return nil
			})
		}
		found = found || input == "-" && isSame(os.Stdin.Stat())
	}
	return found
}

func (r *rejects) add(bad ingest.Rejection) error {
	r.count++
	if r.table != nil {
		return r.table.Write([]string{bad.File, fmt.Sprint(bad.Line), bad.Column, bad.Reason.Error(), bad.Row})
	}
	var row any = bad.Row
	if strings.HasPrefix(bad.Row, "{") && json.Valid([]byte(bad.Row)) {
		row = json.RawMessage(bad.Row)
	}
	encoder := json.NewEncoder(r.out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		File   string `json:"file"`
		Line   int64  `json:"line"`
		Column string `json:"column,omitempty"`
		Reason string `json:"reason"`
		Row    any    `json:"row"`
	}{bad.File, bad.Line, bad.Column, bad.Reason.Error(), row})
}

func (r *rejects) flush() error {
	if r == nil || r.file == nil {
		return nil
	} else if r.table != nil {
		r.table.Flush() // Its failure is out's.
	}
	return r.out.Flush()
}

func (r *rejects) close() error {
	if r == nil || r.file == nil {
		return nil
	}
	err := r.flush()
	if r.earlier != nil {
		if !r.repeated {
			err = errors.Join(err, r.earlier.end())
		}
		err = errors.Join(err, r.earlier.old.Close())
	}
	return errors.Join(err, r.file.Close())
}

// committed stores the rows so far, in case the round is killed. A write that had already committed does not
// hear again of the rows that the merge engine refused, which come last, so it keeps the end of its first run's file.
func (r *rejects) committed(already bool) {
	r.repeated = already
	if r.flush() == nil && !already {
		_ = r.earlier.end() // close reports a failure of either.
	}
}
