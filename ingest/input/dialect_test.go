package input

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"
)

func TestAnEncodingIsNamedAndNeverGuessed(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"windows-1250": must(charmap.Windows1250.NewEncoder().String("id,city\n1,Brno\n2,Plzeň\n")),
		"cp852":        must(charmap.CodePage852.NewEncoder().String("id,city\n1,Brno\n2,Plzeň\n")),
		"Latin2":       must(charmap.ISO8859_2.NewEncoder().String("\n{\"id\":1,\"city\":\"Brno\"}\n{\"id\":2,\"city\":\"Plze\\u0148\",\"ř\":\"ř\\n\"}")),
	} {
		opt := Options{IgnoreColumns: []string{"ř"}}
		_ = load{opt: opt}.of(t, content).refuses(t, "line 3", "--encoding")
		_ = load{opt: opt, table: "id long, city string"}.of(t, content).refuses(t, "line 3", "--encoding")
		opt.Encoding = name
		load{opt: opt}.of(t, content).gives(t, "1 \"Brno\"\n2 \"Plzeň\"")
	}
	unmarked := must(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(cleanCSV))
	_ = load{}.of(t, unmarked).refuses(t, "--encoding")
	load{opt: Options{Encoding: "utf-16be"}}.of(t, unmarked).gives(t, cleanRows)
	load{opt: Options{Encoding: "windows-1252"}}.of(t, "\ufeff"+cleanCSV).gives(t, cleanRows)
	load{opt: Options{Encoding: "utf8"}}.of(t, "s\n\ufffd").gives(t, "\"\ufffd\"")

	_ = load{}.of(t, "s\n\"a\nb\xe9\"").refuses(t, "line 3", "0xE9")
	_ = load{}.of(t, "caf\xe9\nx").refuses(t, "line 1", "--encoding")
	_ = load{}.of(t, "\xff\xfes\x00\n\x00\x00\xd8x\x00").refuses(t, "line 2", "no character")
	cut := must(japanese.ShiftJIS.NewEncoder().String("s\n東京"))
	_ = load{opt: Options{Encoding: "shift_jis"}}.of(t, cut[:len(cut)-1]).refuses(t, "line 2", "no character")
}

func TestQuotesAndEscapes(t *testing.T) {
	t.Parallel()
	backslash := Options{Escape: '\\'}
	for _, c := range []struct {
		content, rows, flag string
		opt                 Options
	}{
		{`1,"the \"red\" one"`, `1 "the \"red\" one"`, "--escape", backslash},
		{`1,"12\""`, `1 "12\""`, "--escape", backslash},
		{`1,a\,b`, `1 "a,b"`, "--escape", backslash},
		{"1,a\\\nb\n2,\"C:\\temp\\\\\"\n3,\"x\"\"y\"", `1 "a\nb"` + "\n" + `2 "C:\\temp\\"` + "\n" + `3 "x\"y"`, "", backslash},
		{`1,"Blue" moon`, `1 "\"Blue\" moon"`, "--quote none", Options{Quote: "none"}},
		{"1,\"up\n2,down", "1 \"\\\"up\"\n2 \"down\"", "--quote none", Options{Quote: "none"}},
		{`1,'a,''b'`, `1 "a,'b"`, "", Options{Quote: "'"}},
		{`1,"a""b"`, `1 "a\"b"`, "", Options{Escape: '"'}},
	} {
		content := "id,s\n" + c.content + "\n"
		if c.flag != "" {
			_ = load{}.of(t, content).refuses(t, "line 2", c.flag)
		}
		load{opt: c.opt}.of(t, content).gives(t, c.rows)
		if got := streamed(t, "id long, s string", content, c.opt); got != c.rows {
			t.Errorf("%s as a stream gives %s", content, got)
		}
	}
}

// streamed reads a text as an endless input that comes a byte at a time.
func streamed(t *testing.T, table, content string, opt Options) string {
	t.Helper()
	opt.Stdin = iotest.OneByteReader(strings.NewReader(content))
	chunks := must(OpenChunks("-", opt))
	defer func() { _ = chunks.Close() }()
	var all []string
	for {
		in, err := chunks.Next(t.Context(), time.Nanosecond)
		if err == io.EOF {
			return strings.Join(all, "\n")
		}
		_, rows, err := load{table: table}.read(t, must(in, err))
		all = append(all, must(rows, err))
	}
}

func TestAStreamTakesAnEncodingAndNoHeader(t *testing.T) {
	t.Parallel()
	if got := streamed(t, "id long, s string", "1,\xe9\n2,b\n", Options{Encoding: "latin1", NoHeader: true}); got != "1 \"é\"\n2 \"b\"" {
		t.Fatal(got)
	}
}

func TestAFirstRowOfDataIsNotAHeader(t *testing.T) {
	t.Parallel()
	const table, rows = "id long not null, item string", "7 \"mug\"\n8 \"jar\""
	none := Options{NoHeader: true}
	for _, content := range []string{"7,mug\n8,jar\n", "\n7\tmug\n8\tjar", "\"7\";\"mug\"\n\"8\";\"jar\"", workbookOf(false, "<row/>"+textRow("7", "mug")+textRow("8", "jar"))} {
		for _, l := range []load{{table: table}, {}, {exact: []string{"id"}}, {exact: []string{"7"}}, {table: table, want: &Want{Required: []int{1}, Only: []int{1}}}} {
			_ = l.of(t, content).refuses(t, "--no-header")
		}
		load{table: table, opt: none}.of(t, content).gives(t, rows)
		load{opt: none}.of(t, content).infers(t, "column_1 long, column_2 string", rows)
	}
	_ = load{exact: []string{"id"}}.of(t, "mug,red\njar,blue").refuses(t, `no column "id"`, "--no-header")
	load{exact: []string{"land"}}.of(t, "land,2023,2024\nFR,1,2").gives(t, `"FR" 1 2`)

	_ = load{table: table, opt: none}.of(t, "7,mug,x").refuses(t, "column_3", "--ignore-columns")
	load{table: table, opt: Options{NoHeader: true, IgnoreColumns: []string{"column_1"}}}.of(t, "x,7,mug\ny,8,jar").gives(t, rows)
	_ = load{opt: none}.of(t, "1;2,5\n2;3,5").refuses(t, "--delimiter")

	keys := load{table: "a string, id long, b string", opt: none, want: &Want{Required: []int{2}, Only: []int{2}}}
	keys.of(t, "7\n8").gives(t, "7\n8")
	keys.of(t, "1,7,2").gives(t, "7")
	_ = keys.of(t, "1,7").refuses(t, "--ignore-columns")
}

func TestQuotesMarkStrings(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		"id,v\n1,\"2.50\"\n2,NA":                       "id long, v string",
		"id,v\n1,\"2024-01-02\"":                       "id long, v string",
		"id,\"v\"\n1,\"2,5\"":                          "id long, v string",
		"\"v\"\n\"1,234\"":                             "v string",
		"id,v\n1,\"2,5\"":                              "id long, v double",
		"id,v\n1,\"2.50\"\n2,3":                        "id long, v double",
		"id,v\n1,\"2024-01-02 03:04\"":                 "id long, v timestamp",
		"\"id\",\"v\"\n\"1\",\"2.50\"":                 "id long, v double",
		"\"id\",\"v\"\n1,\"1.10\"\n2,\"1.1\"":          "id long, v string",
		"id,v,w\n\"1\",\"2.50\",\"red lamp\"":          "id long, v double, w string",
		"id,v,w,d\n1,\"2.50\",\"lamp\",\"2024-01-02\"": "id long, v string, w string, d date",
		"\"id\",\"v\"\n\"a\",\"2,5\"":                  "id string, v double",
		"\"id\",\"v\"\n1,\"2024-01-02\"":               "id long, v date",
		"\"id\",\"v\"\n1,\"2024-01-02 03:04\"":         "id long, v timestamp",
		`{"v":"2024-01-02","w":"\u0032024-01-02"}`:     "v date, w string",
		`{"v":"Infinity","w":["\u00310:30"],"x":1}`:    "v string, w list<string>, x long",
	} {
		if columns, _, err := (load{}).of(t, content).run(t); err != nil || columns != want {
			t.Errorf("%s\ngives %s, %v, want %s", content, columns, err, want)
		}
	}
	load{table: "v double"}.of(t, "v\n\"2.50\"").gives(t, "2.5")
}

func TestBareNaNIsReadAtEveryPlaceInAWindow(t *testing.T) {
	t.Parallel()
	const row = `{"a":NaN,"b":[-Infinity,Infinity],"s":"NaN Infinity"}` + "\n"
	rows := 4*chunkBytes/len(row) + 2
	want := strings.TrimSpace(strings.Repeat(`"NaN" ["-Infinity","Infinity"] "NaN Infinity"`+"\n", rows))
	for shift := range len(`{"a":NaN,"b":[-Infinity,Infinity],`) {
		// The first window ends shift bytes into a row.
		spaces := strings.Repeat(" ", (4*chunkBytes-shift)%len(row))
		load{table: "a double, b list<double>, s string"}.of(t, spaces+strings.Repeat(row, rows)).gives(t, want)
	}
}
