package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A finding is what one or more files say about a column.
type finding struct {
	name string
	// profile comes from files of cells, and declared from files with a schema.
	profile  *profile
	declared *schema.Type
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
	all = slices.DeleteFunc(slices.Clone(all), func(c finding) bool { return c.rowLabel && !slices.Contains(exact, c.name) })
	for _, f := range in.files {
		if err := in.checkHeader(f, exact); err != nil {
			return nil, f.blame(err)
		}
	}
	fields := in.fieldsFor(all)
	matcher := conform.NewHeaderMatcher(fields)
	for _, name := range exact {
		if at := matcher.Index(name); at >= 0 {
			fields[at].Type = all[at].inferType(true)
		}
	}
	if err := schema.Check(fields); err != nil {
		return nil, in.files[0].blame(fmt.Errorf("%w. Mend the input, or leave a column out with --ignore-columns", err))
	}
	return fields, nil
}

// NewColumns is Infer for the columns that a table lacks, apart from those that skip names.
func (in *Input) NewColumns(ctx context.Context, table []schema.Field, skip func(name string) bool) ([]schema.Field, error) {
	_, err := in.examineAll(ctx)
	if err != nil {
		return nil, err
	}
	var added []finding
	p := in.emptyPlan(Read{Table: table})
	for _, f := range in.files {
		var own, lacking []finding
		var names []string
		for _, c := range f.found {
			if c.inPath && p.place(c.name) == ignored {
				lacking = append(lacking, c)
			} else if !c.inPath && !skip(c.name) {
				own, names = append(own, c), append(names, c.name)
			}
		}
		places, err := p.assign(f, names)
		for i, at := range slices.Backward(places) {
			if at == unknown {
				lacking = slices.Insert(lacking, 0, own[i])
			}
		}
		if err == nil {
			added, err = in.mergeFindings(f, added, lacking)
		}
		if err != nil {
			return nil, f.blame(err)
		}
	}
	return in.fieldsFor(added), nil
}

// fieldsFor also notes each column of mostly numbers or dates that is a string.
func (in *Input) fieldsFor(found []finding) (fields []schema.Field) {
	in.notes = nil
	for _, c := range found {
		t, p := c.inferType(false), c.profile
		if fields = append(fields, schema.Field{Name: c.name, Type: t}); t.Kind == schema.String && c.declared == nil && p.values > p.words && p.strayPlace != "" && p.stray != "" {
			in.notes = append(in.notes, fmt.Sprintf("column %q is a string because of %s, in %s", c.name, text.Quote(p.stray), p.strayPlace))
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
	lacksKey := len(key) > 0 && !slices.ContainsFunc(f.found, func(c finding) bool { return keys.Index(c.name) >= 0 })
	if !f.format.hasHeader() || in.opt.NoHeader && !lacksKey {
		return nil
	} else if in.opt.NoHeader {
		return fmt.Errorf("there is no column %q: with --no-header they are column_1, column_2 and so on. To name them, pass --schema", key[0])
	}
	for i, name := range s.names {
		if readsAsData(name) && !s.marksName(i) {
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
		return fmt.Errorf("there is no column %q in its header, %s.%s %s", key[0], text.Quote(strings.Join(s.names, ",")), errs.Suggest(key[0], s.names), noHeaderAdvice)
	}
	return nil
}

// ErrNoRows is wrapped by Infer's error for an input that says nothing about its columns.
var ErrNoRows = errors.New("no rows to take the columns from")

func (in *Input) examineAll(ctx context.Context) ([]finding, error) {
	if in.findings != nil {
		return in.findings, nil
	}
	var all []finding
	for _, f := range in.files {
		found, err := in.examine(ctx, f)
		if f.found = found; err == nil {
			all, err = in.mergeFindings(f, all, found)
		}
		if err != nil {
			return nil, f.blame(err)
		}
		in.report(f, f.size)
	}
	in.findings = all
	return all, nil
}

func (c finding) inferType(exact bool) schema.Type {
	if c.profile == nil || c.profile.kinds == anyKind {
		if c.declared == nil {
			return stringType
		}
		return *c.declared
	}
	inferred := c.profile.inferType()
	if exact && (inferred.Kind == schema.Double || inferred.Kind == schema.Decimal) {
		inferred = c.profile.sizes.exactType()
	}
	if c.declared == nil {
		return inferred
	}
	if both, ok := widen(*c.declared, inferred); ok {
		return both
	}
	return *c.declared
}

func (in *Input) examine(ctx context.Context, f *file) (found []finding, err error) {
	if in.opt.Debezium != nil {
		found, err = in.examineEvents(ctx, f)
		return slices.DeleteFunc(found, func(c finding) bool { return in.opt.ignores(c.name) }), err
	} else if f.format.hasSchema() {
		found, err = in.examineSchema(ctx, f)
	} else {
		found, err = in.examineCells(ctx, f)
	}
	for _, part := range f.partitions {
		if !slices.ContainsFunc(found, func(c finding) bool { return foldName(c.name) == foldName(part.name) }) {
			p := newProfile(&in.opt)
			p.observe(part.value)
			p.keepText = p.keepText || p.doubtful || p.unsure != ""
			found = append(found, finding{name: part.name, profile: p, inPath: true})
		}
	}
	return found, err
}

func (in *Input) examineCells(ctx context.Context, f *file) ([]finding, error) {
	count := 0
	s, err := in.surveyUntil(ctx, f, nil, func(_ *survey, r rows) bool {
		if count++; count%maxBatchRows == 0 {
			in.report(f, r.doneBytes())
		}
		return false
	})
	if err != nil {
		return nil, err
	}
	if s.totalsAt != 0 {
		return nil, f.rowError(s.totalsAt, "", errTotals)
	}
	var found []finding
	names := make([]string, len(s.names))
	for i := range names {
		if names[i] = nameOf(s.names, i); f.format.hasHeader() && !s.marksName(i) {
			names[i] = strings.TrimSpace(names[i])
		}
	}
	for i, isIgnored := range in.opt.ignoredAmong(f, names) {
		if isIgnored {
			continue
		}
		p, err := s.settled(f, i)
		if err != nil {
			return nil, err
		}
		if s.names[i] != "" || p.filled {
			found = append(found, finding{name: names[i], profile: p})
		}
	}
	return found, nil
}

func (in *Input) examineSchema(ctx context.Context, f *file) ([]finding, error) {
	b, err := openBatches(ctx, f)
	if err != nil {
		return nil, err
	}
	defer func() { _ = b.Close() }()
	var found []finding
	for _, foreign := range b.schema().Fields() {
		if in.opt.ignores(foreign.Name) {
			continue
		}
		c := finding{name: foreign.Name, rowLabel: f.isRowLabel(foreign.Name)}
		fields, err := conform.Fields(arrow.NewSchema([]arrow.Field{foreign}, nil))
		if err != nil && !c.rowLabel {
			return nil, fmt.Errorf("%w. To leave it out, pass --ignore-columns", err)
		} else if err == nil && foreign.Type.ID() != arrow.NULL {
			c.declared = new(allOptional(fields[0].Type))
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

// mergeFindings adds one file's columns to those of the files before it.
func (in *Input) mergeFindings(f *file, all, found []finding) ([]finding, error) {
	earlier := make([]schema.Field, len(all))
	for i, c := range all {
		earlier[i].Name = c.name
	}
	names := make([]string, len(found))
	for i, c := range found {
		names[i] = c.name
	}
	taken := map[int]bool{}
	for i, at := range in.matcherFor(f, earlier).Assign(names) {
		c := found[i]
		if at < 0 || taken[at] {
			at, all = len(all), append(all, finding{name: c.name, profile: newProfile(&in.opt), rowLabel: c.rowLabel})
		}
		taken[at] = true
		if c.profile != nil {
			all[at].profile.merge(c.profile)
		}
		if before := all[at].declared; before == nil {
			all[at].declared = c.declared
		} else if c.declared != nil && in.opt.Debezium != nil {
			all[at].declare(*c.declared)
		} else if c.declared != nil && !c.rowLabel {
			both, ok := widen(*before, *c.declared)
			if !ok {
				return nil, fmt.Errorf("column %q is %s here, and %s in an earlier file. Cast one of them", c.name, *c.declared, *before)
			}
			all[at].declared = &both
		}
	}
	return all, nil
}
