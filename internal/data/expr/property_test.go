package expr

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// numbered returns the rows after a first column that holds their places. The
// batch is a slice of a longer one, so that every array has an offset.
func numbered(s *schema.Schema, rows []row) arrow.RecordBatch {
	const padding = 3
	fields := append([]schema.Field{{Name: "place", Type: schema.Type{Kind: schema.Long}}}, s.Fields...)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(fields))
	for i, r := range slices.Concat(rows[:padding], rows) {
		for c, v := range append(row{int64(i - padding)}, r...) {
			schema.AppendValue(builder.Field(c), v)
		}
	}
	return builder.NewRecordBatch().NewSlice(padding, int64(padding+len(rows)))
}

func matchingPlaces(t *testing.T, f *Filter, batch arrow.RecordBatch) []int64 {
	t.Helper()
	result, err := f.Apply(batch, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer result.Release()
	return slices.Clone(result.Column(0).(*array.Int64).Int64Values())
}

// checkSkipping fails if a matching row would be skipped. It returns how many
// runs of rows could be, and how many columns have finite values.
func checkSkipping(t *testing.T, g generator, text string, f *Filter, rows []row, matches []int64) (skipped, listed int) {
	t.Helper()
	for start, end := 0, 0; start < len(rows); start = end {
		end = min(start+1+g.IntN(3), len(rows))
		asked := map[string]schema.Stats{}
		if f.MayMatch(func(field schema.Field) schema.Stats {
			asked[field.Name] = g.stats(rows[start:end], g.schema.Index(field.ID))
			return asked[field.Name]
		}) {
			continue
		}
		skipped++
		if slices.ContainsFunc(matches, func(i int64) bool { return start <= int(i) && int(i) < end }) {
			t.Fatalf("%s: MayMatch drops a matching row, given %+v", text, asked)
		}
	}
	for c, field := range g.schema.Fields {
		values, finite := f.Values(field.ID)
		if !finite {
			continue
		}
		listed += min(len(values), 1)
		for _, i := range matches {
			if !slices.Contains(values, rows[i][c]) {
				t.Fatalf("%s: the values of %s are %v, but %v matches", text, field.Name, values, rows[i][c])
			}
		}
	}
	return skipped, listed
}

func TestAgreesWithANaiveEvaluator(t *testing.T) {
	t.Parallel()
	const filters = 6000
	g := generator{rand.New(rand.NewPCG(1, 2)), modelSchema()}
	rows := g.rows(70)
	batch := numbered(g.schema, rows)
	var skipped, listed int
	for range filters {
		model := g.condition(g.IntN(len(modelColumns)), max(0, g.IntN(5)-1))
		f, err := Parse(model.text, g.schema)
		if err != nil {
			t.Fatalf("%s: %v", model.text, err)
		}
		var want []int64
		for i, r := range rows {
			if model.eval(r) == yes {
				want = append(want, int64(i))
			}
		}
		if got := matchingPlaces(t, f, batch); !slices.Equal(got, want) {
			t.Fatalf("%s:\nmatches %v\nwant    %v", model.text, got, want)
		}
		s, l := checkSkipping(t, g, model.text, f, rows, want)
		skipped, listed = skipped+s, listed+l
	}
	if skipped < filters || listed < filters/50 {
		t.Errorf("only %d runs were skipped and %d sets listed, which proves little", skipped, listed)
	}
}

func FuzzParse(f *testing.F) {
	g := generator{rand.New(rand.NewPCG(3, 4)), modelSchema()}
	rows := g.rows(20)
	batch := numbered(g.schema, rows)
	for range 30 {
		f.Add(g.condition(0, 1).text)
	}
	for _, seed := range []string{"", "(", "'", "i = 1e999999999", "s LIKE '\xff'", "NULL = NULL", "1 IN (i, 2)", "`i` IS"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		filter, err := Parse(text, g.schema)
		if err != nil {
			if !errors.Is(err, errs.ErrInvalid) {
				t.Fatalf("%q: %v is not of class ErrInvalid", text, err)
			}
			return
		}
		matches := matchingPlaces(t, filter, batch)
		checkSkipping(t, generator{rand.New(rand.NewPCG(5, 6)), g.schema}, text, filter, rows, matches)
		if opposite, err := Parse("("+text+") IS NOT TRUE", g.schema); err == nil {
			if others := matchingPlaces(t, opposite, batch); len(matches)+len(others) != len(rows) {
				t.Fatalf("%q matches %v, and its opposite %v", text, matches, others)
			}
		}
	})
}
