package iceberg

import (
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// randomValue returns a value of t, of any magnitude that t holds.
func randomValue(random *rand.Rand, t schema.Type) schema.Value {
	n := int64(random.Uint64()) >> random.IntN(64)
	switch t.Kind {
	case schema.Boolean:
		return n%2 == 0
	case schema.Int, schema.Date:
		return int64(int32(n))
	case schema.Time:
		return random.Int64N(86_400_000_000)
	case schema.Long, schema.Timestamp, schema.TimestampTZ:
		return n
	case schema.Float, schema.Double:
		return float64(float32(n) / 8)
	case schema.Decimal:
		if t.Precision == 38 {
			return decimal128.FromI64(n).Mul(decimal128.FromI64(random.Int64() >> random.IntN(64)))
		}
		return decimal128.FromI64(n % int64(math.Pow10(t.Precision)))
	}
	size := t.PlainWidth()
	if size == 0 {
		size = random.IntN(2 * maxBoundBytes)
	}
	pieces := []string{"\x00", "a", "\xff", "\xff"}
	if t.Kind == schema.String {
		pieces = []string{"a", "\x7f", "é", "\ud7ff", "\ufffd", "\U0010ffff"}
	}
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

var hashableTypes = []string{
	"int", "long", "decimal(9,2)", "decimal(18,0)", "decimal(38,10)", "date", "time", "timestamp", "timestamptz",
	"string", "uuid", "fixed[5]", "binary",
}

// The values are those of the spec's appendix on 32-bit hashes.
func TestHashesOfTheSpec(t *testing.T) {
	t.Parallel()
	id := uuid.MustParse("f79c3e09-677c-4bbd-a479-3f349cb785e7")
	for _, c := range []struct {
		typ   string
		value schema.Value
		want  int32
	}{
		{"int", int64(34), 2017239379},
		{"long", int64(34), 2017239379},
		{"decimal(4,2)", decimal128.FromI64(1420), -500754589},
		{"decimal(30,2)", decimal128.FromI64(1420), -500754589},
		{"date", int64(17486), -653330422},
		{"time", int64(81068_000000), -662762989},
		{"timestamp", int64(1510871468_000000), -2047944441},
		{"timestamptz", int64(1510871468_000001), -1207196810},
		{"string", "iceberg", 1210000089},
		{"uuid", string(id[:]), 1488055340},
		{"fixed[4]", "\x00\x01\x02\x03", -188683207},
		{"binary", "\x00\x01\x02\x03", -188683207},
	} {
		typ := must(schema.ParseType(c.typ))
		equal(t, c.typ, int32(hasher(typ)(schema.AppendPlain(nil, typ, c.value))), c.want)
	}
}

func TestBucketsAndBoundsAgreeWithIcebergGo(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	wider := map[string]string{"int": "long", "decimal(9,2)": "decimal(38,2)", "decimal(18,0)": "decimal(19,0)"}
	for _, name := range hashableTypes {
		typ := must(schema.ParseType(name))
		bucket := new(format).Bucketer(typ, 1000)
		var plain []byte
		for range 500 {
			v := randomValue(random, typ)
			plain = schema.AppendPlain(nil, typ, v)
			literal := must(ice.LiteralFromBytes(toIcebergType(typ), encodeBound(typ, v)))
			equal(t, name+" read by them", fromPartitionValue(literalValue(literal)), v)
			equal(t, name+" read by us", decodeBound(typ, must(literal.MarshalBinary())), v)
			want := ice.BucketTransform{NumBuckets: 1000}.Apply(ice.Optional[ice.Literal]{Val: literal, Valid: true}).Val
			equal(t, name+" bucket", bucket(plain), want)
			if wider[name] != "" {
				wide := must(schema.ParseType(wider[name]))
				bucket := new(format).Bucketer(wide, 1000)
				equal(t, name+" widened", []int{bucket(plain), bucket(schema.AppendPlain(nil, wide, v))}, []any{want, want})
			}
		}
		equal(t, name+" allocations", testing.AllocsPerRun(10, func() { bucket(plain) }), 0)
	}
}

func literalValue(l ice.Literal) any {
	if decimal, is := l.(ice.DecimalLiteral); is {
		return decimal
	}
	return l.Any()
}

func TestShortBoundsEncloseTheValue(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(7, 8))
	text, binary := schema.Type{Kind: schema.String}, schema.Type{Kind: schema.Binary}
	for _, typ := range []schema.Type{text, binary} {
		for range 2000 {
			v := randomValue(random, typ).(string)
			l, u := storedBounds(typ, v, v)
			lower, upper := l.(string), u.(string)
			valid := typ.Kind == schema.Binary || utf8.ValidString(lower+upper)
			if lower > v || upper < v || !valid || len(lower) > maxBoundBytes || len(upper) > maxBoundBytes+1 {
				t.Fatalf("%q got the bounds %q and %q", v, lower, upper)
			}
		}
	}
	bounds := func(typ schema.Type, v schema.Value) record {
		lower, upper := storedBounds(typ, v, v)
		return record{lower, upper}
	}
	equal(t, "highest text", bounds(text, strings.Repeat("\U0010ffff", 20))[1], nil)
	equal(t, "highest bytes", bounds(binary, strings.Repeat("\xff", 100))[1], nil)
	equal(t, "text cut inside a character", bounds(text, "a\xc3"), "[a b]")
	equal(t, "fixed", bounds(schema.Type{Kind: schema.Fixed, Length: 3}, "abc"), record{nil, nil})
	equal(t, "uuid", bounds(schema.Type{Kind: schema.UUID}, strings.Repeat("a", 16)), record{nil, nil})
	equal(t, "zero", bounds(schema.Type{Kind: schema.Double}, 0.0), "[-0 0]")
	equal(t, "NaN", bounds(schema.Type{Kind: schema.Double}, math.NaN()), record{nil, nil})
}

func TestPartitionsAndStatisticsOfEveryType(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(9, 10))
	for _, name := range append([]string{"boolean", "float", "double"}, hashableTypes...) {
		typ := must(schema.ParseType(name))
		for _, transform := range []schema.Transform{schema.Identity, schema.Truncate, schema.Year, schema.Month, schema.Day, schema.Hour} {
			p := schema.Partition{FieldID: 2, Transform: transform, Width: 3}
			if typ.Kind == schema.UUID || !toIcebergTransform(p).CanTransform(toIcebergType(typ)) {
				continue
			}
			f := newFixture(t, testLayout(2, p), "id long, v "+name)
			values := record{nil, randomValue(random, typ), randomValue(random, typ), randomValue(random, typ)}
			if typ.PlainWidth() == 0 {
				values = record{nil, "", "a/b", "é€"}
			} else if transform == schema.Hour {
				values = record{nil, int64(-1), int64(1510871468_000001)}
			}
			want := map[string]record{}
			for _, v := range values {
				file := f.place(record{int64(1), v})
				stats := schema.ConstantStats(v, 1)
				file.Rows, file.Stats, file.RowGroupOffsets = 1, map[int]schema.Stats{2: stats}, []int64{4, 90}
				if typ.Kind == schema.Fixed {
					stats.Min, stats.Max = nil, nil
				}
				want[file.Path] = record{file.Partition, stats, file.RowGroupOffsets}
				f.add(file)
			}
			equal(t, "files", len(f.files()), len(want))
			for _, file := range f.files() {
				equal(t, string(transform)+" of "+name, record{file.Partition, file.Stats[2], file.RowGroupOffsets}, want[file.Path])
			}
		}
	}
}

func TestDataKeysAreSafeAndUnused(t *testing.T) {
	t.Parallel()
	f := newFixtureInFolder(t, testLayout(2, schema.Partition{FieldID: 2, Transform: schema.Identity}), `id long, "../ö %" string`)
	safe, seen := regexp.MustCompile(`^db/t/data/[\w-]{1,70}/bucket-1/[\w-]+\.parquet$`), map[string]bool{}
	for _, v := range (record{"a/b", "..", ".", "", "north east", "100%", "%2F", "a=b?c#d", `c:\x`, "\x00", nil, nil, strings.Repeat("長", 5000)}) {
		key := f.NewDataKey(f.columns, 1, record{v})
		if !safe.MatchString(key) || seen[key] {
			t.Fatalf("%.20q got the key %q", v, key)
		}
		seen[key] = true
		check(f.store.Put(ctx, key, nil))
	}
}

func BenchmarkBucketer(b *testing.B) {
	bucket, plain := new(format).Bucketer(schema.Type{Kind: schema.Long}, 16), make([]byte, 8)
	for b.Loop() {
		bucket(plain)
	}
}

func TestAFileWithANaNHasNoBounds(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long, v double")
	file := f.place(record{int64(1), 1.0})
	stats := schema.Stats{Min: 1.0, Max: 1.0, Values: 2, Counted: true, NaNs: 1, NaNsCounted: true}
	file.Rows, file.Stats = 2, map[int]schema.Stats{2: stats}
	f.add(file)
	stats.Min, stats.Max = nil, nil
	equal(t, "statistics", f.files()[0].Stats[2], stats)
}

func TestAFileWithBoundsThatMisleadIsOutdated(t *testing.T) {
	t.Parallel()
	columns := &schema.Schema{Fields: []schema.Field{
		{ID: 1, Name: "id", Type: schema.Type{Kind: schema.Long}},
		{ID: 2, Name: "v", Type: schema.Type{Kind: schema.Double}},
		{ID: 3, Name: "f", Type: schema.Type{Kind: schema.Fixed, Length: 8}},
	}}
	c := must(newCodec(testLayout(1), columns))
	outdated := func(bounded int, nans int64) bool {
		b := must(ice.NewDataFileBuilder(*ice.UnpartitionedSpec, ice.EntryContentData, "/f", ice.ParquetFile, nil, nil, nil, 2, 1))
		b.NaNValueCounts(map[int]int64{2: nans}).UpperBoundValues(map[int][]byte{bounded: make([]byte, 8)})
		return c.decodeFile(ice.NewManifestEntry(ice.EntryStatusADDED, new(int64(1)), new(int64(1)), nil, b.Build())).Outdated
	}
	equal(t, "bounds of numbers, of numbers and a NaN, beside a NaN, and of a fixed",
		[]bool{outdated(2, 0), outdated(2, 1), outdated(1, 1), outdated(3, 0)}, []bool{false, true, false, true})
}
