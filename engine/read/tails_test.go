package read

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/unionread"
)

func TestKeptTailsStayWithinTheirMemory(t *testing.T) {
	d, err := catalog.Define(catalog.Name{Namespace: "default", Table: "t"}, "uuid", api.Description{Columns: []api.Column{{Name: "id", Type: "long"}}, Key: []string{"id"}})
	if err != nil {
		t.Fatal(err)
	}
	shared := table.NewShared(table.Config{FS: vfs.NewMem(), Dir: "/data", Env: env.Seeded(1)})
	defer shared.Close()
	of, err := table.New(t.Context(), shared, d, nil)
	if err != nil {
		t.Fatal(err)
	}
	tails, most := NewTailCache(4000), int64(0)
	// read returns how often three reads of a piece have decoded it.
	read := func(field, rows int) (decoded int) {
		for range 3 {
			tail := unionread.Tail{To: ids.Offset(rows), Fields: []schema.Field{{ID: field}}}
			err := tails.read(of, 0, tail, func(arrow.RecordBatch, []ids.RowID) error { return nil }, func(emit emitRows) error {
				decoded++
				column := schema.Repeat(schema.Type{Kind: schema.Long}, int64(1), rows)
				return emit(array.NewRecordBatch(of.Version().Decoder.Schema(), []arrow.Array{column}, int64(rows)), make([]ids.RowID, rows))
			})
			if err != nil {
				t.Fatal(err)
			}
			most = max(most, tails.used)
		}
		return decoded
	}
	for field := range 30 {
		if decoded := read(field, 20); decoded != 2 {
			t.Fatalf("a small piece was decoded %d times", decoded)
		}
	}
	if decoded := read(0, 500); decoded != 3 {
		t.Errorf("a piece that does not fit was decoded %d times", decoded)
	}
	tails.Forget(of)
	if most < tails.size/2 || most > tails.size || tails.used != 0 {
		t.Errorf("the cache held up to %d bytes, and %d of a table that it has forgotten", most, tails.used)
	}
}
