package expr

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// This file makes random filters, each with a naive evaluator that takes one row
// at a time, keeps three truth values, and computes with fractions.

var (
	nines        = strings.Repeat("9", 38)
	numberTexts  = []string{"0", "-0.0", "1", "-1", "2", "2.5", "-2.5", ".1", "1.005", "1.01", "25e-1", "1e30", "-1e38", "2147483647", "2147483648", "-2147483648.5", "9007199254740993", "9223372036854775808", "-9223372036854775808"}
	floatTexts   = []string{"0", "-0", "1", "-1", "2.5", "0.1", "1e30", "NaN", "Infinity", "-Infinity"}
	instantTexts = []string{"1969-12-31", "1970-01-01", "2024-02-29", "2024-03-01", "1969-12-31 23:59:59.999999", "2024-02-29 12:00:00"}
	stringTexts  = []string{"", "a", "ab", "abab", "abc", "b", "ba", "a%", "a_b", "é", "aé", "日本b", "it's", "a\nb"}
)

// modelColumn is a column, the values that it takes, and the columns that it can be compared with.
type modelColumn struct {
	definition, family string
	texts              []string
}

var modelColumns = []modelColumn{
	{"i int", "number", []string{"0", "1", "-1", "2", "3", "-3", "2147483647", "-2147483648"}},
	{"l long", "number", []string{"0", "1", "2", "-3", "2147483648", "9007199254740992", "9007199254740993", "9223372036854775807", "-9223372036854775808"}},
	{"price decimal(9,2)", "number", []string{"0", "1", "1.01", "-2.5", "2.5", "0.1", "-9999999.99"}},
	{"huge decimal(38,0)", "number", []string{"0", "1", "-3", "9223372036854775808", nines, "-" + nines}},
	{"tiny decimal(38,37)", "number", []string{"0", "1", "-3", "2.5", "9." + nines[1:]}},
	{"f float", "float", floatTexts},
	{"d double", "float", floatTexts},
	{"flag boolean", "boolean", []string{"true", "false"}},
	{"done boolean", "boolean", []string{"true", "false"}},
	{"day date", "instant", instantTexts[:4]},
	{"ts timestamp", "instant", instantTexts},
	{"tz timestamptz", "instant", instantTexts},
	{"clock time", "time", []string{"00:00:00", "00:00:01", "09:30:00", "12:00:00", "18:00:00", "23:59:59.999999"}},
	{"s string", "string", stringTexts},
	{"s2 string", "string", stringTexts},
	{"id uuid", "uuid", []string{"00000000-0000-0000-0000-000000000000", "7f000000-0000-0000-0000-000000000001", "f0000000-0000-0000-0000-000000000002"}},
	{"pair fixed[2]", "bytes", []string{"0000", "00ff", "6162", "7f00", "8000", "ffff"}},
	{"raw binary", "bytes", []string{"", "00", "0000", "6162", "ff", "ffff"}},
}

func modelSchema() *schema.Schema {
	definitions := make([]string, len(modelColumns))
	for i, c := range modelColumns {
		definitions[i] = c.definition
	}
	return schemaOf(strings.Join(definitions, ", "))
}

type truth int

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

type row []schema.Value

type naive struct {
	text string
	eval func(row) truth
}

// operand's value is nil, or what magnitude returns.
type operand struct {
	text  string
	value func(row) any
}

// magnitude returns a *big.Rat, a float64 or a string that orders as v does.
func magnitude(t schema.Type, v schema.Value) any {
	switch v := v.(type) {
	case int64:
		if t.Kind == schema.Date {
			v *= 86_400_000_000
		}
		return big.NewRat(v, 1)
	case decimal128.Num:
		return new(big.Rat).SetFrac(v.BigInt(), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Scale)), nil))
	case bool:
		return strconv.FormatBool(v)
	}
	return v
}

func naiveOrder(a, b any) int {
	switch a := a.(type) {
	case *big.Rat:
		return a.Cmp(b.(*big.Rat))
	case float64:
		if math.IsNaN(a) || math.IsNaN(b.(float64)) {
			return cmp.Compare(truthOf(math.IsNaN(a)), truthOf(math.IsNaN(b.(float64))))
		}
		return cmp.Compare(a, b.(float64))
	}
	return cmp.Compare(a.(string), b.(string))
}

func naiveCompare(a operand, op string, b operand) naive {
	return naive{a.text + " " + op + " " + b.text, func(r row) truth {
		x, y := a.value(r), b.value(r)
		if x == nil || y == nil {
			return maybe
		}
		holds := strings.Contains(op, "<=>"[naiveOrder(x, y)+1:][:1])
		return truthOf(holds != (op == "!="))
	}}
}

func naiveJoin(keyword string, parts ...naive) naive {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.text
	}
	return naive{"(" + strings.Join(texts, " "+keyword+" ") + ")", func(r row) truth {
		results := make([]truth, len(parts))
		for i, part := range parts {
			results[i] = part.eval(r)
		}
		if keyword == "and" {
			return slices.Min(results)
		}
		return slices.Max(results)
	}}
}

type generator struct {
	*rand.Rand
	schema *schema.Schema
}

func pick[T any](g generator, choices []T) T { return choices[g.IntN(len(choices))] }

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

func (g generator) column(c int) operand {
	field := g.schema.Fields[c]
	return operand{field.Name, func(r row) any { return magnitude(field.Type, r[c]) }}
}

func (g generator) literal(c int) operand {
	t, written := g.schema.Fields[c].Type, pick(g, modelColumns[c].texts)
	fixed := func(text string, v any) operand { return operand{text, func(row) any { return v }} }
	switch family := modelColumns[c].family; {
	case family == "number":
		written = pick(g, []string{written, pick(g, numberTexts)})
		exact, _ := new(big.Rat).SetString(written)
		return fixed(pick(g, []string{written, written, quote(written)}), exact)
	case family == "float" && g.IntN(2) == 0:
		written = pick(g, numberTexts)
		return fixed(written, must(strconv.ParseFloat(written, 8*t.PlainWidth())))
	case family == "instant":
		t, written = schema.Type{Kind: schema.Timestamp}, pick(g, instantTexts)
		prefix := pick(g, []string{"", "timestamp "})
		if len(written) == len("1970-01-01") && g.IntN(2) == 0 {
			prefix = "DATE "
		}
		return fixed(prefix+quote(written), magnitude(t, must(text.Parse(t, written))))
	}
	return fixed(quote(written), magnitude(t, must(text.Parse(t, written))))
}

// peer returns a literal or, at times, a column to compare column c with.
func (g generator) peer(c int) operand {
	for range 3 {
		if other := g.IntN(len(modelColumns)); modelColumns[other].family == modelColumns[c].family {
			return g.column(other)
		}
	}
	return g.literal(c)
}

// maybeNot puts NOT, or nothing, at the ~ of a condition's text.
func (g generator) maybeNot(text string, eval func(row) truth) naive {
	if g.IntN(2) == 0 {
		return naive{strings.Replace(text, "~", "", 1), eval}
	}
	return naive{strings.Replace(text, "~", "NOT ", 1), func(r row) truth { return yes - eval(r) }}
}

func (g generator) condition(c, depth int) naive {
	if g.IntN(3) == 0 {
		c = g.IntN(len(modelColumns))
	}
	if depth == 0 {
		return g.leaf(c)
	}
	inner := g.condition(c, depth-1)
	if g.IntN(5) == 0 {
		return g.truthTest("("+inner.text+")", inner.eval)
	}
	joined := naiveJoin(pick(g, []string{"and", "or"}), inner, g.condition(c, g.IntN(depth)))
	return g.maybeNot("~"+joined.text, joined.eval)
}

func (g generator) truthTest(text string, eval func(row) truth) naive {
	wanted := g.IntN(2) == 0
	return g.maybeNot(fmt.Sprint(text, " is ~", wanted), func(r row) truth { return truthOf(eval(r) == truthOf(wanted)) })
}

func (g generator) leaf(c int) naive {
	column, op := g.column(c), pick(g, []string{"=", "==", "!=", "<>", "<", "<=", ">", ">="})
	switch choice := g.IntN(10); {
	case choice == 0:
		return g.maybeNot(column.text+" IS ~NULL", func(r row) truth { return truthOf(r[c] == nil) })
	case choice == 1:
		low, high := g.peer(c), g.peer(c)
		both := naiveJoin("and", naiveCompare(column, ">=", low), naiveCompare(column, "<=", high))
		return g.maybeNot(column.text+" ~BETWEEN "+low.text+" AND "+high.text, both.eval)
	case choice <= 3:
		return g.in(c)
	case choice == 4:
		return naiveCompare(g.peer(c), op, column)
	case choice <= 8 && modelColumns[c].family == "string":
		return g.like(c)
	case choice <= 7 && modelColumns[c].family == "boolean":
		bare := naiveCompare(column, "=", operand{"", func(row) any { return "true" }})
		return pick(g, []naive{g.maybeNot("~"+column.text, bare.eval), g.truthTest(column.text, bare.eval)})
	}
	return naiveCompare(column, op, g.peer(c))
}

func (g generator) in(c int) naive {
	var texts []string
	var parts []naive
	for range 1 + g.IntN(12) {
		item := g.literal(c)
		switch g.IntN(40) {
		case 0:
			item = operand{"NULL", func(row) any { return nil }}
		case 1:
			item = g.peer(c)
		}
		texts, parts = append(texts, item.text), append(parts, naiveCompare(g.column(c), "=", item))
	}
	return g.maybeNot(g.column(c).text+" ~IN ("+strings.Join(texts, ",")+")", naiveJoin("or", parts...).eval)
}

func (g generator) like(c int) naive {
	pieces := [][2]string{{"%", ".*"}, {"%", ".*"}, {"%", ".*"}, {"_", "."}, {"_", "."}, {"a", "a"}, {"a", "a"}, {"b", "b"}, {"é", "é"}, {"!%", "%"}, {"!_", "_"}}
	var pattern, expression string
	for range g.IntN(6) {
		piece := pick(g, pieces)
		pattern, expression = pattern+piece[0], expression+piece[1]
	}
	matcher := regexp.MustCompile("(?s)^" + expression + "$")
	return g.maybeNot(g.column(c).text+" ~LIKE "+quote(pattern)+" ESCAPE '!'", func(r row) truth {
		if r[c] == nil {
			return maybe
		}
		return truthOf(matcher.MatchString(r[c].(string)))
	})
}

func (g generator) rows(count int) []row {
	rows := make([]row, count)
	for i := range rows {
		rows[i] = make(row, len(modelColumns))
		for c, column := range modelColumns {
			if g.IntN(6) > 0 {
				rows[i][c] = must(text.Parse(g.schema.Fields[c].Type, pick(g, column.texts)))
			}
		}
	}
	return rows
}

// stats describes column c of rows, leaving out or loosening some of what it could say.
func (g generator) stats(rows []row, c int) schema.Stats {
	s := schema.Stats{Values: int64(len(rows)), Counted: true, NaNsCounted: true}
	var ordinary []schema.Value
	for _, r := range rows {
		if f, isFloat := r[c].(float64); isFloat && math.IsNaN(f) {
			s.NaNs++
		} else if r[c] == nil {
			s.Nulls++
		} else {
			ordinary = append(ordinary, r[c])
		}
	}
	if len(ordinary) > 0 {
		s.Min, s.Max = slices.MinFunc(ordinary, schema.Compare), slices.MaxFunc(ordinary, schema.Compare)
	}
	switch g.IntN(10) {
	case 0:
		s.Min = nil
	case 1:
		s.Max = nil
	case 2:
		s.Counted, s.Values, s.Nulls = false, 0, 0
	case 3:
		s.NaNsCounted, s.NaNs = false, 0
	case 4:
		if low, isString := s.Min.(string); isString && low != "" && s.Max.(string)[0] < 0xff {
			s.Min, s.Max = low[:1], string([]byte{s.Max.(string)[0] + 1})
		}
	}
	return s
}
