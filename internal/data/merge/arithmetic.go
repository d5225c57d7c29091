package merge

import (
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// operation is one arithmetic operator for each form of number. The bool is false on overflow.
type operation struct {
	symbol   string
	integers func(a, b int64) (int64, bool)
	floats   func(a, b float64) float64
	decimals func(a, b decimal128.Num, scale int) (decimal128.Num, bool)
}

var sum = operation{
	symbol:   "+",
	integers: func(a, b int64) (int64, bool) { return a + b, (a+b < a) == (b < 0) },
	floats:   func(a, b float64) float64 { return a + b },
	decimals: func(a, b decimal128.Num, _ int) (decimal128.Num, bool) {
		total := a.Add(b)
		return total, total.Less(a) == (b.Sign() < 0)
	},
}.combine

var product = operation{
	symbol: "×",
	integers: func(a, b int64) (int64, bool) {
		return a * b, a == 0 || a*b/a == b && (a != -1 || b != math.MinInt64)
	},
	floats:   func(a, b float64) float64 { return a * b },
	decimals: multiplyDecimals,
}.combine

// multiplyDecimals rounds to the column's scale, halves away from zero, as SQL does.
func multiplyDecimals(a, b decimal128.Num, scale int) (decimal128.Num, bool) {
	exact, unit := new(big.Int).Mul(a.BigInt(), b.BigInt()), decimal128.GetScaleMultiplier(scale).BigInt()
	half := new(big.Int).Rsh(unit, 1)
	if exact.Sign() < 0 {
		half.Neg(half)
	}
	if exact.Quo(exact.Add(exact, half), unit).BitLen() > 127 {
		return decimal128.Num{}, false
	}
	return decimal128.FromBigInt(exact), true
}

func (op operation) combine(t schema.Type, stored, incoming []byte) ([]byte, error) {
	a, b := schema.FromPlain(t, stored), schema.FromPlain(t, incoming)
	var result schema.Value
	var fits bool
	switch a := a.(type) {
	case int64:
		n, ok := op.integers(a, b.(int64))
		result, fits = n, ok && (t.Kind == schema.Long || n == int64(int32(n)))
	case float64:
		x := op.floats(a, b.(float64))
		if t.Kind == schema.Float {
			x = float64(float32(x))
		}
		result, fits = x, !math.IsInf(x, 0) || math.IsInf(a, 0) || math.IsInf(b.(float64), 0)
	case decimal128.Num:
		d, ok := op.decimals(a, b.(decimal128.Num), t.Scale)
		limit := decimal128.GetScaleMultiplier(t.Precision)
		result, fits = d, ok && d.Less(limit) && limit.Negate().Less(d)
	}
	if !fits {
		return nil, fmt.Errorf("%s %s %s overflows %s", text.Append(nil, t, a), op.symbol, text.Append(nil, t, b), text.Article(t))
	}
	return schema.AppendPlain(nil, t, result), nil
}

// Negate turns the fields of a row into those of a partial row that takes it out
// of an aggregate's sums. It leaves the columns for which a value met twice does
// no harm, such as max. On an error it returns the place of the column.
func (c Config) Negate(layout *row.Layout, fields [][]byte) (column int, err error) {
	for column, plain := range fields {
		f := &layout.Schema.Fields[column]
		switch function := c.Function(f.ID); {
		case slices.Contains(layout.KeyColumns(), column):
		case plain == nil || row.IsAbsent(plain):
			fields[column] = row.Absent
		case function == "sum":
			if fields[column], err = negative(f.Type, plain); err != nil {
				return column, err
			}
		case function == "product" || function == "listagg":
			return column, fmt.Errorf("a -U row cannot be taken out of a %s", function)
		default:
			fields[column] = row.Absent
		}
	}
	return 0, nil
}

func negative(t schema.Type, plain []byte) ([]byte, error) {
	value := schema.FromPlain(t, plain)
	switch v := value.(type) {
	case int64:
		if v == math.MinInt64 || t.Kind == schema.Int && v == math.MinInt32 {
			return nil, fmt.Errorf("taking %d away overflows %s", v, text.Article(t))
		}
		value = -v
	case float64:
		value = -v
	case decimal128.Num:
		value = v.Negate()
	}
	return schema.AppendPlain(nil, t, value), nil
}
