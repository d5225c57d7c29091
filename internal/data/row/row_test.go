package row

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func codecOf(columns string) *Codec {
	fields, _ := schema.AssignIDs(must(schema.ParseColumns(columns)), 0)
	return NewCodec([]*schema.Schema{{Fields: fields}}, []int{1})
}

func batchOf(c *Codec, rows ...string) arrow.RecordBatch {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema.ArrowSchema(c.Schema.Fields), strings.NewReader("["+strings.Join(rows, ",")+"]"))
	return must(batch, err)
}

func TestEveryTypeSurvivesARoundTrip(t *testing.T) {
	c := codecOf(`i int, b boolean, l long, f float, d double, short decimal(9,2), wide decimal(38,0), day date, t time,
		ts timestamp, tz timestamptz, s string, u uuid, fx fixed[3], bin binary, list list<list<string>>,
		map map<string, struct<x int, y list<boolean>>>, st struct<u uuid, n decimal(5,1)>`)
	samples := []string{
		`{}`,
		`{"i":-1,"b":true,"l":-5,"f":1.5,"d":-0.25,"short":"-12.34","wide":"-99999999999999999999999999999999999999","day":"1969-12-31",
		"t":"23:59:59.999999","ts":"2024-01-02T03:04:05.000006","tz":"1960-01-02T03:04:05Z","s":"` + strings.Repeat("long ", 60) + `",
		"u":"f79c3e09-677c-4bbd-a479-3f349cb785e7","fx":"AQID","bin":"AAA=","list":[["a",null,""],null,[]],
		"map":[{"key":"k","value":{"x":1,"y":[true,null]}},{"key":"","value":null}],"st":{"u":"f79c3e09-677c-4bbd-a479-3f349cb785e7","n":"-1.5"}}`,
		`{"b":false,"s":"","bin":"","list":[],"map":[],"st":{}}`,
	}
	whole := batchOf(c, slices.Repeat(samples, blockRows)...)
	for _, bounds := range [][2]int64{{0, whole.NumRows()}, {7, 700}, {3, 4}, {1, 2}, {5, 5}} {
		want := whole.NewSlice(bounds[0], bounds[1])
		encoded := c.Encode(want.Columns(), int(want.NumRows()))
		if got := c.NewDecoder(c.Schema.Fields).Decode(encoded.Rows); !array.RecordEqual(got, want) {
			t.Fatalf("rows %v:\n got %.2000v\nwant %.2000v", bounds, got, want)
		}
		for column, f := range c.Schema.Fields {
			if got := c.NewDecoder([]schema.Field{f}).Decode(encoded.Rows); !array.Equal(got.Column(0), want.Column(column)) {
				t.Fatalf("rows %v: column %s alone is %v", bounds, f.Name, got)
			}
		}
		flat := c.Schema.Fields[:len(c.Schema.Fields)-3]
		for i, r := range encoded.Rows[:min(len(encoded.Rows), len(samples))] {
			for _, d := range []*Decoder{c.NewDecoder(c.Schema.Fields), c.NewDecoder(flat), c.NewDecoder(flat[11:12])} {
				if got := d.DecodeOne(r); !array.RecordEqual(got, d.Decode(encoded.Rows[i:i+1])) || array.ValidateRecordFull(got) != nil {
					t.Fatalf("rows %v: row %d alone is %v", bounds, i, got)
				}
			}
		}
		listed, _ := SplitPrefixed(nil, encoded.Data)
		for i, r := range encoded.Rows {
			if !bytes.Equal(listed[i], r) || !bytes.Equal(c.Join(c.Split(nil, r)), r) {
				t.Fatalf("rows %v: row %d changes when it is listed, or split and joined", bounds, i)
			}
		}
	}
}

func TestStoredBytes(t *testing.T) {
	c := codecOf("id int, s string, price decimal(9,2), gone long, tags list<string>")
	batch := batchOf(c, `{"id":1,"s":"hi","price":"-0.01","tags":["a",null]}`)
	const want = "00" + "08" + "01000000" + "ffffffffffffffff" + "0000000000000000" + "026869" + "050201016100"
	if got := hex.EncodeToString(c.Encode(batch.Columns(), 1).Rows[0]); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestWhatLiesUnderANullIsNotStored(t *testing.T) {
	c := codecOf("n long, s string")
	var masked []arrow.Array
	for _, column := range batchOf(c, `{"n":7,"s":"x"}`).Columns() {
		buffers := slices.Concat([]*memory.Buffer{memory.NewBufferBytes([]byte{0})}, column.Data().Buffers()[1:])
		masked = append(masked, array.MakeFromData(array.NewData(column.DataType(), 1, buffers, nil, 1, 0)))
	}
	if got, want := c.Encode(masked, 1).Rows[0], c.Join([][]byte{nil, nil}); !bytes.Equal(got, want) {
		t.Fatalf("got %x, want %x", got, want)
	}
}

func TestKeysSortAsTheirValues(t *testing.T) {
	for typeName, ascending := range map[string][]string{
		"int":           {"-2147483648", "-1", "0", "255", "256"},
		"long":          {"-9223372036854775808", "-1", "0", "9223372036854775807"},
		"decimal(9,2)":  {"-1.00", "-0.01", "0", "5"},
		"decimal(38,0)": {"-99999999999999999999999", "-1", "0", "18446744073709551616"},
		"string":        {"", "\x00", "\x00\x00", "\x01", "a", "a\x00", "ab", "é"},
		"date":          {"1969-12-31", "1970-01-01"},
		"boolean":       {"false", "true"},
	} {
		typ := must(schema.ParseType(typeName))
		var previous []byte
		for _, value := range ascending {
			key := AppendOrdered(nil, typ.Kind, schema.AppendPlain([]byte{}, typ, must(text.Parse(typ, value))))
			if previous != nil && (bytes.Compare(previous, key) >= 0 || bytes.HasPrefix(key, previous)) {
				t.Errorf("%s %q has the key %x, after %x", typeName, value, key, previous)
			}
			previous = key
		}
	}
}

func TestKeysOfColumnsAreThoseOfRows(t *testing.T) {
	fields := codecOf("l long, i int, s string, b boolean, short decimal(9,2), wide decimal(30,0), u uuid").Schema
	for _, key := range [][]int{{1}, {2}, {1, 3}, {7, 6, 5, 4, 3, 2, 1}} {
		c := NewCodec([]*schema.Schema{fields}, key)
		const r = `{"l":-5,"i":-1,"s":"a\u0000","b":true,"short":"-1.5","wide":"-7","u":"f79c3e09-677c-4bbd-a479-3f349cb785e7"}`
		columns := batchOf(c, r, strings.ReplaceAll(r, `:-`, `:`), r).NewSlice(1, 3).Columns()
		keys := c.KeysOf(columns, 2)
		for i, r := range c.Encode(columns, 2).Rows {
			if want := c.AppendKey(nil, r); !bytes.Equal(keys.At(i), want) {
				t.Errorf("key %v of row %d is %x, want %x", key, i, keys.At(i), want)
			}
		}
	}
}
