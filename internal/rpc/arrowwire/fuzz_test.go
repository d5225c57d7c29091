package arrowwire

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

func FuzzMessage(f *testing.F) {
	text := arrow.BinaryTypes.String
	var samples [][]byte
	for values, typ := range map[string]arrow.DataType{
		`["a",null,"bc"]`:               &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: text},
		`["longer than twelve bytes"]`:  arrow.BinaryTypes.StringView,
		`[[{"key":"k","value":[1,2]}]]`: arrow.MapOf(text, arrow.ListOf(arrow.PrimitiveTypes.Int32)),
		`[{"d":"1.5"},null]`:            arrow.StructOf(arrow.Field{Name: "d", Type: &arrow.Decimal128Type{Precision: 9, Scale: 2}}),
	} {
		column, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader(values))
		if err != nil {
			f.Fatal(err)
		}
		columns := arrow.NewSchema([]arrow.Field{{Name: "c", Type: typ, Nullable: true}}, nil)
		message, err := Whole(columns, array.NewRecordBatch(columns, []arrow.Array{column}, int64(column.Len())))
		if err != nil {
			f.Fatal(err)
		}
		samples = append(samples, message)
	}
	fuzzing.Target{Samples: samples, Mutations: 2000, Class: errs.ErrInvalid, Parse: func(t *testing.T, data []byte) error {
		_, batches, err := Limit(1 << 20).Decode(data)
		for _, batch := range batches {
			for _, column := range batch.Columns() {
				if int64(column.Len()) < batch.NumRows() {
					t.Fatal("a column is shorter than its batch")
				}
			}
		}
		return err
	}}.Run(f)
}
