// Package infer finds the column types that hold an input's cells without loss. It also
// tells a writer how to print a string so that it is not taken for another type.
package infer

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
)

// Column is what inputs say about one column: by its values, by a schema, or both.
type Column struct {
	Name string
	// Declared is the type that a schema gives, or nil.
	Declared *schema.Type
	profile  *profile
}

// NewColumn returns a column of which nothing is known yet.
func NewColumn(name string, opt *cell.Options) Column {
	return Column{Name: name, profile: newProfile(opt)}
}

// Constant returns a column that has one value throughout. No other value can settle a doubt about it, so a doubt makes it a string.
func Constant(name string, value cell.Cell, opt *cell.Options) Column {
	p := newProfile(opt)
	p.observe(value)
	p.keepText = p.keepText || p.mayBeCode || p.ambiguous != ""
	return Column{Name: name, profile: p}
}

// Observe takes one more value into account.
func (c Column) Observe(value cell.Cell) { c.profile.observe(value) }

// Merge takes the values of another input's column into account, but not its declared type.
func (c Column) Merge(other Column) { c.profile.merge(other.profile) }

// HasValues is false if every value so far was null or empty.
func (c Column) HasValues() bool { return c.profile.filled }

// Type returns a type for the column. If exact is set, as for a key, only a schema can make it a double.
func (c Column) Type(exact bool) schema.Type {
	inferred := c.profile.inferType()
	if exact && (inferred.Kind == schema.Double || inferred.Kind == schema.Decimal) {
		inferred = c.profile.sizes.exactType()
	}
	if c.Declared == nil {
		return inferred
	} else if both, ok := Widen(*c.Declared, inferred); ok && c.profile.kinds != anyKind {
		return both
	}
	return *c.Declared
}

// Note names the value that made a column of mostly numbers or dates a string. For any other column it is empty.
func (c Column) Note() string {
	p := c.profile
	if c.Type(false).Kind != schema.String || c.Declared != nil || p.values <= p.words || p.stray == "" || p.strayAt.Input == "" {
		return ""
	}
	return fmt.Sprintf("column %q is a string because of %s, in %s", c.Name, text.Quote(p.stray), p.strayAt)
}

// ShareType reports whether the cells, nulls aside, could all be of one type other than string.
func ShareType(cells ...cell.Cell) bool {
	p := newProfile(&noOptions)
	for _, c := range cells {
		p.observe(c)
	}
	return p.kinds != 0
}

var stringType = schema.Type{Kind: schema.String}

// inferType returns the narrowest usual type that loses nothing.
func (p *profile) inferType() schema.Type {
	switch {
	case p.keepText, p.quotedInfinity && !p.unquoted:
	case p.longYear && !p.sureDate: // Alone, 12345-01-02 is likelier a code.
	case p.kinds == booleans:
		return schema.Type{Kind: schema.Boolean}
	case p.kinds == numbers:
		return p.sizes.inferType()
	case p.kinds == timesOfDay:
		return schema.Type{Kind: schema.Time}
	case p.kinds == zonedMoments:
		return schema.Type{Kind: schema.TimestampTZ}
	case p.kinds == localMoments && p.hasTime:
		return schema.Type{Kind: schema.Timestamp}
	case p.kinds == localMoments:
		return schema.Type{Kind: schema.Date}
	case p.kinds == lists && len(p.parts) == 0:
		return schema.ListOf(stringType)
	case p.kinds == lists:
		return schema.ListOf(p.parts[0].inferType())
	case p.kinds == objects:
		members := make([]schema.Field, len(p.parts))
		for i, part := range p.parts {
			members[i] = schema.Field{Name: p.names[i], Type: part.inferType()}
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

// Widen returns a type for the values of both a and b. A double cannot hold
// every long, but reading refuses one that it would round.
func Widen(a, b schema.Type) (schema.Type, bool) {
	if a.Nested() && a.Kind == b.Kind {
		return widenParts(a, b)
	}
	for range 2 {
		switch {
		case a.String() == b.String(),
			a.Kind == schema.Int && b.Kind == schema.Long,
			a.Kind == schema.Date && b.Kind == schema.Timestamp:
			return b, true
		case b.Floating() && (a.Floating() || a.Kind == schema.Int || a.Kind == schema.Long):
			return schema.Type{Kind: schema.Double}, true
		case b.Kind == schema.Decimal && (a.Kind == schema.Decimal || a.Kind == schema.Int || a.Kind == schema.Long):
			return schema.Type{Kind: schema.Decimal, Precision: schema.MaxDecimalWidth, Scale: max(a.Scale, b.Scale)}, true
		}
		a, b = b, a
	}
	return a, false
}

func widenParts(a, b schema.Type) (schema.Type, bool) {
	a.Fields = slices.Clone(a.Fields)
	for _, part := range b.Fields {
		at := slices.IndexFunc(a.Fields, func(f schema.Field) bool { return f.Name == part.Name })
		if at < 0 {
			a.Fields = append(a.Fields, part)
			continue
		}
		var ok bool
		if a.Fields[at].Type, ok = Widen(a.Fields[at].Type, part.Type); !ok {
			return a, false
		}
	}
	return a, true
}
