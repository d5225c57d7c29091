package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// An eventSurvey is what an input's events say about their columns.
type eventSurvey struct {
	// layouts has each list of columns, in the order of their first events.
	layouts []eventLayout
	seen    map[uint64]bool
	// columns has every column, and places its place there.
	columns []finding
	places  map[string]int
	mongo   bool
	reuses  []reuse
}

// An eventLayout is the columns that a source's table had for a while.
type eventLayout struct {
	*connectField
	// typed is false if the events have no schema, and the fields only names.
	typed, postgres bool
	file            *file
	line            int64
}

// reuses reports whether a name that the source had given up is back in these columns.
func (l eventLayout) reuses(s *eventSurvey, name string) bool {
	return slices.ContainsFunc(s.reuses, func(r reuse) bool { return r.name == name && r.file == l.file && r.line == l.line })
}

// mostLayouts bounds a survey's memory.
const mostLayouts = 10_000

// examineEvents surveys all the files when it is given the first, and returns the columns of a new table.
// Those that the source adds later are left to Evolve, which knows what older rows have in them.
func (in *Input) examineEvents(ctx context.Context, first *file) (found []finding, err error) {
	if first != in.files[0] {
		return nil, nil
	}
	s := &eventSurvey{seen: map[uint64]bool{}, places: map[string]int{}}
	for _, f := range in.files {
		if err := in.surveyEvents(ctx, f, s); err != nil {
			return nil, err
		}
	}
	in.before.survey = s
	for _, c := range s.columns {
		if c.declared == nil && !s.mayBeRenamed(c.name) || s.layouts[0].member(c.name) != nil {
			found = append(found, c)
		}
	}
	return found, nil
}

// mayBeRenamed reports whether a column first appears just as another goes.
func (s *eventSurvey) mayBeRenamed(name string) bool {
	at := slices.IndexFunc(s.layouts, func(l eventLayout) bool { return l.member(name) != nil })
	return at > 0 && slices.ContainsFunc(s.layouts[at-1].Fields, func(c connectField) bool { return s.layouts[at].member(c.Field) == nil })
}

func (in *Input) surveyEvents(ctx context.Context, f *file, s *eventSurvey) error {
	r, err := in.openEvents(f)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	values := newDecoder(r.opt, nil)
	var last *connectField
	var members message
	for ctx.Err() == nil {
		e, err := r.nextEvent()
		switch {
		case err == io.EOF:
			in.handOver(f, r.state)
			return nil
		case in.skippable(err) != nil:
			continue
		case err != nil:
			return err
		case len(s.columns) > schema.MaxColumns || len(s.layouts) > mostLayouts:
			return f.rowError(e.line, "", fmt.Errorf("the events may have %d columns, in %d different lists", schema.MaxColumns, mostLayouts))
		}
		isColumn := func(name string) bool {
			return !slices.Contains(r.ignored, name) && (!e.flat || !describesChange(name))
		}
		for _, name := range slices.DeleteFunc(e.reused, func(name string) bool { return !isColumn(name) }) {
			s.reuses, s.column(in, name).declared = append(s.reuses, reuse{name, e.source.logPlace(), f, e.line}), nil
			clear(s.seen)
		}
		layout := eventLayout{typed: e.columns != nil, postgres: e.source.isPostgres(), file: f, line: e.line}
		if s.mongo = s.mongo || e.source.isMongo(); e.columns != nil && e.columns != last {
			last = e.columns
			layout.connectField = &connectField{Fields: slices.DeleteFunc(slices.Clone(last.Fields), func(c connectField) bool { return !isColumn(c.Field) })}
			for _, c := range layout.Fields {
				s.column(in, c.Field).declare(c.columnType())
			}
			if s.isNew(xxh3.HashString(r.schemaText)) {
				s.layouts = append(s.layouts, layout)
			}
		} else if e.columns == nil && e.after != "" {
			members, _ = appendMembers(members[:0], e.after) // It has been checked.
			members = slices.DeleteFunc(members, func(m member) bool { return !isColumn(m.name) })
			var names uint64
			for _, m := range members {
				if c := s.column(in, m.name); !values.isPlaceholder(m.cell) {
					c.profile.observe(asEventValue(m.cell))
				}
				names = xxh3.HashStringSeed(m.name, names)
			}
			// Only a table's rows always have all its columns.
			if e.source.connector != "" && !e.source.isMongo() && s.isNew(names) {
				layout.connectField = &connectField{}
				for _, m := range members {
					layout.Fields = append(layout.Fields, connectField{Field: strings.Clone(m.name)})
				}
				s.layouts = append(s.layouts, layout)
			}
		}
	}
	return ctx.Err()
}

// asEventValue marks a word such as NA as a string, since an event has null for a null.
func asEventValue(v cell) cell {
	if word := plainText(v.text); v.form == jsonString && v.text != "NaN" && (isNullWord(word) || isErrorValue(word)) {
		v.form = markedString
	}
	return v
}

func (s *eventSurvey) isNew(hash uint64) bool {
	seen := s.seen[hash]
	s.seen[hash] = true
	return !seen
}

func (s *eventSurvey) column(in *Input, name string) *finding {
	if _, known := s.places[name]; !known {
		name = strings.Clone(name)
		s.places[name], s.columns = len(s.columns), append(s.columns, finding{name: name, profile: newProfile(&in.opt)})
	}
	return &s.columns[s.places[name]]
}

// declare makes a column hold one more of the types that its source has had. Text holds any value.
func (c *finding) declare(t schema.Type) {
	switch {
	case c.declared == nil || conform.Widens(*c.declared, t):
	case conform.Widens(t, *c.declared):
		return
	default:
		var both bool
		if t, both = widen(*c.declared, t); !both {
			t = stringType
		}
	}
	c.declared = &t
}

// NameDocumentKey calls the _id of MongoDB's documents id, among a new table's columns, if that is the table's key.
func (in *Input) NameDocumentKey(fields []schema.Field, key []string) {
	names := conform.NewMatcher(fields)
	if at := names.Index(documentKey); at >= 0 && in.before.survey != nil && in.before.survey.mongo && slices.Contains(key, messageKey) && names.Index(messageKey) < 0 {
		fields[at].Name = messageKey
	}
}

// A Mapping says which of a table's columns the columns of events feed.
type Mapping struct {
	// Table is the table's name, for messages.
	Table string
	// Former maps a name that a column has given up to its name now, or to "" if it was dropped.
	Former map[string]string
	// Defaults has, as text, what the table's rows get in each column that is added with a default.
	Defaults map[string]string
	// outdated has the columns that only older events have, and that were dropped from the table.
	outdated []string
	// reusedAt says from where on a name stands for a new column.
	reusedAt map[string]logPlace
}

// place finds a column by its exact name, or by one that it had before.
func (m *Mapping) place(table *conform.Matcher, event *connectField, name string, mongo bool) int {
	switch at, now := table.Index(name), m.Former[name]; {
	case at >= 0:
		return at
	case now != "" && event.member(now) == nil:
		return table.Index(now)
	case mongo && name == documentKey:
		return table.Index(messageKey)
	}
	return -1
}

// An Evolution takes a table's columns along with those of its source.
type Evolution struct {
	Mapping
	// Fields starts as the table's columns. Evolve widens some, and appends others without ids.
	Fields []schema.Field
	Key    []string
	// Infers adds the new columns of events without a schema too.
	Infers bool
	// IsEmpty reports whether the table has no rows.
	IsEmpty func() (bool, error)
}

// Evolve follows the schemas of the events. It refuses a change that could mean several things for the table's rows.
func (in *Input) Evolve(ctx context.Context, e *Evolution) error {
	if _, err := in.examineAll(ctx); err != nil {
		return err
	}
	s, previous := in.before.survey, in.before.columns
	e.Defaults = map[string]string{}
	for i, layout := range s.layouts {
		if layout.typed || e.Infers || slices.ContainsFunc(layout.Fields, func(c connectField) bool { return s.mayBeRenamed(c.Field) }) {
			if err := e.follow(in, s, i, previous); err != nil {
				return layout.file.rowError(layout.line, "", err)
			}
		}
		previous = layout.connectField
	}
	table := conform.NewMatcher(e.Fields)
	for _, c := range s.columns {
		if e.Infers && c.declared == nil && e.place(table, nil, c.name, s.mongo) < 0 && !slices.Contains(e.outdated, c.name) {
			e.Fields = append(e.Fields, schema.Field{Name: c.name, Type: c.inferType(false)})
		}
	}
	return e.checkReuses(s.reuses)
}

// follow takes the table from the columns previous, which are nil if they are not known, to the layout at.
func (e *Evolution) follow(in *Input, s *eventSurvey, at int, previous *connectField) error {
	layout, table := s.layouts[at], conform.NewMatcher(e.Fields)
	var added []schema.Field
	for _, c := range layout.Fields {
		_, wasDropped := e.Former[c.Field]
		wasDropped = wasDropped && e.Former[c.Field] == ""
		column := schema.Field{Name: c.Field, Type: s.columns[s.places[c.Field]].inferType(false)}
		place := e.place(table, layout.connectField, c.Field, false)
		if layout.reuses(s, c.Field) {
			place = table.Index(c.Field)
		}
		switch {
		case place >= 0:
			if t := c.columnType(); layout.typed && conform.Widens(e.Fields[place].Type, t) {
				e.Fields[place].Type = t
			}
		case !wasDropped || previous != nil && previous.member(c.Field) == nil:
			added = append(added, column)
		case slices.ContainsFunc(s.layouts[at:], func(later eventLayout) bool { return later.member(c.Field) == nil }):
			e.outdated = append(e.outdated, c.Field)
		default:
			return fmt.Errorf("the event has the column %q, which was dropped from the table. To leave it out, pass --ignore-columns %s. To have it again, run: %s",
				c.Field, shellWord(c.Field), e.add(column, nil))
		}
	}
	if added == nil {
		return nil
	}
	empty, err := e.IsEmpty()
	if err != nil {
		return stop(err)
	}
	doubt := e.checkVanished(in, layout, previous, added)
	if doubt == nil && layout.typed && (at > 0 || !empty) {
		doubt = e.findDefaults(in, layout, previous, added)
	}
	if doubt != nil && at > 0 {
		return e.adviseCreate(doubt)
	} else if layout.typed || e.Infers {
		e.Fields = append(e.Fields, added...)
	}
	return doubt
}

// adviseCreate adds to advice that needs a table, since a refused write creates none.
func (e *Evolution) adviseCreate(advice error) error {
	if empty, err := e.IsEmpty(); err != nil || !empty {
		return advice
	}
	return fmt.Errorf("%w\nIf the table does not exist yet, first run: tarn create %s --key %s --schema %s", advice,
		shellWord(e.Table), shellWord(strings.Join(e.Key, ",")), shellWord(schema.FormatColumns(e.Fields)))
}

// checkVanished refuses columns that appear just as others go, since events do not say whether that is a rename.
func (e *Evolution) checkVanished(in *Input, layout eventLayout, previous *connectField, added []schema.Field) error {
	table := conform.NewMatcher(e.Fields)
	fed := func(columns *connectField) map[int]bool {
		places := map[int]bool{}
		for _, c := range columns.Fields {
			places[e.place(table, columns, c.Field, false)] = true
		}
		return places
	}
	now, before := fed(layout.connectField), map[int]bool(nil)
	if previous != nil {
		before = fed(previous)
	}
	var gone, come, renames, replacements []string
	for at, f := range e.Fields {
		if !now[at] && (before == nil || before[at]) && !describesChange(f.Name) && !in.opt.ignores(f.Name) {
			if len(gone) < len(added) {
				renames = append(renames, e.alter("rename", f.Name, added[len(gone)].Name))
			}
			gone, replacements = append(gone, text.Quote(f.Name)), append(replacements, e.alter("drop", f.Name))
		}
	}
	if gone == nil {
		return nil
	}
	for _, f := range added {
		come, replacements = append(come, text.Quote(f.Name)), append(replacements, e.add(f, defaultOf(in, layout.member(f.Name), f)))
	}
	return fmt.Errorf("the events no longer have %s, and now have %s. Alter the table as the source was altered, and run this again.\n"+
		"If that is a rename: %s\nIf they are different columns: %s",
		strings.Join(gone, ", "), strings.Join(come, ", "), strings.Join(renames, " && "), strings.Join(replacements, " && "))
}

// findDefaults settles what the table's rows have in new columns. A source sends no event for those values.
func (e *Evolution) findDefaults(in *Input, layout eventLayout, previous *connectField, added []schema.Field) error {
	var doubts []error
	for _, f := range added {
		c := layout.member(f.Name)
		value := defaultOf(in, c, f)
		why := ""
		after := layout.Fields[slices.IndexFunc(layout.Fields, func(other connectField) bool { return other.Field == f.Name })+1:]
		switch optional := c.Optional == nil || *c.Optional; {
		case layout.postgres && slices.ContainsFunc(after, func(other connectField) bool { return previous.member(other.Field) != nil }):
			why = "Postgres adds columns at the end, so it may be an older column under a new name, which needs 'tarn alter rename'"
		case value != nil && c.isZero(c.defaultCell()):
			why = "Its default may be Debezium's stand-in for a function, such as now()"
		case value != nil && !optional:
			e.Defaults[f.Name] = *value
			continue
		case value != nil:
			why = "It may be null, so its default may have been set afterwards"
		case !optional:
			why = "It is not null, and the event gives no default for it"
		case layout.postgres && (f.Type.Nested() || f.Type.Kind == schema.Binary || c.Name == variableDecimal):
			why = "Debezium does not report the default of such a column"
		default:
			continue
		}
		readings := "\nIf they have null: " + e.add(f, nil)
		if value != nil {
			readings += fmt.Sprintf("\nIf they have %s: %s", text.Quote(*value), e.add(f, value))
		}
		if !f.Type.Nested() {
			readings += "\nIf they all have one other value: " + e.add(f, new("VALUE"))
		}
		doubts = append(doubts, fmt.Errorf("the source has added the column %q, and what its older rows have there is not known. %s. Alter the table, and run this again.%s"+
			"\nOtherwise add it with null, and load the source's rows again", f.Name, why, readings))
	}
	return errors.Join(doubts...)
}

// defaultOf returns a column's default as Tarn spells it, or nil if it has none that a table can take.
func defaultOf(in *Input, c *connectField, column schema.Field) *string {
	d := newDecoder(in.opt.Debezium, map[string]string{})
	v, err := d.value(c, column.Type, column.Name, c.defaultCell())
	if err != nil || v.form <= null || column.Type.Nested() {
		return nil
	} else if _, err := text.Parse(column.Type, v.text); err != nil {
		return nil
	}
	return &v.text
}

var plainWord = regexp.MustCompile(`^\w[\w.,:+-]*$`)

// shellWord quotes a word of a command that the user may paste.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func (m *Mapping) alter(words ...string) string {
	command := "tarn alter " + shellWord(m.Table)
	for _, word := range words {
		command += " " + shellWord(word)
	}
	return command
}

func (m *Mapping) add(f schema.Field, value *string) string {
	command := m.alter("add", schema.QuoteName(f.Name)+" "+f.Type.String())
	if value != nil {
		command += " --default=" + shellWord(*value)
	}
	return command
}

func (m *Mapping) typeRefusal(f schema.Field, declared *connectField) error {
	advice := m.retypeAdvice(f.Name, declared.columnType())
	if declared.Type == "string" && (f.Type.Kind == schema.Decimal || f.Type.Floating()) {
		advice = "If the connector sends decimals as text, pass --decimals text. " + advice
	}
	return fmt.Errorf("the source's column is %s, and the table's is %s. %s", text.Article(declared.columnType()), text.Article(f.Type), advice)
}

func (m *Mapping) retypeAdvice(name string, t schema.Type) string {
	return fmt.Sprintf("Tarn cannot change a column's type. To keep the old values beside a new column, run: %s && %s",
		m.alter("rename", name, name+"_old"), m.add(schema.Field{Name: name, Type: t}, nil))
}
