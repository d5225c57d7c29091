package parquetio

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// row is the model of a row. In it a struct, a list, a map and a map's pair are
// rows too, and anything else is a schema.Value.
type row = []any

const everyFlatType = `a boolean, b int, c long, d float, e double, f decimal(9,2), g decimal(18,0),
	h decimal(19,4), i decimal(38,10), j date, k time, l timestamp, m timestamptz, n string, o uuid,
	p fixed[3], q binary, r long not null, s string not null`

const someNestedTypes = `t list<string>, u map<string, list<decimal(25,3)>>,
	v struct<a: int not null, b: list<struct<c: uuid, d: boolean>>>, w list<list<long>> not null`

func columns(t testing.TB, text string) []schema.Field {
	t.Helper()
	fields, err := schema.ParseColumns(text)
	check(t, err)
	fields, _ = schema.AssignIDs(fields, 0)
	return fields
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// generator makes values from a pool of this many for each type.
type generator struct {
	*rand.Rand
	distinct uint64
	nullRate float64
}

func newGenerator(seed, distinct uint64, nullRate float64) generator {
	return generator{rand.New(rand.NewPCG(seed, 1)), distinct, nullRate}
}

func (g generator) rows(fields []schema.Field, n int) []row {
	rows := make([]row, n)
	for i := range rows {
		rows[i] = g.row(fields)
	}
	return rows
}

func (g generator) row(fields []schema.Field) row {
	values := make(row, len(fields))
	for i, f := range fields {
		if f.Required || g.Float64() >= g.nullRate {
			values[i] = g.value(f.Type)
		}
	}
	return values
}

func (g generator) value(t schema.Type) any {
	if t.Kind == schema.Struct {
		return g.row(t.Fields)
	}
	if !t.Nested() {
		return flatValue(t, rand.New(rand.NewPCG(g.Uint64N(g.distinct), 2)))
	}
	elements := make(row, g.IntN(4))
	for i := range elements {
		if elements[i] = g.row(t.Fields); t.Kind == schema.List {
			elements[i] = elements[i].(row)[0]
		}
	}
	return elements
}

func flatValue(t schema.Type, r *rand.Rand) schema.Value {
	switch t.Kind {
	case schema.Boolean:
		return r.IntN(2) == 0
	case schema.Int:
		return int64(int32(r.Uint32()))
	case schema.Long:
		return int64(r.Uint64()) >> r.IntN(64)
	case schema.Date:
		return r.Int64N(40_000) - 20_000
	case schema.Time:
		return r.Int64N(86_400e6)
	case schema.Timestamp, schema.TimestampTZ:
		return r.Int64N(4e15) - 2e15
	case schema.Float, schema.Double:
		if odd := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1)}; r.IntN(50) == 0 {
			return odd[r.IntN(len(odd))]
		}
		return float64(float32(r.NormFloat64()))
	case schema.Decimal:
		digits := big.NewInt(0)
		for range t.Precision {
			digits.Mul(digits, big.NewInt(10)).Add(digits, big.NewInt(min(9, r.Int64N(14))))
		}
		return decimal128.FromBigInt(digits.Mul(digits, big.NewInt(1-2*r.Int64N(2))))
	case schema.String:
		var text strings.Builder
		for range r.IntN(1 << r.IntN(8)) {
			text.WriteRune([]rune("\x00abcz é語\U0010FFFF")[r.IntN(9)])
		}
		return text.String()
	}
	data := make([]byte, t.PlainWidth())
	if t.Kind == schema.Binary {
		data = make([]byte, r.IntN(1<<r.IntN(9)))
	}
	for i := range data {
		data[i] = byte(min(255, r.IntN(400)))
	}
	return string(data)
}

func toBatch(fields []schema.Field, rows []row) arrow.RecordBatch {
	return buildBatch(schema.ArrowSchema(fields), rows)
}

func buildBatch(s *arrow.Schema, rows []row) arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, s)
	for _, r := range rows {
		for i, v := range r {
			appendModel(builder.Field(i), v)
		}
	}
	return builder.NewRecordBatch()
}

func appendModel(builder array.Builder, v any) {
	parts, nested := v.(row)
	if !nested {
		schema.AppendValue(builder, v)
		return
	}
	builder.(interface{ Append(bool) }).Append(true)
	for i, part := range parts {
		switch b := builder.(type) {
		case *array.StructBuilder:
			appendModel(b.FieldBuilder(i), part)
		case *array.ListBuilder:
			appendModel(b.ValueBuilder(), part)
		case *array.MapBuilder:
			appendModel(b.KeyBuilder(), part.(row)[0])
			appendModel(b.ItemBuilder(), part.(row)[1])
		}
	}
}

func toRows(batch arrow.RecordBatch) []row {
	rows := make([]row, batch.NumRows())
	for i := range rows {
		for _, column := range batch.Columns() {
			rows[i] = append(rows[i], modelAt(column, i))
		}
	}
	return rows
}

func modelAt(values arrow.Array, i int) any {
	if values.IsNull(i) {
		return nil
	}
	parts := row{}
	switch a := values.(type) {
	case *array.Struct:
		for member := range a.NumField() {
			parts = append(parts, modelAt(a.Field(member), i))
		}
	case array.ListLike:
		for at, end := a.ValueOffsets(i); at < end; at++ {
			parts = append(parts, modelAt(a.ListValues(), int(at)))
		}
	default:
		v := schema.ValueAt(values, i)
		if text, isText := v.(string); isText {
			return strings.Clone(text)
		}
		return v
	}
	return parts
}

func sameModel(a, b any) bool {
	switch a := a.(type) {
	case row:
		b, ok := b.(row)
		for i := 0; ok && i < min(len(a), len(b)); i++ {
			ok = sameModel(a[i], b[i])
		}
		return ok && len(a) == len(b)
	case float64:
		b, ok := b.(float64)
		return ok && (math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b))
	default:
		return a == b
	}
}

func difference(got, want []row) error {
	for i := range min(len(got), len(want)) {
		if !sameModel(got[i], want[i]) {
			return fmt.Errorf("row %d is %.600s, want %.600s", i, fmt.Sprintf("%#v", got[i]), fmt.Sprintf("%#v", want[i]))
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("got %d rows, want %d", len(got), len(want))
	}
	return nil
}

// writeFile uses zstd for row groups of an odd size, so that the tests meet both codecs.
func writeFile(t testing.TB, fields []schema.Field, groupRows int, batches ...arrow.RecordBatch) ([]byte, Summary) {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, fields, WriterOptions{RowGroupRows: groupRows, Zstd: groupRows%2 == 1})
	check(t, err)
	for _, batch := range batches {
		check(t, w.Write(batch))
	}
	summary, err := w.Close()
	check(t, err)
	return out.Bytes(), summary
}

func open(t testing.TB, data []byte) *File {
	t.Helper()
	f, err := Open(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	return f
}

// readRows also returns the rows that came before an error.
func readRows(data []byte, fields []schema.Field, skip *roaring.Bitmap) (rows []row, err error) {
	f, err := Open(bytes.NewReader(data), int64(len(data)))
	for group := 0; err == nil && group < len(f.RowGroups()); group++ {
		err = f.Read(group, fields, skip, func(batch arrow.RecordBatch) error {
			defer batch.Release()
			if !batch.Schema().Equal(schema.ArrowSchema(fields)) || batch.NumRows() == 0 {
				return fmt.Errorf("got a batch of %d rows of %s", batch.NumRows(), batch.Schema())
			}
			rows = append(rows, toRows(batch)...)
			return nil
		})
	}
	return rows, err
}

// expectRows reads a file whole, and with scattered rows and a long run of rows skipped.
func expectRows(t *testing.T, data []byte, fields []schema.Field, want []row) {
	t.Helper()
	r := rand.New(rand.NewPCG(uint64(len(data)), 3))
	for _, skip := range []*roaring.Bitmap{nil, randomSkip(r, len(want), r.Float64())} {
		if skip != nil {
			skip.AddRange(uint64(len(want)/3), uint64(len(want)/3+r.IntN(1+len(want)/2)))
		}
		var kept []row
		for i := range want {
			if skip == nil || !skip.ContainsInt(i) {
				kept = append(kept, want[i])
			}
		}
		got, err := readRows(data, fields, skip)
		if err == nil {
			err = difference(got, kept)
		}
		if err != nil {
			t.Fatalf("%s, with %d of %d rows kept: %v", schema.FormatColumns(fields), len(kept), len(want), err)
		}
	}
}

func randomSkip(r *rand.Rand, rows int, share float64) *roaring.Bitmap {
	skip := roaring.New()
	for i := range rows {
		if r.Float64() < share {
			skip.AddInt(i)
		}
	}
	return skip
}
