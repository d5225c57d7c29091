package input

import (
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
)

func longsNamed(json string, names ...string) arrow.RecordBatch {
	var fields []arrow.Field
	for _, name := range names {
		fields = append(fields, optional(name, arrow.PrimitiveTypes.Int64))
	}
	return batchFrom(json, fields...)
}

func newColumnsOf(t *testing.T, l load) string {
	t.Helper()
	in := must(Open(t.Context(), l.paths, l.opt))
	defer func() { _ = in.Close() }()
	return schema.FormatColumns(must(in.NewColumns(t.Context(), tableOf(l.table))))
}

func TestNearNamesAreTwoColumns(t *testing.T) {
	t.Parallel()
	narrow, wide := load{table: "shopid long"}, load{table: "shopid long, shop_id long"}
	keys := load{table: narrow.table, want: &Want{Required: []int{1}, Only: []int{1}}}
	both := binaryForms(longsNamed(`[{"shop_id":2,"shopid":1}]`, "shop_id", "shopid"))
	both["csv"], both["json"] = "shop_id,shopid\n2,1", `{"shop_id":2,"shopid":1}`
	both["xlsx"] = workbookOf(false, textRow("shop_id", "shopid")+textRow("2", "1"))
	for name, content := range both {
		t.Run(name, func(t *testing.T) {
			_ = narrow.of(t, content).refuses(t, `no column "shop_id"`, "--evolve", "--ignore-columns")
			wide.of(t, content).gives(t, "1 2")
			keys.of(t, content).gives(t, "1")
			load{table: narrow.table, opt: Options{IgnoreColumns: []string{"shop_id"}}}.of(t, content).gives(t, "1")
			load{opt: Options{IgnoreColumns: []string{"shop_id"}}}.of(t, content).infers(t, "shopid long", "1")
			if added := newColumnsOf(t, narrow.of(t, content)); added != "shop_id long" {
				t.Errorf("the new columns are %s", added)
			}
		})
	}
	for _, content := range []string{`{"shop_id":2}`, parquetOf(longsNamed(`[{"shop_id":2}]`, "shop_id"), 9), parquetOf(longsNamed(`[{"ShopID":2}]`, "ShopID"), 9)} {
		_ = narrow.of(t, content).refuses(t, `If it is the table's "shopid"`)
		_ = keys.of(t, content).refuses(t, `"shopid" is missing`)
	}
	narrow.of(t, "Shop ID\n1").gives(t, "1")
	if added := newColumnsOf(t, narrow.of(t, "Shop ID,n\n1,2")); added != "n long" {
		t.Errorf("the new columns are %s", added)
	}
	_ = keys.of(t, "shop_id,Shop ID\n1,2").refuses(t, "twice")
	_ = wide.of(t, "shop id,shopid\n1,2").refuses(t, `no column "shop id"`)
	_ = narrow.of(t, `{"shopid":1} {"SHOPID":2}`).refuses(t, "twice")
	_ = load{table: "s struct<shopid long>"}.of(t, `{"s":{"shop_id":1}}`).refuses(t, `no member "shop_id"`)
	load{}.of(t, `{"a":1," a":2}`).gives(t, "1 2")
}

func TestAColumnIsNotTakenForAChangesOffset(t *testing.T) {
	t.Parallel()
	l := load{opt: Options{Changes: &ChangeFormat{OpColumn: "op"}}}.of(t, "op,id,offset\nc,1,5")
	in := must(Open(t.Context(), l.paths, l.opt))
	defer func() { _ = in.Close() }()
	_, err := in.Read(t.Context(), Read{Columns: source.Columns{Fields: tableOf("id long"), Key: []int{1}}, Changes: &Changes{}})
	if err == nil || !strings.Contains(err.Error(), `no column "offset"`) {
		t.Fatal(err)
	}
}

func TestIgnoredColumnsMayHoldAnything(t *testing.T) {
	t.Parallel()
	junk := Options{IgnoreColumns: []string{"junk", "column_1"}}
	for _, content := range []string{
		",id,Junk\n0,1,03/04/2024", parquetOf(batchFrom(`[{"id":1}]`, optional("id", arrow.PrimitiveTypes.Int64), optional("junk", arrow.Null)), 9),
	} {
		load{opt: junk}.of(t, content).infers(t, "id long", "1")
	}
	_ = load{table: "id long"}.of(t, ",id\n0,1").refuses(t, "--ignore-columns column_1")
}

func TestAnUnnamedPandasIndexIsNoColumn(t *testing.T) {
	t.Parallel()
	const index = "__index_level_0__"
	plain := longsNamed(`[{"id":5,"`+index+`":2}]`, "id", index)
	metadata := arrow.MetadataFrom(map[string]string{"pandas": `{"index_columns":["` + index + `"]}`})
	for _, content := range binaryForms(array.NewRecordBatch(arrow.NewSchema(plain.Schema().Fields(), &metadata), plain.Columns(), 1)) {
		load{}.of(t, content).infers(t, "id long", "5")
		load{exact: []string{index}}.of(t, content).gives(t, "5 2")
		load{table: "id long, " + index + " long"}.of(t, content).gives(t, "5 2")
		if added := newColumnsOf(t, load{table: "id long"}.of(t, content)); added != "" {
			t.Errorf("the new columns are %s", added)
		}
	}
	load{}.of(t, parquetOf(plain, 9)).gives(t, "5 2")
}

func TestEveryPathToAFileGivesItsPartition(t *testing.T) {
	inFolder(t, "d/zone=n/0.csv", "id\n1", "d/zone=s/0.csv", "id\n2", "d/_temporary/0.csv", "id\n3")
	for _, paths := range [][]string{{"d"}, {"d/*"}, {"d/*/*.csv"}, {"d/zone=n", "d/zone=s/0.csv"}} {
		load{paths: paths}.infers(t, "id long, zone string", "1 \"n\"\n2 \"s\"")
	}
	load{paths: []string{"d"}, opt: Options{IgnoreColumns: []string{"zone"}}}.gives(t, "1\n2")
	load{paths: []string{"d"}, table: "zone string, n long", opt: Options{NoHeader: true, Nulls: []string{"id"}}}.gives(t, "\"n\" null\n\"n\" 1\n\"s\" null\n\"s\" 2")
}

func TestAnErrorValueIsABadRow(t *testing.T) {
	t.Parallel()
	for _, bad := range []string{"#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", "#####"} {
		for _, content := range []string{"id,n\n1," + bad + "\n2,0.5", workbookOf(false, textRow("id", "n")+textRow("1", bad)+textRow("2", "0.5"))} {
			_ = load{}.of(t, content).refuses(t, ` 2, column "n"`, "error value", "--null")
			load{opt: Options{Reject: func(Rejection) error { return nil }}}.of(t, content).infers(t, "id long, n double", "2 0.5")
		}
	}
	load{}.of(t, "s\n#REF!\nx").gives(t, "\"#REF!\"\n\"x\"")
}

func TestNotesNameTheValueThatMadeAString(t *testing.T) {
	inFolder(t, "1.csv", "n,day,zip,word,label\ntbd,2024-01-02,10001,1,\"1\"\n2,2024-01-03,10002,x,\"2\"",
		"2.csv", "n,day,zip,word,label\n3,soon,00501,y,\"3\"")
	in := must(Open(t.Context(), []string{"."}, Options{}))
	defer func() { _ = in.Close() }()
	must(in.Infer(t.Context()))
	if want := []string{
		`column "n" is a string because of "tbd", in 1.csv line 2`,
		`column "day" is a string because of "soon", in 2.csv line 2`,
		`column "zip" is a string because of "00501", in 2.csv line 2`,
	}; !slices.Equal(in.Notes(), want) {
		t.Fatalf("got %q", in.Notes())
	}
}
