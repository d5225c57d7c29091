package input

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// This file decides which of a table's columns each of a file's columns is.

const (
	// ignored is the index of a column that is not read.
	ignored = -1
	// unknown is the index of a column that the table lacks.
	unknown = -2
)

// matcherFor is as loose as the file's names may be: people type headers, and programs write schemas.
func (in *Input) matcherFor(f *file, fields []schema.Field) *conform.Matcher {
	switch {
	case f.format.hasHeader():
		return conform.NewHeaderMatcher(fields)
	case f.format == formatJSON && in.opt.debezium == nil:
		return conform.NewCaseMatcher(fields)
	default:
		return conform.NewMatcher(fields)
	}
}

func fieldsNamed(names []string) []schema.Field {
	fields := make([]schema.Field, len(names))
	for i, name := range names {
		fields[i].Name = name
	}
	return fields
}

func (o *settings) ignores(name string) bool { return slices.Contains(o.IgnoreColumns, name) }

// ignoredAmong marks the names that the options leave out.
func (o *settings) ignoredAmong(f *file, names []string) []bool {
	marks, matcher := make([]bool, len(names)), conform.NewCaseMatcher(fieldsNamed(o.IgnoreColumns))
	for i, at := range matcher.Assign(names) {
		marks[i] = o.ignores(names[i]) || at >= 0 && f.format.hasHeader()
	}
	return marks
}

// pandasIndex is what pandas calls the row labels of a frame, if they have no name.
var pandasIndex = regexp.MustCompile(`^__index_level_\d+__$`)

func (f *file) isRowLabel(name string) bool { return f.fromPandas && pandasIndex.MatchString(name) }

// assign returns, for each of a file's names, an index in the table, or ignored, or unknown.
func (p *plan) assign(f *file, names []string) ([]int, error) {
	matcher, marks := p.in.matcherFor(f, p.Fields), p.in.opt.ignoredAmong(f, names)
	names = slices.Clone(names)
	for i := range names {
		if marks[i] {
			names[i] = "" // It must not keep a column from a name that is less close.
		}
	}
	indexes := matcher.Assign(names)
	for i, at := range indexes {
		switch {
		case marks[i], at < 0 && f.isRowLabel(names[i]):
			indexes[i] = ignored
		case at < 0, p.Fields[at].ID < 0 && !p.requires(p.Fields[at]) && p.Fields[at].Name != names[i]:
			indexes[i] = unknown // A column called offset is not the _offset of a change.
		}
	}
	if p.in.opt.NoHeader && f.format.hasHeader() {
		return indexes, p.assignInOrder(f, indexes)
	}
	return indexes, nil
}

// assignInOrder gives the table's columns, in order, to the columns of a file that has no header.
func (p *plan) assignInOrder(f *file, indexes []int) error {
	var open, all, keys, keysAndOptional []int
	for i, at := range indexes {
		if at == unknown {
			open = append(open, i)
		}
	}
	for at, field := range p.Fields {
		if field.ID < 0 || slices.Contains(indexes, at) || p.inPath(f, at) {
			continue
		}
		all = append(all, at)
		if p.reads(at) {
			keysAndOptional = append(keysAndOptional, at)
		}
		if slices.Contains(p.Want.Only, field.ID) {
			keys = append(keys, at)
		}
	}
	switch {
	case len(p.Want.Only) == 0, len(open) == len(all):
	case len(open) == len(keys):
		all = keys
	case len(open) == len(keysAndOptional):
		all = keysAndOptional
	default:
		return fmt.Errorf("with --no-header, a row must have the %d columns of the key or the %d of the table, and it has %d. "+
			"Leave the others out, as in --ignore-columns column_2", len(keys), len(all), len(open))
	}
	for n := range min(len(open), len(all)) {
		indexes[open[n]] = all[n]
	}
	return nil
}

// indexes returns the index in the table of each of a file's columns, or ignored.
// It refuses a column that the table lacks, and two columns for one.
func (p *plan) indexes(f *file, header []string) ([]int, error) {
	names := loadableNames(header)
	indexes, err := p.assign(f, names)
	if err != nil {
		return nil, err
	}
	taken := make(map[int]string, len(names))
	for i, at := range indexes {
		if at == unknown && len(p.Want.Only) == 0 && header[i] != "" {
			return nil, p.unknownColumn(f, names[i])
		} else if at < 0 || !p.reads(at) {
			indexes[i] = ignored
		} else if other, doubled := taken[at]; doubled {
			return nil, fmt.Errorf("column %q is there twice, as %q and %q. Rename one, or leave it out with --ignore-columns", p.Fields[at].Name, other, names[i])
		} else {
			taken[at] = names[i]
		}
	}
	return indexes, nil
}

func (p *plan) unknownColumn(f *file, name string) error {
	const advice = "To add it, pass --evolve; to leave it out, pass --ignore-columns"
	at, err := p.in.matcherFor(f, p.Fields).Find(name)
	switch {
	case err != nil:
		return fmt.Errorf("%w %s", endSentence(err), advice)
	case foldName(name) == foldName(p.Fields[at].Name):
		return fmt.Errorf("column %q is there twice, also as %q. Rename one, or leave it out with --ignore-columns", p.Fields[at].Name, name)
	default:
		return fmt.Errorf("the table has no column %q, only %q. %s", name, p.Fields[at].Name, advice)
	}
}

func endSentence(err error) error {
	if strings.HasSuffix(err.Error(), ".") || strings.HasSuffix(err.Error(), "?") {
		return err
	}
	return fmt.Errorf("%w.", err) //nolint:staticcheck // Another sentence follows.
}

// reads reports whether a column of the table is wanted.
func (p *plan) reads(at int) bool {
	id := p.Fields[at].ID
	return len(p.Want.Only) == 0 || slices.Contains(p.Want.Only, id) || slices.Contains(p.Want.Optional, id)
}

// folderIndex returns the index of the column that a partition's folder names, or ignored.
func (p *plan) folderIndex(name string) int {
	if at := p.folders.Index(name); at >= 0 && p.reads(at) {
		return at
	}
	return ignored
}

// nameOf returns the name under which a column can be loaded.
func nameOf(names []string, i int) string {
	if strings.TrimSpace(names[i]) == "" {
		return fmt.Sprintf("column_%d", i+1)
	}
	return names[i]
}

// loadableNames returns nameOf for each column of a header.
func loadableNames(header []string) []string {
	names := make([]string, len(header))
	for i := range names {
		names[i] = nameOf(header, i)
	}
	return names
}

// numberedNames stands in for the header of a file that has none.
func numberedNames(width int) []string { return loadableNames(make([]string, width)) }

func foldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
