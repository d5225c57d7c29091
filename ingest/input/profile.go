package input

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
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

var errorValue = regexp.MustCompile(`^(#[¡¿]?[\p{Lu}/0_]{3,12}[!?]|#{3,}|#GETTING_DATA|Err:5\d\d)$`)

// isErrorValue reports whether s is what a spreadsheet, in any language, shows for a formula that failed.
func isErrorValue(s string) bool {
	return s != "" && (s[0] == '#' || s[0] == 'E') && errorValue.MatchString(s)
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

	// bare means that some value had no quotes, and needlessQuotes that one had them for no reason in its text.
	bare, needlessQuotes bool
	// quotedWord is the text that made the column a string, if it had quotes that Tarn would not have given it.
	quotedWord string
	// quotedInfinity means that a JSON string spelled infinity, which is a number only among numbers.
	quotedInfinity bool
	// longYear means that a date had an unsigned year of five or more digits, and sureDate that one had not.
	longYear, sureDate bool

	// values counts the numbers, booleans and times, and words the rest. stray is the first
	// text that made the column a string, at strayAt, and strayPlace spells that with the file.
	values, words     int64
	stray, strayPlace string
	strayAt           int64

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

// spareWords is how far words may outnumber values before a column is surely one of text, and counting stops.
const spareWords = 32

func (p *profile) observe(c cell) {
	if p.words > p.values+spareWords || c.form <= null || p.depth == 0 && slices.Contains(p.opt.Nulls, c.text) {
		return
	}
	s, f := plainText(c.text), c.form
	if p.filled = p.filled || s != ""; f == quoted {
		f = written
	}
	switch {
	case p.kinds == 0:
		p.count(s)
		return
	case f == markedString:
		p.kinds = 0
		return
	case f == nestedJSON:
		p.observeNested(s)
		return
	case p.kinds&numbers != 0 && p.observeNumber(s, f):
		p.kinds = numbers
	case isNullWord(s), isErrorValue(s):
		p.sizes.infinite = p.sizes.infinite || strings.EqualFold(s, "nan")
		return
	case f != jsonString && (strings.EqualFold(s, "true") || strings.EqualFold(s, "false")):
		p.kinds &= booleans
	case f == jsonString && !strings.ContainsAny(c.text, digits):
		p.kinds = 0 // With no ASCII digit, it could not have been marked.
	default:
		p.kinds &= p.observeTime(s)
	}
	if c.form == quoted {
		p.needlessQuotes = p.needlessQuotes || !ExplainsQuotes(s)
	} else if f != jsonString {
		p.bare = true
	}
	if p.kinds != 0 {
		p.values++
		return
	}
	if p.words++; p.stray == "" {
		p.stray = strings.Clone(s)
	}
	if c.form == quoted && needsNoQuotes(c.text) {
		p.quotedWord = strings.Clone(c.text)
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

// isShortInteger reports whether s is a few digits that every number type holds, and no code.
func isShortInteger(s string) bool {
	const mostDigits = 15
	for i := range len(s) {
		if s[i]-'0' > 9 {
			return false
		}
	}
	return s != "" && len(s) <= mostDigits && s[0] != '0'
}

func (p *profile) observeNumber(s string, f form) bool {
	if f != jsonString && isShortInteger(s) { // Most numbers are, and need not be taken apart.
		p.sizes.wholeDigits, p.sizes.scales = max(p.sizes.wholeDigits, len(s)), p.sizes.scales|1
		return true
	}
	n, isPlain := text.ParseNumber(s)
	if isPlain && (f == literal || f == written && p.mark != ',') {
		point, exponent := strings.IndexByte(s, '.') >= 0, hasExponent(s)
		if f == literal || !exponent && (!point || p.mark == '.') {
			p.noteCode(s)
			p.sizes.add(&n, s, point || exponent)
			return true
		}
	}
	if !isPlain && !isNullWord(s) {
		if _, fault := text.ParseFloat(schema.Double, s); fault == text.OK {
			p.sizes.infinite, p.quotedInfinity = true, p.quotedInfinity || f == jsonString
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
		p.keepText = p.keepText || f == jsonString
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
	if p.kinds&clocks != 0 && len(s) >= len("00:00") {
		if _, fault := text.ParseInt(schema.Time, plainClock(s)); fault == text.OK {
			return clocks
		}
	}
	moment, fault := text.ParseMoment(s)
	longYear := false
	if fault != text.OK {
		plain, hasEra := withSignedYear(s)
		if longYear = hasEra && s[len("9999")] != '-'; !hasEra {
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
	d, ok := parseWrittenDate(s)
	if !ok || p.depth > 0 || d.shortYear && p.opt.DateOrder == "" {
		return ""
	}
	p.order = cmp.Or(p.order, d.proves())
	if p.unsure == "" && d.ambiguous() && !d.dotted {
		p.unsure = strings.Clone(s)
	}
	return d.plain(p.order)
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
	// The text was checked when its row was read.
	_, _ = scanParts(s, func(name string, value cell) error {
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
	p.parts = append(p.parts, &profile{opt: p.opt, kinds: anyKind, spare: p.spare, depth: p.depth + 1})
	return p.parts[len(p.parts)-1]
}

// merge adds another file's profile of the same column.
func (p *profile) merge(o *profile) {
	p.kinds &= o.kinds
	p.keepText, p.hasTime = p.keepText || o.keepText, p.hasTime || o.hasTime
	p.bare, p.quotedInfinity = p.bare || o.bare, p.quotedInfinity || o.quotedInfinity
	p.longYear, p.sureDate = p.longYear || o.longYear, p.sureDate || o.sureDate
	if p.values, p.words = p.values+o.values, p.words+o.words; p.stray == "" {
		p.stray, p.strayPlace = o.stray, o.strayPlace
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
