package input

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/source/cell"
)

const stdinName = "standard input"

func (in *Input) addPath(ctx context.Context, path string) error {
	if path == "-" {
		if slices.ContainsFunc(in.files, func(f *file) bool { return f.name == stdinName }) {
			return errs.Invalidf("standard input is named twice")
		}
		stdin := cmp.Or[io.Reader](in.opt.Stdin, os.Stdin)
		return in.addPipe(ctx, stdinName, func() (io.ReadCloser, error) { return io.NopCloser(stdin), nil })
	}
	path, err := store.ParseFileURL(path)
	if err != nil {
		return err
	} else if store.IsURL(path) {
		return in.addURL(ctx, path)
	}
	matches := []string{path}
	if _, err := os.Stat(path); err != nil && isPattern(path) {
		matches, _ = filepath.Glob(path) // A malformed pattern matches nothing.
		matches = slices.DeleteFunc(matches, func(match string) bool { return hasClutter(match, path) })
		if len(matches) == 0 {
			return errs.Invalidf("no file matches %s", path)
		}
		slices.SortFunc(matches, compareNaturally)
	}
	for _, match := range matches {
		if err := in.addExisting(ctx, match); err != nil {
			return err
		}
	}
	return nil
}

// hasClutter reports whether a wildcard of a pattern has matched a file or a folder that is no data.
func hasClutter(match, pattern string) bool {
	for ; isPattern(pattern); match, pattern = filepath.Dir(match), filepath.Dir(pattern) {
		if isClutter(filepath.Base(match)) && !isClutter(filepath.Base(pattern)) {
			return true
		}
	}
	return false
}

func isPattern(path string) bool { return strings.ContainsAny(path, "*?[") }

func (in *Input) addExisting(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errs.Invalidf("there is no file %s", path)
	case err != nil:
		return errs.Invalidf("%w", err)
	case info.IsDir():
		before := len(in.files)
		if err := addFolder(ctx, localTree{in}, path); err != nil || len(in.files) > before {
			return err
		}
		return errs.Invalidf("the folder %s has no data files", path)
	case info.Mode().IsRegular():
		return localTree{in}.add(ctx, path, info.Size())
	default:
		return in.addPipe(ctx, path, func() (io.ReadCloser, error) { return os.Open(path) })
	}
}

// A partition is a column's value for a whole file, from a folder named
// column=value, where Spark, Hive and DuckDB put it.
type partition struct {
	name  string
	value cell.Cell
}

// partitionsOf reads every folder of a path, since a shell may have expanded a glob into single files.
// Of two folders for one column, the inner one counts.
func partitionsOf(folders string) (partitions []partition) {
	unescape := func(s string) string {
		if unescaped, err := url.PathUnescape(s); err == nil {
			return unescaped
		}
		return s
	}
	for folder := range strings.SplitSeq(folders, "/") {
		name, value, ok := strings.Cut(folder, "=")
		if !ok || name == "" {
			continue
		}
		part := partition{unescape(name), cell.Written.Of(unescape(value))}
		if value == "__HIVE_DEFAULT_PARTITION__" {
			part.value = cell.Cell{Form: cell.Null}
		}
		partitions = append(slices.DeleteFunc(partitions, func(outer partition) bool { return foldName(outer.name) == foldName(part.name) }), part)
	}
	return partitions
}

// A tree is this machine's folders, or a bucket's.
type tree interface {
	join(dir, name string) string
	// name spells a path for a message.
	name(path string) string
	list(ctx context.Context, dir string) ([]store.Entry, error)
	add(ctx context.Context, path string, size int64) error
}

type localTree struct{ in *Input }

func (localTree) join(dir, name string) string { return filepath.Join(dir, name) }
func (localTree) name(path string) string      { return path }

func (localTree) list(_ context.Context, dir string) (entries []store.Entry, _ error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, errs.Invalidf("%w", err)
	}
	for _, e := range found {
		entries = append(entries, store.Entry{Name: e.Name(), IsDir: e.IsDir()})
	}
	return entries, nil
}

func (t localTree) add(ctx context.Context, path string, _ int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return errs.Invalidf("%w", err)
	} else if !info.Mode().IsRegular() {
		return errs.Invalidf("%s is not a regular file", path)
	}
	return t.in.addFile(ctx, &file{name: path, path: path, size: info.Size(), partitions: partitionsOf(filepath.ToSlash(filepath.Dir(path)))})
}

func addFolder(ctx context.Context, t tree, folder string) error {
	has := func(entries []store.Entry, name string) bool {
		return slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Name == name })
	}
	entries, err := t.list(ctx, folder)
	var metadata []store.Entry
	if has(entries, "metadata") {
		if metadata, err = t.list(ctx, t.join(folder, "metadata")); errors.Is(err, errs.ErrInvalid) {
			err = nil // It is a file.
		}
	}
	if err != nil {
		return err
	} else if has(entries, "_delta_log") || has(metadata, "version-hint.text") {
		return errs.Invalidf("%s is a lake table, whose files hold deleted rows too. Export its rows first", t.name(folder))
	}
	slices.SortFunc(entries, byNaturalName)
	for _, entry := range entries {
		switch path := t.join(folder, entry.Name); {
		case isClutter(entry.Name):
		case entry.IsDir:
			err = addFolder(ctx, t, path)
		default:
			err = t.add(ctx, path, entry.Bytes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func byNaturalName(a, b store.Entry) int { return compareNaturally(a.Name, b.Name) }

var clutter = regexp.MustCompile(`(?i)^(\.|~\$|_[^=]*$|(readme|license)(\.md|\.txt)?$|thumbs\.db$|desktop\.ini$)`)

// isClutter reports whether a name is one that tools leave beside data files.
func isClutter(name string) bool { return clutter.MatchString(name) }

var digitRun = regexp.MustCompile(`\d+`)

// compareNaturally puts part-2 before part-10, since later rows win.
func compareNaturally(a, b string) int {
	pad := func(digits string) string { return strings.Repeat("0", max(20-len(digits), 0)) + digits }
	return cmp.Or(cmp.Compare(digitRun.ReplaceAllStringFunc(a, pad), digitRun.ReplaceAllStringFunc(b, pad)), cmp.Compare(a, b))
}

func (in *Input) addFile(ctx context.Context, f *file) error {
	f.bytesBefore, f.encoding = in.totalBytes, in.opt.encoding
	f.partitions = slices.DeleteFunc(f.partitions, func(part partition) bool { return in.opt.ignores(part.name) })
	if err := f.detect(in.opt.debezium != nil); err != nil {
		return f.classify(err)
	}
	if f.compression != plain && f.format.needsSeeking() {
		decompressed, err := in.spool(ctx, f.name, func() (io.ReadCloser, error) { return f.open() })
		if err != nil {
			return f.classify(err)
		}
		decompressed.partitions = f.partitions
		return in.addFile(ctx, decompressed)
	}
	in.files = append(in.files, f)
	in.totalBytes += f.size
	return nil
}
