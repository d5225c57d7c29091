package expr

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// columnComparison compares two columns of the same row.
type columnComparison struct {
	left, right column
	op          operator
	order       order
}

func (c *columnComparison) negate() condition {
	return &columnComparison{c.left, c.right, c.op ^ anyOutcome, c.order}
}

func (c *columnComparison) values(int) ([]schema.Value, bool) { return nil, false }

func (c *columnComparison) mayMatch(extents []extent) bool {
	return extents[c.left.slot].hasValues() && extents[c.right.slot].hasValues()
}

func (c *columnComparison) eval(inputs []arrow.ArrayData, matches []byte) {
	left, right := inputs[c.left.slot], inputs[c.right.slot]
	sign := c.order(left, right)
	for i := range matches {
		matches[i] = c.op.accepts(sign(i))
	}
	clearNulls(left, matches)
	clearNulls(right, matches)
}

// order returns a function that compares the two arrays' values in a row.
type order func(left, right arrow.ArrayData) (sign func(row int) int)

func orderBy[T any](left, right func(arrow.ArrayData) func(int) T, compare func(a, b T) int) order {
	return func(leftData, rightData arrow.ArrayData) func(int) int {
		a, b := left(leftData), right(rightData)
		return func(row int) int { return compare(a(row), b(row)) }
	}
}

func isBytes(k schema.Kind) bool { return k == schema.Binary || k == schema.Fixed }

// orderOf returns how to compare values of two types, or nil if they cannot be compared.
func orderOf(a, b schema.Type) order {
	both := func(is func(schema.Kind) bool) bool { return is(a.Kind) && is(b.Kind) }
	switch {
	case a.Nested() || b.Nested():
		return nil
	case a.Numeric() && b.Numeric() && !both(isExact):
		// Negating both makes NaN the highest value instead of the lowest.
		return orderBy(asFloat(a), asFloat(b), func(x, y float64) int { return cmp.Compare(-y, -x) })
	case both(isExact) && a.Scale != b.Scale:
		return orderBy(asScaled(a, powerOfTen(b.Scale)), asScaled(b, powerOfTen(a.Scale)), compareProducts)
	case both(isExact) && (a.Kind == schema.Decimal || b.Kind == schema.Decimal):
		return orderBy(asDecimal(a), asDecimal(b), compareDecimals)
	case both(isInstant) && microsPerUnit(a.Kind) != microsPerUnit(b.Kind):
		return orderBy(asScaled(a, decimal128.FromI64(microsPerUnit(a.Kind))),
			asScaled(b, decimal128.FromI64(microsPerUnit(b.Kind))), compareProducts)
	case both(isBytes), a.Kind == b.Kind && (a.Kind == schema.String || a.Kind == schema.UUID):
		return orderBy(asString, asString, strings.Compare)
	case both(isExact), both(isInstant), a.Kind == b.Kind:
		return orderBy(asInteger(a), asInteger(b), cmp.Compare[int64])
	}
	return nil
}

func powerOfTen(n int) decimal128.Num { return decimal128.GetScaleMultiplier(n) }

func asString(data arrow.ArrayData) func(int) string { return stringsOf(data).at }

func widen[From int32 | int64 | float32 | float64, To int64 | float64](data arrow.ArrayData) func(int) To {
	values := numbers[From](data)
	return func(row int) To { return To(values[row]) }
}

func asInteger(t schema.Type) func(arrow.ArrayData) func(int) int64 {
	switch t.PlainWidth() {
	case 4:
		return widen[int32, int64]
	case 8:
		return widen[int64, int64]
	}
	return func(data arrow.ArrayData) func(int) int64 {
		flags := bitsOf(data, 1)
		return func(row int) int64 { return int64(flags.at(row)) }
	}
}

func asDecimal(t schema.Type) func(arrow.ArrayData) func(int) decimal128.Num {
	if t.Kind != schema.Decimal {
		return convert(asInteger(t), decimal128.FromI64)
	}
	return func(data arrow.ArrayData) func(int) decimal128.Num {
		values := numbers[decimal128.Num](data)
		return func(row int) decimal128.Num { return values[row] }
	}
}

func asScaled(t schema.Type, factor decimal128.Num) func(arrow.ArrayData) func(int) product {
	return convert(asDecimal(t), func(v decimal128.Num) product { return multiply(v, factor) })
}

// product is a 256-bit number. Arrow's own allocates on every multiplication.
type product struct {
	sign int
	// magnitude has its most significant word first.
	magnitude [4]uint64
}

// multiply takes a positive factor.
func multiply(v, factor decimal128.Num) product {
	p, magnitude := product{sign: v.Sign()}, v.Abs()
	for i, x := range [2]uint64{magnitude.LowBits(), uint64(magnitude.HighBits())} {
		var carry uint64
		for j, y := range [2]uint64{factor.LowBits(), uint64(factor.HighBits())} {
			high, low := bits.Mul64(x, y)
			low, first := bits.Add64(low, carry, 0)
			sum, second := bits.Add64(p.magnitude[3-i-j], low, 0)
			p.magnitude[3-i-j], carry = sum, high+first+second
		}
		p.magnitude[1-i] = carry
	}
	return p
}

func compareProducts(a, b product) int {
	if a.sign != b.sign {
		return cmp.Compare(a.sign, b.sign)
	}
	return a.sign * slices.Compare(a.magnitude[:], b.magnitude[:])
}

func asFloat(t schema.Type) func(arrow.ArrayData) func(int) float64 {
	switch t.Kind {
	case schema.Float:
		return widen[float32, float64]
	case schema.Double:
		return widen[float64, float64]
	}
	unit := math.Pow10(t.Scale)
	return convert(asDecimal(t), func(v decimal128.Num) float64 { return v.ToFloat64(0) / unit })
}

func convert[From, To any](read func(arrow.ArrayData) func(int) From, to func(From) To) func(arrow.ArrayData) func(int) To {
	return func(data arrow.ArrayData) func(int) To {
		at := read(data)
		return func(row int) To { return to(at(row)) }
	}
}
