package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/infer"
)

// A column is what one or more files say about one of their columns.
type column struct {
	infer.Column
	// inPath is set for a column that a folder's name supplies, and rowLabel for the unnamed index of a pandas frame.
	inPath, rowLabel bool
}

// Infer returns optional columns, without ids, that hold every value of every
// file exactly. The columns named in exact, such as a key's, are never doubles
// unless a file's schema says so. They also tell a header from a row of data.
func (in *Input) Infer(ctx context.Context, exact ...string) ([]schema.Field, error) {
	all, err := in.examineAll(ctx)
	if err != nil {
		return nil, err
	} else if len(all) == 0 {
		return nil, errs.Invalidf("%s has %w", in.files[0].name, ErrNoRows)
	}
	all = slices.DeleteFunc(slices.Clone(all), func(c column) bool { return c.rowLabel && !slices.Contains(exact, c.Name) })
	for _, f := range in.files {
		if err := in.checkHeader(f, exact); err != nil {
			return nil, f.classify(err)
		}
	}
	fields := in.fieldsFor(all)
	matcher := conform.NewHeaderMatcher(fields)
	for _, name := range exact {
		if at := matcher.Index(name); at >= 0 {
			fields[at].Type = all[at].Type(true)
		}
	}
	if err := schema.Check(fields); err != nil {
		return nil, in.files[0].classify(fmt.Errorf("%w. Mend the input, or leave a column out with --ignore-columns", err))
	}
	if in.events != nil {
		in.events.NameDocumentKey(fields, exact)
	}
	return slices.DeleteFunc(fields, func(f schema.Field) bool { return in.opt.describesChange(f.Name) }), nil
}

// NewColumns is Infer for the columns that a table lacks. A position column is not one of them.
func (in *Input) NewColumns(ctx context.Context, table []schema.Field) ([]schema.Field, error) {
	_, err := in.examineAll(ctx)
	if err != nil {
		return nil, err
	}
	var added []column
	p := in.emptyPlan(Read{Columns: source.Columns{Fields: table}})
	for _, f := range in.files {
		var own, lacking []column
		for _, c := range f.columns {
			isPosition := in.opt.Changes != nil && strings.EqualFold(c.Name, in.opt.Changes.PositionColumn)
			if c.inPath && p.folderIndex(c.Name) == ignored {
				lacking = append(lacking, c)
			} else if !c.inPath && !isPosition && !in.opt.describesChange(c.Name) {
				own = append(own, c)
			}
		}
		indexes, err := p.assign(f, namesOf(own))
		for i, at := range slices.Backward(indexes) {
			if at == unknown {
				lacking = slices.Insert(lacking, 0, own[i])
			}
		}
		if err == nil {
			added, err = in.mergeColumns(f, added, lacking)
		}
		if err != nil {
			return nil, f.classify(err)
		}
	}
	return in.fieldsFor(added), nil
}

// fieldsFor also notes each column of mostly numbers or dates that is a string.
func (in *Input) fieldsFor(found []column) (fields []schema.Field) {
	in.notes = nil
	for _, c := range found {
		fields = append(fields, schema.Field{Name: c.Name, Type: c.Type(false)})
		if note := c.Note(); note != "" {
			in.notes = append(in.notes, note)
		}
	}
	return fields
}

// Notes names, for the last inference, the value that made each column of mostly numbers or dates a string.
func (in *Input) Notes() []string { return in.notes }

// checkHeader refuses to name a new table's columns after what may be a file's first row of data.
// A name that a key has, and that reads as no value, proves a header.
func (in *Input) checkHeader(f *file, key []string) error {
	keys, s, suspect := conform.NewHeaderMatcher(fieldsNamed(key)), f.survey, ""
	lacksKey := len(key) > 0 && !slices.ContainsFunc(f.columns, func(c column) bool { return keys.Index(c.Name) >= 0 })
	if !f.format.hasHeader() || in.opt.NoHeader && !lacksKey {
		return nil
	} else if in.opt.NoHeader {
		return fmt.Errorf("there is no column %q: with --no-header they are column_1, column_2 and so on. To name them, pass --schema", key[0])
	}
	for i, name := range s.Names {
		if readsAsData(name) && !s.MarksName(i) {
			suspect = cmp.Or(suspect, name)
		} else if keys.Index(name) >= 0 {
			return nil
		}
	}
	switch {
	case suspect != "":
		return fmt.Errorf("its first row has %s, which reads as data and not as a name. %s. If that row is the header, give the columns with --schema",
			text.Quote(suspect), noHeaderAdvice)
	case lacksKey:
		return fmt.Errorf("there is no column %q in its header, %s.%s %s", key[0], text.Quote(strings.Join(s.Names, ",")), errs.Suggest(key[0], s.Names), noHeaderAdvice)
	}
	return nil
}

// ErrNoRows is wrapped by Infer's error for an input that says nothing about its columns.
var ErrNoRows = errors.New("no rows to take the columns from")

// examineAll reads every file to its end, once, and returns the columns of them all.
func (in *Input) examineAll(ctx context.Context) (all []column, err error) {
	if in.columns != nil {
		return in.columns, nil
	} else if in.opt.debezium != nil {
		in.columns, err = in.examineEvents(ctx)
		return in.columns, err
	}
	for _, f := range in.files {
		if f.columns, err = in.examine(ctx, f); err == nil {
			all, err = in.mergeColumns(f, all, f.columns)
		}
		if err != nil {
			return nil, f.classify(err)
		}
		in.report(f, f.size)
	}
	in.columns = all
	return all, nil
}

func (in *Input) examine(ctx context.Context, f *file) (found []column, err error) {
	if f.format.hasSchema() {
		found, err = in.examineSchema(ctx, f)
	} else {
		found, err = in.examineCells(ctx, f)
	}
	for _, part := range f.partitions {
		if !slices.ContainsFunc(found, func(c column) bool { return foldName(c.Name) == foldName(part.name) }) {
			found = append(found, column{Column: infer.Constant(part.name, part.value, &in.opt.cells), inPath: true})
		}
	}
	return found, err
}

// A survey is an infer.Survey of a file, under one choice of where its table is.
type survey struct {
	infer.Survey
	layout   layout
	complete bool
}

// surveyUntil reads until enough says so, or to the end. A file remembers its
// survey, so a question that has been answered costs nothing.
func (in *Input) surveyUntil(ctx context.Context, f *file, known *conform.Matcher, enough func(*infer.Survey, rows) bool) (*infer.Survey, error) {
	const rowsPerCheck = 4096
	r, err := in.openRows(ctx, f, known)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	if old := f.survey; old != nil && old.layout == r.layout() && (old.complete || enough(&old.Survey, r)) {
		return &old.Survey, nil
	}
	s := &survey{Survey: infer.Survey{Options: &in.opt.cells, Locate: f.at, Delimiter: r.layout().delimiter}, layout: r.layout()}
	if csv, isCSV := r.(*csvRows); isCSV {
		s.QuotedNames = csv.quotedNames
	}
	for count := 0; !s.complete && !enough(&s.Survey, r); count++ {
		if count%rowsPerCheck == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		switch row, err := in.nextWellFormed(r); err {
		case nil:
			s.Observe(r.names(), row, r.number())
		case io.EOF:
			s.Finish(r.names())
			s.complete = true
		default:
			return nil, err
		}
	}
	f.survey = s
	return &s.Survey, nil
}

func (in *Input) examineCells(ctx context.Context, f *file) ([]column, error) {
	count := 0
	s, err := in.surveyUntil(ctx, f, nil, func(_ *infer.Survey, r rows) bool {
		count++
		if count%maxBatchRows == 0 {
			in.report(f, r.DoneBytes())
		}
		return false
	})
	if err != nil {
		return nil, err
	}
	if s.TotalsAt != 0 {
		return nil, f.at(s.TotalsAt).Fault("", errTotals)
	}
	var found []column
	names := loadableNames(s.Names)
	for i := range names {
		if f.format.hasHeader() && !s.MarksName(i) {
			names[i] = strings.TrimSpace(names[i])
		}
	}
	for i, isIgnored := range in.opt.ignoredAmong(f, names) {
		if isIgnored {
			continue
		}
		c, err := s.Column(i, nameOf(s.Names, i))
		if err != nil {
			return nil, err
		}
		if s.Names[i] != "" || c.HasValues() {
			c.Name = names[i]
			found = append(found, column{Column: c})
		}
	}
	return found, nil
}

func (in *Input) examineSchema(ctx context.Context, f *file) ([]column, error) {
	b, err := openBatches(ctx, f)
	if err != nil {
		return nil, err
	}
	defer func() { _ = b.Close() }()
	var found []column
	for _, foreign := range b.Schema().Fields() {
		if in.opt.ignores(foreign.Name) {
			continue
		}
		c := column{Column: infer.NewColumn(foreign.Name, &in.opt.cells), rowLabel: f.isRowLabel(foreign.Name)}
		fields, err := conform.Fields(arrow.NewSchema([]arrow.Field{foreign}, nil))
		if err != nil && !c.rowLabel {
			return nil, fmt.Errorf("%w. To leave it out, pass --ignore-columns", err)
		} else if err == nil && foreign.Type.ID() != arrow.NULL {
			c.Declared = new(allOptional(fields[0].Type))
		}
		found = append(found, c)
	}
	return found, nil
}

func allOptional(t schema.Type) schema.Type {
	t.Fields = slices.Clone(t.Fields)
	for i := range t.Fields {
		t.Fields[i].Required = t.Kind == schema.Map && i == 0
		t.Fields[i].Type = allOptional(t.Fields[i].Type)
	}
	return t
}

func namesOf(columns []column) (names []string) {
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}

// mergeColumns adds one file's columns to those of the files before it.
func (in *Input) mergeColumns(f *file, all, found []column) ([]column, error) {
	earlier, names := fieldsNamed(namesOf(all)), namesOf(found)
	taken := map[int]bool{}
	for i, at := range in.matcherFor(f, earlier).Assign(names) {
		c := found[i]
		if at < 0 || taken[at] {
			at = len(all)
			all = append(all, column{Column: infer.NewColumn(c.Name, &in.opt.cells), rowLabel: c.rowLabel})
		}
		taken[at] = true
		all[at].Merge(c.Column)
		if before := all[at].Declared; before == nil {
			all[at].Declared = c.Declared
		} else if c.Declared != nil && !c.rowLabel {
			both, ok := infer.Widen(*before, *c.Declared)
			if !ok {
				return nil, fmt.Errorf("column %q is %s here, and %s in an earlier file. Cast one of them", c.Name, *c.Declared, *before)
			}
			all[at].Declared = &both
		}
	}
	return all, nil
}
