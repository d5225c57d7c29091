package expr

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func schemaOf(columns string) *schema.Schema {
	fields, _ := schema.AssignIDs(must(schema.ParseColumns(columns)), 0)
	return &schema.Schema{Fields: fields}
}

func batchOf(fields []schema.Field, json string) arrow.RecordBatch {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema.ArrowSchema(fields), strings.NewReader(json))
	return must(batch, err)
}

var orders = schemaOf(`id long, name string, "unit price" decimal(9,2), weight float, date date, paid boolean, tags list<string>, "and" int, 2nd int`)

func TestSpellings(t *testing.T) {
	t.Parallel()
	batch := batchOf(orders.Fields, `[
		{"id": 0, "name": "a%", "unit price": "1.00", "weight": 0.1, "date": "2024-01-01", "paid": true, "tags": [], "and": 0, "2nd": 1},
		{"id": 1, "name": "it's", "unit price": "1.01", "weight": 1.01, "date": "2024-01-02", "paid": false, "and": 5},
		{"id": 2, "name": "a\\b", "unit price": "2.5", "weight": 2.5},
		{"id": 3}]`)
	for text, want := range map[string][]int64{
		" \n":                                    {0, 1, 2, 3},
		"ID>=1 aNd(id<3)":                        {1, 2},
		"id = 0 OR id = 1 AND id = 2":            {0},
		"NOT id = 0 AND id < 2":                  {1},
		"NOT NOT paid":                           {0},
		"(id) = ((+1))":                          {1},
		"id < 99999999999999999999":              {0, 1, 2, 3},
		"id NOT IN (1, NULL)":                    {},
		"5 IN (id, `and`)":                       {1},
		"1 BETWEEN id AND \"and\"":               {1},
		"2nd = 1":                                {0},
		`"unit price" = 1.005`:                   {},
		`"unit price" <> 1.005`:                  {0, 1, 2},
		`"unit price" = weight`:                  {2},
		"id < weight":                            {0, 1, 2},
		"weight = 0.1":                           {0},
		"weight < 1e99 AND weight > -1e99":       {0, 1, 2},
		"date = DATE '2024-01-02'":               {1},
		"date < '2024-01-01T01:00:00+02:00'":     {},
		"date < '2024-01-01T03:00:00+02:00'":     {0},
		"name = 'it''s'":                         {1},
		`name LIKE 'a\b'`:                        {2},
		`name LIKE 'a\%' ESCAPE '\'`:             {0},
		"tags IS NOT NULL":                       {0},
		"paid = FALSE":                           {1},
		"id > 0 IS FALSE":                        {0},
		"TRUE":                                   {0, 1, 2, 3},
		"1 = 1.0 AND 'a' < 'b' AND NULL IS NULL": {0, 1, 2, 3},
		"FALSE OR NULL OR NOT NULL OR 2 < 1":     {},
	} {
		f, err := Parse(text, orders)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := matchingPlaces(t, f, batch); !slices.Equal(got, want) {
			t.Errorf("%s matches %v, want %v", text, got, want)
		}
	}
}

func TestErrors(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"id = 1 AND nme = 'x'":     `character 12: there is no column "nme". Did you mean "name"?`,
		"name = 'é' x":             `character 12: expected a comparison, AND or OR at "x"`,
		`name = "Ann"`:             "text goes in single quotes",
		"id = NULL":                "character 6: a comparison with NULL is never true: write IS NULL",
		"NULL <> id":               "write IS NULL",
		"id =":                     "character 5: expected a column or a value, but the filter ends",
		"(id = 1":                  `expected ")"`,
		"id IN ()":                 "character 8: expected a column or a value",
		"id NOT 1":                 "expected IN, BETWEEN or LIKE",
		"id IS 1":                  "expected NULL, TRUE or FALSE",
		"id BETWEEN 1 OR 2":        `expected "AND"`,
		"name = 'x":                "character 8: this ' is never closed",
		"id = 1; x":                `character 7: ";" has no meaning here`,
		"id":                       `column "id" of type long is not a condition`,
		"lower(name) = 'a'":        "no functions",
		"name = 501":               "single quotes",
		"date > 2024":              "single quotes",
		"date = '2024-02-30'":      `character 8: column "date": "2024-02-30" is not a date`,
		"id IN (1, 'x')":           `character 11: column "id": "x" is not a long`,
		"id = TRUE":                "cannot compare type long with the boolean true",
		"id = name":                `cannot compare column "id" of type long with column "name"`,
		"1 = 'a'":                  "cannot compare the number 1 with the string",
		"tags = 'a'":               "only be tested with IS NULL",
		"(id = 1) IS NULL":         "IS NULL needs a column",
		"id LIKE '1%'":             "LIKE needs a string column",
		"name LIKE name":           "expected a pattern",
		"name LIKE '!' ESCAPE '!'": "ends with its escape",
		"name LIKE '' ESCAPE ''":   "one character",
		"id = 1e999999999":         "exponent",

		strings.Repeat("x", 2000):             "no column has a name as long",
		strings.Repeat("(", 100_000):          "character 129: parentheses and NOT are nested more than 128 deep",
		strings.Repeat("NOT ", 129) + "paid":  "nested more than 128 deep",
		strings.Repeat(" ", 1<<20-3) + "paid": "the limit is 1048576",
	} {
		_, err := Parse(text, orders)
		if !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q: got %v, want an ErrInvalid with %q", text, err, want)
		}
	}
}

func TestMayMatchSkips(t *testing.T) {
	t.Parallel()
	between := func(low, high schema.Value) schema.Stats {
		return schema.Stats{Min: low, Max: high, Values: 9, Counted: true, NaNsCounted: true}
	}
	teens, nulls := between(int64(10), int64(19)), schema.ConstantStats(nil, 9)
	for _, c := range []struct {
		text  string
		stats schema.Stats
		want  bool
	}{
		{"id = 9 OR id > 19", teens, false},
		{"id >= 19", teens, true},
		{"id >= 19.5", teens, false},
		{"NOT id BETWEEN 10 AND 19", teens, false},
		{"id IN (1, 2, 3, 4, 20)", teens, false},
		{"id IN (1, 2, 3, 4, 19)", teens, true},
		{"id NOT IN (1, 2, 3, 4, 5)", schema.ConstantStats(int64(3), 9), false},
		{"id IS NULL", teens, false},
		{"id IS NOT NULL OR id <> 1 OR id < 2nd", nulls, false},
		{"id = 1 AND id IS NULL", schema.Stats{}, true},
		{"id = 0.5", schema.Stats{}, false},
		{"paid IS NOT TRUE", schema.ConstantStats(true, 9), false},
		{"name LIKE 'ab%c'", between("ac", "b"), false},
		{"name LIKE 'ab%'", between("a", "aa"), false},
		{"name LIKE 'ab%'", between("a", "b"), true},
		{"name NOT LIKE 'ab%%'", between("ab", "abz"), false},
		{"name NOT LIKE 'ab_%'", between("ab", "abz"), true},
		{"weight > 5 OR weight = 'NaN'", between(1.0, 2.0), false},
		{"weight > 5", schema.Stats{Min: 1.0, Max: 2.0}, true},
		{"weight < 5", schema.Stats{Min: math.NaN(), Max: math.NaN()}, true},
		{"weight < 5", schema.ConstantStats(math.NaN(), 9), false},
		{"weight >= 0", between(-1.0, math.Copysign(0, -1)), true},
		{"tags IS NOT NULL", nulls, true},
	} {
		if got := must(Parse(c.text, orders)).MayMatch(func(schema.Field) schema.Stats { return c.stats }); got != c.want {
			t.Errorf("%s within %+v: MayMatch is %v", c.text, c.stats, got)
		}
	}
}

func TestValues(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"":                                    "[] false",
		"id = 7 AND paid":                     "[7] true",
		"id = 7 OR paid":                      "[] false",
		"NOT (id <> 7 AND id <> 3)":           "[3 7] true",
		"id IN (6, 5, 4, 3, 2, 2, 1.5, NULL)": "[2 3 4 5 6] true",
		"id IN (1, 2, 3, 4, 5) AND id IN (5, 2, 9)": "[2 5] true",
		"id = 1 AND id = 2":                         "[] true",
		"id NOT IN (1, 2, 3, 4, 5)":                 "[] false",
		"id IS NULL":                                "[] false",
		"2nd = 1":                                   "[] false",
	} {
		if got := fmt.Sprint(must(Parse(text, orders)).Values(orders.Fields[0].ID)); got != want {
			t.Errorf("%s: Values = %s, want %s", text, got, want)
		}
	}
}

func TestFields(t *testing.T) {
	t.Parallel()
	if got := schema.Names(must(Parse("PAID AND id > 1 OR NOT paid", orders)).Fields()); !slices.Equal(got, []string{"paid", "id"}) {
		t.Errorf("Fields = %v", got)
	}
	if all := must(Parse("", orders)); all != nil || all.Fields() != nil || !all.MayMatch(nil) {
		t.Error("a blank filter must be nil, read nothing and match everything")
	}
}

func TestApplyKeepsEveryType(t *testing.T) {
	t.Parallel()
	g := generator{rand.New(rand.NewPCG(7, 8)), modelSchema()}
	flat := numbered(g.schema, g.rows(40))
	nested := batchOf(schemaOf("place long, l list<list<string>>, m map<string, int>, s struct<ok: boolean, inner: struct<u: uuid, l: list<long>>>").Fields, `[
		{"place": -1, "l": [["cut"]], "m": [{"key": "cut", "value": 0}], "s": {"ok": true, "inner": {"l": [0]}}},
		{"place": 0, "l": [["a", null], null, []], "m": [{"key": "k", "value": null}], "s": {"ok": false}},
		{"place": 1},
		{"place": 2, "l": [], "m": [], "s": {"inner": {"u": "7f000000-0000-0000-0000-000000000001", "l": [1, 2]}}},
		{"place": 3, "l": [["b"], ["c", ""]], "m": [{"key": "x", "value": 1}, {"key": "y", "value": 2}], "s": {"ok": true, "inner": {"l": [3]}}}
	]`).NewSlice(1, 5)
	for _, batch := range []arrow.RecordBatch{flat, nested} {
		for _, text := range []string{"place < 0", "place = 1", "place <> 1", "place <> 2", "place > 2"} {
			f := must(Parse(text, schemaOf("place long")))
			places, result := matchingPlaces(t, f, batch), must(f.Apply(batch, int(batch.NumCols())))
			if !result.Schema().Equal(batch.Schema()) || int(result.NumRows()) != len(places) {
				t.Fatalf("%s gave %v", text, result)
			}
			for c, column := range result.Columns() {
				for i, place := range places {
					if !array.SliceApproxEqual(column, int64(i), int64(i+1), batch.Column(c), place, place+1, array.WithNaNsEqual(true), array.WithAbsTolerance(0)) {
						t.Errorf("%s: %s has %s in row %d, want %s", text, batch.ColumnName(c), column.ValueStr(i), i, batch.Column(c).ValueStr(int(place)))
					}
				}
			}
			result.Release()
		}
	}
}

func TestApplyOwnershipAndShape(t *testing.T) {
	t.Parallel()
	heap := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer heap.AssertSize(t, 0)
	id := orders.Fields[0]
	builder := array.NewRecordBuilder(heap, schema.ArrowSchema([]schema.Field{id, id}))
	defer builder.Release()
	builder.Field(0).(*array.Int64Builder).AppendValues([]int64{10, 20, 30}, nil)
	builder.Field(1).(*array.Int64Builder).AppendValues([]int64{1, 2, 3}, nil)
	batch := builder.NewRecordBatch()
	defer batch.Release()

	some := must(Parse("id >= 2", orders))
	if got := matchingPlaces(t, some, batch); !slices.Equal(got, []int64{20, 30}) {
		t.Errorf("the last column of a name must count: got %v", got)
	}
	if counted := must(some.Apply(batch, 0)); counted.NumCols() != 0 || counted.NumRows() != 2 {
		t.Errorf("keeping no column gave %d columns and %d rows", counted.NumCols(), counted.NumRows())
	}
	for _, text := range []string{"", "id > 0"} {
		all := must(must(Parse(text, orders)).Apply(batch, 1))
		if all.NumCols() != 1 || all.Column(0).Data() != batch.Column(0).Data() {
			t.Errorf("%q copied a batch in which every row matches", text)
		}
		all.Release()
	}
	for _, f := range []*Filter{must(Parse("paid", orders)), must(Parse("id = 1", schemaOf("id int")))} {
		if _, err := f.Apply(batch, 1); err == nil {
			t.Errorf("read %v from %v", f.Fields(), batch.Schema())
		}
	}
}

var hotFilters = []string{
	"l < 2", "i BETWEEN 0 AND 2 AND d > 0", "price >= 1.005", "s = 'ab'", "s LIKE 'a%'", "s LIKE '%a_%b'",
	"l IN (1, 2, 3, 4, 5, 6, 7, 8)", "s IN ('a', 'b', 'c', 'd', 'e')", "i < l", "huge < tiny", "price < d",
}

func TestEvaluationDoesNotAllocateByRow(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(9, 10)), modelSchema()}
	batch := numbered(g.schema, g.rows(2000))
	for _, text := range hotFilters {
		f := must(Parse(text, g.schema))
		if allocations := testing.AllocsPerRun(3, func() { must(f.Apply(batch, 1)).Release() }); allocations > 50 {
			t.Errorf("%s: %v allocations for 2000 rows", text, allocations)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	t.Parallel()
	g := generator{rand.New(rand.NewPCG(11, 12)), modelSchema()}
	batch := numbered(g.schema, g.rows(500))
	f := must(Parse("("+strings.Join(hotFilters[:7], " OR ")+") AND flag", g.schema))
	want := matchingPlaces(t, f, batch)
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for range 50 {
				if got := matchingPlaces(t, f, batch); !slices.Equal(got, want) {
					t.Errorf("got %v, want %v", got, want)
				}
			}
		})
	}
	readers.Wait()
}

func BenchmarkApply(b *testing.B) {
	const rows = 8192
	g := generator{rand.New(rand.NewPCG(13, 14)), modelSchema()}
	batch := numbered(g.schema, g.rows(rows))
	for _, text := range hotFilters {
		f := must(Parse(text, g.schema))
		b.Run(text, func(b *testing.B) {
			for b.Loop() {
				must(f.Apply(batch, 4)).Release()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
		})
	}
}

func BenchmarkParseLongList(b *testing.B) {
	var list strings.Builder
	for i := range 100_000 {
		fmt.Fprint(&list, i*7, ", ")
	}
	for b.Loop() {
		must(Parse("id IN ("+list.String()+"0)", orders))
	}
}
