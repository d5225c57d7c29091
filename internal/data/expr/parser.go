package expr

import (
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// parser reads this grammar. After an error its results mean nothing, and are never nil.
//
//	disjunction = conjunction {OR conjunction}
//	conjunction = negation {AND negation}
//	negation    = NOT negation | predicate
//	predicate   = operand [test] [IS [NOT] (NULL | TRUE | FALSE)]
//	test        = operator operand | [NOT] IN "(" operand {"," operand} ")"
//	            | [NOT] BETWEEN operand AND operand | [NOT] LIKE string [ESCAPE string]
//	operand     = column | literal | "(" disjunction ")"
type parser struct {
	lexer
	schema *schema.Schema
	// fields holds the columns met so far. A column's slot is its place here.
	fields  []schema.Field
	nesting int
}

// term is a piece of a filter: a column, a literal or a condition.
type term struct {
	at      int
	meaning any
}

// column is a column that the filter reads.
type column struct {
	schema.Field
	slot int
}

func (p *parser) whole() condition {
	p.advance()
	root := p.disjunction()
	if p.next.kind != endToken {
		p.expected("a comparison, AND or OR")
	}
	return p.condition(root)
}

func (p *parser) disjunction() term { return p.series("OR", p.conjunction, anyOf) }
func (p *parser) conjunction() term { return p.series("AND", p.negation, allOf) }

func (p *parser) series(keyword string, part func() term, join func(...condition) condition) term {
	first := part()
	if !p.next.is(keyword) {
		return first
	}
	parts := []condition{p.condition(first)}
	for p.accept(keyword) {
		parts = append(parts, p.condition(part()))
	}
	return term{first.at, join(parts...)}
}

func (p *parser) negation() term {
	at := p.next.at
	if p.accept("NOT") {
		return term{at, p.condition(p.nested(at, p.negation)).negate()}
	}
	return p.predicate()
}

func (p *parser) nested(at int, inner func() term) term {
	p.nesting++
	if p.nesting > maxNesting {
		p.failf(at, "parentheses and NOT are nested more than %d deep", maxNesting)
	}
	defer func() { p.nesting-- }()
	return inner()
}

func (p *parser) predicate() term {
	t := p.test(p.operand())
	if p.accept("IS") {
		negated := p.accept("NOT")
		t.meaning = negateIf(negated, p.isTest(t))
	}
	return t
}

var operators = map[string]operator{
	"=": equal, "==": equal, "!=": less | greater, "<>": less | greater,
	"<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

func (p *parser) test(left term) term {
	if op, found := operators[p.next.text]; found && p.next.kind == symbolToken {
		p.advance()
		return term{left.at, p.compare(left, op, p.operand())}
	}
	var test condition
	negated := p.accept("NOT")
	switch {
	case p.accept("IN"):
		test = p.in(left, p.list())
	case p.accept("BETWEEN"):
		lower := p.compare(left, greater|equal, p.operand())
		p.require("AND")
		test = allOf(lower, p.compare(left, less|equal, p.operand()))
	case p.accept("LIKE"):
		test = p.like(left)
	default:
		if negated {
			p.expected("IN, BETWEEN or LIKE")
		}
		return left
	}
	return term{left.at, negateIf(negated, test)}
}

func (p *parser) isTest(t term) condition {
	switch {
	case p.accept("NULL"):
		return p.isNull(t)
	case p.accept("TRUE"):
		return isTrue(t, p.condition(t))
	case p.accept("FALSE"):
		return isTrue(t, p.condition(t).negate())
	}
	p.expected("NULL, TRUE or FALSE")
	return unknown
}

func (p *parser) list() []term {
	p.require("(")
	items := []term{p.operand()}
	for p.accept(",") {
		items = append(items, p.operand())
	}
	p.require(")")
	return items
}

func (p *parser) like(left term) condition {
	pattern, escape := p.quotedText("a pattern in single quotes"), token{}
	if p.accept("ESCAPE") {
		escape = p.quotedText("a character in single quotes")
		if len([]rune(escape.text)) != 1 {
			p.failf(escape.at, "ESCAPE takes one character")
		}
	}
	c, isColumn := left.meaning.(column)
	if !isColumn || c.Type.Kind != schema.String {
		p.failf(left.at, "LIKE needs a string column, not %s", describe(left))
		return unknown
	}
	match, err := newLike(c, pattern.text, escape.text)
	if err != nil {
		p.failf(pattern.at, "%v", err)
		return unknown
	}
	return match
}

func (p *parser) quotedText(what string) token {
	if p.next.kind != stringToken {
		p.expected(what)
	}
	return p.advance()
}

// reserved words are column names only in quotes.
var reserved = []string{"AND", "OR", "NOT", "IN", "IS", "BETWEEN", "LIKE"}

// typedLiterals are the words that give the string after them a type.
var typedLiterals = []schema.Kind{schema.Date, schema.Time, schema.Timestamp, schema.TimestampTZ, schema.UUID}

func (p *parser) operand() term {
	t := p.next
	if p.accept("(") {
		inner := p.nested(t.at, p.disjunction)
		p.require(")")
		return inner
	}
	if t.kind == endToken || t.kind == symbolToken || slices.ContainsFunc(reserved, t.is) {
		p.expected("a column or a value")
		return term{t.at, unknown}
	}
	p.advance()
	kind := schema.Kind(strings.ToLower(t.text))
	switch {
	case t.kind == stringToken:
		return term{t.at, literal{schema.String, t.text}}
	case t.kind == numberToken:
		return term{t.at, literal{numberKind, t.text}}
	case t.is("NULL"):
		return term{t.at, null}
	case t.is("TRUE"), t.is("FALSE"):
		return term{t.at, literal{schema.Boolean, strings.ToLower(t.text)}}
	case t.kind == wordToken && p.next.kind == stringToken && slices.Contains(typedLiterals, kind):
		return term{t.at, literal{kind, p.advance().text}}
	}
	return p.column(t)
}

func (p *parser) column(name token) term {
	field, err := p.schema.Find(name.text)
	if err != nil {
		switch {
		case len(name.text) > schema.MaxNameBytes:
			p.failf(name.at, "no column has a name as long as %.40q…", name.text)
		case name.kind == wordToken && p.next.is("("):
			p.failf(name.at, "%.40q is not known: filters have no functions", name.text)
		case p.text[name.at] == '"':
			p.failf(name.at, "%v Double quotes name a column; text goes in single quotes.", err)
		default:
			p.failf(name.at, "%v", err)
		}
		return term{name.at, unknown}
	}
	slot := slices.IndexFunc(p.fields, func(f schema.Field) bool { return f.ID == field.ID && f.Name == field.Name })
	if slot < 0 {
		slot, p.fields = len(p.fields), append(p.fields, field)
	}
	return term{name.at, column{field, slot}}
}
