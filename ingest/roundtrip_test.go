package ingest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cmd/tarn/output"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
)

var roundTrips = flag.Int("round-trips", 200, "how many random tables go out through each format and back")

var awkwardNames = []string{
	"id", "user_id", "userid", "User ID", "user-id", " v", "v", "v ", "a,b", "a;b", "a|b", "a\tb", `say "x"`, "two\nlines", "x, y",
	"1", "2024", "2024-01-02", "true", "NA", "null", "Total", "column_1", "{x}", "[]", "é", "名前", "a.b", "_op", "offset", "__index_level_0__",
}

// awkwardStrings come in families. A column draws on one or two, so that no other value gives its type away.
var awkwardStrings = [][]string{
	{"1", "-7", "0", "1.50", "1.0", "1e5", "1E+05", ".5", "9223372036854775808", " 12", "12 "},
	{"00501", "+15551234567", "007"},
	{"1,234", "1,5", "1.234,5", "1,234.50", "1 234,5"},
	{"1.234", "(7.25)", "7-", "1'234", "−3", "１２", "192.168.100.200"},
	{"NA", "N/A", "null", "NULL", "None", "NaN", `\N`, "", " ", "#N/A", "#DIV/0!"},
	{"inf", "-Infinity", "+nan"},
	{"true", "FALSE"},
	{"2024-01-02", "03/04/2024", "13.04.2024", "-0043-03-15", "12000-01-02", "4-Mar-2024", "2024-01-02T03:04:05"},
	{"2024-01-02 03:04", "March 4, 2024", "4 Mar 2024", "0044-03-15 BC", "2024-01-02 03:04:05 UTC"},
	{"１３：０５", "13:05", "1:05 PM"},
	{"a;b;c", "1;2;3", "1|2|3", "x\ty\tz", "1;2\n3;4\n5;6"},
	{`"`, `\"`, `a\`, "a\r\nb", ", ", "[1]", `{"a":1}`, "Total", "v", "id", "\ufeffx", `\u0031`},
}

// otherValues has values of the other types, as text.
var otherValues = [][]string{
	{"long", "1", "-9223372036854775808", "2024"},
	{"int", "0", "1234"},
	{"double", "1.234", "1e300", "NaN", "-Infinity", "0.1"},
	{"float", "0.1", "1234"},
	{"decimal(9,3)", "1.234", "-0.001", "100"},
	{"boolean", "true", "false"},
	{"date", "2024-01-02", "-0043-03-15", "+12000-01-02"},
	{"time", "13:05", "00:00:00.000001"},
	{"timestamp", "2024-01-02T00:00", "1969-12-31T23:59:59.5"},
	{"timestamptz", "2024-01-02T03:04Z"},
	{"binary", "", "0012", "1e10"},
	{"uuid", "00000000-0000-0000-0000-000000000001"},
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// randomTable has its key, with distinct values, in its first column.
func randomTable(random *rand.Rand) arrow.RecordBatch {
	names, rows := random.Perm(len(awkwardNames))[:1+random.IntN(5)], 1+random.IntN(4)
	fields, columns := make([]schema.Field, len(names)), make([][]value, len(names))
	for i, name := range names {
		typ, texts := "string", pick(random, awkwardStrings)
		switch choice := random.IntN(8); {
		case choice < 2:
			texts = slices.Concat(texts, pick(random, awkwardStrings))
		case choice < 4 && i == 0:
			typ, texts = "long", otherValues[0][1:]
		case choice < 4:
			other := pick(random, otherValues)
			typ, texts = other[0], other[1:]
		case choice == 4 && i > 0:
			typ = pick(random, []string{"list<string>", "struct<s string>"})
		}
		fields[i] = must(schema.ParseColumns("c " + typ))[0]
		fields[i].Name, fields[i].Required = awkwardNames[name], i == 0
		if i == 0 {
			texts = slices.Compact(slices.Sorted(slices.Values(texts)))
			random.Shuffle(len(texts), func(a, b int) { texts[a], texts[b] = texts[b], texts[a] })
			rows = min(rows, len(texts))
		}
		for row := range rows {
			var v value
			switch t := fields[i].Type; {
			case i == 0:
				v = must(text.Parse(t, texts[row]))
			case random.IntN(5) == 0:
			case t.Nested():
				v = []value{pick(random, texts)}
			default:
				v = must(text.Parse(t, pick(random, texts)))
			}
			columns[i] = append(columns[i], v)
		}
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(fields))
	for i, values := range columns {
		for _, v := range values {
			appendValue(builder.Field(i), v)
		}
	}
	return builder.NewRecordBatch()
}

// spellRows spells the marked columns of each row, with their names, in sorted order.
func spellRows(rows array.RecordReader, marked []bool) (string, error) {
	var lines []string
	err := stream.Each(rows, func(batch arrow.RecordBatch) error {
		fields := must(conform.Fields(batch.Schema()))
		for row := range int(batch.NumRows()) {
			var line []byte
			for i, f := range fields {
				if i >= len(marked) || marked[i] {
					line = text.AppendJSON(fmt.Appendf(line, " %q:", f.Name), f.Type, batch.Column(i), row)
				}
			}
			lines = append(lines, string(line))
		}
		return nil
	})
	slices.Sort(lines)
	return strings.Join(lines, "\n"), err
}

// loadBack makes a new table of what was printed, and spells its rows. With no db it stops short of storing them.
func loadBack(db *tarn.DB, printed string, spec tarn.TableSpec, marked []bool) (_ string, err error) {
	files := opened(printed, FileOptions{})
	defer func() { check(files.Close()) }()
	if db != nil {
		if _, err := files.Create(ctx, db, "copy", spec, tarn.LoadOptions{NoTier: true}); err != nil {
			return "", err
		}
		defer func() { check(db.DropTable(ctx, "copy")) }()
		return spellRows(must(must(db.Table(ctx, "copy")).Scan(ctx, tarn.Query{})), marked)
	}
	if spec.Schema == nil {
		if spec.Schema, err = files.Schema(ctx, spec.Key...); err != nil {
			return "", err
		}
	}
	fields, _ := schema.AssignIDs(must(conform.Fields(spec.Schema)), 0)
	fields[0].Required = true
	rows, err := files.input.Read(ctx, input.Read{Columns: source.Columns{Fields: fields}})
	if err != nil {
		return "", err
	}
	return spellRows(rows, marked)
}

func TestRandomTablesComeBackFromEveryFormat(t *testing.T) {
	t.Parallel()
	const storedEvery = 100 // A stored table takes far longer than its reading.
	folder := openFolder(t)
	for seed := range *roundTrips {
		table, db := randomTable(rand.New(rand.NewPCG(uint64(seed), 16))), folder
		if seed%storedEvery != 0 {
			db = nil
		}
		// The format "table" is for people, and cuts long values.
		for _, format := range slices.DeleteFunc(slices.Clone(output.Formats), func(f string) bool { return f == "table" }) {
			var printed strings.Builder
			w := must(output.New(&printed, format, table.Schema()))
			for row := range table.NumRows() {
				check(w.Write(table.NewSlice(row, row+1)))
			}
			check(w.Close())
			var holdsStrings []bool
			for _, f := range must(conform.Fields(table.Schema())) {
				holdsStrings = append(holdsStrings, f.Type.Kind == schema.String || f.Type.Nested() && format != "csv" || format == "arrow" || format == "parquet")
			}
			for given, marked := range map[*arrow.Schema][]bool{table.Schema(): nil, nil: holdsStrings} {
				want := must(spellRows(must(array.NewRecordReader(table.Schema(), []arrow.RecordBatch{table})), marked))
				got, err := loadBack(db, printed.String(), tarn.TableSpec{Schema: given, Key: []string{table.ColumnName(0)}}, marked)
				if err != nil || got != want {
					t.Errorf("seed %d, %s, with a schema: %t\n%.400s\ngives %v\n%s\nwant\n%s", seed, format, given != nil, printed.String(), err, got, want)
				}
			}
		}
	}
}
