package input

import (
	"slices"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// widen returns a type for the values of both a and b. A double cannot hold
// every long, but reading refuses one that it would round.
func widen(a, b schema.Type) (schema.Type, bool) {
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
		if a.Fields[at].Type, ok = widen(a.Fields[at].Type, part.Type); !ok {
			return a, false
		}
	}
	return a, true
}
