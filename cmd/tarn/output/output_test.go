package output

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func batchOf(columns, json string) arrow.RecordBatch {
	s := schema.ArrowSchema(must(schema.ParseColumns(columns)))
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, s, strings.NewReader(json))
	return must(batch, err)
}

// stringsBatch has one column for each name, and all hold the same values.
func stringsBatch(names []string, values ...string) arrow.RecordBatch {
	var fields []arrow.Field
	for _, name := range names {
		fields = append(fields, arrow.Field{Name: name, Type: arrow.BinaryTypes.String})
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for _, column := range builder.Fields() {
		column.(*array.StringBuilder).AppendValues(values, nil)
	}
	return builder.NewRecordBatch()
}

func render(t *testing.T, format string, batches ...arrow.RecordBatch) string {
	t.Helper()
	var out strings.Builder
	w := must(New(&out, format, batches[0].Schema()))
	for _, batch := range batches {
		if err := w.Write(batch); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

var sample = batchOf(`id long not null, "a,b" string, price decimal(9,2), raw binary, tags list<string>`, `[
	{"id": 0},
	{"id": 1, "a,b": "say \"hi\"", "price": "12.5", "raw": "AP8=", "tags": ["x", null]},
	{"id": 200, "a,b": "", "price": "-0.01", "raw": "", "tags": []},
	{"id": 3}
]`).NewSlice(1, 4)

func TestTextFormats(t *testing.T) {
	wantText(t, render(t, "csv", sample), `id,"a,b",price,raw,tags
1,"say ""hi""",12.50,00ff,"[""x"",null]"
200,"",-0.01,"",[]
3,,,,
`)
	wantText(t, render(t, "jsonl", sample), `{"id":1,"a,b":"say \"hi\"","price":12.50,"raw":"00ff","tags":["x",null]}
{"id":200,"a,b":"","price":-0.01,"raw":"","tags":[]}
{"id":3,"a,b":null,"price":null,"raw":null,"tags":null}
`)
	wantText(t, render(t, "table", sample), ` id  a,b       price  raw   tags
---  --------  -----  ----  ----------
  1  say "hi"  12.50  00ff  ["x",null]
200            -0.01        []
  3  NULL       NULL  NULL  NULL
`)
}

func TestStringsThatLookLikeValuesAreMarked(t *testing.T) {
	batch := batchOf(`id long, a string, b string, c string, "7" string`, `[{"id":1,"a":"1.50","c":"NA"},{"id":2,"a":"2024-01-02","b":"1,5","c":"00501"}]`)
	wantText(t, render(t, "csv", batch.NewSlice(0, 1), batch.NewSlice(1, 2)), `id,a,"b",c,"7"
1,"1.50",,NA,
2,"2024-01-02","1,5",00501,
`)
	wantText(t, render(t, "jsonl", batch.NewSlice(1, 2)), `{"id":2,"a":"\u0032024-01-02","b":"1,5","c":"00501","7":null}`+"\n")

	// Rows that cannot wait go under a header that allows for any later value.
	var out strings.Builder
	w := must(New(&out, "csv", batch.Schema()))
	if err := errors.Join(w.Write(batch.NewSlice(0, 1)), Flush(w)); err != nil {
		t.Fatal(err)
	}
	wantText(t, out.String(), `id,a,"b","c","7"`+"\n"+`1,"1.50",,NA,`+"\n")
}

func TestEmptyTextResults(t *testing.T) {
	empty := stringsBatch([]string{"a", "bc"})
	for format, want := range map[string]string{"csv": "a,bc\n", "jsonl": "", "table": "a  bc\n-  --\n"} {
		wantText(t, render(t, format, empty), want)
	}
}

func TestCSVReadsBack(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	values := make([]string, 20_000)
	for i := range values {
		for range rng.IntN(7) {
			values[i] += []string{`"`, ",", "\n", "\rx", " ", "a", "é"}[rng.IntN(7)]
		}
	}
	records := must(csv.NewReader(strings.NewReader(render(t, "csv", stringsBatch([]string{"a", "b"}, values...)))).ReadAll())
	if len(records) != 1+len(values) {
		t.Fatalf("read %d records", len(records))
	}
	for i, value := range values {
		if !slices.Equal(records[i+1], []string{value, value}) {
			t.Fatalf("%q came back as %q", value, records[i+1])
		}
	}
}

func readParquet(file string) arrow.Table {
	return must(pqarrow.ReadTable(context.Background(), strings.NewReader(file), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator))
}

func TestColumnarFormatsReadBack(t *testing.T) {
	everyType := batchOf(`ok boolean, i int, l long not null, f float, d double, n decimal(20,2), day date, clock time, ts timestamp,
		tz timestamptz, s string, u uuid, pair fixed[2], raw binary, tags list<int>, m map<string, int>, st struct<a: int not null>`, `[
		{"l": 0, "s": "cut", "tags": [0]},
		{"ok": true, "i": 1, "l": 2, "f": 0.5, "d": -1.5, "n": "3.25", "day": "2024-02-29", "clock": "12:00:01", "ts": "2024-02-29T12:00:00",
		 "tz": "1969-12-31T23:00:00Z", "s": "é", "u": "7f000000-0000-0000-0000-000000000001", "pair": "AP8=", "raw": "",
		 "tags": [1, null], "m": [{"key": "k", "value": 1}], "st": {"a": 1}},
		{"l": 3, "raw": "AA=="}]`)
	for _, batch := range []arrow.RecordBatch{everyType.NewSlice(1, 3), everyType.NewSlice(0, 0)} {
		want := string(must(batch.MarshalJSON()))

		stream := must(ipc.NewReader(strings.NewReader(render(t, "arrow", batch))))
		if !stream.Schema().Equal(batch.Schema()) || stream.Next() != (batch.NumRows() > 0) {
			t.Fatalf("the stream has schema %v and error %v", stream.Schema(), stream.Err())
		}
		file := readParquet(render(t, "parquet", batch))
		if file.NumCols() != batch.NumCols() || file.NumRows() != batch.NumRows() {
			t.Fatalf("the file has %d columns and %d rows", file.NumCols(), file.NumRows())
		}
		if rows := array.NewTableReader(file, 0); rows.Next() {
			wantText(t, string(must(rows.RecordBatch().MarshalJSON())), want)
			wantText(t, string(must(stream.RecordBatch().MarshalJSON())), want)
		}
	}
}

func TestRepeatedNames(t *testing.T) {
	batch := stringsBatch([]string{"a", "a", "a_1", "A"}, "x")
	wantText(t, render(t, "csv", batch), "a,a,a_1,A\nx,x,x,x\n")
	wantText(t, render(t, "jsonl", batch), `{"a":"x","a_2":"x","a_1":"x","A_3":"x"}`+"\n")
	wantText(t, readParquet(render(t, "parquet", batch)).Schema().Field(1).Name, "a_2")
}

func TestTableCells(t *testing.T) {
	for raw, want := range map[string]cell{
		"日本語":                      {"日本語", 6},
		"e\u0301":                  {"e\u0301", 1},
		"👩\u200d🔬":                 {"👩\u200d🔬", 2},
		"a\tb\r\n":                 {`a\tb\r\n`, 8},
		"\x1b[2J\u009b\u202e\xff":  {`\x1b[2J\u009b\u202e\xff`, 23},
		strings.Repeat("a", 60):    {strings.Repeat("a", 60), 60},
		strings.Repeat("a", 1<<20): {strings.Repeat("a", 59) + "…", 60},
		strings.Repeat("日", 31):    {strings.Repeat("日", 29) + "…", 59},

		"ab" + strings.Repeat("\u0301", 9000): {"ab" + strings.Repeat("\u0301", 511) + "…", 3},
	} {
		if got := newCell([]byte(raw)); got != want {
			t.Errorf("%.70q is shown as %+v, want %+v", raw, got, want)
		}
	}
	wantText(t, render(t, "table", stringsBatch([]string{"\a", "b"}, "日本", "x")), "\\a    b\n----  ----\n日本  日本\nx     x\n")
}

func TestRowsAppearBeforeClose(t *testing.T) {
	one := stringsBatch([]string{"a"}, "first")
	many := stringsBatch([]string{"a"}, slices.Repeat([]string{"first"}, measuredRows)...)
	for format, batch := range map[string]arrow.RecordBatch{"csv": one, "jsonl": one, "arrow": one, "table": many} {
		var out bytes.Buffer
		if err := must(New(&out, format, batch.Schema())).Write(batch); err != nil || bytes.Count(out.Bytes(), []byte("first")) != int(batch.NumRows()) {
			t.Errorf("%s held rows back: %v", format, err)
		}
	}

	var out strings.Builder
	w := must(New(&out, "table", one.Schema()))
	if err := errors.Join(Flush(w), w.Write(one), Flush(w), w.Write(stringsBatch([]string{"a"}, "a wider one"))); err != nil {
		t.Fatal(err)
	}
	wantText(t, out.String(), "a\n-----\nfirst\na wider one\n")
}

func TestErrors(t *testing.T) {
	if _, err := New(io.Discard, "json", sample.Schema()); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), `Did you mean "jsonl"?`) {
		t.Errorf("an unknown format gave %v", err)
	}
	reader, closedPipe := io.Pipe()
	if err := reader.Close(); err != nil {
		t.Fatal(err)
	}
	for _, format := range Formats {
		w := must(New(closedPipe, format, sample.Schema()))
		if err := errors.Join(w.Write(sample), w.Close()); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s into a closed pipe gave %v", format, err)
		}
		if err := w.Write(sample); !errors.Is(err, errs.ErrClosed) {
			t.Errorf("%s after Close gave %v", format, err)
		}
		if must(New(io.Discard, format, sample.Schema())).Write(stringsBatch([]string{"a"}, "x")) == nil {
			t.Errorf("%s took a batch of other columns", format)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	rows := make([]string, 8192)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"id": %d, "price": "%d.25", "day": "1996-01-02", "status": "O", "comment": "packed and sent by road, box %[1]d"}`, i*977, i*13)
	}
	batch := batchOf("id long, price decimal(15,2), day date, status string, comment string", "["+strings.Join(rows, ",")+"]")
	for _, format := range Formats {
		b.Run(format, func(b *testing.B) {
			w := must(New(io.Discard, format, batch.Schema()))
			b.ReportAllocs()
			for b.Loop() {
				if err := w.Write(batch); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(rows)), "ns/row")
		})
	}
}
