package engine

import (
	"fmt"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/unionread"
)

func TestRepeatedReadsOfATailNeedNoChangelog(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.upsert("2 b", "3 b")
	for range 2 {
		f.same("the scan", f.scan(api.Query{}), "1 a", "2 b", "3 b")
	}
	path := f.paths("/data/changelog", ".log")[0]
	f.flipBit(path, len(f.readFile(path))-60)
	f.same("the third scan", f.scan(api.Query{}), "1 a", "2 b", "3 b")
	if _, err := f.tryScan(api.Query{Columns: []string{"v"}}); err == nil {
		t.Error("a scan of other columns did not meet the damage")
	}
}

func TestAKeptTailServesOlderAndNewerViews(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a", "3 a")
	// Each view is asked for the first batch only, as it would be for a full piece of a long tail.
	read := func(masks unionread.Masks) (lines []string) {
		tail := unionread.Tail{To: 3, Masked: masks.Log}
		check(f.ReadTail(ctx, tail, f.Definition().Schema().ID, []int32{1, 2}, func(batch arrow.RecordBatch, rowIDs []ids.RowID) error {
			defer batch.Release()
			for i, line := range linesOf(batch) {
				lines = append(lines, fmt.Sprint(line, " ", rowIDs[i]))
			}
			return nil
		}))
		return lines
	}
	var views []unionread.Masks
	for _, key := range []string{"9", "1", "3", "2"} {
		f.remove(key)
		views = append(views, must(f.GetLakeDvSnapshot(ctx, f.Readable(), 0, nil, tablet.Now)))
	}
	want := []string{"[1 a 0 2 a 1 3 a 2]", "[2 a 1 3 a 2]", "[2 a 1]", "[]"}
	for _, view := range []int{1, 1, 1, 2, 3, 0, 0, 2, 1} {
		expect.Equal(t, fmt.Sprint("view ", view), fmt.Sprint(read(views[view])), want[view])
	}
}
