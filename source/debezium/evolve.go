package debezium

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
)

// Mapping says which of a table's columns the columns of events feed.
type Mapping struct {
	// Defaults has, as text, what the table's rows get in each column that is added with a default.
	Defaults map[string]string
	// table is the table's name, for messages.
	table string
	// former maps a name that a column has given up to its name now, or to "" if it was dropped.
	former map[string]string
	// outdated has the columns that only older events have, and that were dropped from the table.
	outdated []string
	// reusedAt says from where on a name stands for a new column.
	reusedAt map[string]logOrder
}

// index finds the table's column for a member of an event with these columns, by its exact name or by one that it had before.
func (m *Mapping) index(table *conform.Matcher, columns *connectField, name string, mongo bool) int {
	switch at, now := table.Index(name), m.former[name]; {
	case at >= 0:
		return at
	case now != "" && columns.member(now) == nil:
		return table.Index(now)
	case mongo && name == documentKey:
		return table.Index(messageKey)
	}
	return -1
}

// An evolution takes a table's columns along with those of its source.
type evolution struct {
	*Mapping
	*source.Columns
	survey *Survey
	key    []string
	infers bool
	// isEmpty reports whether the table has no rows.
	isEmpty func() (bool, error)
}

// Evolve widens and adds to columns, which are the table's, as the schemas of the events ask. If infers is set, it also adds the new
// columns of events without a schema. It refuses a change that could mean several things for the table's rows. It does not alter the table.
func (s *Survey) Evolve(ctx context.Context, table source.Table, columns *source.Columns, infers bool) (*Mapping, error) {
	description := table.Describe()
	e := &evolution{
		Mapping: &Mapping{Defaults: map[string]string{}, table: strings.TrimPrefix(description.Name, "default."), former: description.FormerColumns},
		Columns: columns, survey: s, key: description.Key, infers: infers,
		isEmpty: sync.OnceValues(func() (bool, error) {
			rows, err := table.Count(ctx, api.Query{Limit: 1})
			return rows == 0, err
		}),
	}
	previous := s.previous
	for i, v := range s.versions {
		if v.typed || e.infers || slices.ContainsFunc(v.Fields, func(c connectField) bool { return s.mayBeRenamed(c.Field) }) {
			if err := e.follow(i, previous); err != nil {
				return nil, v.at.Fault("", err)
			}
		}
		previous = v.connectField
	}
	matcher := conform.NewMatcher(e.Fields)
	for _, c := range s.columns {
		if e.infers && c.Declared == nil && e.index(matcher, nil, c.Name, s.mongo) < 0 && !slices.Contains(e.outdated, c.Name) {
			e.Add(schema.Field{Name: c.Name, Type: c.Type(false)})
		}
	}
	return e.Mapping, e.checkReuses(s.reuses)
}

// follow takes the table from the columns previous, which are nil if they are not known, to the version at.
func (e *evolution) follow(at int, previous *connectField) error {
	s := e.survey
	v, table := s.versions[at], conform.NewMatcher(e.Fields)
	var added []schema.Field
	for _, c := range v.Fields {
		now, givenUp := e.former[c.Field]
		wasDropped := givenUp && now == ""
		column := schema.Field{Name: c.Field, Type: s.columns[s.indexes[c.Field]].Type(false)}
		index := e.index(table, v.connectField, c.Field, false)
		if slices.ContainsFunc(s.reuses, func(r reuse) bool { return r.name == c.Field && r.location == v.at }) {
			index = table.Index(c.Field)
		}
		switch {
		case index >= 0:
			if t := c.columnType(); v.typed && conform.Widens(e.Fields[index].Type, t) {
				e.Fields[index].Type, e.Evolved = t, true
			}
		case !wasDropped || previous != nil && previous.member(c.Field) == nil:
			added = append(added, column)
		case slices.ContainsFunc(s.versions[at:], func(later version) bool { return later.member(c.Field) == nil }):
			e.outdated = append(e.outdated, c.Field)
		default:
			return fmt.Errorf("the event has the column %q, which was dropped from the table. To leave it out, pass --ignore-columns %s. To have it again, run: %s",
				c.Field, errs.ShellWord(c.Field), e.addCommand(column, nil))
		}
	}
	if added == nil {
		return nil
	}
	empty, err := e.isEmpty()
	if err != nil {
		return err
	}
	doubt := e.checkVanished(v, previous, added)
	if doubt == nil && v.typed && (at > 0 || !empty) {
		doubt = e.findDefaults(v, previous, added)
	}
	if doubt != nil && at > 0 {
		return e.adviseCreate(doubt)
	} else if v.typed || e.infers {
		e.Add(added...)
	}
	return doubt
}

// adviseCreate adds the command that creates the table to advice which alters it, since a refused write creates no table.
func (e *evolution) adviseCreate(advice error) error {
	if empty, err := e.isEmpty(); err != nil || !empty {
		return advice
	}
	return fmt.Errorf("%w\nIf the table does not exist yet, first run: tarn create %s --key %s --schema %s", advice,
		errs.ShellWord(e.table), errs.ShellWord(strings.Join(e.key, ",")), errs.ShellWord(schema.FormatColumns(e.Fields)))
}

// checkVanished refuses columns that appear just as others go, since events do not say whether that is a rename.
func (e *evolution) checkVanished(v version, previous *connectField, added []schema.Field) error {
	table := conform.NewMatcher(e.Fields)
	fed := func(columns *connectField) map[int]bool {
		indexes := map[int]bool{}
		for _, c := range columns.Fields {
			indexes[e.index(table, columns, c.Field, false)] = true
		}
		return indexes
	}
	now, before := fed(v.connectField), map[int]bool(nil)
	if previous != nil {
		before = fed(previous)
	}
	var gone, come, renames, replacements []string
	for at, f := range e.Fields {
		if !now[at] && (before == nil || before[at]) && !describesChange(f.Name) && !e.survey.opt.ignores(f.Name) {
			if len(gone) < len(added) {
				renames = append(renames, e.alterCommand("rename", f.Name, added[len(gone)].Name))
			}
			gone, replacements = append(gone, text.Quote(f.Name)), append(replacements, e.alterCommand("drop", f.Name))
		}
	}
	if gone == nil {
		return nil
	}
	for _, f := range added {
		come, replacements = append(come, text.Quote(f.Name)), append(replacements, e.addCommand(f, e.defaultOf(v.member(f.Name), f)))
	}
	return fmt.Errorf("the events no longer have %s, and now have %s. Alter the table as the source was altered, and run this again.\n"+
		"If that is a rename: %s\nIf they are different columns: %s",
		strings.Join(gone, ", "), strings.Join(come, ", "), strings.Join(renames, " && "), strings.Join(replacements, " && "))
}

// findDefaults settles what the table's rows have in new columns. A source sends no event for those values.
func (e *evolution) findDefaults(v version, previous *connectField, added []schema.Field) error {
	var doubts []error
	for _, f := range added {
		c := v.member(f.Name)
		value := e.defaultOf(c, f)
		why := ""
		after := v.Fields[slices.IndexFunc(v.Fields, func(other connectField) bool { return other.Field == f.Name })+1:]
		switch optional := c.Optional == nil || *c.Optional; {
		case v.postgres && slices.ContainsFunc(after, func(other connectField) bool { return previous.member(other.Field) != nil }):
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
		case v.postgres && (f.Type.Nested() || f.Type.Kind == schema.Binary || c.Name == variableDecimal):
			why = "Debezium does not report the default of such a column"
		default:
			continue
		}
		readings := "\nIf they have null: " + e.addCommand(f, nil)
		if value != nil {
			readings += fmt.Sprintf("\nIf they have %s: %s", text.Quote(*value), e.addCommand(f, value))
		}
		if !f.Type.Nested() {
			readings += "\nIf they all have one other value: " + e.addCommand(f, new("VALUE"))
		}
		doubts = append(doubts, fmt.Errorf("the source has added the column %q, and what its older rows have there is not known. %s. Alter the table, and run this again.%s"+
			"\nOtherwise add it with null, and load the source's rows again", f.Name, why, readings))
	}
	return errors.Join(doubts...)
}

// defaultOf returns a column's default as Tarn spells it, or nil if it has none that a table can take.
func (e *evolution) defaultOf(c *connectField, column schema.Field) *string {
	d := newConverter(e.survey.opt, map[string]string{})
	v, err := d.value(c, column.Type, column.Name, c.defaultCell())
	if err != nil || v.IsNull() || column.Type.Nested() {
		return nil
	} else if _, err := text.Parse(column.Type, v.Text); err != nil {
		return nil
	}
	return &v.Text
}

func (m *Mapping) alterCommand(words ...string) string {
	command := "tarn alter " + errs.ShellWord(m.table)
	for _, word := range words {
		command += " " + errs.ShellWord(word)
	}
	return command
}

func (m *Mapping) addCommand(f schema.Field, value *string) string {
	command := m.alterCommand("add", schema.QuoteName(f.Name)+" "+f.Type.String())
	if value != nil {
		command += " --default=" + errs.ShellWord(*value)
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
		m.alterCommand("rename", name, name+"_old"), m.addCommand(schema.Field{Name: name, Type: t}, nil))
}
