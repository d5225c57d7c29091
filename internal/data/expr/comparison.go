package expr

import (
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// operator is the set of outcomes for which a comparison is true. It may be
// empty or full: int_column = 2.5 is false for every value, and unknown for null.
type operator uint8

const (
	less operator = 1 << iota
	equal
	greater
	anyOutcome = less | equal | greater
)

// outcome names a sign, which is -1, 0 or 1.
func outcome(sign int) operator { return 1 << (sign + 1) }

// accepts returns 1 if the operator holds the outcome of this sign, and otherwise 0.
func (op operator) accepts(sign int) byte { return byte(op) >> uint(sign+1) & 1 }

// when returns result if op holds the outcome.
func (op operator) when(outcome, result operator) operator {
	if op&outcome == 0 {
		return 0
	}
	return result
}

// mirror returns the operator for swapped operands.
func (op operator) mirror() operator {
	return op.when(less, greater) | op&equal | op.when(greater, less)
}

// against turns a comparison with a literal into one with the value beside it.
func (op operator) against(literal place) operator {
	switch literal {
	case justBelow:
		return op&less | op.when(greater, equal|greater)
	case justAbove:
		return op.when(less, less|equal) | op&greater
	case atNaN:
		return op.when(less, less|equal) | op.when(equal, greater)
	default:
		return op
	}
}

// comparison compares a column with a value of its type, which is not null or NaN.
type comparison struct {
	column column
	op     operator
	value  schema.Value
}

func (c *comparison) negate() condition { return &comparison{c.column, c.op ^ anyOutcome, c.value} }

func (c *comparison) mayMatch(extents []extent) bool {
	return extents[c.column.slot].outcomes(c.value)&c.op != 0
}

func (c *comparison) values(fieldID int) ([]schema.Value, bool) {
	if c.op == equal && c.column.listable(fieldID) {
		return []schema.Value{c.value}, true
	}
	return nil, c.op == 0
}

// listable reports whether c is the column with this id, and its equal values are
// identical. That does not hold for 0 and -0.
func (c column) listable(fieldID int) bool { return c.ID == fieldID && !c.Type.Floating() }

func (c *comparison) eval(inputs []arrow.ArrayData, matches []byte) {
	data, op := inputs[c.column.slot], c.op
	switch value := c.value.(type) {
	case int64:
		if c.column.Type.PlainWidth() == 4 {
			compareNumbers(numbers[int32](data), op, int32(value), matches)
		} else {
			compareNumbers(numbers[int64](data), op, value, matches)
		}
	case float64:
		if c.column.Type.Kind == schema.Float {
			compareNumbers(numbers[float32](data), op, float32(value), matches)
		} else {
			compareNumbers(numbers[float64](data), op, value, matches)
		}
	case decimal128.Num:
		for i, v := range numbers[decimal128.Num](data) {
			matches[i] = op.accepts(compareDecimals(v, value))
		}
	case bool:
		flags := bitsOf(data, 1)
		for i := range matches {
			matches[i] = op.accepts(int(flags.at(i)) - int(bit(value)))
		}
	case string:
		compareStrings(stringsOf(data), op, value, matches)
	}
	clearNulls(data, matches)
}

// compareNumbers has no branch on the data. NaN fails both tests, and so is greater.
func compareNumbers[T int32 | int64 | float32 | float64](values []T, op operator, value T, matches []byte) {
	matches = matches[:len(values)]
	accepted := [4]byte{op.accepts(1), op.accepts(0), op.accepts(-1)}
	for i, v := range values {
		matches[i] = accepted[(bit(v <= value)+bit(v < value))&3]
	}
}

func compareDecimals(a, b decimal128.Num) int {
	if a.HighBits() != b.HighBits() {
		return int(bit(a.HighBits() > b.HighBits()))*2 - 1
	}
	return int(bit(a.LowBits() > b.LowBits())) - int(bit(a.LowBits() < b.LowBits()))
}

func compareStrings(values *stringVector, op operator, value string, matches []byte) {
	if op == equal || op == less|greater {
		for i := range matches {
			matches[i] = bit(values.at(i) == value)
		}
		invertIf(op != equal, matches)
		return
	}
	for i := range matches {
		matches[i] = op.accepts(strings.Compare(values.at(i), value))
	}
}
