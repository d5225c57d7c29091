package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
)

func TestFoldersAndGlobs(t *testing.T) {
	inFolder(t, "d/part-10.csv", "n\n10", "d/part-2.csv.gz", gzipOf("n\n2"), "d/sub/x.json", `{"n":11}`, "d/none.jsonl", "",
		"d/_SUCCESS", "", "d/.part-2.crc", "\x00", "d/README.md", "Hello", "lake/_delta_log/0.json", "{}", "odd[1].csv", "n\n1")
	load{paths: []string{"d"}}.gives(t, "2\n10\n11")
	load{paths: []string{"d/part*", "odd[1].csv"}}.gives(t, "2\n10\n1")
	_ = load{paths: []string{"*.tsv"}}.refuses(t, "no file matches *.tsv")
	_ = load{paths: []string{"gone.csv"}}.refuses(t, "there is no file gone.csv")
	_ = load{paths: []string{"lake"}}.refuses(t, "lake table")
}

func TestPartitionFoldersSupplyColumns(t *testing.T) {
	inFolder(t, "d/day=2024-01-02/at=a%2Fb/0.csv", "n\n1", "d/day=__HIVE_DEFAULT_PARTITION__/at=c/0.csv", "n\n2")
	load{paths: []string{"d"}}.infers(t, "n long, day date, at string", "1 \"2024-01-02\" \"a/b\"\n2 null \"c\"")
	load{paths: []string{"d"}, table: "n long"}.gives(t, "1\n2")
}

// useTempDir makes a new folder the system's temporary one.
func useTempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	return dir
}

func TestStandardInputIsSpooledAndRemoved(t *testing.T) {
	temp := useTempDir(t)
	load{paths: []string{"-"}, opt: Options{Stdin: strings.NewReader(cleanCSV)}}.infers(t, cleanColumns, cleanRows)
	_ = load{paths: []string{"-"}, table: "n long", opt: Options{Stdin: strings.NewReader("n\nx")}}.refuses(t, "standard input line 2")
	stalled, writer := io.Pipe()
	defer func() { _ = writer.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Open(ctx, []string{"-"}, Options{Stdin: stalled}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v from a cancelled Open", err)
	}
	if left := must(os.ReadDir(temp)); len(left) > 0 {
		t.Fatalf("%v is left behind", left)
	}
}

func TestCopiesHaveNoNameToOutliveTheProcess(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot remove an open file")
	}
	for name, content := range map[string]string{"text": cleanCSV, "compressed workbook": gzipOf(workbookOf(false, textRow("a")+textRow("x")))} {
		temp := useTempDir(t)
		in := must(Open(t.Context(), []string{"-"}, Options{Stdin: strings.NewReader(content)}))
		_, err := in.Infer(t.Context())
		left := must(os.ReadDir(temp))
		if err := errors.Join(err, in.Close()); err != nil || len(left) > 0 {
			t.Errorf("%s: got error %v, and the names %v while it was open", name, err, left)
		}
	}
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	for flag, opt := range map[string]Options{
		"--date-order": {DateOrder: "ydm"}, "--decimal-mark": {DecimalMark: ';'}, "--delimiter": {Delimiter: '"'},
		"--encoding": {Encoding: "klingon"}, "--quote": {Quote: "no"}, "--escape": {Escape: ','},
	} {
		_ = load{opt: opt}.of(t, cleanCSV).refuses(t, flag)
	}
}

func TestWant(t *testing.T) {
	const table = "id long not null, a string, b long"
	partial := load{table: table, want: &Want{Required: []int{1}}}
	keys := load{table: table, want: &Want{Required: []int{1}, Only: []int{1}, Optional: []int{3}}}

	partial.of(t, "b,id\n5,1").infers(t, "id long not null, b long", "1 5")
	partial.of(t, `{"id":1,"b":5} {"b":null,"id":2}`).gives(t, "1 5\n2 null")
	partial.of(t, `{"id":1} {"id":2,"b":5}`).gives(t, "1 null\n2 5")

	keys.of(t, "junk,id,a,junk\nx,1,y,z").infers(t, "id long not null", "1")
	keys.of(t, `{"id":1,"b":2,"x":[]} {"id":3,"b":4,"a":1}`).gives(t, "1 2\n3 4")

	load{table: table}.of(t, `{"id":1} {"id":2,"a":"x"} {"id":3,"b":4}`).gives(t, "1 null null\n2 \"x\" null\n3 null 4")
	for _, content := range []string{"id\n1", `{"id":1}`} {
		if err := (load{table: table}).of(t, content).refuses(t, `in: the columns "a", "b" are missing`); !errors.Is(err, ErrMissingColumn) {
			t.Fatalf("%v is not ErrMissingColumn", err)
		}
	}

	inFolder(t, "1.csv", "id,a\n1,x", "2.csv", "id,b\n2,5", "3.csv", "a\ny")
	partial.paths = []string{"1.csv", "2.csv"}
	partial.gives(t, "1 \"x\" null\n2 null 5")
	_ = load{table: table, paths: partial.paths}.refuses(t, `1.csv: the column "b" is missing`)
	partial.paths = []string{"."}
	_ = partial.refuses(t, `3.csv: the column "id" is missing`)
}

func TestAbsentDiffersFromNull(t *testing.T) {
	inFolder(t, "1.jsonl", `{"id":1,"b":null} {"id":2,"a":"x"} {"id":3}`, "2.csv", "id,b\n4,")
	var lacks []byte
	l := load{table: "id long not null, unused int, a string not null, b long", paths: []string{"."}, want: &Want{Required: []int{1}, MarkAbsent: true}}
	l.each = func(batch arrow.RecordBatch) { lacks = append(lacks, batch.Column(3).(*array.Binary).ValueBytes()...) }
	l.gives(t, "")
	if want := []byte{0b010, 0b100, 0b110, 0b010}; !slices.Equal(lacks, want) {
		t.Fatalf("the rows lack %03b, want %03b", lacks, want)
	}
	_ = l.of(t, `{"id":1,"a":null}`).refuses(t, `line 1, column "a"`)
}

func TestRowErrorSaysWhere(t *testing.T) {
	t.Parallel()
	err := load{table: "a long, b long"}.of(t, "a,b\n1,2\n3,x").refuses(t)
	if bad, ok := errors.AsType[*source.RowError](err); !ok || filepath.Base(bad.At.Input) != "in" || bad.At.Number != 3 || bad.Column != "b" {
		t.Fatalf("got %#v", err)
	}
}

func TestBatchesAreBoundedAndProgressEnds(t *testing.T) {
	t.Parallel()
	for content, want := range map[string][]int64{
		strings.Repeat("x\n", maxBatchRows+1):               {maxBatchRows, 1},
		strings.Repeat(strings.Repeat("x", 1<<20)+"\n", 17): {16, 1},
	} {
		var sizes []int64
		var done, total int64
		load{
			table: "s string", opt: Options{Progress: func(d, t int64) { done, total = d, t }},
			each: func(batch arrow.RecordBatch) { sizes = append(sizes, batch.NumRows()) },
		}.of(t, "s\n"+content).gives(t, "")
		if !slices.Equal(sizes, want) || done != total || total != int64(len(content)+2) {
			t.Fatalf("batches of %v rows, and progress %d of %d", sizes, done, total)
		}
	}
}

// Long enough for every kind of token to lie across the edge of a window.
func TestRandomTextSurvivesBothFormats(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "longer text", ",", ";", `"`, "\n", "\r\n", "\r", "\t", " ", "é", "😀", `\`, "NA"}
	csv, json, want := []byte("id,s\r\n"), []byte(nil), []byte(nil)
	for id := range 60_000 {
		var s string
		for range random.IntN(5) {
			s += pieces[random.IntN(len(pieces))]
		}
		field := s
		if s == "" || strings.ContainsAny(s, ",\"\r\n") {
			field = `"` + strings.ReplaceAll(s, `"`, `""`) + `"`
		}
		quoted := text.AppendJSONString(nil, s)
		csv = fmt.Appendf(csv, "%d,%s\r\n", id, field)
		json = fmt.Appendf(json, "{\"id\":%d,\"s\":%s}\r\n", id, quoted)
		want = fmt.Appendf(want, "%d %s\n", id, quoted)
	}
	l := load{table: "id long, s string"}
	for content, badRow := range map[string]string{string(csv): "x,", string(json): `{"id":"x"}`} {
		l.of(t, content).gives(t, strings.TrimSpace(string(want)))
		lines := strings.Count(replace(content, "\r\n", "\n", "\r", "\n"), "\n")
		_ = l.of(t, content+badRow).refuses(t, fmt.Sprintf("line %d,", lines+1))
	}
}

func TestOwnOutputLoadsBack(t *testing.T) {
	t.Parallel()
	const table = "s string, b binary, f fixed[1], u uuid, x float, d decimal(38,2), t timestamptz, " +
		"l list<double>, m map<date, list<binary>>, r struct<a string, b map<struct<k int>, time>>"
	json := `{"s":"","b":"","f":"0a","u":"00000000-0000-0000-0000-000000000005","x":"NaN","d":123456789012345678901234567890123456.70,` +
		`"t":"-0001-01-01T00:00:00.000001Z","l":[1.234,"-Infinity",null,-0],"m":{"2024-01-02":["","ff",null]},"r":{"a":"NA","b":{"{\"k\":1}":"01:02:03"}}}`
	var csv, again []byte
	fields := tableOf(table)
	_, want, _ := load{table: table}.of(t, json).run(t)
	load{table: table, each: func(batch arrow.RecordBatch) {
		for i, f := range fields {
			csv = fmt.Appendf(csv, `,"%s"`, replace(string(text.AppendAt(nil, f.Type, batch.Column(i), 0)), `"`, `""`))
			again = text.AppendJSON(fmt.Appendf(again, ",%q:", f.Name), f.Type, batch.Column(i), 0)
		}
	}}.of(t, json).gives(t, "")
	if got := "{" + string(again[1:]) + "}"; got != json {
		t.Fatalf("got  %s\nwant %s", got, json)
	}
	load{table: table}.of(t, "s,b,f,u,x,d,t,l,m,r\n"+string(csv[1:])).gives(t, want)
	load{table: "k string not null, v long"}.of(t, "k,v\n\"\",\n ,\n").gives(t, "\"\" null\n\" \" null")
}

func BenchmarkCSV(b *testing.B) {
	content := []byte("key,customer,status,price,day,clerk,comment\n")
	for i := range 200_000 {
		content = fmt.Appendf(content, "%d,%d,O,%d.%02d,1995-03-%02d,Clerk#%09d,quick deposits sleep after the final packages\n",
			4*i, i%150_000, i*7, i%100, 1+i%28, i%1000)
	}
	for name, table := range map[string]string{
		"infer and read": "",
		"read":           "key long, customer long, status string, price decimal(15,2), day date, clerk string, comment string",
	} {
		b.Run(name, func(b *testing.B) {
			l := load{table: table, each: func(arrow.RecordBatch) {}}.of(b, string(content))
			b.SetBytes(int64(len(content)))
			for b.Loop() {
				if _, _, err := l.run(b); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
