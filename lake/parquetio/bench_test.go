package parquetio

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

var benchRows = flag.Int("rows", 1_000_000, "rows in the benchmarks' table")

const ordersColumns = `o_orderkey long not null, o_custkey long, o_orderstatus string, o_totalprice decimal(15,2),
	o_orderdate date, o_orderpriority string, o_clerk string, o_shippriority int, o_comment string`

// orders returns batches shaped like TPC-H's orders.
func orders(fields []schema.Field, n int) (batches []arrow.RecordBatch) {
	r := rand.New(rand.NewPCG(1, 1))
	priorities := []string{"1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"}
	words := strings.Fields(`about above across after against along among blithely bold boldly busy careful carefully
		close daring deposits dogged even express final fluffily foxes furiously ideas instructions ironic packages
		pending quick quickly quiet regular requests silent sleep slow slyly special the unusual wake accounts`)
	var rows []row
	for i := range n {
		comment := words[r.IntN(len(words))]
		for size := 16 + r.IntN(58); len(comment) < size; {
			comment += " " + words[r.IntN(len(words))]
		}
		rows = append(rows, row{int64(i/8*32 + i%8), r.Int64N(500_000), string("FOP"[r.IntN(3)]),
			decimal128.FromI64(90_000 + r.Int64N(50_000_000)), 8035 + r.Int64N(2406), priorities[r.IntN(len(priorities))],
			fmt.Sprintf("Clerk#%09d", r.IntN(5000)), int64(0), comment})
		if len(rows) == 1<<16 || i == n-1 {
			batches, rows = append(batches, toBatch(fields, rows)), rows[:0]
		}
	}
	return batches
}

func BenchmarkWrite(b *testing.B) {
	fields := columns(b, ordersColumns)
	for _, rows := range []int{1, 1000, 100_000, *benchRows} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			batches := orders(fields, rows)
			for b.Loop() {
				w, err := NewWriter(io.Discard, fields, WriterOptions{})
				check(b, err)
				for _, batch := range batches {
					check(b, w.Write(batch))
				}
				_, err = w.Close()
				check(b, err)
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	fields := columns(b, ordersColumns)
	data, _ := writeFile(b, fields, 0, orders(fields, *benchRows)...)
	numbers := []schema.Field{fields[0], fields[1], fields[3]}
	tenth := randomSkip(rand.New(rand.NewPCG(1, 2)), *benchRows, 0.1)
	for _, projection := range [][]schema.Field{fields, numbers} {
		for _, skip := range []*roaring.Bitmap{nil, tenth} {
			b.Run(fmt.Sprintf("columns=%d/skipping=%t", len(projection), skip != nil), func(b *testing.B) {
				for b.Loop() {
					scan(b, open(b, data), projection, skip)
				}
			})
		}
	}
}

func scan(t testing.TB, f *File, fields []schema.Field, skip *roaring.Bitmap) {
	for group := range f.RowGroups() {
		check(t, f.Read(group, fields, skip, func(batch arrow.RecordBatch) error {
			batch.Release()
			return nil
		}))
	}
}
