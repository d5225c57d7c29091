package text

import (
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func typeOf(t testing.TB, name string) schema.Type {
	t.Helper()
	typ, err := schema.ParseType(name)
	if err != nil {
		t.Fatal(err)
	}
	return typ
}

func TestSpellings(t *testing.T) {
	const id = "123e4567-e89b-12d3-a456-426614174000"
	for _, c := range [][3]string{
		{"boolean", "YES", "true"}, {"boolean", "0", "false"},
		{"int", " +007 ", "7"}, {"long", "12.0", "12"}, {"long", "1.5e3", "1500"}, {"long", "-0e9999", "0"},
		{"double", "0.10000000000000001", "0.1"}, {"double", "1E21", "1e+21"}, {"double", "-inf", "-Infinity"}, {"double", "-0", "-0"},
		{"float", "0.1", "0.1"}, {"float", "0.10000000149011612", "0.1"},
		{"decimal(5,2)", "-.5", "-0.50"}, {"decimal(5,2)", "999.9900", "999.99"}, {"decimal(2,2)", "0", "0.00"}, {"decimal(38,0)", "1e37", "1" + strings.Repeat("0", 37)},
		{"date", "2024-02-29", "2024-02-29"}, {"date", "2024-02-29 00:00:00", "2024-02-29"},
		{"time", "7:05", "07:05:00"}, {"time", "23:59:59.500000000", "23:59:59.500000"},
		{"timestamp", "1969-12-31 23:59:59.999999", "1969-12-31T23:59:59.999999"}, {"timestamp", "2024-01-02", "2024-01-02T00:00:00"},
		{"timestamptz", "2024-01-01T00:00-0530", "2024-01-01T05:30:00Z"}, {"timestamptz", "2024-01-01 01:00:00+02", "2023-12-31T23:00:00Z"},
		{"timestamptz", "2024-01-01 01:00:00 UTC", "2024-01-01T01:00:00Z"}, {"timestamptz", "2024-01-01", "2024-01-01T00:00:00Z"},
		{"string", " é ", " é "}, {"uuid", strings.ToUpper(id), id}, {"uuid", "{" + id + "}", id},
		{"binary", `\x00FF`, "00ff"}, {"binary", "", ""}, {"fixed[1]", "0x0a", "0a"},
	} {
		typ := typeOf(t, c[0])
		if v, err := Parse(typ, c[1]); err != nil || string(Append(nil, typ, v)) != c[2] {
			t.Errorf("%s %q gives %s, %v, want %s", c[0], c[1], Append(nil, typ, v), err, c[2])
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range [][3]string{
		{"decimal(15,2)", "12,5O", `"12,5O" is not a decimal(15,2)`}, {"decimal(5,2)", "1.005", "rounded"}, {"decimal(5,2)", "1000", "range"},
		{"int", "2147483648", "range"}, {"long", "9223372036854775808", "range"}, {"long", "1.5", "rounded"}, {"long", "", "not a long"},
		{"long", "1_000", "not"}, {"long", "0x10", "not"}, {"long", "1e", "not"}, {"long", "1e999999", "range"}, {"double", ".", "not"},
		{"double", "9007199254740993", "rounded"}, {"double", "1e999", "range"}, {"double", "1e-999", "rounded"}, {"float", "16777217", "rounded"},
		{"date", "2023-02-29", "not a date"}, {"date", "03/04/2024", "not"}, {"date", "2024-01-01 10:00", "rounded"}, {"date", "+9999999-01-01", "range"},
		{"time", "24:00", "not"}, {"time", "10:00:00.0000001", "rounded"}, {"time", "10:00Z", "not"},
		{"timestamp", "2024-01-01T00:00+01:00", "offset"}, {"timestamp", "+294247-01-10T04:00:54.775808", "range"},
		{"timestamp", "-290308-12-21T19:59:05.224191", "range"}, {"timestamptz", "2024-01-01 00:00 EST", "not"},
		{"string", "\xff", "UTF-8"}, {"uuid", "x123e4567-e89b-12d3-a456-426614174000x", "not"},
		{"binary", "abc", "hex"}, {"fixed[2]", "ab", "hex"}, {"boolean", "2", "not"}, {"list<int>", "[]", "not"},
		{"long", strings.Repeat("é", 1000), `é"… is not`},
	} {
		if v, err := Parse(typeOf(t, c[0]), c[1]); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s %q gives %v, %v, want an error with %q", c[0], c[1], v, err, c[2])
		}
	}
}

func TestEveryValueComesBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	long := func(bits uint64) schema.Value { return int64(bits) }
	short := func(bits uint64) schema.Value { return int64(bits) >> 32 }
	sixteen := func(bits uint64) schema.Value {
		return strings.Repeat(string(schema.AppendPlain(nil, schema.Type{Kind: schema.Long}, int64(bits))), 2)
	}
	for name, from := range map[string]func(uint64) schema.Value{
		"long": long, "timestamp": long, "timestamptz": long, "int": short, "date": short,
		"uuid": sixteen, "binary": sixteen, "fixed[16]": sixteen,
		"boolean":        func(bits uint64) schema.Value { return bits&1 == 1 },
		"time":           func(bits uint64) schema.Value { return int64(bits % MicrosPerDay) },
		"double":         func(bits uint64) schema.Value { return math.Float64frombits(bits) },
		"float":          func(bits uint64) schema.Value { return float64(math.Float32frombits(uint32(bits))) },
		"decimal(19,19)": func(bits uint64) schema.Value { return decimal128.FromI64(int64(bits)) },
		"decimal(38,5)":  func(bits uint64) schema.Value { return decimal128.New(int64(bits)>>2, bits) },
	} {
		typ, samples := typeOf(t, name), []uint64{0, 1, 1 << 63, 1<<63 - 1, math.MaxUint64}
		for range 1000 {
			samples = append(samples, random.Uint64(), uint64(int64(random.Uint64())>>random.IntN(64)))
		}
		builder := array.NewBuilder(memory.DefaultAllocator, typ.Arrow())
		parse := Parser(typ, builder)
		for _, bits := range samples {
			spelled := string(Append(nil, typ, from(bits)))
			if v, err := Parse(typ, spelled); err != nil || schema.Compare(v, from(bits)) != 0 || parse(spelled) != OK {
				t.Fatalf("%s %v is written %s, and read as %v, %v", name, from(bits), spelled, v, err)
			}
		}
		built := builder.NewArray()
		for i, bits := range samples {
			want := string(Append(nil, typ, from(bits)))
			asJSON := AppendJSON(nil, typ, built, i)
			if got := AppendAt(nil, typ, built, i); string(got) != want || !json.Valid(asJSON) || strings.Trim(string(asJSON), `"`) != want {
				t.Fatalf("%s %s is %s in an array, and %s in JSON", name, want, got, asJSON)
			}
		}
	}
}

func TestNestedJSON(t *testing.T) {
	typ := typeOf(t, "struct<l list<double>, m map<int, string>>")
	values, _, err := array.FromJSON(memory.DefaultAllocator, typ.Arrow(),
		strings.NewReader(`[{"l":[9]}, {"l":[1.5,null,"NaN"],"m":[{"key":1,"value":"a\"\n\u0001"},{"key":2}]}, null]`))
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{`{"l":[1.5,null,"NaN"],"m":{"1":"a\"\n\u0001","2":null}}`, "null"} {
		if got := AppendJSON(nil, typ, array.NewSlice(values, 1, 3), i); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
