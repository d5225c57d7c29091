package iceberg

import (
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

func by(field int, transform schema.Transform, width int) schema.Partition {
	return schema.Partition{FieldID: field, Transform: transform, Width: width}
}

func TestCheckRefuses(t *testing.T) {
	t.Parallel()
	changed := func(change func(*catalog.Layout)) catalog.Layout {
		layout := testLayout(2)
		change(&layout)
		return layout
	}
	for _, c := range []struct {
		layout         catalog.Layout
		columns, words string
	}{
		{testLayout(2), "id boolean", "cannot hash the boolean"},
		{testLayout(1), "id double", "cannot be part of a key"},
		{testLayout(1), "id list<int>", "cannot be part of a key"},
		{testLayout(0), "id long", "0 buckets"},
		{changed(func(l *catalog.Layout) { l.Key = nil }), "id long", "needs a key"},
		{changed(func(l *catalog.Layout) { l.Key = []int{1, 1} }), "id long", "twice"},
		{changed(func(l *catalog.Layout) { l.Key = []int{1, 9} }), "id long", "not among"},
		{changed(func(l *catalog.Layout) { l.BucketKey = 2 }), "id long, v int", "column of the key"},
		{changed(func(l *catalog.Layout) { l.Name = ".." }), "id long", "cannot name a folder"},
		{testLayout(1), "id long, _pos int", "reserves"},
		{testLayout(1), `id long, "a.b" int, a struct<b int>`, "dots"},
		{testLayout(2), "id long, id_bucket" + nameSuffix(testLayout(2)) + " int", "partition fields"},
		{testLayout(1, by(2, schema.Hour, 0)), "id long, d date", "cannot be partitioned by hour"},
		{testLayout(1, by(1, schema.Day, 0)), "id long", "cannot be partitioned by day"},
		{testLayout(1, by(2, schema.Identity, 0)), "id long, l list<int>", "cannot be partitioned"},
		{testLayout(1, by(2, schema.Truncate, 2)), "id long, d double", "cannot be partitioned"},
		{testLayout(1, by(1, schema.Truncate, 0)), "id long", "width of 0"},
		{testLayout(1, by(1, schema.Truncate, 1000)), "id decimal(2,0)", "width of 1000"},
		{testLayout(1, by(1, schema.Identity, 0), by(2, schema.Truncate, 5)), "id decimal(9,2), d decimal(20,0)", "only one partition of type decimal"},
		{testLayout(1, by(2, schema.Identity, 0)), "id long, u uuid", "would miss rows"},
		{testLayout(1, by(1, "week", 0)), "id long", "not a partition transform"},
		{testLayout(1, by(7, schema.Identity, 0)), "id long", "would not have"},
		{testLayout(1, by(1, schema.Day, 0), by(1, schema.Year, 0)), "id date", "both day and year"},
		{testLayout(1, by(1, schema.Identity, 0), by(1, schema.Identity, 0)), "id date", "Keep one"},
	} {
		expect.Error(t, new(format).Check(c.layout, parseColumns(c.columns)), errs.ErrInvalid, c.words)
	}
	check(new(format).Check(testLayout(1), parseColumns("id boolean, __rowid long")))
	for typ, v := range map[string]schema.Value{"double": math.NaN(), "float": math.Inf(1), "date": int64(3_000_000), "uuid": "short", "string": "\xff"} {
		f := &fixture{columns: parseColumns("id long, v " + typ)}
		f.setDefault("v", v)
		expect.Error(t, new(format).Check(testLayout(1), f.columns), errs.ErrInvalid, "this default")
	}
}

func TestPartitionNamesNeverMeetColumns(t *testing.T) {
	t.Parallel()
	layout := testLayout(2, by(2, schema.Identity, 0), by(3, schema.Identity, 0), by(4, schema.Identity, 0), by(5, schema.Truncate, 1), by(5, schema.Truncate, 2))
	f := newFixture(t, layout, `id long, id_bucket int, "a b" int, "A-b" int, "1日" string`)
	r := record{int64(1), int64(2), int64(3), int64(4), "five"}
	f.add(f.write(r))
	f.evolve(`id_bucket long, id int, a_b int, "a b" int, x string`)
	f.add()
	spec := f.stored().PartitionSpec()
	must(spec.BindToSchema(f.stored().CurrentSchema(), nil, nil))
	for _, field := range spec.Fields() {
		if _, err := f.columns.Find(field.Name); err == nil || !regexp.MustCompile(`^[a-z_]\w*$`).MatchString(field.Name) {
			t.Fatalf("a partition field is named %q", field.Name)
		}
	}
	equal(t, "rows", f.scan(table.WithRowFilter(ice.EqualTo(ice.Reference("a b"), int32(4)))), show(r))
}

func TestFieldIDsAreKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	f.layout.Name = "gaps"
	f.evolve("id long, _ int, s struct<l list<map<string, int>>>")
	f = f.reopen()
	check(f.Create(ctx, lake.Unguarded, f.layout, f.columns))
	equal(t, "ids", must(ice.IndexNameByID(f.stored().CurrentSchema())), "map[1:id 3:s 4:s.l 5:s.l.element 6:s.l.element.key 7:s.l.element.value]")
	equal(t, "schema id and last column id", []int{f.now().SchemaID, f.stored().LastColumnID()}, "[2 7]")
}

func TestEvolution(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(2, by(2, schema.Truncate, 10), by(4, schema.Identity, 0)), "id int, n int, x float, d decimal(4,2), gone string")
	price := decimal128.FromI64(-150)
	old := f.write(record{int64(1), int64(-5), 1.5, price, "a"}, record{int64(1), int64(-6), 2.5, price, "b"})
	first := f.commit(lake.Commit{Added: []lake.DataFile{old}, Deletes: masks{old.Path: roaring.BitmapOf(1)}})
	lineage, narrow := map[string]string{}, f.columns
	checkLineage(f, lineage)

	f.evolve("key long, n long, x double, d decimal(30,2), _ string, gone string, tier string")
	f.setDefault("tier", "basic")
	f.add()
	equal(t, "head", []any{f.now().SchemaID, f.now().Altered}, []any{2, ""})
	checkLineage(f, lineage)
	for _, m := range f.manifests() {
		equal(t, "bytes of a partition bound", len(*m.Partitions()[1].LowerBound), 8)
	}
	kept := record{int64(1), int64(-5), 1.5, price, nil, "basic"}
	added := record{int64(1) << 40, int64(1) << 41, 0.1, price, "c", "gold"}
	f.add(f.write(added))
	equal(t, "rows", f.scan(), show(kept, added))
	for _, filter := range []ice.BooleanExpression{
		ice.EqualTo(ice.Reference("key"), int64(1)),
		ice.LessThan(ice.Reference("n"), int64(0)),
		ice.GreaterThan(ice.Reference("x"), 1.0),
		ice.EqualTo(ice.Reference("tier"), "basic"),
	} {
		equal(t, filter.String(), f.scan(table.WithRowFilter(filter)), show(kept))
	}
	for _, columns := range []*schema.Schema{narrow, f.columns} {
		file := must(f.Files(ctx, first.ID, columns))[0]
		equal(t, "the old snapshot", record{file.Partition, file.Stats[2].Min, file.Stats[3].Max}, record{old.Partition, -6, 2.5})
	}

	f.evolve("key long, n long, x string, d decimal(30,2)")
	_, err := f.try(lake.Commit{})
	expect.Error(t, err, errs.ErrInvalid, `"x" cannot change from double to string`)
	f.evolve("_ long, n long, x double, d decimal(30,2)")
	_, err = f.try(lake.Commit{})
	expect.Error(t, err, errs.ErrInvalid, "key")
}

func TestSchemaMayReturnToAnEarlierOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	for _, columns := range []string{"key long", "id long", "id long"} {
		f.evolve(columns)
		f.add()
		head := f.reopen().now()
		equal(t, "head", []any{head.SchemaID, head.Altered, f.stored().CurrentSchema().Field(0).Name}, []any{f.columns.ID, "", f.columns.Fields[0].Name})
	}
}

func TestDefaultsStayInTheSpecsForm(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		typ   string
		value schema.Value
		want  string
	}{
		{"boolean", false, `false`},
		{"long", int64(math.MaxInt64), `9223372036854775807`},
		{"double", 1.0, `1.0`},
		{"float", 0.0, `0.0`},
		{"decimal(38,3)", decimal128.FromI64(-50), `"-0.050"`},
		{"date", int64(-1), `"1969-12-31"`},
		{"time", int64(81068_000001), `"22:31:08.000001"`},
		{"timestamp", int64(1510871468_000000), `"2017-11-16T22:31:08.000000"`},
		{"timestamptz", int64(1), `"1970-01-01T00:00:00.000001+00:00"`},
		{"string", "", `""`},
		{"uuid", strings.Repeat("\xab", 16), `"abababab-abab-abab-abab-abababababab"`},
		{"binary", "\x00\xff", `"00FF"`},
	} {
		f := newFixture(t, testLayout(1), "id long")
		f.evolve("id long, v " + c.typ)
		f.setDefault("v", c.value)
		for _, writer := range []*fixture{f, f, f.reopen(), f} {
			writer.add()
			var stored struct {
				Schemas []struct{ Fields []map[string]json.RawMessage }
			}
			check(json.Unmarshal(f.read(f.keyOf(writer.now().MetadataLocation)), &stored))
			field := stored.Schemas[1].Fields[1]
			equal(t, c.typ, []string{string(field["initial-default"]), string(field["write-default"])}, []string{c.want, c.want})
		}
	}
}
