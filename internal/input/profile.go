package input

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/schema"
	"github.com/tarn-db/tarn/internal/text"
)

// kinds is a set of sorts of value. A column that is none of them is a string.
type kinds uint8

const (
	booleans kinds = 1 << iota
	numbers
	clocks
	localMoments
	zonedMoments
	lists
	objects
	// anyKind is the set for a column that has no value yet.
	anyKind kinds = 1<<iota - 1
)

// maxMembers bounds what is kept about one column's JSON objects, at all depths.
// An object with more members uses its names as data, and stays text.
const maxMembers = 1000

// isNullWord reports whether s means null in a column that is not a string.
func isNullWord(s string) bool {
	if len(s) > len("(null)") {
		return false
	}
	switch strings.ToLower(s) {
	case "", "na", "n/a", "#n/a", "<na>", "null", "(null)", "none", "nil", "nan", "nat", `\n`:
		return true
	}
	return false
}

// A profile is what every value of a column so far has in common.
type profile struct {
	opt   *Options
	kinds kinds
	// filled means that some value was not empty, if only a word for null.
	filled bool
	// keepText means that the values can be read as the kind, but that inferring
	// the kind would lose or assume something.
	keepText bool

	// mark and order are the first that a value proved, or the options'.
	mark  byte
	order string
	// unsure is the first value that could be read either way, at unsureAt.
	unsure   string
	unsureAt int64

	sizes sizes
	// ifPoint and ifComma size the ambiguous numbers under each decimal mark.
	ifPoint, ifComma sizes
	doubtful         bool
	hasTime          bool

	// parts holds a list's element, or an object's members under names.
	parts  []*profile
	names  []string
	places map[string]int
	// spare counts down from maxMembers, for the column as a whole.
	spare  *int
	nested bool
}

// sizes is what a number type must hold.
type sizes struct {
	wholeDigits, scale                     int
	fraction, notLong, notDouble, infinite bool
	// notWhole means that a value written with a fraction is not a long, as 1.5 is not and 1.0 is.
	notWhole bool
	// scales has a bit for each number of decimal places that was written.
	scales uint64
}

func (z *sizes) add(n *text.Number, s string, fraction bool) {
	whole := n.WholeDigits()
	z.wholeDigits, z.scale, z.fraction = max(z.wholeDigits, whole), max(z.scale, n.Scale), z.fraction || fraction
	if whole > 18 && !z.notLong {
		_, fault := text.ParseInt(schema.Long, s)
		z.notLong = fault != text.OK
	}
	if fraction && !z.notWhole {
		_, fault := text.ParseInt(schema.Long, s)
		z.notWhole = fault != text.OK
	}
	z.scales |= 1 << min(n.Scale, 63)
	z.notDouble = z.notDouble || !n.SurvivesDouble(s)
}

func (z *sizes) merge(o sizes) {
	z.wholeDigits, z.scale = max(z.wholeDigits, o.wholeDigits), max(z.scale, o.scale)
	z.fraction, z.notLong = z.fraction || o.fraction, z.notLong || o.notLong
	z.notDouble, z.infinite = z.notDouble || o.notDouble, z.infinite || o.infinite
	z.notWhole, z.scales = z.notWhole || o.notWhole, z.scales|o.scales
}

func newProfile(opt *Options) *profile {
	spare := maxMembers
	return &profile{opt: opt, kinds: anyKind, mark: byte(opt.DecimalMark), order: opt.DateOrder, spare: &spare}
}

func (p *profile) observe(c cell) {
	if p.kinds == 0 || c.form <= null || !p.nested && slices.Contains(p.opt.Nulls, c.text) {
		return
	}
	s := strings.TrimSpace(c.text)
	p.filled = p.filled || s != ""
	switch {
	case c.form == nestedJSON:
		p.observeNested(s)
	case p.kinds&numbers != 0 && p.observeNumber(s, c.form):
		p.kinds = numbers
	case isNullWord(s):
		p.sizes.infinite = p.sizes.infinite || strings.EqualFold(s, "nan")
	case c.form != jsonString && (strings.EqualFold(s, "true") || strings.EqualFold(s, "false")):
		p.kinds &= booleans
	default:
		p.kinds &= p.observeTime(s)
	}
}

func (p *profile) observeNumber(s string, f form) bool {
	n, isPlain := text.ParseNumber(s)
	if isPlain && (f == literal || f == written && p.mark != ',') {
		point, exponent := strings.IndexByte(s, '.') >= 0, hasExponent(s)
		if f == literal || !exponent && (!point || p.mark == '.') {
			p.keepText = p.keepText || hasCodePrefix(s)
			p.sizes.add(&n, s, point || exponent)
			return true
		}
	}
	if !isPlain && !isNullWord(s) {
		if _, fault := text.ParseFloat(schema.Double, s); fault == text.OK {
			p.sizes.infinite = true
			return true
		}
	}
	return p.observeNumeral(s, f)
}

func hasExponent(s string) bool {
	for i := range len(s) {
		if s[i] > '9' {
			return true
		}
	}
	return false
}

func (p *profile) observeNumeral(s string, f form) bool {
	n, ok := parseNumeral(s)
	if !ok {
		return false
	}
	mark := cmp.Or(p.mark, n.mark)
	if mark == 0 && n.ambiguous {
		if ok = p.ifPoint.addPlain(n.plain('.')) && p.ifComma.addPlain(n.plain(',')); ok && p.unsure == "" {
			p.unsure = strings.Clone(s)
		}
	} else {
		ok = p.sizes.addPlain(n.plain(cmp.Or(mark, '.')))
	}
	if ok {
		p.mark, p.doubtful = mark, p.doubtful || n.doubtful
		p.keepText = p.keepText || f == jsonString || hasCodePrefix(s)
	}
	return ok
}

func (z *sizes) addPlain(s string) bool {
	n, ok := text.ParseNumber(s)
	if ok {
		// An exponent with no sign is doubtful, and does not count as proof.
		z.add(&n, s, strings.ContainsAny(strings.TrimLeft(s, "+-"), ".+-"))
	}
	return ok
}

func (p *profile) observeTime(s string) kinds {
	if p.kinds&clocks != 0 && len(s) >= len("00:00") {
		if _, fault := text.ParseInt(schema.Time, plainClock(s)); fault == text.OK {
			return clocks
		}
	}
	moment, fault := text.ParseMoment(s)
	if fault != text.OK && !p.nested {
		d, ok := parseWrittenDate(s)
		if !ok || d.shortYear && p.opt.DateOrder == "" {
			return 0
		}
		p.order = cmp.Or(p.order, d.proves())
		if p.unsure == "" && d.ambiguous() && !d.dotted {
			p.unsure = strings.Clone(s)
		}
		moment, fault = text.ParseMoment(d.plain(p.order))
	}
	p.hasTime = p.hasTime || moment.HasTime
	// Such a year is likelier a code than a date.
	p.keepText = p.keepText || s[0] == '+' || s[0] == '-'
	switch {
	case fault != text.OK:
		return 0
	case moment.HasOffset:
		return zonedMoments
	default:
		return localMoments
	}
}

func (p *profile) observeNested(s string) {
	if s[0] == '[' {
		p.kinds &= lists
	} else {
		p.kinds &= objects
	}
	var seen []*profile
	// The text was checked when its row was read.
	_, _ = scanParts(s, 0, func(name string, value cell) error {
		part := p.part(name)
		if part == nil || p.kinds == objects && slices.Contains(seen, part) {
			p.kinds = 0
			return errShort
		}
		if p.kinds == objects {
			seen = append(seen, part)
		}
		part.observe(value)
		return nil
	})
}

// part returns nil if the values cannot be a list or a struct with this part.
func (p *profile) part(name string) *profile {
	if at, ok := p.places[name]; ok && p.kinds != 0 {
		return p.parts[at]
	}
	if *p.spare--; *p.spare < 0 || p.kinds == 0 || len(name) > schema.MaxNameBytes {
		return nil
	}
	if p.places == nil {
		p.places = map[string]int{}
	}
	name = strings.Clone(name)
	p.places[name], p.names = len(p.parts), append(p.names, name)
	p.parts = append(p.parts, &profile{opt: p.opt, kinds: anyKind, spare: p.spare, nested: true})
	return p.parts[len(p.parts)-1]
}

// merge adds another file's profile of the same column.
func (p *profile) merge(o *profile) {
	p.kinds &= o.kinds
	p.keepText, p.hasTime = p.keepText || o.keepText, p.hasTime || o.hasTime
	p.sizes.merge(o.sizes)
	for i, name := range o.names {
		if part := p.part(name); part != nil {
			part.merge(o.parts[i])
		} else {
			p.kinds = 0
		}
	}
}

var stringType = schema.Type{Kind: schema.String}

// inferType returns the narrowest usual type that loses nothing.
func (p *profile) inferType(depth int) schema.Type {
	switch {
	case p.keepText:
	case p.kinds == booleans:
		return schema.Type{Kind: schema.Boolean}
	case p.kinds == numbers:
		return p.sizes.inferType()
	case p.kinds == clocks:
		return schema.Type{Kind: schema.Time}
	case p.kinds == zonedMoments:
		return schema.Type{Kind: schema.TimestampTZ}
	case p.kinds == localMoments && p.hasTime:
		return schema.Type{Kind: schema.Timestamp}
	case p.kinds == localMoments:
		return schema.Type{Kind: schema.Date}
	case depth == schema.MaxDepth:
	case p.kinds == lists && len(p.parts) == 0:
		return schema.ListOf(stringType)
	case p.kinds == lists:
		return schema.ListOf(p.parts[0].inferType(depth + 1))
	case p.kinds == objects:
		members := make([]schema.Field, len(p.parts))
		for i, part := range p.parts {
			members[i] = schema.Field{Name: p.names[i], Type: part.inferType(depth + 1)}
		}
		if schema.Check(members) == nil {
			return schema.Type{Kind: schema.Struct, Fields: members}
		}
	}
	return stringType
}

func (z sizes) inferType() schema.Type {
	switch whole := !z.fraction && !z.infinite; {
	case whole && !z.notLong:
		return schema.Type{Kind: schema.Long}
	case !whole && !z.notDouble:
		return schema.Type{Kind: schema.Double}
	default:
		return z.decimalType()
	}
}

// exactType returns a type that is not floating-point, and that keeps 1.1 apart from 1.10.
func (z sizes) exactType() schema.Type {
	switch {
	case !z.infinite && !z.notWhole && !z.notLong:
		return schema.Type{Kind: schema.Long}
	case bits.OnesCount64(z.scales) == 1:
		return z.decimalType()
	default:
		return stringType
	}
}

// decimalType returns the string type if no decimal holds the numbers.
func (z sizes) decimalType() schema.Type {
	if z.infinite || z.wholeDigits+z.scale > schema.MaxDecimalWidth {
		return stringType
	}
	return schema.Type{Kind: schema.Decimal, Precision: schema.MaxDecimalWidth, Scale: z.scale}
}
