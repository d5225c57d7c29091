package input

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
)

// A column turns the cells of one column of one file into Arrow values.
type column struct {
	field   schema.Field
	builder array.Builder
	parse   func(string) text.Fault
	opt     *Options
	nulls   []string

	isNumber, isNested, isOp bool
	spelling
	// loader has this column at place. It is nil for a part of a nested value.
	loader *cellLoader
	place  int

	parts   []*column
	members *conform.Matcher
	seen    []bool
}

// A spelling is a column's decimal mark and date order. Each is unset until a value needs it.
type spelling struct {
	mark  byte
	order string
}

func newColumn(field schema.Field, builder array.Builder, opt *Options) *column {
	t := field.Type
	c := &column{
		field: field, builder: builder, parse: text.Parser(t, builder), opt: opt,
		isNumber: t.Floating() || t.Kind == schema.Int || t.Kind == schema.Long || t.Kind == schema.Decimal,
		isNested: t.Nested(), spelling: spelling{byte(opt.DecimalMark), opt.DateOrder},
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
		c.parts = append(c.parts, newColumn(part, builders[i], opt))
		c.parts[i].mark = '.'
	}
	return c
}

// sameValue reports whether two cells of an event spell one value of a key column.
func (in *Input) sameValue(field schema.Field, a, b cell) bool {
	if a.text == b.text {
		return true
	}
	builder := array.NewBuilder(memory.DefaultAllocator, field.Type.Arrow())
	defer builder.Release()
	c := newColumn(field, builder, &in.opt)
	if c.mark = '.'; c.put(a) != nil || c.put(b) != nil {
		return false
	}
	values := builder.NewArray()
	defer values.Release()
	return schema.ValueAt(values, 0) == schema.ValueAt(values, 1)
}

func (c *column) put(v cell) error {
	if v.form <= null || len(c.nulls) > 0 && slices.Contains(c.nulls, v.text) {
		return c.putNull()
	}
	if c.isPlain(v) && c.parse(v.text) == text.OK {
		return nil
	}
	return c.putRespelled(v)
}

// isPlain reports whether package text, if it takes the cell, reads it rightly.
func (c *column) isPlain(v cell) bool {
	if !c.isNumber || v.form == literal || c.mark == '.' {
		return !c.isNested
	}
	at := len(v.text) - len(".000")
	return c.mark == 0 && (at < 1 || v.text[at] != '.')
}

func (c *column) putNull() error {
	if c.field.Required {
		return conform.ErrNull
	}
	c.builder.AppendNull()
	return nil
}

func (c *column) putRespelled(v cell) error {
	t, s := c.field.Type, plainText(v.text)
	var hint string
	var err error
	switch {
	case t.Kind == schema.String:
		return text.NotUTF8.Err(t, v.text)
	case isNullWord(s) && (!t.Floating() || !strings.EqualFold(s, "nan")):
		return c.putNull()
	case isErrorValue(s):
		return fmt.Errorf("%w: it is a spreadsheet's error value. Mend the cell, or read it as null with --null '%s'", text.Malformed.Err(t, s), s)
	case strings.EqualFold(strings.TrimPrefix(s, "-"), "infinity") && !t.Floating():
		return fmt.Errorf("%w. To read it as null, pass --null=%s; to keep it, make the column a string", text.Malformed.Err(t, s), s)
	case c.isNested:
		return c.putNested(s)
	case c.isNumber && v.form != literal:
		s, hint, err = c.respellNumber(s)
	case t.Kind == schema.Time:
		s = plainClock(s)
	case t.Kind == schema.Date || t.Kind == schema.Timestamp || t.Kind == schema.TimestampTZ:
		s, hint, err = c.respellDate(s)
	}
	if err != nil {
		return err
	}
	if fault := c.parse(s); fault != text.OK {
		return fmt.Errorf("%w%s", fault.Err(t, v.text), hint)
	}
	return nil
}

// respellNumber also returns what to add to the message if the result is refused.
func (c *column) respellNumber(s string) (plain, hint string, err error) {
	n, ok := parseNumeral(s)
	if !ok {
		return s, "", nil
	}
	if _, valid := text.ParseNumber(n.plain(cmp.Or(n.mark, '.'))); !valid {
		return "", "", nil
	}
	if c.mark == 0 && (n.ambiguous || n.mark != 0) {
		found, err := c.loader.lookAhead(c.place, func(p *profile) bool { return p.mark != 0 })
		if err != nil {
			return "", "", err
		}
		if c.mark = cmp.Or(found.profiles[c.place].mark, n.mark); c.mark == 0 {
			whole := c.field.Type.Kind == schema.Int || c.field.Type.Kind == schema.Long
			if c.mark, err = found.decimalMark(c.place, s, whole, c.loader.holdsNumbers); err != nil {
				return "", "", err
			}
		}
	}
	if n.mark != 0 && n.mark != c.mark {
		hint = fmt.Sprintf(": the column's decimal mark is %q (--decimal-mark)", string(c.mark))
	}
	return n.plain(cmp.Or(c.mark, '.')), hint, nil
}

func (c *column) respellDate(s string) (plain, hint string, err error) {
	if len(s) == len("20060102") && strings.Trim(s, "0123456789") == "" {
		return s[:4] + "-" + s[4:6] + "-" + s[6:], "", nil
	}
	if signed, ok := withSignedYear(s); ok {
		return signed, "", nil
	}
	d, ok := parseWrittenDate(s)
	if !ok {
		return s, "", nil
	}
	if d.shortYear && c.opt.DateOrder == "" {
		return "", "", unsettled{fmt.Errorf("%w: its year has two digits. Pass --date-order dmy or mdy to read it as one of 1969 to 2068",
			text.Malformed.Err(c.field.Type, s))}
	}
	c.order = cmp.Or(c.order, d.proves())
	if c.order == "" && d.ambiguous() {
		if c.loader != nil {
			found, err := c.loader.lookAhead(c.place, func(p *profile) bool { return p.order != "" })
			if err != nil {
				return "", "", err
			}
			c.order = found.profiles[c.place].order
		}
		if c.order == "" && !d.dotted {
			return "", "", ambiguousDate(s)
		}
		c.order = cmp.Or(c.order, dayFirst)
	}
	if proved := d.proves(); proved != "" && proved != c.order {
		hint = fmt.Sprintf(": the column's dates are in the order %s (--date-order)", c.order)
	}
	return d.plain(c.order), hint, nil
}

// putNested reads JSON. After an error the builders are of no further use.
func (c *column) putNested(s string) error {
	opener := byte('{')
	var visit visitor
	switch b := c.builder.(type) {
	case *array.ListBuilder:
		b.Append(true)
		opener, visit = '[', func(_ string, v cell) error { return c.parts[0].putPart(v) }
	case *array.MapBuilder:
		b.Append(true)
		visit = func(key string, v cell) error {
			return cmp.Or(c.parts[0].putPart(cell{key, jsonString}), c.parts[1].putPart(v))
		}
	case *array.StructBuilder:
		b.Append(true)
		clear(c.seen)
		visit = c.putMember
	}
	rest, err := s, errShort
	if s[0] == opener {
		rest, err = scanParts(s, visit)
	}
	if err == errShort || rest != "" {
		return fmt.Errorf("%w in JSON", text.Malformed.Err(c.field.Type, s))
	}
	for i := 0; err == nil && i < len(c.seen); i++ {
		if !c.seen[i] {
			err = c.parts[i].putPart(cell{})
		}
	}
	return err
}

func (c *column) putMember(name string, v cell) error {
	at := c.members.Index(name)
	if at < 0 {
		return fmt.Errorf("%s has no member %s. Remove it from the input", c.field.Type, text.Quote(name))
	}
	if c.seen[at] {
		return fmt.Errorf("the object has the member %q twice. Remove one", name)
	}
	c.seen[at] = true
	return c.parts[at].putPart(v)
}

func (c *column) putPart(v cell) error {
	if err := c.put(v); err != nil {
		return fmt.Errorf("in %q: %w", c.field.Name, err)
	}
	return nil
}
