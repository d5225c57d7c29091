package servertest

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
)

// PairSchema has the key id, and one value v.
var PairSchema = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "v", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
}, nil)

// Summing makes a write that is applied twice show.
func Summing(buckets int) tarn.TableSpec {
	return tarn.TableSpec{Buckets: buckets, Merge: "aggregate", Aggregates: map[string]string{"v": "sum"}}
}

// PairBatch gives each id in [from, to) the value v.
func PairBatch(from, to, v int64) arrow.RecordBatch {
	b := array.NewRecordBuilder(memory.DefaultAllocator, PairSchema)
	defer b.Release()
	for id := from; id < to; id++ {
		b.Field(0).(*array.Int64Builder).Append(id)
		b.Field(1).(*array.Int64Builder).Append(v)
	}
	return b.NewRecordBatch()
}

// PairMap is PairBatch as a map.
func PairMap(from, to, v int64) map[int64]int64 {
	pairs := map[int64]int64{}
	for id := from; id < to; id++ {
		pairs[id] = v
	}
	return pairs
}

// LongsOf returns a column of longs.
func LongsOf(batch arrow.RecordBatch, column int) []int64 {
	return batch.Column(column).(*array.Int64).Int64Values()
}

// ReadPairs maps the first column to the last.
func ReadPairs(rows array.RecordReader, err error) (map[int64]int64, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Release()
	pairs := map[int64]int64{}
	for rows.Next() {
		batch := rows.RecordBatch()
		for i, id := range LongsOf(batch, 0) {
			if _, doubled := pairs[id]; doubled {
				return nil, errors.New("a row came twice")
			}
			pairs[id] = LongsOf(batch, int(batch.NumCols())-1)[i]
		}
	}
	return pairs, rows.Err()
}
