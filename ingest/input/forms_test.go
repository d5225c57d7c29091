package input

import (
	"bytes"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/tarn-db/tarn/source"
)

const (
	cleanCSV  = "id,full_name,price,day,paid\n1,Zoë,1234.5,2024-03-04,true\n2,NA,-7.25,2024-12-25,false\n3,x,,,\n"
	cleanJSON = `{"id":1,"full_name":"Zoë","price":1234.5,"day":"2024-03-04","paid":true}
{"id":2,"full_name":"NA","price":-7.25,"day":"2024-12-25","paid":false}
{"id":3,"full_name":"x","price":null,"day":null,"paid":null}
`
	cleanColumns = "id long, full_name string, price double, day date, paid boolean"
	cleanTable   = "id long not null, full_name string, price double, day date, paid boolean"
	cleanRows    = `1 "Zoë" 1234.5 "2024-03-04" true
2 "NA" -7.25 "2024-12-25" false
3 "x" null null null`
)

func replace(s string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(s) }

func gzipOf(s string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	must(w.Write([]byte(s)))
	must(0, w.Close())
	return b.String()
}

func zstdOf(s string) string { return string(must(zstd.NewWriter(nil)).EncodeAll([]byte(s), nil)) }

func TestEveryFormGivesTheCleanTable(t *testing.T) {
	t.Parallel()
	semicolons := replace(cleanCSV, ",", ";")
	days := func(a, b string) string { return replace(cleanCSV, "2024-03-04", a, "2024-12-25", b) }
	forms := map[string]string{
		"semicolons":                 semicolons,
		"tabs":                       replace(cleanCSV, ",", "\t"),
		"pipes":                      replace(cleanCSV, ",", "|"),
		"sep line":                   "sep=:\r\n" + replace(cleanCSV, ",", ":"),
		"space after delimiter":      replace(cleanCSV, ",", ", "),
		"trailing delimiter":         replace(cleanCSV, "\n", ",\n"),
		"empty first column":         "," + replace(cleanCSV, "\n", "\n,"),
		"all quoted":                 `"` + strings.TrimSuffix(replace(cleanCSV, ",", `","`, "\n", "\"\n\""), `"`),
		"mixed line ends":            replace(cleanCSV, "true\n", "true\r\n", "false\n", "false\r"),
		"empty rows":                 "\n" + replace(cleanCSV, "true\n", "true\n\n   \n,,,,\n") + ",,,,\n\n",
		"title":                      "Orders\n" + cleanCSV,
		"title and empty row":        "Orders, 2024;;;;\n;;;;\n" + semicolons,
		"export details":             "Exported,2024-01-01\nBy,Ann\n\n" + cleanCSV,
		"named details":              "Report,Orders\nFrom,2024-01-01\nTo,2024-12-31\nRows,3\n\n" + cleanCSV,
		"details that name a column": "Paid,any\nYear,2024\n\n" + cleanCSV,
		"title and date":             "Orders\n2024-01-01\n\n" + cleanCSV,
		"title that names a column":  "Price\nBy order\n\n" + cleanCSV,
		"title with commas":          "Orders, paid, unpaid\nConfidential\n\n" + cleanCSV,
		"group names":                "Who,,What,,\n" + cleanCSV,
		"spaced header":              replace(cleanCSV, "id,", " id ,"),
		"spaced values":              replace(cleanCSV, "1234.5", " 1234.5 ", "true", "true "),
		"decimal comma":              replace(semicolons, ".", ","),
		"quoted decimal comma":       replace(cleanCSV, "1234.5", `"1234,5"`, "-7.25", `"-7,25"`),
		"thousands commas":           replace(cleanCSV, "1234.5", `"1,234.5"`),
		"thousands points":           replace(semicolons, "1234.5", "1.234,5", "7.25", "7,25"),
		"thousands spaces":           replace(semicolons, "1234.5", "1\u202f234,5", "7.25", "7,25"),
		"thousands apostrophes":      replace(cleanCSV, "1234.5", "1'234.5"),
		"exponents":                  replace(cleanCSV, "1234.5", "1.2345E+03", "-7.25", "-725e-2"),
		"full-width digits":          replace(cleanCSV, "1234.5", "１２３４．５", "-7.25", "－７．２５"),
		"minus sign":                 replace(cleanCSV, "-7.25", "−7.25"),
		"brackets":                   replace(cleanCSV, "-7.25", "(7.25)"),
		"trailing minus":             replace(cleanCSV, "-7.25", "7.25-"),
		"day first":                  days("04/03/2024", "25/12/2024"),
		"month first":                days("3/4/2024", "12/25/2024"),
		"dotted dates":               days("04.03.2024", "25.12.2024"),
		"year and slashes":           days("2024/3/4", "2024/12/25"),
		"month names":                days("4 Mar 2024", "25-DEC-2024"),
		"long dates":                 days(`"Monday, March 4th, 2024"`, "December 25 2024"),
		"boolean case":               replace(cleanCSV, "true", "TRUE", "false", "False"),
		"null words":                 replace(cleanCSV, "x,,,", `x,N/A,NULL,None`),
		"json array":                 "[\n" + replace(strings.TrimSpace(cleanJSON), "\n", ",\n") + "\n]",
		"json indented":              replace(cleanJSON, ",", ",\n  ", "{", "{\n  ", ":", ": "),
		"json escapes":               replace(cleanJSON, "ë", `\u00eb`),
		"json without nulls":         replace(cleanJSON, `,"price":null,"day":null,"paid":null`, ""),
		"json day first":             replace(cleanJSON, "2024-03-04", "04/03/2024", "2024-12-25", "25/12/2024"),
		"json empty lines":           replace(cleanJSON, "\n", "\n  \n"),
	}
	for format, clean := range map[string]string{"csv ": cleanCSV, "json ": cleanJSON} {
		forms[format+"clean"] = clean
		forms[format+"crlf"] = replace(clean, "\n", "\r\n")
		forms[format+"cr"] = replace(clean, "\n", "\r")
		forms[format+"no last line end"] = strings.TrimSpace(clean)
		forms[format+"byte-order mark"] = "\ufeff" + clean
		forms[format+"utf-16le"] = must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))
		forms[format+"utf-32"] = must(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewEncoder().String(clean))
		forms[format+"gzip"] = gzipOf(clean)
		forms[format+"zstd"] = zstdOf(clean)
	}
	for name, content := range forms {
		t.Run(name, func(t *testing.T) {
			load{table: cleanTable}.of(t, content).gives(t, cleanRows)
			load{}.of(t, content).infers(t, cleanColumns, cleanRows)
		})
	}
}

func TestFormsThatNeedTheTable(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"header case and spacing": replace(cleanCSV, "id,full_name", "ID,Full Name"),
		"column order":            "paid,day,price,full-name,id\ntrue,2024-03-04,1234.5,Zoë,1\nfalse,2024-12-25,-7.25,NA,2\n,,,x,3",
		"whole numbers with .0":   replace(cleanCSV, "\n1,", "\n1.0,"),
		"yes and no":              replace(cleanCSV, "true", "Yes", "false", "0"),
		"compact dates":           replace(cleanCSV, "2024-03-04", "20240304", "2024-12-25", "2024-12-25 00:00:00"),
		"title as wide":           "a,b,c,d,e\n" + cleanCSV,
		"json numbers as text":    replace(cleanJSON, "1234.5", `"1234.5"`, "true", `"true"`),
		"json member case":        replace(cleanJSON, `"id"`, `"ID"`),
	} {
		t.Run(name, func(t *testing.T) { load{table: cleanTable}.of(t, content).gives(t, cleanRows) })
	}
}

func TestValues(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		table, content, rows string
		opt                  Options
	}{
		{table: "t time", content: "t\n1:05 PM\n12:00:30am\n12 p.m.\n7:05", rows: "\"13:05:00\"\n\"00:00:30\"\n\"12:00:00\"\n\"07:05:00\""},
		{table: "t timestamp", content: "t\n3/14/2024 1:05 PM\n\"Mar 4, 2024 at 9:00\"", rows: "\"2024-03-14T13:05:00\"\n\"2024-03-04T09:00:00\""},
		{table: "t timestamptz", content: "t\n\"Mon, 04 Mar 2024 10:00:00 +0200\"", rows: `"2024-03-04T08:00:00Z"`},
		{table: "d date", content: "d\n03.04.2024", rows: `"2024-04-03"`},
		{table: "d date", content: "d\n03/03/2024", rows: `"2024-03-03"`},
		{table: "d date", content: "d\n03/04/2024\n3/4/69", opt: Options{DateOrder: "mdy"}, rows: "\"2024-03-04\"\n\"1969-03-04\""},
		{table: "d date", content: "d\n0044-03-15 BC\n0001-12-31 BC\n10000-01-01\n-0043-03-15", rows: "\"-0043-03-15\"\n\"0000-12-31\"\n\"+10000-01-01\"\n\"-0043-03-15\""},
		{table: "t timestamptz", content: "t\n0044-03-15 12:00:00+00:53:28 BC\n20000-01-01 00:00:00+00", rows: "\"-0043-03-15T11:06:32Z\"\n\"+20000-01-01T00:00:00Z\""},
		{table: "n long", content: "n\n\"1,200\"\n\"12,34,567\"", rows: "1200\n1234567"},
		{table: "n long", content: "n\n\"1,200\"", rows: "1200"},
		{table: "n double", content: "n\n1.234", rows: "1.234"},
		{table: "n double", content: "n\n1.234", opt: Options{DecimalMark: ','}, rows: "1234"},
		{table: "n double, m long", content: "n;m\n1.234;1\n2,5;2", rows: "1234 1\n2.5 2"},
		{table: "n double, m long", content: "n;m\n2,5;45.000", rows: "2.5 45000"},
		{table: "n double, s string", content: "n,s\n1.234,\"2,5\"", rows: `1.234 "2,5"`},
		{table: "n double", content: `{"n":1.234}`, opt: Options{DecimalMark: ','}, rows: "1.234"},
		{table: "n double, m long", content: `{"n":NaN,"m":NaN}`, rows: `"NaN" null`},
		{table: "s string, n long", content: "s,n\nNA,-9\nNone,NA", opt: Options{Nulls: []string{"NA", "-9"}}, rows: "null null\n\"None\" null"},
		{table: "s string, n long", content: "s,n\na,2\nb,3\nTotal,6", rows: "\"a\" 2\n\"b\" 3\n\"Total\" 6"},
		{table: "s string, n long", content: "s,n\na,2\nb,3\n\"Total\",5", rows: "\"a\" 2\n\"b\" 3\n\"Total\" 5"},
		{table: "s string, u string", content: "s,u\n\"\",\n a ,5\" disk", rows: "\"\" null\n\" a \" \"5\\\" disk\""},
		{table: "s string, n long", content: "s:n\na,b:1", opt: Options{Delimiter: ':'}, rows: `"a,b" 1`},
		{table: "s string", content: "s\na;b\n\n\"\"\n1;2\n", rows: "\"a;b\"\nnull\n\"\"\n\"1;2\""},
		{table: "id long not null", content: "id\n1\n\n2\n \n\n", rows: "1\n2"},
		{table: "s string", content: `{"s":1.50} {"s":[1, 2]} {"s":"\ud83d\ude00\ufffd"}`, rows: "\"1.50\"\n\"[1, 2]\"\n\"😀\ufffd\""},
		{table: "s struct<a int, b string>", content: `{"s":{"B":"x"}}`, rows: `{"a":null,"b":"x"}`},
		{table: cleanTable, content: "id,full_name,price,day,paid\n"},
		{table: cleanTable, content: "[]"},
	} {
		t.Run(c.content, func(t *testing.T) { load{table: c.table, opt: c.opt}.of(t, c.content).gives(t, c.rows) })
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ table, content, message string }{
		{"price decimal(15,2)", "price\n1\n\"12,5O\"", `in line 3, column "price": "12,5O" is not a decimal(15,2)`},
		{"s string, n long", "s,n\r\n\"a\r\nb\nc\",1\r\n\r\nd,x", `line 6, column "n"`},
		{"price decimal(15,2)", "price\n0.125", "would be rounded"},
		{"n int", "n\n2147483648", "out of range"},
		{"d date", "d\n01/01/2024\n03/04/2024", `line 3, column "d": "03/04/2024" could have the day or the month first`},
		{"", "d\n01/01/2024\n03/04/2024", `line 3, column "d": "03/04/2024" could have the day or the month first`},
		{"d date", "d\n13/01/2024\n01/13/2024", "in the order dmy"},
		{"d date", "d\n3/14/24", "--date-order"},
		{"d date", "d\n31/02/2024", "is not a date"},
		{"d date", "d\n0000-01-01 BC", "is not a date"},
		{"d date", "d\n-infinity", "--null=-infinity"},
		{"d date", "d\n45355", "is not a date"},
		{"n double", "n\n\"1,234\"", "--decimal-mark"},
		{"", "n;s\n1.234;x", "--decimal-mark"},
		{"n double", "n\n1.5\n\"2,5\"", `decimal mark is "."`},
		{"n double", "n\n\"1,23,4.5\"", "is not a double"},
		{"t timestamp", "t\n2024-01-01T00:00+02:00", "UTC offset"},
		{"id long not null, s string", "id,s\n,x", `line 2, column "id": a value is required`},
		{"a long, b long", "a,b\n1", "line 2: the header has 2 fields, and this row has 1. Give the row a field"},
		{"", "a,b\nx,y,z\n1,2,3", "line 2: the header has 2 fields, and this row has 3. Quote"},
		{"", "name\nSmith, John\nDoe, Jane", "line 2: the header has 1 field, and"},
		{"a long, b long", "a,,b\n1,2,3", "no header"},
		{"", "id,n\n1,5\nTotal,5\n", "line 3: the last row holds totals"},
		{"", "s,n\na,\"1,200.5\"\nb,0.1\nTotal,1200.6\n\n", "line 4: the last row holds totals"},
		{"s string, n long", "s;n\na;2\nb;3\nSum:;5", "line 4: the last row holds totals"},
		{"a string", "a\n\"x\ny", "line 2: a quote is opened"},
		{"a string", "a\n\"x\"y", "closing quote"},
		{"id long, price long", "id,prise\n", `no column "prise". Did you mean "price"?`},
		{"id long", "id,ID\n", "twice"},
		{"", "id,ID\n", "the same name"},
		{"a long", "", "empty"},
		{"", "\x7fELF\x02\x01\x01\x00\x00", "not CSV"},
		{"", "\xd0\xcf\x11\xe0", ".xls"},
		{"", gzipOf(cleanCSV)[:40], "cut short"},
		{"", "{\"a\":1}\n{\"a\":1,}", "line 2: the JSON is malformed"},
		{"", "{\"a\":1}\n{\"a\":1", "line 2: the file ends"},
		{"", "[{\"a\":1}", "the file ends"},
		{"", "{\"a\":1}\n7", "line 2: the JSON needs an object"},
		{"", `{"a":01}`, "malformed"},
		{"", `{"a":1,"a":2}`, "twice"},
		{"", `{"a":"\ud83d"}`, "not valid Unicode"},
		{"", `{"a":` + strings.Repeat("[", 20_000), "max depth"},
		{"a long", "{\"a\":1}\n{\"a\":1,\"b\":2}", `line 2: the table has no column "b"`},
		{"a list<int>", `{"a":[1,2.5]}`, `column "a": in "element": "2.5" is not an int`},
		{"a list<int>", "a\n[1] x", "is not a list<int>"},
		{"a struct<x int not null>", `{"a":{}}`, `in "x": a value is required`},
		{"a struct<x int>", `{"a":{"y":1}}`, `no member "y"`},
	} {
		t.Run(c.message, func(t *testing.T) { _ = load{table: c.table}.of(t, c.content).refuses(t, c.message) })
	}
}

func TestOverlongRowIsRefusedWithoutReadingIt(t *testing.T) {
	t.Parallel()
	// The damage after the limit would give another error, if it were reached.
	long := strings.Repeat("x", source.MaxRowBytes+(2<<20))
	for _, start := range []string{"a\n", "a\n\"", "\n{\"a\":\""} {
		packed := zstdOf(start + long)
		_ = load{table: "a string"}.of(t, packed[:len(packed)-4]).refuses(t, "line 2", "limit of 16 MB")
	}
}

func TestEvidenceAtTheEndCounts(t *testing.T) {
	t.Parallel()
	const rows = 3 * chunkBytes / 4
	content := "d;n;s\n" + strings.Repeat("03/04/2024;1.234;x\n", rows) + "13/04/2024;0,5;é"
	want := strings.Repeat("\"2024-04-03\" 1234 \"x\"\n", rows) + `"2024-04-13" 0.5 "é"`
	load{table: "d date, n double, s string"}.of(t, content).gives(t, want)
}
