// Package convert turns cells into the Arrow values of a column whose type is known, and refuses what that type would not hold exactly.
package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/infer"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// Column converts the cells of one column of one input, and appends them to Builder.
type Column struct {
	Field   schema.Field
	Builder array.Builder
	// Spelling is what the options and the values so far have settled.
	cell.Spelling

	parse              func(string) text.Fault
	opt                cell.Options
	isNumber, isNested bool
	// input, if not nil, has this column at index.
	input Lookahead
	index int

	// parts convert a list's elements, a map's keys and values, or a struct's members.
	parts   []*Column
	members *conform.Matcher
	seen    []bool
}

// Lookahead is an input whose later rows can settle how an earlier value is spelled.
type Lookahead interface {
	// SurveyUntil surveys the input from its first row until enough is true, or to its end.
	SurveyUntil(enough func(*infer.Survey) bool) (*infer.Survey, error)
	HoldsNumbers(column int) bool
}

// New returns a column for values that a program wrote, whose decimal mark is the point.
func New(field schema.Field, opt cell.Options) *Column {
	return newColumn(field, array.NewBuilder(memory.DefaultAllocator, field.Type.Arrow()), opt)
}

func newColumn(field schema.Field, builder array.Builder, opt cell.Options) *Column {
	t := field.Type
	c := &Column{
		Field: field, Builder: builder, Spelling: cell.Spelling{DecimalMark: '.', DateOrder: opt.DateOrder},
		parse: text.Parser(t, builder), opt: opt, isNumber: t.Numeric(), isNested: t.Nested(),
	}
	var builders []array.Builder
	switch b := builder.(type) {
	case *array.ListBuilder:
		builders = append(builders, b.ValueBuilder())
	case *array.MapBuilder:
		builders = append(builders, b.KeyBuilder(), b.ItemBuilder())
	case *array.StructBuilder:
		for i := range t.Fields {
			builders = append(builders, b.FieldBuilder(i))
		}
		c.members, c.seen = conform.NewCaseMatcher(t.Fields), make([]bool, len(t.Fields))
	}
	for i, part := range t.Fields {
		c.parts = append(c.parts, newColumn(part, builders[i], cell.Options{Spelling: opt.Spelling}))
	}
	return c
}

// LookAhead is for values that people may have written. The options, or else the input's own values, then settle the decimal mark.
func (c *Column) LookAhead(input Lookahead, index int) {
	c.input, c.index = input, index
	c.DecimalMark = c.opt.DecimalMark
}

// AssumeUTF8 leaves out the check of strings, for an input that checks whole rows.
func (c *Column) AssumeUTF8() {
	if texts, isString := c.Builder.(*array.StringBuilder); isString {
		c.parse = func(s string) text.Fault {
			texts.Append(s)
			return text.OK
		}
	}
}

// Same reports whether two cells spell one value of a field that is not nested.
func Same(field schema.Field, a, b cell.Cell, spelling cell.Spelling) bool {
	if a.Text == b.Text {
		return true
	}
	c := New(field, cell.Options{Spelling: spelling})
	if c.Put(a) != nil || c.Put(b) != nil {
		return false
	}
	values := c.Builder.NewArray()
	defer values.Release()
	return schema.ValueAt(values, 0) == schema.ValueAt(values, 1)
}

// Put appends a cell's value. After an error in a nested value, the builder is of no further use.
func (c *Column) Put(v cell.Cell) error {
	if v.IsNull() || len(c.opt.Nulls) > 0 && slices.Contains(c.opt.Nulls, v.Text) {
		return c.putNull()
	}
	if c.isPlain(v) && c.parse(v.Text) == text.OK {
		return nil
	}
	return c.putRespelled(v)
}

// isPlain reports whether package text, if it accepts the cell, gives the right value. It would misread 1.234 where the point separates thousands.
func (c *Column) isPlain(v cell.Cell) bool {
	if !c.isNumber || v.Form == cell.Literal || c.DecimalMark == '.' {
		return !c.isNested
	}
	at := len(v.Text) - len(".000")
	return c.DecimalMark == 0 && (at < 1 || v.Text[at] != '.')
}

func (c *Column) putNull() error {
	if c.Field.Required {
		return conform.ErrNull
	}
	c.Builder.AppendNull()
	return nil
}

// putRespelled is the slow path: it rewrites the text in the one spelling that package text reads.
func (c *Column) putRespelled(v cell.Cell) error {
	t, s := c.Field.Type, cell.Normalize(v.Text)
	var hint string
	var err error
	switch {
	case t.Kind == schema.String:
		return text.NotUTF8.Err(t, v.Text)
	case cell.IsNullWord(s) && (!t.Floating() || !strings.EqualFold(s, "nan")):
		return c.putNull()
	case cell.IsErrorValue(s):
		return fmt.Errorf("%w: it is a spreadsheet's error value. Mend the cell, or read it as null with --null '%s'", text.Malformed.Err(t, s), s)
	case strings.EqualFold(strings.TrimPrefix(s, "-"), "infinity") && !t.Floating():
		return fmt.Errorf("%w. To read it as null, pass --null=%s; to keep it, make the column a string", text.Malformed.Err(t, s), s)
	case c.isNested:
		return c.putNested(s, v.Form == cell.Nested)
	case c.isNumber && v.Form != cell.Literal:
		s, hint, err = c.respellNumber(s)
	case t.Kind == schema.Time:
		s = cell.PlainTime(s)
	case t.Kind == schema.Date || t.Kind == schema.Timestamp || t.Kind == schema.TimestampTZ:
		s, hint, err = c.respellDate(s)
	}
	if err != nil {
		return err
	}
	if fault := c.parse(s); fault != text.OK {
		return fmt.Errorf("%w%s", fault.Err(t, v.Text), hint)
	}
	return nil
}

// respellNumber also returns what to add to the message if the result is refused.
func (c *Column) respellNumber(s string) (plain, hint string, err error) {
	n, ok := cell.ParseNumeral(s)
	if !ok {
		return s, "", nil
	}
	if _, valid := text.ParseNumber(n.Plain(cmp.Or(n.Mark, '.'))); !valid {
		return "", "", nil
	}
	if c.DecimalMark == 0 && (n.Ambiguous || n.Mark != 0) {
		survey, err := c.input.SurveyUntil(func(s *infer.Survey) bool { return s.Spelling(c.index).DecimalMark != 0 })
		if err != nil {
			return "", "", err
		}
		if c.DecimalMark = cmp.Or(survey.Spelling(c.index).DecimalMark, n.Mark); c.DecimalMark == 0 {
			whole := c.Field.Type.Kind == schema.Int || c.Field.Type.Kind == schema.Long
			if c.DecimalMark, err = survey.DecimalMark(c.index, s, whole, c.input.HoldsNumbers); err != nil {
				return "", "", err
			}
		}
	}
	if n.Mark != 0 && n.Mark != c.DecimalMark {
		hint = fmt.Sprintf(": the column's decimal mark is %q (--decimal-mark)", string(c.DecimalMark))
	}
	return n.Plain(cmp.Or(c.DecimalMark, '.')), hint, nil
}

func (c *Column) respellDate(s string) (plain, hint string, err error) {
	if len(s) == len("20060102") && strings.Trim(s, cell.Digits) == "" {
		return s[:4] + "-" + s[4:6] + "-" + s[6:], "", nil
	}
	if signed, ok := cell.WithSignedYear(s); ok {
		return signed, "", nil
	}
	d, ok := cell.ParseDate(s)
	if !ok {
		return s, "", nil
	}
	if d.ShortYear && c.opt.DateOrder == "" {
		return "", "", source.NeedsChoice(fmt.Errorf("%w: its year has two digits. Pass --date-order dmy or mdy to read it as one of 1969 to 2068",
			text.Malformed.Err(c.Field.Type, s)))
	}
	c.DateOrder = cmp.Or(c.DateOrder, d.ProvedOrder())
	if c.DateOrder == "" && d.Ambiguous() {
		if c.input != nil {
			survey, err := c.input.SurveyUntil(func(s *infer.Survey) bool { return s.Spelling(c.index).DateOrder != "" })
			if err != nil {
				return "", "", err
			}
			c.DateOrder = survey.Spelling(c.index).DateOrder
		}
		if c.DateOrder == "" && !d.Dotted {
			return "", "", infer.AmbiguousDate(s)
		}
		c.DateOrder = cmp.Or(c.DateOrder, cell.DayFirst)
	}
	if proved := d.ProvedOrder(); proved != "" && proved != c.DateOrder {
		hint = fmt.Sprintf(": the column's dates are in the order %s (--date-order)", c.DateOrder)
	}
	return d.Plain(c.DateOrder), hint, nil
}

// putNested reads JSON, which may be known to be valid.
func (c *Column) putNested(s string, valid bool) error {
	opener := byte('{')
	var visit jsonrow.Visitor
	switch b := c.Builder.(type) {
	case *array.ListBuilder:
		b.Append(true)
		opener, visit = '[', func(_ string, v cell.Cell) error { return c.parts[0].putPart(v) }
	case *array.MapBuilder:
		b.Append(true)
		visit = func(key string, v cell.Cell) error {
			return cmp.Or(c.parts[0].putPart(cell.JSONString.Of(key)), c.parts[1].putPart(v))
		}
	case *array.StructBuilder:
		b.Append(true)
		clear(c.seen)
		visit = c.putMember
	}
	rest, err := s, source.ErrShort
	if s[0] == opener && valid {
		rest, err = "", jsonrow.Each(s, visit)
	} else if s[0] == opener {
		rest, err = jsonrow.Scan(s, visit)
	}
	if err == source.ErrShort || rest != "" {
		return fmt.Errorf("%w in JSON", text.Malformed.Err(c.Field.Type, s))
	}
	for i := 0; err == nil && i < len(c.seen); i++ {
		if !c.seen[i] {
			err = c.parts[i].putPart(cell.Cell{})
		}
	}
	return err
}

func (c *Column) putMember(name string, v cell.Cell) error {
	at := c.members.Index(name)
	if at < 0 {
		return fmt.Errorf("%s has no member %s. Remove it from the input", c.Field.Type, text.Quote(name))
	}
	if c.seen[at] {
		return fmt.Errorf("the object has the member %q twice. Remove one", name)
	}
	c.seen[at] = true
	return c.parts[at].putPart(v)
}

func (c *Column) putPart(v cell.Cell) error {
	if err := c.Put(v); err != nil {
		return fmt.Errorf("in %q: %w", c.Field.Name, err)
	}
	return nil
}
