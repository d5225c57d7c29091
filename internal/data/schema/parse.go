package schema

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// plainKinds maps the names of types without parameters, SQL's usual ones too.
var plainKinds = map[string]Kind{
	"boolean": Boolean, "bool": Boolean, "int": Int, "integer": Int, "long": Long, "bigint": Long,
	"float": Float, "double": Double, "date": Date, "time": Time, "timestamp": Timestamp,
	"timestamptz": TimestampTZ, "string": String, "text": String, "varchar": String,
	"uuid": UUID, "binary": Binary,
}

// ParseColumns reads a list such as `a long not null, "unit price" decimal(15,2)`.
// The fields have no ids yet.
func ParseColumns(text string) ([]Field, error) {
	p := &parser{rest: text}
	fields := p.fields(0)
	if err := p.finish(); err != nil {
		return nil, err
	}
	return fields, Check(fields)
}

// ParseColumn reads one column with an optional default, such as
// `region string not null default 'north'`. The default is returned as text.
func ParseColumn(text string) (f Field, defaultText *string, err error) {
	p := &parser{rest: text}
	f = p.field(0)
	if p.acceptWords("default") && !p.acceptWords("null") {
		defaultText = new(p.literal())
	}
	f.Required = p.acceptWords("not", "null") || f.Required
	if p.rest = strings.TrimSpace(p.rest); p.rest != "" {
		p.expected("the end of the column")
	}
	if p.err != nil {
		return Field{}, nil, p.err
	}
	return f, defaultText, Check([]Field{f})
}

// SplitList splits text at the commas that are outside brackets and double quotes, and trims the parts.
func SplitList(text string) []string {
	var parts []string
	start, depth, quoted := 0, 0, false
	for i, c := range text {
		switch {
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			parts, start = append(parts, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return append(parts, strings.TrimSpace(text[start:]))
}

// ParseType reads a type such as `map<string, list<int>>`.
func ParseType(text string) (Type, error) {
	p := &parser{rest: text}
	t := p.typ(0)
	if err := p.finish(); err != nil {
		return Type{}, err
	}
	return t, checkType(t, 0)
}

// QuoteName quotes a column name if it is not a bare word.
func QuoteName(name string) string {
	if word, rest := CutWord(name); word != "" && rest == "" {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// CutWord returns the letters, digits and underscores that s starts with, and the rest.
func CutWord(s string) (word, rest string) {
	rest = strings.TrimLeftFunc(s, func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) })
	return s[:len(s)-len(rest)], rest
}

// CutQuoted reads a text that follows an opening quote, in which a doubled quote stands for itself.
// If no quote closes it, rest is what follows the last doubled one.
func CutQuoted(s, quote string) (text, rest string, closed bool) {
	for rest = s; ; {
		_, after, found := strings.Cut(rest, quote)
		if !found {
			return "", rest, false
		} else if rest, found = strings.CutPrefix(after, quote); !found {
			return strings.ReplaceAll(s[:len(s)-len(rest)-len(quote)], quote+quote, quote), rest, true
		}
	}
}

// parser keeps its first error, after which it reads nothing.
type parser struct {
	rest string
	err  error
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err, p.rest = err, ""
	}
}

func (p *parser) expected(what string) {
	if p.rest == "" {
		p.fail(errs.Invalidf("expected %s at the end of the schema", what))
	}
	p.fail(errs.Invalidf("expected %s at %.40q", what, p.rest))
}

func (p *parser) finish() error {
	if p.acceptWords("default") {
		p.fail(errs.Invalidf("only a column that is added to a table can have a default"))
	}
	if p.rest = strings.TrimSpace(p.rest); p.rest != "" {
		p.expected("a comma")
	}
	return p.err
}

func (p *parser) accept(symbol string) (found bool) {
	p.rest, found = strings.CutPrefix(strings.TrimSpace(p.rest), symbol)
	return found
}

func (p *parser) require(symbol string) {
	if !p.accept(symbol) {
		p.expected(strconv.Quote(symbol))
	}
}

func (p *parser) word() (word string) {
	word, p.rest = CutWord(strings.TrimSpace(p.rest))
	return word
}

func (p *parser) acceptWords(words ...string) bool {
	start := p.rest
	for _, want := range words {
		if !strings.EqualFold(p.word(), want) {
			p.rest = start
			return false
		}
	}
	return true
}

func (p *parser) name() string {
	for _, quote := range []string{`"`, "`"} {
		if p.accept(quote) {
			return p.quoted(quote)
		}
	}
	name := p.word()
	if name == "" {
		p.expected("a column name")
	}
	return name
}

func (p *parser) quoted(quote string) (text string) {
	var closed bool
	if text, p.rest, closed = CutQuoted(p.rest, quote); !closed {
		p.expected("a closing " + quote)
	}
	return text
}

func (p *parser) number() int {
	start := p.rest
	n, err := strconv.Atoi(p.word())
	if err != nil {
		p.rest = start
		p.expected("a number")
	}
	return n
}

// literal reads a quoted text, which may follow its type's name as in SQL, or a bare one up to a space.
func (p *parser) literal() string {
	start := p.rest
	p.word()
	for _, quote := range []string{"'", `"`} {
		if p.accept(quote) {
			return p.quoted(quote)
		}
	}
	var bare string
	if bare, p.rest, _ = strings.Cut(strings.TrimSpace(start), " "); bare == "" {
		p.expected("a value")
	}
	return bare
}

func (p *parser) field(depth int) Field {
	f := Field{Name: p.name()}
	p.accept(":")
	f.Type = p.typ(depth)
	f.Required = p.acceptWords("not", "null") || p.acceptWords("required")
	return f
}

func (p *parser) fields(depth int) []Field {
	var fields []Field
	for {
		fields = append(fields, p.field(depth))
		if !p.accept(",") {
			return fields
		}
	}
}

func (p *parser) typ(depth int) Type {
	if depth > MaxDepth {
		p.fail(errs.Invalidf("types are nested more than %d deep", MaxDepth))
	}
	name := strings.ToLower(p.word())
	switch name {
	case "":
		p.expected("a type")
	case "decimal", "numeric":
		t := Type{Kind: Decimal}
		p.require("(")
		t.Precision = p.number()
		if p.accept(",") {
			t.Scale = p.number()
		}
		p.require(")")
		return t
	case "fixed":
		closing := ")"
		if !p.accept("(") {
			p.require("[")
			closing = "]"
		}
		defer p.require(closing)
		return Type{Kind: Fixed, Length: p.number()}
	case "list", "array", "map", "struct":
		p.require("<")
		defer p.require(">")
		return p.nested(name, depth+1)
	}
	kind, known := plainKinds[name]
	if !known {
		names := append(slices.Sorted(maps.Keys(plainKinds)), "decimal", "fixed", "list", "map", "struct")
		p.fail(errs.Invalidf("%q is not a type.%s", name, errs.Suggest(name, names)))
	}
	return Type{Kind: kind}
}

func (p *parser) nested(name string, depth int) (t Type) {
	switch name {
	case "struct":
		return Type{Kind: Struct, Fields: p.fields(depth)}
	case "map":
		key := p.typ(depth)
		p.require(",")
		t = MapOf(key, p.typ(depth))
	default:
		t = ListOf(p.typ(depth))
	}
	t.Fields[len(t.Fields)-1].Required = p.acceptWords("not", "null")
	return t
}
