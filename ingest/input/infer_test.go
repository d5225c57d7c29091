package input

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/data/schema"
)

func TestInferenceSeesTheLastLineOfTheLastFile(t *testing.T) {
	inFolder(t, "a.csv", "id,n\n1,1\n", "b.csv", "N,ID,late\n"+strings.Repeat("2,2,\n", maxBatchRows+5)+"0.5,007,true")
	columns, rows, err := load{paths: []string{"a.csv", "b.csv"}, want: &Want{Required: []int{1}}}.run(t)
	if err != nil || columns != "id string, n double, late boolean" || !strings.HasPrefix(rows, `"1" 1 null`) || !strings.HasSuffix(rows, `"007" 0.5 true`) {
		t.Fatalf("%s, %.40s, %v", columns, rows, err)
	}
}

func TestColumnWithoutAHeaderIsKeptIfItHasValues(t *testing.T) {
	t.Parallel()
	load{}.of(t, ",a,\n0,x,\n").infers(t, "column_1 long, a string", `0 "x"`)
}

func TestWhatIsInferredCanBeRead(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	values := strings.Split("|NA|nan|inf| |0|-0|7| 7|1.5|1,5|1.234|1,234|-1.000|1.234,5|1,234.5|1.234.567|1,234,567|1 234|1'234.5|(2.5)|3-|1e3|1.5e3|"+
		"1,5e-3|.5|5.|1.234 |9223372036854775808|0.12345678901234567890|true|2024-01-02|2024-01-02 03:04|2024-01-02T03:04Z|03/04/2024|"+
		"13/04/2024|04/13/2024|03.04.2024|4 Mar 2024|3/4/2024 1:05 PM|20240102|13:05|1:05 PM", "|")
	for range 600 {
		delimiter := []string{",", ";"}[random.IntN(2)]
		content, near := `"a"`+delimiter+"\"b\"\n", random.IntN(len(values))
		for range 1 + random.IntN(3) {
			content += fmt.Sprintf("%q%s%q\n", values[(near+random.IntN(8))%len(values)], delimiter, values[random.IntN(len(values))])
		}
		l := load{paths: []string{"-"}, opt: Options{Stdin: strings.NewReader(content)}}
		in := must(Open(t.Context(), l.paths, l.opt))
		fields, err := in.Infer(t.Context())
		if must(0, in.Close()); err != nil && strings.Contains(err.Error(), "decides it") {
			continue
		}
		l.table, l.opt.Stdin = schema.FormatColumns(must(fields, err)), strings.NewReader(content)
		if _, _, err := l.run(t); err != nil {
			t.Fatalf("%s\nis inferred as %s, and refused: %v", content, l.table, err)
		}
	}
}

func TestExactColumnsAreNeverDoubles(t *testing.T) {
	keyed := load{exact: []string{"Order ID", "absent"}}
	for _, c := range []struct{ values, typ, rows string }{
		{"1|2", "long", "1|2"},
		{"1.0|-2.0|3", "long", "1|-2|3"},
		{"1.5e+3|9007199254740993.0", "long", "1500|9007199254740993"},
		{"9223372036854775808.0", "decimal(38,1)", "9223372036854775808.0"},
		{"1.10|2.25", "decimal(38,2)", "1.10|2.25"},
		{"1.10|1.1", "string", `"1.10"|"1.1"`},
		{"1|1.5", "string", `"1"|"1.5"`},
		{"1.10|1.1|0.12345678901234567890", "string", `"1.10"|"1.1"|"0.12345678901234567890"`},
		{"1.0|inf", "string", `"1.0"|"inf"`},
		{"01.0", "string", `"01.0"`},
	} {
		t.Run(c.values, func(t *testing.T) {
			keyed.of(t, "order_id\n"+replace(c.values, "|", "\n")).infers(t, "order_id "+c.typ, replace(c.rows, "|", "\n"))
		})
	}
	keyed.of(t, "order_id;n\n1,0;1,0").infers(t, "order_id long, n double", "1 1")
	keyed.of(t, `{"order_id":1.10} {"order_id":1.1}`).infers(t, "order_id string", "\"1.10\"\n\"1.1\"")

	inFolder(t, "d/1.csv", "order_id\n1.10", "d/2.csv", "order_id\n1.1")
	keyed.paths = []string{"d"}
	keyed.infers(t, "order_id string", "\"1.10\"\n\"1.1\"")
}
