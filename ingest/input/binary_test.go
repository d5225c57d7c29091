package input

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/tarn-db/tarn/internal/base/errs"
)

func batchFrom(json string, fields ...arrow.Field) arrow.RecordBatch {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema(fields, nil), strings.NewReader(json))
	return must(batch, err)
}

func optional(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true}
}

func parquetOf(batch arrow.RecordBatch, groupRows int64, options ...pqarrow.WriterOption) string {
	var b bytes.Buffer
	w := must(pqarrow.NewFileWriter(batch.Schema(), &b, parquet.NewWriterProperties(parquet.WithMaxRowGroupLength(groupRows)),
		pqarrow.NewArrowWriterProperties(options...)))
	must(0, errors.Join(w.Write(batch), w.Close()))
	return b.String()
}

func binaryForms(batch arrow.RecordBatch) map[string]string {
	var file, stream bytes.Buffer
	fileWriter := must(ipc.NewFileWriter(&file, ipc.WithSchema(batch.Schema())))
	streamWriter := ipc.NewWriter(&stream, ipc.WithSchema(batch.Schema()))
	must(0, errors.Join(fileWriter.Write(batch), fileWriter.Close(), streamWriter.Write(batch), streamWriter.Close()))
	return map[string]string{
		"parquet":      parquetOf(batch, 2, pqarrow.WithStoreSchema()),
		"parquet gzip": gzipOf(parquetOf(batch, 100)),
		"arrow file":   file.String(),
		"arrow stream": stream.String(),
		"stream zstd":  zstdOf(stream.String()),
	}
}

var nanoseconds = &arrow.TimestampType{Unit: arrow.Nanosecond, TimeZone: "UTC"}

func foreignBatch() arrow.RecordBatch {
	return batchFrom(`[{"id":1,"tag":"a","at":1000,"l":[1,null]},{"id":2},{"id":300,"tag":"b","l":[]}]`,
		arrow.Field{Name: "id", Type: arrow.PrimitiveTypes.Uint32},
		optional("tag", &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}),
		optional("at", nanoseconds), optional("l", arrow.ListOf(arrow.PrimitiveTypes.Int16)), optional("none", arrow.Null))
}

func TestBinaryFormats(t *testing.T) {
	t.Parallel()
	for name, content := range binaryForms(foreignBatch()) {
		t.Run(name, func(t *testing.T) {
			load{}.of(t, content).infers(t, "id long, tag string, at timestamptz, l list<int>, none string",
				"1 \"a\" \"1970-01-01T00:00:00.000001Z\" [1,null] null\n2 null null null null\n300 \"b\" null [] null")
			load{table: "l list<long>, id int", want: &Want{Only: []int{1, 2}}}.of(t, content).gives(t, "[1,null] 1\nnull 2\n[] 300")
			_ = load{table: "id decimal(2,0)", want: &Want{Only: []int{1}}}.of(t, content).refuses(t, `in row 3, column "id": "300" is not a decimal(2,0)`)
			_ = load{table: "id long"}.of(t, content).refuses(t, `no column "tag"`)
			_ = load{}.of(t, content[:len(content)-20]).refuses(t, "in: ")
		})
	}
}

func TestInt96(t *testing.T) {
	t.Parallel()
	legacy := pqarrow.WithDeprecatedInt96Timestamps(true)
	load{}.of(t, parquetOf(batchFrom(`[{"at":86400000001000}]`, optional("at", nanoseconds)), 10, legacy)).gives(t, `"1970-01-02T00:00:00.000001Z"`)
	_ = load{}.of(t, parquetOf(batchFrom(`[{"at":1}]`, optional("at", nanoseconds)), 10, legacy)).refuses(t, `row 1, column "at"`, "rounded")
}

func TestFilesOfDifferentTypesAreWidened(t *testing.T) {
	file := func(value string, t arrow.DataType) string {
		return parquetOf(batchFrom(`[{"n":`+value+`}]`, optional("n", t)), 10)
	}
	inFolder(t, "int", file("1", arrow.PrimitiveTypes.Int32), "long", file("2", arrow.PrimitiveTypes.Int64),
		"null", file("null", arrow.Null), "bool", file("true", arrow.FixedWidthTypes.Boolean), "csv", "n\n0.5")
	load{paths: []string{"null", "int", "long"}}.infers(t, "n long", "null\n1\n2")
	load{paths: []string{"int", "csv"}}.infers(t, "n double", "1\n0.5")
	_ = load{paths: []string{"int", "bool"}}.refuses(t, `bool: column "n" is boolean here, and int in an earlier file`)
}

func TestLargeValuesInASmallFileComeInBoundedBatches(t *testing.T) {
	t.Parallel()
	const rows = 600
	indices, _, err := array.FromJSON(memory.DefaultAllocator, arrow.PrimitiveTypes.Int8, strings.NewReader("[0"+strings.Repeat(",0", rows-1)+"]"))
	entries := batchFrom(`[{"s":"`+strings.Repeat("x", 64<<10)+`"}]`, optional("s", arrow.BinaryTypes.String)).Column(0)
	values := array.NewDictionaryArray(&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: entries.DataType()}, must(indices, err), entries)
	batch := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{optional("s", values.DataType())}, nil), []arrow.Array{values}, rows)
	for _, content := range []string{parquetOf(batch, rows), binaryForms(batch)["arrow stream"]} {
		var total, largest int64
		load{each: func(b arrow.RecordBatch) { total, largest = total+b.NumRows(), max(largest, b.NumRows()) }}.of(t, content).gives(t, "")
		if total != rows || largest<<16 > maxBatchBytes {
			t.Fatalf("%d rows, up to %d a batch", total, largest)
		}
	}
}

func TestDamageIsRefusedAsInvalid(t *testing.T) {
	t.Parallel()
	forms := binaryForms(foreignBatch())
	for _, content := range []string{forms["parquet"], forms["arrow file"], forms["arrow stream"], workbookOf(false, cleanSheet), cleanCSV, cleanJSON} {
		random, refused := rand.New(rand.NewPCG(3, 4)), 0
		l := load{}.of(t, content)
		for range 100 {
			damaged := []byte(content)
			damaged[random.IntN(len(damaged))] ^= 1 << random.IntN(8)
			l.paths, l.opt.Stdin = []string{"-"}, bytes.NewReader(damaged)
			if _, _, err := l.run(t); errors.Is(err, errs.ErrInvalid) {
				refused++
			} else if err != nil {
				t.Fatalf("%v is not ErrInvalid", err)
			}
		}
		if refused == 0 {
			t.Fatalf("no damage to %.8q was noticed", content)
		}
	}
}
