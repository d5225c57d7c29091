package input

import (
	"math/bits"

	"github.com/tarn-db/tarn/internal/data/schema"
)

var stringType = schema.Type{Kind: schema.String}

// inferType returns the narrowest usual type that loses nothing.
func (p *profile) inferType() schema.Type {
	switch {
	case p.keepText, p.quotedInfinity && !p.bare:
	case p.longYear && !p.sureDate: // Alone, 12345-01-02 is likelier a code.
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
