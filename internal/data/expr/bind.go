package expr

import (
	"fmt"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// This file checks the types of terms, and turns them into conditions.

func describe(t term) string {
	switch m := t.meaning.(type) {
	case column:
		return fmt.Sprintf("column %q of type %s", m.Name, m.Type)
	case literal:
		return m.String()
	default:
		return "a condition"
	}
}

// condition returns a term that must be true, false or unknown.
func (p *parser) condition(t term) condition {
	switch m := t.meaning.(type) {
	case condition:
		return m
	case column:
		if m.Type.Kind == schema.Boolean {
			return &comparison{m, equal, true}
		}
	case literal:
		if m == null {
			return unknown
		}
		if m.kind == schema.Boolean {
			return constantOf(m.text == "true")
		}
	}
	p.failf(t.at, "%s is not a condition: compare it with something", describe(t))
	return unknown
}

func (p *parser) compare(left term, op operator, right term) condition {
	if right.meaning == any(null) {
		p.failf(right.at, "a comparison with NULL is never true: write IS NULL or IS NOT NULL")
		return unknown
	}
	leftColumn, leftIsColumn := left.meaning.(column)
	rightColumn, rightIsColumn := right.meaning.(column)
	leftLiteral, leftIsLiteral := left.meaning.(literal)
	rightLiteral, rightIsLiteral := right.meaning.(literal)
	switch {
	case leftIsLiteral && (rightIsColumn || leftLiteral == null):
		return p.compare(right, op.mirror(), left)
	case leftIsColumn && rightIsLiteral:
		if pt, ok := p.locate(leftColumn, right); ok {
			return &comparison{leftColumn, op.against(pt.place), pt.value}
		}
	case leftIsColumn && rightIsColumn:
		if order := orderOf(leftColumn.Type, rightColumn.Type); order != nil {
			return &columnComparison{leftColumn, rightColumn, op, order}
		}
	case leftIsLiteral && rightIsLiteral:
		if sign, ok := compareLiterals(leftLiteral, rightLiteral); ok {
			return constantOf(op.accepts(sign) == 1)
		}
	}
	p.failf(left.at, "cannot compare %s with %s", describe(left), describe(right))
	return unknown
}

// locate places the literal t among the values of c.
func (p *parser) locate(c column, t term) (point, bool) {
	pt, err := t.meaning.(literal).locate(c.Type)
	if err != nil {
		p.failf(t.at, "column %q: %v", c.Name, err)
	}
	return pt, err == nil
}

func (p *parser) in(left term, items []term) condition {
	c, isColumn := left.meaning.(column)
	var members []schema.Value
	var others []condition
	for _, item := range items {
		lit, isLiteral := item.meaning.(literal)
		switch {
		case p.err != nil:
			return unknown
		case isLiteral && lit == null:
			others = append(others, unknown)
		case !isColumn || !isLiteral:
			others = append(others, p.compare(left, equal, item))
		default:
			if pt, _ := p.locate(c, item); pt.place == exactlyAt {
				members = append(members, pt.value)
			} else {
				others = append(others, &comparison{c, equal.against(pt.place), pt.value})
			}
		}
	}
	if p.err != nil {
		return unknown
	}
	if len(members) > 0 {
		others = append(others, newMembership(c, members))
	}
	return anyOf(others...)
}

func (p *parser) isNull(t term) condition {
	switch m := t.meaning.(type) {
	case column:
		return nullTest{m, true}
	case literal:
		return constantOf(m == null)
	}
	p.failf(t.at, "IS NULL needs a column, not a condition")
	return unknown
}

// isTrue returns `c IS TRUE`, where c was made from t.
func isTrue(t term, c condition) condition {
	if flag, isColumn := t.meaning.(column); isColumn {
		// In this form its negation prunes too.
		return allOf(nullTest{flag, false}, c)
	}
	return truthTest{c, true}
}
