package paimon

import (
	"bytes"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/parquetio"
)

func TestAMergeMasksRetractionsAndTheRowsThatNewerFilesReplace(t *testing.T) {
	t.Parallel()
	s := store.NewMemory(env.Seeded(1))
	fields := []schema.Field{{ID: 1, Name: "id", Type: schema.Type{Kind: schema.Long}, Required: true}, kindField}
	m := merge{table: &table{format: &format{store: s}}, fields: fields, newer: map[xxh3.Uint128]struct{}{}}
	for _, file := range []struct {
		name     string
		keys     []int64
		kinds    []int32
		unmerged bool
		masked   string
	}{
		{"newest", []int64{1, 2, 3, 4}, []int32{0, 1, 2, 3}, true, "{1,3}"},
		{"merged", []int64{0, 1, 4, 5}, []int32{0, 0, 0, 0}, false, "{1,2}"},
		{"oldest", []int64{3, 5}, []int32{0, 0}, false, "{0}"},
	} {
		builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(fields))
		builder.Field(0).(*array.Int64Builder).AppendValues(file.keys, nil)
		builder.Field(1).(*array.Int32Builder).AppendValues(file.kinds, nil)
		var out bytes.Buffer
		w := must(parquetio.NewWriter(&out, fields, parquetio.WriterOptions{RowGroupRows: 3}))
		must(0, w.Write(builder.NewRecordBatch()))
		must(w.Close())
		must(0, s.Put(t.Context(), file.name, out.Bytes()))

		stored := lake.DataFile{Path: s.Location(file.name), Rows: int64(len(file.keys))}
		must(0, m.mask(t.Context(), &stored, file.unmerged))
		if got := must(m.ReadDeletes(t.Context(), stored)).String(); got != file.masked {
			t.Errorf("the %s file has the mask %s, want %s", file.name, got, file.masked)
		}
	}
}
