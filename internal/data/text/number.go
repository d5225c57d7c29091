package text

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// Number is a decimal number taken apart.
type Number struct {
	negative bool
	// head and tail are the significant digits from before and after the point.
	// Together they neither start nor end with a zero.
	head, tail string
	// exponent is the power of ten of the last significant digit.
	exponent int
	// Scale is how many places after the point were written, zeros too.
	Scale int
}

// ParseNumber reads an optional sign, digits with an optional point, and an
// optional exponent.
func ParseNumber(s string) (n Number, ok bool) {
	n.negative, s = cutSign(s)
	n.head, s = cutDigits(s)
	if s != "" && s[0] == '.' {
		n.tail, s = cutDigits(s[1:])
	}
	if n.head == "" && n.tail == "" {
		return n, false
	}
	if s != "" {
		exponent, err := strconv.ParseInt(s[1:], 10, 24)
		if s[0]|0x20 != 'e' || err != nil {
			return n, false
		}
		n.exponent = int(exponent)
	}
	n.Scale = max(len(n.tail)-n.exponent, 0)
	n.tail = strings.TrimRight(n.tail, "0")
	n.exponent -= len(n.tail)
	if n.head = strings.TrimLeft(n.head, "0"); n.head == "" {
		n.tail = strings.TrimLeft(n.tail, "0")
	} else if n.tail == "" {
		trimmed := strings.TrimRight(n.head, "0")
		n.exponent += len(n.head) - len(trimmed)
		n.head = trimmed
	}
	if n.digits() == 0 {
		n.exponent = 0
	}
	return n, true
}

func cutSign(s string) (negative bool, rest string) {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[0] == '-', s[1:]
	}
	return false, s
}

func cutDigits(s string) (digits, rest string) {
	i := 0
	for i < len(s) && s[i]-'0' <= 9 {
		i++
	}
	return s[:i], s[i:]
}

func (n *Number) digits() int { return len(n.head) + len(n.tail) }

// WholeDigits returns how many digits the number needs before the point.
func (n *Number) WholeDigits() int { return max(n.digits()+n.exponent, 0) }

// Decimal digits that every float and every double can hold.
const (
	floatDigits  = 6
	doubleDigits = 15
)

// SurvivesDouble reports whether the number, parsed from s, is the same after
// it is stored as a double and printed again.
func (n *Number) SurvivesDouble(s string) bool {
	if n.digits() <= doubleDigits && n.exponent > -290 && n.exponent < 290 {
		return true
	}
	v, err := strconv.ParseFloat(s, 64)
	return err == nil && n.prints(v, -1, 64)
}

// ParseDecimal returns the unscaled value of a decimal.
func ParseDecimal(precision, scale int, s string) (decimal128.Num, Fault) {
	n, ok := ParseNumber(s)
	switch {
	case !ok:
		return decimal128.Num{}, Malformed
	case n.exponent+scale < 0:
		return decimal128.Num{}, Inexact
	case n.WholeDigits() > precision-scale:
		return decimal128.Num{}, OutOfRange
	}
	var v decimal128.Num
	if zeros := n.exponent + scale; n.digits()+zeros <= longDigits {
		v = decimal128.FromI64(accumulate(accumulate(0, n.head), n.tail) * powersOfTen[zeros])
	} else {
		for _, digit := range []byte(n.head + n.tail) {
			v = v.Mul(decimal128.FromU64(10)).Add(decimal128.FromU64(uint64(digit - '0')))
		}
		v = v.Mul(decimal128.GetScaleMultiplier(zeros))
	}
	if n.negative {
		v = v.Negate()
	}
	return v, OK
}

// longDigits is how many digits every long can hold.
const longDigits = 18

var powersOfTen = [longDigits + 1]int64{
	1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
}

func accumulate(v int64, digits string) int64 {
	for i := range len(digits) {
		v = v*10 + int64(digits[i]-'0')
	}
	return v
}

func parseLong(s string) (int64, Fault) {
	negative, unsigned := cutSign(s)
	if digits, rest := cutDigits(unsigned); rest == "" && digits != "" && len(digits) <= longDigits {
		if negative {
			return -accumulate(0, digits), OK
		}
		return accumulate(0, digits), OK
	}
	wide, fault := ParseDecimal(longDigits+1, 0, s)
	v := int64(wide.LowBits())
	if fault == OK && wide != decimal128.FromI64(v) {
		return 0, OutOfRange
	}
	return v, fault
}

// ParseFloat reads a float or a double. The text must be that value printed to
// some number of digits, so 0.1 is a double and 9007199254740993 is not.
func ParseFloat(kind schema.Kind, s string) (float64, Fault) {
	n, ok := ParseNumber(s)
	if !ok {
		return parseNonFinite(s)
	}
	bits, sureDigits, smallestNormal := 64, doubleDigits, 0x1p-1022
	if kind == schema.Float {
		bits, sureDigits, smallestNormal = 32, floatDigits, 0x1p-126
	}
	v, err := strconv.ParseFloat(s, bits)
	switch {
	case err != nil:
		return 0, OutOfRange
	case n.digits() == 0, n.digits() <= sureDigits && math.Abs(v) >= smallestNormal:
		return v, OK
	case n.prints(v, -1, bits), n.prints(v, n.digits()-1, bits):
		return v, OK
	default:
		return 0, Inexact
	}
}

// prints reports whether v, printed with this precision, is n.
func (n *Number) prints(v float64, precision, bits int) bool {
	var buffer [32]byte
	printed, _ := ParseNumber(string(strconv.AppendFloat(buffer[:0], v, 'e', precision, bits)))
	return printed.exponent == n.exponent && printed.head+printed.tail == n.head+n.tail
}

func parseNonFinite(s string) (float64, Fault) {
	negative, name := cutSign(s)
	switch {
	case strings.EqualFold(name, "nan"):
		return math.NaN(), OK
	case !strings.EqualFold(name, "inf") && !strings.EqualFold(name, "infinity"):
		return 0, Malformed
	case negative:
		return math.Inf(-1), OK
	default:
		return math.Inf(1), OK
	}
}

func appendFloat(dst []byte, kind schema.Kind, v float64) []byte {
	bits := 64
	if kind == schema.Float {
		bits = 32
	}
	switch size := math.Abs(v); {
	case math.IsInf(v, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(v, -1):
		return append(dst, "-Infinity"...)
	case size != 0 && size < 1e-6, size >= 1e21:
		return strconv.AppendFloat(dst, v, 'e', -1, bits)
	default:
		return strconv.AppendFloat(dst, v, 'f', -1, bits)
	}
}

func appendDecimal(dst []byte, scale int, v decimal128.Num) []byte {
	if v.Sign() < 0 {
		dst, v = append(dst, '-'), v.Negate()
	}
	start := len(dst)
	if v.HighBits() == 0 {
		dst = strconv.AppendUint(dst, v.LowBits(), 10)
	} else {
		dst = v.BigInt().Append(dst, 10)
	}
	if scale == 0 {
		return dst
	}
	for len(dst)-start <= scale {
		dst = slices.Insert(dst, start, '0')
	}
	return slices.Insert(dst, len(dst)-scale, '.')
}
