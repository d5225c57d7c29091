package catalog

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

type settings = map[string]string

func tryDefine(spec api.TableSpec) (*Definition, error) {
	fields, _ := schema.ParseColumns(`id long, x double, tags list<int>, "unit, name" string, at timestamp, n int, price decimal(9,2)`)
	spec.Schema = schema.ArrowSchema(fields)
	if spec.Key == nil {
		spec.Key = []string{"ID"}
	}
	described, err := FromSpec(spec)
	if err != nil {
		return nil, err
	}
	return Define(Name{"default", "t"}, "uuid", described)
}

func wantRefusal(t *testing.T, err error, phrase string) {
	t.Helper()
	if !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want a refusal that says %q", err, phrase)
	}
}

func TestSenselessTablesAreRefused(t *testing.T) {
	for phrase, spec := range map[string]api.TableSpec{
		"not exact":                           {Key: []string{"x"}},
		"cannot be nested":                    {Key: []string{"tags"}},
		"in the key twice":                    {Key: []string{"id", "Id"}},
		`Did you mean "price"`:                {Key: []string{"prise"}},
		"column of the primary key":           {BucketKey: "n"},
		"1 to 1024 buckets":                   {Buckets: -1},
		"not a merge engine":                  {Merge: "versioned"},
		"is in the key, so":                   {Merge: "versioned:id"},
		"an integer, a date or a timestamp":   {Merge: "versioned:x"},
		"needs the merge engine aggregate":    {Aggregates: settings{"n": "sum"}},
		"cannot be aggregated":                {Merge: "aggregate", Aggregates: settings{"id": "sum"}},
		"sum cannot combine":                  {Merge: "aggregate", Aggregates: settings{"at": "sum"}},
		"needs one aggregate function":        {Merge: "aggregate", Aggregates: settings{"n": "sum", "N": "max"}},
		`Did you mean "product"`:              {Merge: "aggregate", Aggregates: settings{"n": "prodcut"}},
		`Did you mean "tier.interval"`:        {Options: settings{"tier.intervall": "1s"}},
		"not a duration":                      {Options: settings{"gc.grace": "soon"}},
		"not a positive amount":               {Options: settings{"parquet.row-group-rows": "0"}},
		"allow, ignore or error":              {Options: settings{"delete.behavior": "maybe"}},
		"needs the merge engine versioned":    {Options: settings{"tombstone.retention": "1h"}},
		"given twice":                         {PartitionBy: []string{"n", "identity(N)"}},
		"positive width":                      {PartitionBy: []string{"truncate(n)"}},
		"number of buckets":                   {PartitionBy: []string{"bucket(4, id)"}},
		"use a column, year(), month(), day(": {PartitionBy: []string{"week(at)"}},
	} {
		_, err := tryDefine(spec)
		wantRefusal(t, err, phrase)
	}
}

func TestSpellings(t *testing.T) {
	d, err := tryDefine(api.TableSpec{
		PartitionBy: schema.SplitList(`"unit, name", DAYS(at), truncate(2, n), truncate(id,10), truncate[3]("unit, name")`),
		Options:     settings{"changelog.max-untiered": "2 GiB", "snapshot.retention": "7d"},
	})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{`"unit, name"`, "day(at)", "truncate(2, n)", "truncate(10, id)", `truncate(3, "unit, name")`}
	if got := d.PartitionTerms(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if o, _ := d.ParseOptions(); o.MaxUntieredBytes != 2<<30 || o.SnapshotRetention != 168*time.Hour || o.RowGroupRows != 128<<10 {
		t.Errorf("got %+v", o)
	}
}

func TestHarmfulAlterationsAreRefused(t *testing.T) {
	d, _ := tryDefine(api.TableSpec{Merge: "versioned:n", PartitionBy: []string{"day(at)"}})
	long := schema.Type{Kind: schema.Long}
	for phrase, change := range map[string]Alteration{
		"in the primary key":          DropColumn("id"),
		"version":                     DropColumn("n"),
		"partitioned by":              DropColumn("at"),
		`already a column "x"`:        RenameColumn("price", "X"),
		"needs a name":                RenameColumn("price", " "),
		"from double to long":         WidenColumn("x", long),
		"to decimal(12,3)":            WidenColumn("price", schema.Type{Kind: schema.Decimal, Precision: 12, Scale: 3}),
		`already a column "price"`:    AddColumns(NewColumn{Field: schema.Field{Name: "Price", Type: long}}),
		"give it a default":           AddColumns(NewColumn{Field: schema.Field{Name: "w", Type: long, Required: true}}),
		`the default of column "w"`:   AddColumns(NewColumn{Field: schema.Field{Name: "w", Type: long}, DefaultText: new("1.5")}),
		`there is no option "colour"`: SetOptions(settings{"colour": "red"}),
	} {
		_, err := d.Alter(change)
		wantRefusal(t, err, phrase)
	}
	if len(d.Schemas) != 1 || d.Field(7).Name != "price" || len(d.Options) != 0 {
		t.Errorf("a refused alteration changed the definition: %+v", d)
	}
}

func TestNamesCannotLeaveTheirFolder(t *testing.T) {
	for _, name := range []string{"", "..", "a/b", `a\b`, "a.b.c", ".a", "a b", "-a", "_tarn.t", "a\x00", strings.Repeat("a", 101)} {
		if _, err := ParseName(name); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%q gives %v", name, err)
		}
	}
	if name, err := ParseName("läden.order-lines_2"); err != nil || name != (Name{"läden", "order-lines_2"}) {
		t.Errorf("got %v, %v", name, err)
	}
}
