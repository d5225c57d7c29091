package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	parquetfile "github.com/apache/arrow-go/v18/parquet/file"
	parquetschema "github.com/apache/arrow-go/v18/parquet/schema"
)

// oneColumnFile writes a Parquet file with one leaf, level by level.
func oneColumnFile[T any](node parquetschema.Node, values []T, defs, reps []int16) string {
	var b bytes.Buffer
	w := parquetfile.NewParquetWriter(&b, must(parquetschema.NewGroupNode("root", parquet.Repetitions.Required, parquetschema.FieldList{node}, -1)))
	group := must(w.AppendRowGroupChecked())
	column := must(group.NextColumn())
	must(column.(interface {
		WriteBatch([]T, []int16, []int16) (int64, error)
	}).WriteBatch(values, defs, reps))
	must(0, errors.Join(column.Close(), group.Close(), w.Close()))
	return b.String()
}

func listNode(name string, repetition parquet.Repetition, child parquetschema.Node) parquetschema.Node {
	return must(parquetschema.NewGroupNodeConverted(name, repetition, parquetschema.FieldList{child}, parquetschema.ConvertedTypes.List, -1))
}

func TestOldListsOfLists(t *testing.T) {
	t.Parallel()
	repeated := parquet.Repetitions.Repeated
	for _, name := range []string{"array", "l_tuple", "bag"} {
		inner := listNode(name, repeated, parquetschema.NewInt32Node("array", repeated, -1))
		content := oneColumnFile(listNode("l", parquet.Repetitions.Optional, inner), []int32{5, 6, 7}, []int16{3, 3, 2, 3, 0, 1}, []int16{0, 2, 1, 1, 0, 0})
		load{}.of(t, content).infers(t, "l list<list<int>>", "[[5,6],[],[7]]\nnull\n[]")
	}
	deep := listNode("l", parquet.Repetitions.Required, listNode("array", repeated, listNode("array", repeated, parquetschema.NewInt32Node("array", repeated, -1))))
	load{}.of(t, oneColumnFile(deep, []int32{5, 6}, []int16{3, 3}, []int16{0, 2})).infers(t, "l list<list<list<int>>>", "[[[5],[6]]]")
}

func int96Of(year int, clock time.Duration) (v parquet.Int96) {
	binary.LittleEndian.PutUint64(v[:], uint64(clock))
	binary.LittleEndian.PutUint32(v[8:], uint32(time.Date(year, 1, 2, 0, 0, 0, 0, time.UTC).Unix()/86400+2_440_588))
	return v
}

func TestInt96OfAnyYear(t *testing.T) {
	t.Parallel()
	values := []parquet.Int96{int96Of(9999, time.Hour), int96Of(1, time.Microsecond)}
	flat := oneColumnFile(parquetschema.NewInt96Node("at", parquet.Repetitions.Optional, -1), values, []int16{1, 0, 1}, nil)
	load{}.of(t, flat).infers(t, "at timestamptz", "\"9999-01-02T01:00:00Z\"\nnull\n\"0001-01-02T00:00:00.000001Z\"")
	load{table: "at timestamp"}.of(t, flat).gives(t, "\"9999-01-02T01:00:00\"\nnull\n\"0001-01-02T00:00:00.000001\"")

	list := listNode("l", parquet.Repetitions.Required, parquetschema.NewInt96Node("array", parquet.Repetitions.Repeated, -1))
	member := must(parquetschema.NewGroupNode("s", parquet.Repetitions.Required, parquetschema.FieldList{list}, -1))
	load{}.of(t, oneColumnFile(member, values, []int16{1, 1}, []int16{0, 1})).
		infers(t, "s struct<l list<timestamptz>>", `{"l":["9999-01-02T01:00:00Z","0001-01-02T00:00:00.000001Z"]}`)

	fine := oneColumnFile(parquetschema.NewInt96Node("at", parquet.Repetitions.Required, -1), []parquet.Int96{int96Of(9999, 1)}, nil, nil)
	_ = load{}.of(t, fine).refuses(t, "finer than a microsecond")
}

func TestAnUnknownLogicalTypeIsItsPhysicalOne(t *testing.T) {
	t.Parallel()
	// A UUID has no older annotation beside it. Its logical type is field 14 of a union, an empty struct.
	node := must(parquetschema.NewPrimitiveNodeLogical("v", parquet.Repetitions.Required, parquetschema.UUIDLogicalType{}, parquet.Types.FixedLenByteArray, 16, -1))
	content := oneColumnFile(node, []parquet.FixedLenByteArray{bytes.Repeat([]byte{7}, 16)}, nil, nil)
	const known, future = "\xec\x00\x00", "\x0c\xc8\x01\x00\x00"
	if strings.Count(content, known) != 1 {
		t.Fatal("the logical type was not found")
	}
	patched := []byte(strings.Replace(content, known, future, 1))
	length := patched[len(patched)-8:]
	binary.LittleEndian.PutUint32(length, binary.LittleEndian.Uint32(length)+uint32(len(future)-len(known)))
	load{}.of(t, string(patched)).infers(t, "v fixed[16]", `"`+strings.Repeat("07", 16)+`"`)
}

func TestADeclaredStringStaysOne(t *testing.T) {
	t.Parallel()
	for _, content := range binaryForms(batchFrom(`[{"v":"00501"},{"v":"NA"}]`, optional("v", arrow.BinaryTypes.String))) {
		load{}.of(t, content).infers(t, "v string", "\"00501\"\n\"NA\"")
		_ = load{table: "v long"}.of(t, content).refuses(t, `row 1, column "v"`, "Cast it")
	}
}
