package infer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// kinds is a set of sorts of value. A column that is none of them is a string.
type kinds uint8

const (
	booleans kinds = 1 << iota
	numbers
	timesOfDay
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

// A profile sums up the values of one column so far: which kinds they could all be, and what a type must hold.
type profile struct {
	opt   *cell.Options
	kinds kinds
	// filled means that some value was not empty, if only a word for null.
	filled bool
	// keepText means that the values can be read as the kind, but that inferring
	// the kind would lose or assume something.
	keepText bool

	// unquoted means that some value had no quotes, and needlessQuotes that one had them for no reason in its text.
	unquoted, needlessQuotes bool
	// quotedWord is the text that made the column a string, if it had quotes that Tarn would not have given it.
	quotedWord string
	// quotedInfinity means that a JSON string spelled infinity, which is a number only among numbers.
	quotedInfinity bool
	// longYear means that a date had an unsigned year of five or more digits, and sureDate that one had not.
	longYear, sureDate bool

	// values counts the numbers, booleans and times, and words the rest.
	values, words int64
	// stray is the first text that made the column a string. Only a Survey says where it is.
	stray   string
	strayAt source.Location

	// Spelling is the options', or else the first that a value proved.
	cell.Spelling
	// ambiguous is the first value that two spellings would read differently, in the row ambiguousAt.
	ambiguous   string
	ambiguousAt int64

	sizes sizes
	// ifPoint and ifComma size the ambiguous numbers under each decimal mark.
	ifPoint, ifComma sizes
	// mayBeCode means that some number could as well be a code. See cell.Numeral.
	mayBeCode, hasTime bool

	// parts holds a list's element, or an object's members under names.
	parts   []*profile
	names   []string
	indexes map[string]int
	// spare counts down from maxMembers, for the column as a whole.
	spare *int
	depth int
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
	z.notLong = z.notLong || whole > 18 && !isLong(s)
	z.notWhole = z.notWhole || fraction && !isLong(s)
	z.scales |= 1 << min(n.Scale, 63)
	z.notDouble = z.notDouble || !n.SurvivesDouble(s)
}

func isLong(s string) bool {
	_, fault := text.ParseInt(schema.Long, s)
	return fault == text.OK
}

func (z *sizes) merge(o sizes) {
	z.wholeDigits, z.scale = max(z.wholeDigits, o.wholeDigits), max(z.scale, o.scale)
	z.fraction, z.notLong = z.fraction || o.fraction, z.notLong || o.notLong
	z.notDouble, z.infinite = z.notDouble || o.notDouble, z.infinite || o.infinite
	z.notWhole, z.scales = z.notWhole || o.notWhole, z.scales|o.scales
}

func newProfile(opt *cell.Options) *profile {
	return &profile{opt: opt, kinds: anyKind, Spelling: opt.Spelling, spare: new(maxMembers)}
}

// spareWords is how far words may outnumber values before a column is surely one of text, and counting stops.
const spareWords = 32

func (p *profile) observe(c cell.Cell) {
	if p.words > p.values+spareWords || c.IsNull() || p.depth == 0 && slices.Contains(p.opt.Nulls, c.Text) {
		return
	}
	s, f := cell.Normalize(c.Text), c.Form
	p.filled = p.filled || s != ""
	if f == cell.Quoted {
		f = cell.Written
	}
	switch {
	case p.kinds == 0:
		p.count(s)
		return
	case f == cell.MarkedString:
		p.kinds = 0
		return
	case f == cell.Nested:
		p.observeNested(s)
		return
	case p.kinds&numbers != 0 && p.observeNumber(s, f):
		p.kinds = numbers
	case cell.IsNullWord(s), cell.IsErrorValue(s):
		p.sizes.infinite = p.sizes.infinite || strings.EqualFold(s, "nan")
		return
	case f != cell.JSONString && (strings.EqualFold(s, "true") || strings.EqualFold(s, "false")):
		p.kinds &= booleans
	case f == cell.JSONString && !strings.ContainsAny(c.Text, cell.Digits):
		p.kinds = 0 // With no ASCII digit, it could not have been marked.
	default:
		p.kinds &= p.observeTime(s)
	}
	if c.Form == cell.Quoted {
		p.needlessQuotes = p.needlessQuotes || !ExplainsQuotes(s)
	} else if f != cell.JSONString {
		p.unquoted = true
	}
	if p.kinds != 0 {
		p.values++
		return
	}
	p.words++
	if p.stray == "" {
		p.stray = strings.Clone(s)
	}
	if c.Form == cell.Quoted && needsNoQuotes(c.Text) {
		p.quotedWord = strings.Clone(c.Text)
	}
}

func (p *profile) count(s string) {
	if reading := ReadingOf(s); reading == AsString {
		p.words++
	} else if reading != AsNothing {
		p.values++
	}
}

// noteCode keeps a column as text if one of its numbers is a code.
func (p *profile) noteCode(s string) {
	if !p.keepText && hasCodePrefix(s) {
		p.keepText, p.stray = true, strings.Clone(s)
	}
}

// hasCodePrefix reports whether a number starts with something that storing it
// as a number would lose, as 00501 and +15551234567 do.
func hasCodePrefix(s string) bool {
	s = strings.TrimPrefix(s, "-")
	return len(s) > 1 && (s[0] == '+' || s[0] == '0' && s[1]-'0' <= 9)
}

// isShortInteger reports whether s is a few digits that every number type holds, and no code.
func isShortInteger(s string) bool {
	const maxDigits = 15
	for i := range len(s) {
		if s[i]-'0' > 9 {
			return false
		}
	}
	return s != "" && len(s) <= maxDigits && s[0] != '0'
}

func (p *profile) observeNumber(s string, f cell.Form) bool {
	if f != cell.JSONString && isShortInteger(s) { // Most numbers are, and need not be taken apart.
		p.sizes.wholeDigits, p.sizes.scales = max(p.sizes.wholeDigits, len(s)), p.sizes.scales|1
		return true
	}
	n, isPlain := text.ParseNumber(s)
	if isPlain && (f == cell.Literal || f == cell.Written && p.DecimalMark != ',') {
		point, exponent := strings.IndexByte(s, '.') >= 0, strings.IndexByte(s, 'e') >= 0 || strings.IndexByte(s, 'E') >= 0
		if f == cell.Literal || !exponent && (!point || p.DecimalMark == '.') {
			p.noteCode(s)
			p.sizes.add(&n, s, point || exponent)
			return true
		}
	}
	if !isPlain && !cell.IsNullWord(s) {
		if _, fault := text.ParseFloat(schema.Double, s); fault == text.OK {
			p.sizes.infinite, p.quotedInfinity = true, p.quotedInfinity || f == cell.JSONString
			return true
		}
	}
	return p.observeNumeral(s, f)
}

func (p *profile) observeNumeral(s string, f cell.Form) bool {
	n, ok := cell.ParseNumeral(s)
	if !ok {
		return false
	}
	mark := cmp.Or(p.DecimalMark, n.Mark)
	if mark == 0 && n.Ambiguous {
		if ok = p.ifPoint.addPlain(n.Plain('.')) && p.ifComma.addPlain(n.Plain(',')); ok && p.ambiguous == "" {
			p.ambiguous = strings.Clone(s)
		}
	} else {
		ok = p.sizes.addPlain(n.Plain(cmp.Or(mark, '.')))
	}
	if ok {
		p.DecimalMark, p.mayBeCode = mark, p.mayBeCode || n.MayBeCode
		p.keepText = p.keepText || f == cell.JSONString
		p.noteCode(s)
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
	if p.kinds&timesOfDay != 0 && len(s) >= len("00:00") {
		if _, fault := text.ParseInt(schema.Time, cell.PlainTime(s)); fault == text.OK {
			return timesOfDay
		}
	}
	moment, fault := text.ParseMoment(s)
	longYear := false
	if fault != text.OK {
		plain, hasEra := cell.WithSignedYear(s)
		longYear = hasEra && s[len("9999")] != '-'
		if !hasEra {
			plain = p.plainDate(s)
		}
		moment, fault = text.ParseMoment(plain)
	}
	p.hasTime = p.hasTime || moment.HasTime
	p.longYear, p.sureDate = p.longYear || longYear, p.sureDate || !longYear
	switch {
	case fault != text.OK:
		return 0
	case moment.HasOffset:
		return zonedMoments
	default:
		return localMoments
	}
}

// plainDate returns "" for a text that is no date.
func (p *profile) plainDate(s string) string {
	d, ok := cell.ParseDate(s)
	if !ok || p.depth > 0 || d.ShortYear && p.opt.DateOrder == "" {
		return ""
	}
	p.DateOrder = cmp.Or(p.DateOrder, d.ProvedOrder())
	if p.ambiguous == "" && d.Ambiguous() && !d.Dotted {
		p.ambiguous = strings.Clone(s)
	}
	return d.Plain(p.DateOrder)
}

func (p *profile) observeNested(s string) {
	if s[0] == '[' {
		p.kinds &= lists
	} else {
		p.kinds &= objects
	}
	if p.depth == schema.MaxDepth {
		p.kinds = 0
		return
	}
	var seen []*profile
	// An error only ends the visit. The conversion reports a string that is not Unicode.
	_ = jsonrow.Each(s, func(name string, value cell.Cell) error {
		part := p.part(name)
		if part == nil || p.kinds == objects && slices.Contains(seen, part) {
			p.kinds = 0
			return source.ErrShort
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
	if at, ok := p.indexes[name]; ok && p.kinds != 0 {
		return p.parts[at]
	}
	*p.spare--
	if *p.spare < 0 || p.kinds == 0 || len(name) > schema.MaxNameBytes {
		return nil
	}
	if p.indexes == nil {
		p.indexes = map[string]int{}
	}
	name = strings.Clone(name)
	p.indexes[name] = len(p.parts)
	p.names = append(p.names, name)
	p.parts = append(p.parts, &profile{opt: p.opt, kinds: anyKind, spare: p.spare, depth: p.depth + 1})
	return p.parts[len(p.parts)-1]
}

// merge adds another file's profile of the same column.
func (p *profile) merge(o *profile) {
	p.kinds &= o.kinds
	p.keepText, p.hasTime = p.keepText || o.keepText, p.hasTime || o.hasTime
	p.unquoted, p.quotedInfinity = p.unquoted || o.unquoted, p.quotedInfinity || o.quotedInfinity
	p.longYear, p.sureDate = p.longYear || o.longYear, p.sureDate || o.sureDate
	p.values, p.words = p.values+o.values, p.words+o.words
	if p.stray == "" {
		p.stray, p.strayAt = o.stray, o.strayAt
	}
	p.sizes.merge(o.sizes)
	for i, name := range o.names {
		if part := p.part(name); part != nil {
			part.merge(o.parts[i])
		} else {
			p.kinds = 0
		}
	}
}
