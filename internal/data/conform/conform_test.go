package conform

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

var (
	numbers = arrow.PrimitiveTypes
	times   = arrow.FixedWidthTypes
	blobs   = arrow.BinaryTypes
	paris   = &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "Europe/Paris"}
	pair    = arrow.StructOf(arrow.Field{Name: "key", Type: blobs.String, Nullable: true}, arrow.Field{Name: "value", Type: numbers.Int8})
)

// columns takes a closing ! to mean that the first column's elements are required.
func columns(t *testing.T, spelled string) []schema.Field {
	t.Helper()
	spelled, strict := strings.CutSuffix(spelled, "!")
	fields, err := schema.ParseColumns(spelled)
	if err != nil {
		t.Fatal(err)
	}
	if strict {
		fields[0].Type.Fields[0].Required = true
	}
	return fields
}

func arrayOf(t *testing.T, typ arrow.DataType, json string) arrow.Array {
	t.Helper()
	values, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader(json))
	if err != nil {
		t.Fatal(err)
	}
	return values
}

func batchOf(values arrow.Array) arrow.RecordBatch {
	s := arrow.NewSchema([]arrow.Field{{Name: "c", Type: values.DataType(), Nullable: true}}, nil)
	return array.NewRecordBatch(s, []arrow.Array{values}, int64(values.Len()))
}

// conformed returns the values as JSON.
func conformed(t *testing.T, values arrow.Array, to string) (string, error) {
	t.Helper()
	fields := columns(t, "c "+to)
	batch, err := Batch(batchOf(values), fields)
	if err != nil {
		return "", err
	}
	defer batch.Release()
	if !batch.Schema().Equal(schema.ArrowSchema(fields)) {
		t.Fatalf("got the schema %s", batch.Schema())
	}
	var out []string
	for i := range int(batch.NumRows()) {
		out = append(out, string(text.AppendJSON(nil, fields[0].Type, batch.Column(0), i)))
	}
	return strings.Join(out, " "), nil
}

func TestCasts(t *testing.T) {
	for _, c := range []struct {
		from             arrow.DataType
		values, to, want string
	}{
		{numbers.Int64, "[-2147483648,null]", "int", "-2147483648 null"},
		{numbers.Uint8, "[255]", "decimal(5,2)", "255.00"},
		{numbers.Uint64, `["18446744073709551615"]`, "decimal(20,0)", "18446744073709551615"},
		{numbers.Int64, `["1152921504606846976"]`, "double", "1152921504606847000"},
		{numbers.Float64, "[1152921504606846976,-0.0]", "long", "1152921504606846976 0"},
		{numbers.Float64, "[0.1,12]", "decimal(5,2)", "0.10 12.00"},
		{numbers.Float64, `[0.1,"NaN"]`, "float", `0.1 "NaN"`},
		{numbers.Float32, "[0.1]", "double", "0.10000000149011612"},
		{numbers.Float64, "[null]", "date", "null"},
		{&arrow.Decimal64Type{Precision: 9, Scale: 2}, `["-1.25"]`, "decimal(5,2)", "-1.25"},
		{&arrow.Decimal128Type{Precision: 9, Scale: 4}, `["1.2500"]`, "decimal(5,2)", "1.25"},
		{&arrow.Decimal256Type{Precision: 50, Scale: 1}, `["7.0"]`, "long", "7"},
		{blobs.LargeString, `["é",null]`, "string", `"é" null`},
		{blobs.StringView, `["NA"," 1.50"]`, "string", `"NA" " 1.50"`},
		{blobs.String, `["00000000-0000-0000-0000-000000000005"]`, "uuid", `"00000000-0000-0000-0000-000000000005"`},
		{blobs.Binary, `["YWI="]`, "fixed[2]", `"6162"`},
		{blobs.Binary, `["YWI="]`, "string", `"ab"`},
		{&arrow.FixedSizeBinaryType{ByteWidth: 16}, `["AAAAAAAAAAAAAAAAAAAABQ=="]`, "uuid", `"00000000-0000-0000-0000-000000000005"`},
		{extensions.NewUUIDType(), `["00000000-0000-0000-0000-000000000005"]`, "string", `"00000000-0000-0000-0000-000000000005"`},
		{extensions.NewBool8Type(), `[true]`, "boolean", `true`},
		{&arrow.DictionaryType{IndexType: numbers.Int8, ValueType: blobs.String}, `["a",null,"a"]`, "string", `"a" null "a"`},
		{arrow.RunEndEncodedOf(numbers.Int32, numbers.Int8), `[1,1,null]`, "long", `1 1 null`},
		{arrow.Null, "[null]", "list<int>", "null"},
		{times.Date64, `["1969-12-31"]`, "date", `"1969-12-31"`},
		{times.Date32, `["2024-01-02"]`, "timestamp", `"2024-01-02T00:00:00"`},
		{times.Time32s, `["01:02:03"]`, "time", `"01:02:03"`},
		{times.Timestamp_ns, "[-1000]", "timestamp", `"1969-12-31T23:59:59.999999"`},
		{paris, "[0]", "timestamptz", `"1970-01-01T00:00:00Z"`},
		{arrow.LargeListOf(numbers.Int8), "[[1,null],null,[]]", "list<long>", "[1,null] null []"},
		{arrow.FixedSizeListOf(1, numbers.Int8), "[[1],null,[2]]", "list<int>!", "[1] null [2]"},
		{arrow.MapOf(blobs.String, numbers.Int8), `[[{"key":"a","value":1}]]`, "map<string, long>", `{"a":1}`},
		{arrow.ListOf(pair), `[[{"key":"a","value":1}]]`, "map<string, long>", `{"a":1}`},
		{pair, `[{"key":"a","value":1},null]`, "struct<value int not null, more date, key string>", `{"value":1,"more":null,"key":"a"} null`},
	} {
		if got, err := conformed(t, arrayOf(t, c.from, c.values), c.to); err != nil || got != c.want {
			t.Errorf("%s %s as %s gives %s, %v, want %s", c.from, c.values, c.to, got, err, c.want)
		}
	}
}

// In each case the second row is the bad one.
func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		from                arrow.DataType
		values, to, message string
	}{
		{numbers.Int64, "[1,null]", "long not null", "required"},
		{numbers.Int8, "[1,null]", "long not null", "required"},
		{numbers.Int64, "[1,2147483648]", "int", "range"},
		{numbers.Uint64, `[1,"9223372036854775808"]`, "long", "range"},
		{numbers.Int64, `[1,"1152921504606847000"]`, "double", "rounded"},
		{numbers.Float64, "[1,1.5]", "long", "rounded"},
		{numbers.Float64, `[1,"NaN"]`, "long", "not a long"},
		{numbers.Float64, "[1,0.123456789012]", "float", "rounded"},
		{numbers.Float64, "[1,0.30000000000000004]", "decimal(5,2)", "rounded"},
		{numbers.Int64, "[null,1]", "string", "Arrow type int64 is not a string"},
		{&arrow.Decimal128Type{Precision: 9, Scale: 2}, `["999.99","-1000"]`, "decimal(5,2)", "range"},
		{&arrow.Decimal32Type{Precision: 9, Scale: 2}, `["999.99","1000"]`, "decimal(5,2)", "range"},
		{blobs.String, `[null,"00501"]`, "long", "this is a string, and the column is a long"},
		{blobs.LargeString, `[null,"NaN"]`, "double", "this is a string"},
		{blobs.StringView, `[null,"2024-01-02"]`, "date", "this is a string"},
		{blobs.String, `[null,"cafe"]`, "binary", "this is a string"},
		{arrow.ListOf(blobs.String), `[[],["1"]]`, "list<int>", "this is a string"},
		{pair, `[null,{"key":"a","value":1}]`, "struct<k_e_y string, value int>", `member "key"`},
		{blobs.Binary, `["","ww==","qQ=="]`, "string", "UTF-8"}, // The halves of one character.
		{blobs.Binary, `["YWI=","YQ=="]`, "fixed[2]", "1 bytes"},
		{times.Time64us, "[0,86400000000]", "time", "range"},
		{times.Timestamp_ns, "[0,1]", "timestamptz", "rounded"},
		{times.Timestamp_s, "[0,10000000000000]", "timestamptz", "range"},
		{times.Timestamp_s, "[0,1]", "date", "rounded"},
		{paris, "[null,0]", "timestamp", "Europe/Paris"},
		{arrow.ListOf(numbers.Int32), "[[1,2],[3,null]]", "list<int>!", `in "element": a value is required`},
		{arrow.ListOf(pair), `[[],[{"value":1}]]`, "map<string, int>", `in "key"`},
		{pair, `[null,{"key":"a","value":1}]`, "struct<key string>", `member "value"`},
	} {
		_, err := conformed(t, arrayOf(t, c.from, c.values), c.to)
		bad, ok := errors.AsType[*RowError](err)
		if !ok || bad.Row != 1 || bad.Column != "c" || !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%s %s as %s gives %v, want %q in row 2", c.from, c.values, c.to, err, c.message)
		}
	}
}

func TestWhatIsHiddenOrSlicedAwayIsNotChecked(t *testing.T) {
	const typ = "struct<l list<decimal(1,0)> not null>"
	builder := array.NewBuilder(memory.DefaultAllocator, columns(t, "c "+typ)[0].Type.Arrow()).(*array.StructBuilder)
	lists := builder.FieldBuilder(0).(*array.ListBuilder)
	builder.AppendValues([]bool{true, false, true})
	for _, v := range []int64{99, 99, 7} {
		lists.Append(true)
		lists.ValueBuilder().(*array.Decimal128Builder).Append(decimal128.FromI64(v))
	}
	values := builder.NewArray()
	if got, err := conformed(t, array.NewSlice(values, 1, 3), typ); err != nil || got != `null {"l":[7]}` {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := conformed(t, values, typ); err == nil {
		t.Error("99 passed as a decimal(1,0)")
	}
}

func TestMatchingColumnsShareMemory(t *testing.T) {
	values := arrayOf(t, arrow.ListOf(blobs.String), `[["a"]]`)
	batch, err := Batch(batchOf(values), columns(t, "c list<string>"))
	if err != nil || batch.Column(0).Data().Children()[0].Buffers()[2] != values.Data().Children()[0].Buffers()[2] {
		t.Fatalf("the strings were copied, or %v", err)
	}
}

func TestFields(t *testing.T) {
	want := columns(t, "a boolean, b int not null, c long, d float, e double, f decimal(9,2), g date, h time, i timestamp, j timestamptz, "+
		"k string, l uuid, m fixed[3], n binary, o list<int>, p map<string, list<uuid>>, q struct<x int not null, y date>")
	if got, err := Fields(schema.ArrowSchema(want)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v", schema.FormatColumns(got), err)
	}
	for want, foreign := range map[string]arrow.DataType{
		"c long": numbers.Uint32, "c decimal(20,0)": numbers.Uint64, "c timestamptz": paris, "c string": arrow.Null,
		"c list<float>": arrow.FixedSizeListOf(2, times.Float16), "c decimal(5,0)": &arrow.Decimal128Type{Precision: 3, Scale: -2},
		`column "c": in "element": no table type`: arrow.ListOf(times.Duration_s), `column "c": decimal(50,0) needs`: &arrow.Decimal256Type{Precision: 50},
	} {
		fields, err := Fields(arrow.NewSchema([]arrow.Field{{Name: "c", Type: foreign, Nullable: true}}, nil))
		if got := schema.FormatColumns(fields); got != want && (!errors.Is(err, errs.ErrInvalid) || !strings.HasPrefix(err.Error(), want)) {
			t.Errorf("%s gives %s, %v, want %s", foreign, got, err, want)
		}
	}
}

func TestMatchTakesExactNamesOnly(t *testing.T) {
	table := columns(t, "order_id long, a_b int, ab int")
	if got, err := Match([]string{"ab", "order_id", "a_b"}, table); err != nil || strings.Join(schema.Names(got), " ") != "ab order_id a_b" {
		t.Errorf("got %v, %v", got, err)
	}
	for message, names := range map[string][]string{
		`Did you mean "order_id"?`: {"ordr_id"}, `If it is the table's "order_id"`: {"orderid"}, `no column "AB"`: {"AB"}, "twice": {"ab", "ab"},
	} {
		if _, err := Match(names, table); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), message) {
			t.Errorf("%q gives %v, want %q", names, err, message)
		}
	}
}

func TestTheClosestNameGetsAColumn(t *testing.T) {
	matcher := NewHeaderMatcher(columns(t, "userid long, a_b int, ab int"))
	for names, want := range map[string][]int{
		"User ID,A_b, AB": {0, 1, 2}, "user_id,userid": {-1, 0}, "UserID,user_id": {0, -1}, "user_id,user-id": {0, 0}, "a b": {-1},
	} {
		if got := matcher.Assign(strings.Split(names, ",")); !slices.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", names, got, want)
		}
	}
}
