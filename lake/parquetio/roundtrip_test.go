package parquetio

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/schema"
)

func (g generator) field(name string, flat []schema.Field, depth int) schema.Field {
	f := schema.Field{Name: name, Required: g.IntN(3) == 0, Type: flat[g.IntN(len(flat))].Type}
	if depth == 0 {
		return f
	}
	part := func(name string) schema.Field { return g.field(name, flat, g.IntN(2)*(depth-1)) }
	switch g.IntN(3) {
	case 0:
		f.Type = schema.Type{Kind: schema.List, Fields: []schema.Field{g.field("element", flat, depth-1)}}
	case 1:
		f.Type = schema.MapOf(part("key").Type, g.field("value", flat, depth-1).Type)
	default:
		f.Type = schema.Type{Kind: schema.Struct, Fields: []schema.Field{part("x"), g.field("y", flat, depth-1)}}
	}
	return f
}

// cut slices a batch at random, so that the arrays have offsets. Some are empty.
func (g generator) cut(batch arrow.RecordBatch) (parts []arrow.RecordBatch) {
	for lo := int64(0); lo < batch.NumRows(); {
		hi := min(batch.NumRows(), lo+g.Int64N(batch.NumRows()/2+2))
		parts, lo = append(parts, batch.NewSlice(lo, hi)), hi
	}
	return parts
}

func TestRandomSchemasRoundTrip(t *testing.T) {
	t.Parallel()
	flat := columns(t, everyFlatType)
	for seed := range uint64(156) {
		g := newGenerator(seed, []uint64{1, 7, 1 << 40}[seed%3], []float64{0, 0.1, 0.5, 1}[seed%4])
		var fields []schema.Field
		for depth := range 5 {
			fields = append(fields, g.field(fmt.Sprint("c", depth), flat, depth))
		}
		fields, _ = schema.AssignIDs(fields, 0)
		rows := g.rows(fields, g.IntN(1<<g.IntN(9)))
		data, _ := writeFile(t, fields, 1+g.IntN(200), g.cut(toBatch(fields, rows))...)
		expectRows(t, data, fields, rows)
	}
}

func TestEveryTypeRoundTripsOverSeveralPages(t *testing.T) {
	t.Parallel()
	fields := columns(t, everyFlatType+", t list<string>")
	for i, g := range []generator{newGenerator(1, 300, 0.1), newGenerator(2, 1<<40, 0), newGenerator(3, 1<<20, 0)} {
		rows := g.rows(fields, 18_000)
		data, summary := writeFile(t, fields, 17_000+i/2, g.cut(toBatch(fields, rows))...)
		expectRows(t, data, fields, rows)
		f := open(t, data)
		if summary.Rows != 18_000 || summary.Bytes != int64(len(data)) ||
			fmt.Sprint(f.RowGroups()) != fmt.Sprintf("[{0 %d} {%[1]d %d}]", 17000+i/2, 1000-i/2) ||
			fmt.Sprint(summary.RowGroupOffsets) != fmt.Sprint([]int64{4, f.chunk(1, f.leaves[0]).Start()}) {
			t.Errorf("%d rows in %d bytes, in groups %v at %v", summary.Rows, summary.Bytes, f.RowGroups(), summary.RowGroupOffsets)
		}
	}
}

func TestLongListsAndLargeValuesRoundTrip(t *testing.T) {
	t.Parallel()
	fields := columns(t, "l list<int>, s string")
	long := make(row, 100_000)
	for i := range long {
		long[i] = int64(i)
	}
	rows := []row{{row{}, "a"}, {long, strings.Repeat("b", 3<<20)}, {nil, ""}, {long[1:], nil}, {row{nil}, "c"}}
	data, _ := writeFile(t, fields, 0, toBatch(fields, rows))
	expectRows(t, data, fields, rows)
}

func TestDictionaryTellsSimilarStringsApart(t *testing.T) {
	t.Parallel()
	fields := columns(t, "s string")
	var rows []row
	for size := range 40 {
		zeros := strings.Repeat("\x00", size)
		rows = append(rows, row{zeros}, row{zeros + "a"}, row{"a" + zeros})
	}
	for _, rows := range [][]row{slices.Repeat(rows, 4), slices.Repeat(rows[:1], 4)} {
		data, _ := writeFile(t, fields, 0, toBatch(fields, rows))
		expectRows(t, data, fields, rows)
	}
}

func TestDictionaryOnlyWhereItPays(t *testing.T) {
	t.Parallel()
	fields := columns(t, "n long, s uuid, text string")
	for distinct, want := range map[uint64]string{2000: "true false true ", 1 << 40: "false false false "} {
		rows := newGenerator(1, distinct, 0).rows(fields, 20_000)
		data, _ := writeFile(t, fields, 0, toBatch(fields, rows))
		got := ""
		for _, c := range open(t, data).footer.RowGroups[0].Columns {
			got += fmt.Sprint(c.Chunk.DictionaryOffset > 0, " ")
		}
		if got != want {
			t.Errorf("with %d distinct values, dictionaries are %s, want %s", distinct, got, want)
		}
	}
}

// expectStats compares stats with a column's values. Bounds must be exact unless they are long.
func expectStats(t *testing.T, stats schema.Stats, rows []row, column int, needBounds bool) {
	t.Helper()
	want := schema.ConstantStats(nil, 0)
	for _, r := range rows {
		want = mergeStats(want, schema.ConstantStats(r[column], 1))
	}
	if !stats.Counted || stats.Values != want.Values || stats.Nulls != want.Nulls || stats.NaNsCounted && stats.NaNs != want.NaNs {
		t.Fatalf("column %d has %+v, want %+v", column, stats, want)
	}
	if !needBounds && want.NaNs > 0 {
		return
	}
	for sign, bounds := range map[int][2]schema.Value{-1: {stats.Min, want.Min}, 1: {stats.Max, want.Max}} {
		got, exact := bounds[0], bounds[1]
		text, _ := exact.(string)
		if (got == nil) != (exact == nil) || got != nil && schema.Compare(got, exact) != 0 &&
			(len(text) <= 128 || schema.Compare(got, exact) != sign) {
			t.Fatalf("column %d has the bound %#v, want %#v", column, got, exact)
		}
	}
}

func TestStatsDescribeTheValues(t *testing.T) {
	t.Parallel()
	fields := columns(t, everyFlatType+", nested list<int>")
	for seed := range uint64(40) {
		g := newGenerator(seed, []uint64{5, 1 << 40}[seed%2], []float64{0, 0.3, 1}[seed%3])
		rows := g.rows(fields, 1+g.IntN(100))
		data, summary := writeFile(t, fields, 30, toBatch(fields, rows))
		f := open(t, data)
		if len(summary.Stats) != len(fields)-1 {
			t.Fatalf("the summary describes %d columns", len(summary.Stats))
		}
		for i, field := range fields[:len(fields)-1] {
			expectStats(t, summary.Stats[field.ID], rows, i, true)
			for n, group := range f.RowGroups() {
				expectStats(t, f.Stats(n, field), rows[group.FirstRow:][:group.Rows], i, false)
				if public := f.footer.RowGroups[n].Columns[i].Chunk.Statistics; field.Type.Kind == schema.UUID && public.Min != nil {
					t.Fatalf("other engines are given the UUID bound %x", public.Min)
				}
			}
		}
	}
}

func TestNaNsAreCountedAndKeepBoundsOutOfTheFooter(t *testing.T) {
	t.Parallel()
	fields := columns(t, "x double")
	data, summary := writeFile(t, fields, 2, toBatch(fields, []row{{1.0}, {math.NaN()}, {0.0}, {2.0}}))
	f := open(t, data)
	got := fmt.Sprint(summary.Stats[1], f.Stats(0, fields[0]), f.Stats(1, fields[0]))
	if want := "{-0 2 4 0 true 1 true} {<nil> <nil> 2 0 true 0 false} {-0 2 2 0 true 0 true}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLongBoundsAreShortened(t *testing.T) {
	t.Parallel()
	fields := columns(t, "s string, b binary, full binary")
	a, ff := strings.Repeat("a", 124), strings.Repeat("\xff", 200)
	_, summary := writeFile(t, fields, 0, toBatch(fields, []row{{a + "\uD7FF語語", a + ff, ff}}))
	for id, want := range map[int][2]string{1: {a + "\uD7FF", a[1:] + "b"}, 2: {a + ff[:4], a[1:] + "b"}, 3: {ff[:128], ff}} {
		if got := summary.Stats[id]; got.Min != want[0] || got.Max != want[1] {
			t.Errorf("column %d has the bounds %q and %q, want %q", id, got.Min, got.Max, want)
		}
	}
}
