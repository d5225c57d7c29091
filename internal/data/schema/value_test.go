package schema

import (
	"cmp"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// ascending holds values of every type that is not nested, lowest first.
var ascending = map[string][]Value{
	"boolean":       {false, true},
	"int":           {int64(math.MinInt32), int64(-1), int64(0), int64(math.MaxInt32)},
	"long":          {int64(math.MinInt64), int64(-1), int64(math.MaxInt64)},
	"float":         {math.Inf(-1), -1.5, 0.0, float64(math.MaxFloat32), math.NaN()},
	"double":        {math.Inf(-1), 0.1, math.Inf(1), math.NaN()},
	"decimal(18,2)": {decimal128.GetMaxValue(18).Negate(), decimal128.FromI64(-1), decimal128.GetMaxValue(18)},
	"decimal(38,0)": {decimal128.GetMaxValue(38).Negate(), decimal128.FromI64(-1), decimal128.FromU64(1 << 63), decimal128.GetMaxValue(38)},
	"date":          {int64(-719162), int64(20000)},
	"time":          {int64(0), int64(86_399_999_999)},
	"timestamp":     {int64(-1), int64(1) << 60},
	"timestamptz":   {int64(-1), int64(1) << 60},
	"string":        {"", "Z", "a", "\uffff", "😀"},
	"uuid":          {strings.Repeat("\x7f", 16), strings.Repeat("\x80", 16)},
	"fixed[2]":      {"\x00\xff", "\xff\x00"},
	"binary":        {"", "\x00", "\xff"},
}

func mustParse(t *testing.T, text string) Type {
	t.Helper()
	typ, err := ParseType(text)
	if err != nil {
		t.Fatal(err)
	}
	return typ
}

func TestCompare(t *testing.T) {
	for name, values := range ascending {
		for i, a := range values {
			for j, b := range values {
				if got := Compare(a, b); got != cmp.Compare(i, j) {
					t.Errorf("%s: Compare(%v, %v) = %d", name, a, b, got)
				}
			}
		}
	}
}

func TestPlainFormRoundTripsAndWidens(t *testing.T) {
	wider := map[string]string{"int": "long", "float": "double", "decimal(18,2)": "decimal(19,2)"}
	for name, values := range ascending {
		typ := mustParse(t, name)
		for _, v := range values {
			plain := AppendPlain([]byte("x"), typ, v)[1:]
			if width := typ.PlainWidth(); width != 0 && len(plain) != width {
				t.Errorf("%s: %v takes %d bytes, not %d", name, v, len(plain), width)
			}
			for _, reader := range []Type{typ, mustParse(t, cmp.Or(wider[name], name))} {
				if got := FromPlain(reader, plain); Compare(got, v) != 0 {
					t.Errorf("%s: %v was read as the %s %v", name, v, reader, got)
				}
			}
		}
	}
}

func TestValuesRoundTripThroughArrow(t *testing.T) {
	for name, values := range ascending {
		typ := mustParse(t, name)
		for _, v := range append([]Value{nil}, values...) {
			array := Repeat(typ, v, 3)
			got := ValueAt(array, 2)
			if array.Len() != 3 || !arrow.TypeEqual(array.DataType(), typ.Arrow()) || (got == nil) != (v == nil) || v != nil && Compare(got, v) != 0 {
				t.Errorf("%s: %v came back as %v from %v", name, v, got, array)
			}
			array.Release()
		}
	}
}

func TestNestedArrowTypes(t *testing.T) {
	want := arrow.StructOf(
		arrow.Field{Name: "l", Type: arrow.ListOfField(arrow.Field{Name: "element", Type: arrow.PrimitiveTypes.Int32, Nullable: true})},
		arrow.Field{Name: "m", Type: arrow.MapOf(arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64), Nullable: true},
	)
	if got := mustParse(t, "struct<l list<int> not null, m map<string, long>>").Arrow(); !arrow.TypeEqual(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestConstantStats(t *testing.T) {
	for v, want := range map[Value]Stats{nil: {Nulls: 5}, math.NaN(): {NaNs: 5}, "a": {Min: "a", Max: "a"}} {
		want.Values, want.Counted, want.NaNsCounted = 5, true, true
		if got := ConstantStats(v, 5); got != want {
			t.Errorf("%v: got %+v, want %+v", v, got, want)
		}
	}
}

func TestPartitionTransforms(t *testing.T) {
	moment := time.Date(2017, 11, 16, 22, 31, 8, 0, time.UTC).UnixMicro()
	for _, c := range []struct {
		transform      Transform
		width          int
		source, result string
		value, want    Value
	}{
		{Identity, 0, "string", "string", "a/b", "a/b"},
		{Day, 0, "timestamp", "date", nil, nil},
		{Year, 0, "timestamptz", "int", moment, int64(47)},
		{Month, 0, "timestamp", "int", moment, int64(574)},
		{Day, 0, "timestamp", "date", moment, int64(17486)},
		{Hour, 0, "timestamp", "int", moment, int64(419686)},
		{Year, 0, "date", "int", int64(-1), int64(-1)},
		{Month, 0, "date", "int", int64(-32), int64(-2)},
		{Day, 0, "date", "date", int64(-32), int64(-32)},
		{Day, 0, "timestamp", "date", int64(-1), int64(-1)},
		{Hour, 0, "timestamp", "int", -microsPerHour, int64(-1)},
		{Hour, 0, "timestamp", "int", int64(math.MaxInt64), int64(-1732919508)},
		{Truncate, 10, "long", "long", int64(-1), int64(-10)},
		{Truncate, 10, "int", "int", int64(19), int64(10)},
		{Truncate, 10, "int", "int", int64(math.MinInt32), int64(2147483646)},
		{Truncate, 50, "decimal(4,2)", "decimal(4,2)", decimal128.FromI64(-1), decimal128.FromI64(-50)},
		{Truncate, 2, "string", "string", "日本語", "日本"},
		{Truncate, 3, "string", "string", "日本語", "日本語"},
		{Truncate, 2, "binary", "binary", "日", "\xe6\x97"},
	} {
		p, source := Partition{Transform: c.transform, Width: c.width}, mustParse(t, c.source)
		if got, result := p.Apply(source, c.value), p.ResultType(source); got != c.want || result.String() != c.result {
			t.Errorf("%s of the %s %v is the %s %v, want the %s %v", c.transform, c.source, c.value, result, got, c.result, c.want)
		}
	}
}
