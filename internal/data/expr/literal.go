package expr

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// literal is a value as it was written. It takes its type from the column that
// it is compared with.
type literal struct {
	kind schema.Kind
	text string
}

const numberKind schema.Kind = "number"

var null = literal{kind: "null"}

func (l literal) String() string {
	if l == null {
		return "NULL"
	}
	if l.kind == numberKind || l.kind == schema.Boolean {
		return fmt.Sprintf("the %s %.40s", l.kind, l.text)
	}
	return fmt.Sprintf("the %s %.40q", l.kind, l.text)
}

// point places a literal among the values of a type, which may not hold it:
// 2.5 is just above the int 2.
type point struct {
	value schema.Value
	place place
}

// place relates a literal to a value. No other value lies between the two.
type place int

const (
	exactlyAt place = iota
	justBelow
	justAbove
	// atNaN is exactly the one value above +Inf.
	atNaN
)

func isExact(k schema.Kind) bool { return k == schema.Int || k == schema.Long || k == schema.Decimal }

func isInstant(k schema.Kind) bool {
	return k == schema.Date || k == schema.Timestamp || k == schema.TimestampTZ
}

func (l literal) locate(t schema.Type) (point, error) {
	isString := l.kind == schema.String
	switch {
	case t.Nested():
		return point{}, fmt.Errorf("a %s can only be tested with IS NULL", t.Kind)
	case t.Numeric() && (l.kind == numberKind || isString && isNumber(l.text)):
		return locateNumber(t, l.text)
	case isInstant(t.Kind) && (isString || isInstant(l.kind)):
		return l.locateInstant(t.Kind)
	case l.kind == numberKind && t.Kind != schema.Boolean:
		return point{}, fmt.Errorf("cannot compare type %s with %s: its values go in single quotes", t, l)
	case !isString && l.kind != t.Kind:
		return point{}, fmt.Errorf("cannot compare type %s with %s", t, l)
	}
	value, err := text.Parse(t, l.text)
	if f, isFloat := value.(float64); isFloat && math.IsNaN(f) {
		return point{math.Inf(1), atNaN}, err
	}
	return point{value: value}, err
}

// locateInstant takes a date as its midnight, and a timestamp without a zone as UTC.
func (l literal) locateInstant(target schema.Kind) (point, error) {
	readings := []schema.Kind{l.kind}
	switch l.kind {
	case schema.String:
		readings = []schema.Kind{target, schema.Date, schema.Timestamp, schema.TimestampTZ}
	case schema.Timestamp:
		readings = append(readings, schema.TimestampTZ)
	}
	var firstErr error
	for _, kind := range readings {
		value, err := text.Parse(schema.Type{Kind: kind}, l.text)
		if err == nil {
			instant := big.NewRat(microsPerUnit(kind), microsPerUnit(target))
			return locateWhole(schema.Type{Kind: target}, instant.Mul(instant, big.NewRat(value.(int64), 1))), nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return point{}, firstErr
}

func microsPerUnit(k schema.Kind) int64 {
	if k == schema.Date {
		return text.MicrosPerDay
	}
	return 1
}

func isNumber(s string) bool { return s != "" && numberPrefix.FindString(s) == s }

func locateNumber(t schema.Type, number string) (point, error) {
	if t.Floating() {
		// The syntax is known to be right, and an overflow gives an infinity.
		f, _ := strconv.ParseFloat(number, 8*t.PlainWidth())
		switch {
		case math.IsInf(f, 1):
			return point{f, justBelow}, nil
		case math.IsInf(f, -1):
			return point{f, justAbove}, nil
		}
		return point{value: f}, nil
	}
	exact, err := parseExact(number)
	if err != nil {
		return point{}, err
	}
	unit := new(big.Rat).SetInt(decimal128.GetScaleMultiplier(t.Scale).BigInt())
	return locateWhole(t, exact.Mul(exact, unit)), nil
}

// maxDigits bounds a number's length and its exponent, and so the cost of exact arithmetic.
const maxDigits = 400

var errLongNumber = fmt.Errorf("a number may have %d characters, and an exponent of up to %[1]d", maxDigits)

func parseExact(number string) (*big.Rat, error) {
	if _, exponent, found := strings.Cut(strings.ToLower(number), "e"); found {
		if n, err := strconv.Atoi(exponent); err != nil || n < -maxDigits || n > maxDigits {
			return nil, errLongNumber
		}
	}
	if len(number) > maxDigits {
		return nil, errLongNumber
	}
	exact, _ := new(big.Rat).SetString(number)
	return exact, nil
}

// locateWhole places a number among the integers that hold the values of t.
func locateWhole(t schema.Type, number *big.Rat) point {
	lowest, highest := big.NewInt(math.MinInt64), big.NewInt(math.MaxInt64)
	switch t.Kind {
	case schema.Int, schema.Date:
		lowest, highest = big.NewInt(math.MinInt32), big.NewInt(math.MaxInt32)
	case schema.Decimal:
		highest = decimal128.GetMaxValue(schema.MaxDecimalWidth).BigInt()
		lowest.Neg(highest)
	}
	whole, where := new(big.Int).Div(number.Num(), number.Denom()), exactlyAt
	switch {
	case whole.Cmp(lowest) < 0:
		whole, where = lowest, justBelow
	case whole.Cmp(highest) > 0:
		whole, where = highest, justAbove
	case !number.IsInt():
		where = justAbove
	}
	if t.Kind == schema.Decimal {
		return point{decimal128.FromBigInt(whole), where}
	}
	return point{whole.Int64(), where}
}

// compareLiterals orders two literals of one kind.
func compareLiterals(a, b literal) (sign int, ok bool) {
	if a.kind != b.kind {
		return 0, false
	}
	if a.kind == numberKind {
		x, errX := parseExact(a.text)
		y, errY := parseExact(b.text)
		if errX != nil || errY != nil {
			return 0, false
		}
		return x.Cmp(y), true
	}
	x, errX := text.Parse(schema.Type{Kind: a.kind}, a.text)
	y, errY := text.Parse(schema.Type{Kind: b.kind}, b.text)
	if errX != nil || errY != nil {
		return 0, false
	}
	return schema.Compare(x, y), true
}
