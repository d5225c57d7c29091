package parquetio

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/parquet-go/parquet-go/deprecated"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func withIDs(fields []schema.Field) []arrow.Field {
	tagged := make([]arrow.Field, len(fields))
	for i, f := range fields {
		t, parts := f.Type.Arrow(), withIDs(f.Type.Fields)
		switch f.Type.Kind {
		case schema.List:
			t = arrow.ListOfField(parts[0])
		case schema.Map:
			t = arrow.MapOfFields(parts[0], parts[1])
		case schema.Struct:
			t = arrow.StructOf(parts...)
		}
		id := arrow.NewMetadata([]string{"PARQUET:field_id"}, []string{strconv.Itoa(f.ID)})
		tagged[i] = arrow.Field{Name: f.Name, Type: t, Nullable: !f.Required, Metadata: id}
	}
	return tagged
}

// writeForeign writes with arrow-go, which shares no code with this package's writer.
func writeForeign(t *testing.T, fields []arrow.Field, rows []row, options ...parquet.WriterProperty) []byte {
	t.Helper()
	batch := buildBatch(arrow.NewSchema(fields, nil), rows)
	options = append(options, parquet.WithDataPageSize(1000), parquet.WithBatchSize(77), parquet.WithMaxRowGroupLength(700))
	var out bytes.Buffer
	w, err := pqarrow.NewFileWriter(batch.Schema(), &out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
	check(t, err)
	check(t, w.Write(batch))
	check(t, w.Close())
	return out.Bytes()
}

// encodings gives each named column an encoding.
func encodings(byEncoding map[parquet.Encoding]string) []parquet.WriterProperty {
	options := []parquet.WriterProperty{parquet.WithDictionaryDefault(false), parquet.WithDataPageVersion(parquet.DataPageV2)}
	for encoding, names := range byEncoding {
		for _, name := range names {
			options = append(options, parquet.WithEncodingFor(string(name), encoding))
		}
	}
	return options
}

var foreignOptions = map[string][]parquet.WriterProperty{
	"snappy":   {parquet.WithCompression(compress.Codecs.Snappy), parquet.WithStoreDecimalAsInteger(true)},
	"gzip":     {parquet.WithCompression(compress.Codecs.Gzip), parquet.WithVersion(parquet.V1_0)},
	"brotli":   {parquet.WithCompression(compress.Codecs.Brotli), parquet.WithCompressionLevel(1)},
	"lz4":      {parquet.WithCompression(compress.Codecs.Lz4Raw)},
	"zstd v2":  {parquet.WithCompression(compress.Codecs.Zstd), parquet.WithDataPageVersion(parquet.DataPageV2)},
	"fallback": {parquet.WithDictionaryPageSizeLimit(1000)},
	"delta": encodings(map[parquet.Encoding]string{parquet.Encodings.RLE: "a", parquet.Encodings.DeltaBinaryPacked: "bcjr",
		parquet.Encodings.DeltaByteArray: "ns", parquet.Encodings.DeltaLengthByteArray: "q"}),
	"split": encodings(map[parquet.Encoding]string{parquet.Encodings.ByteStreamSplit: "bcdep"}),
}

func TestReadsAnotherWritersFiles(t *testing.T) {
	t.Parallel()
	fields := columns(t, everyFlatType+","+someNestedTypes)
	rows := newGenerator(1, 400, 0.2).rows(fields, 1000)
	for name, options := range foreignOptions {
		t.Run(name, func(t *testing.T) {
			data := writeForeign(t, withIDs(fields), rows, options...)
			expectRows(t, data, fields, rows)
			for i, field := range fields[:14] {
				expectStats(t, open(t, data).Stats(1, field), rows[700:], i, false)
			}
		})
	}
}

func TestAnotherReaderReadsOurFiles(t *testing.T) {
	t.Parallel()
	fields := columns(t, everyFlatType+","+someNestedTypes)
	for _, distinct := range []uint64{20, 1 << 40} {
		rows := newGenerator(1, distinct, 0.2).rows(fields, 1000)
		data, _ := writeFile(t, fields, 700, toBatch(fields, rows))
		table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
		check(t, err)
		var got []row
		for batches := array.NewTableReader(table, 0); batches.Next(); {
			got = append(got, toRows(batches.RecordBatch())...)
		}
		check(t, difference(got, rows))
	}
}

func TestTimesHaveConvertedTypes(t *testing.T) {
	t.Parallel()
	var got []deprecated.ConvertedType
	for _, e := range schemaElements(columns(t, "a time, b timestamp, c timestamptz"))[1:] {
		got = append(got, e.ConvertedType.V)
	}
	if want := []deprecated.ConvertedType{deprecated.TimeMicros, deprecated.TimestampMicros, deprecated.TimestampMicros}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSchemaFollowsIceberg(t *testing.T) {
	t.Parallel()
	data, _ := writeFile(t, columns(t, `a decimal(9,2) not null, b decimal(18,2), c decimal(19,2), d uuid,
		e time, f timestamp, g timestamptz, h list<date>, i map<string, fixed[3]>`), 0)
	reader, err := file.NewParquetReader(bytes.NewReader(data))
	check(t, err)
	var got []string
	for _, c := range reader.MetaData().Schema.Columns() {
		got = append(got, fmt.Sprintf("%d %s %s %s %d %.31s", c.SchemaNode().FieldID(), c.Path(),
			c.SchemaNode().RepetitionType(), c.PhysicalType(), max(0, c.TypeLength()), c.LogicalType()))
	}
	want := []string{
		"1 a required INT32 0 Decimal(precision=9, scale=2)",
		"2 b optional INT64 0 Decimal(precision=18, scale=2)",
		"3 c optional FIXED_LEN_BYTE_ARRAY 9 Decimal(precision=19, scale=2)",
		"4 d optional FIXED_LEN_BYTE_ARRAY 16 UUID",
		"5 e optional INT64 0 Time(isAdjustedToUTC=false, tim",
		"6 f optional INT64 0 Timestamp(isAdjustedToUTC=false",
		"7 g optional INT64 0 Timestamp(isAdjustedToUTC=true,",
		"10 h.list.element optional INT32 0 Date",
		"11 i.key_value.key required BYTE_ARRAY 0 String",
		"12 i.key_value.value optional FIXED_LEN_BYTE_ARRAY 3 None",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestFilesThatWouldBeMisreadAreRefused(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a timestamp")
	nanos := withIDs(fields)
	nanos[0].Type = &arrow.TimestampType{Unit: arrow.Nanosecond}
	for name, stored := range map[string][]arrow.Field{"no field ids": schema.ArrowSchema(fields).Fields(), "nanoseconds": nanos} {
		if _, err := readRows(writeForeign(t, stored, []row{{int64(1)}}), fields, nil); !errors.Is(err, errs.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAbsentStatisticsRuleNothingOut(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a double")
	data := writeForeign(t, withIDs(fields), []row{{1.0}, {nil}}, parquet.WithStats(false))
	if got := open(t, data).Stats(0, fields[0]); got.Counted || got.NaNsCounted || got.Min != nil || got.Max != nil {
		t.Errorf("got %+v", got)
	}
}

// Without checksums damage may change a value, but it must not crash the reader.
func TestDamageToUncheckedFilesIsSurvived(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a boolean, b int, c long, n string, q binary, f decimal(20,2), u map<string, struct<x: list<int>, y: float>>")
	g := newGenerator(1, 10, 0.2)
	rows := g.rows(fields, 40)
	for _, name := range []string{"delta", "fallback", "snappy"} {
		data, noticed := writeForeign(t, withIDs(fields), rows, foreignOptions[name]...), 0
		for range 800 {
			damaged := slices.Clone(data)
			damaged[g.IntN(len(data))] ^= byte(g.Uint32())
			if _, err := readRows(damaged, fields, randomSkip(g.Rand, len(rows), float64(g.IntN(2))/4)); errors.Is(err, errs.ErrCorrupt) {
				noticed++
			} else if err != nil {
				t.Fatal(err)
			}
		}
		if noticed == 0 {
			t.Errorf("%s: no damage was noticed", name)
		}
	}
}
