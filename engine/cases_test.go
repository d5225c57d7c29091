package engine

import (
	"fmt"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
)

// Each test here is a history that has gone wrong for users of similar systems.

func numbered(from, to int, format string) (rows []string) {
	for i := from; i <= to; i++ {
		rows = append(rows, fmt.Sprintf(format, i))
	}
	return rows
}

func tiered(t *testing.T, rows int) *fixture {
	f := newPairs(t, api.TableSpec{})
	f.upsert(numbered(1, rows, "%d a")...)
	f.tier()
	return f
}

func TestDeleteOfATieredRow(t *testing.T) {
	t.Parallel()
	f := tiered(t, 5)
	f.remove("2")
	f.expectAlways("1 a", "3 a", "4 a", "5 a")
}

func TestInsertAboveEveryTieredKey(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.upsert("9 b")
	f.expectAlways("1 a", "2 a", "3 a", "9 b")
}

func TestOnlyOneBucketEverTiered(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 4})
	f.upsert("1 old")
	f.tier()
	f.upsert(numbered(1, 20, "%d new")...)
	f.expectAlways(numbered(1, 20, "%d new")...)
}

func TestTwoRoundsOfDeletesLeaveOneVector(t *testing.T) {
	t.Parallel()
	f := tiered(t, 4)
	for _, id := range []string{"1", "2"} {
		f.remove(id)
		f.tier()
	}
	f.expectAlways("3 a", "4 a")
	tasks := must(f.icebergTable().Scan().PlanFiles(ctx))
	expect.Equal(t, "data files", len(tasks), 1)
	expect.Equal(t, "deletion vectors", len(tasks[0].DeletionVectorFiles), 1)
	expect.Equal(t, "other delete files", len(tasks[0].DeleteFiles)+len(tasks[0].EqualityDeleteFiles), 0)
}

func TestDeleteAfterARestartKeepsTheOldVector(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.remove("1")
	f.tier()
	f.reopen()
	f.remove("2")
	f.expectAlways("3 a")
}

func TestCrashRightAfterTheLakeCommit(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.upsert("2 b", "3 b")
	f.crashAfter(snapshot.Commit)
	f.expectAlways("1 a", "2 b", "3 b")
	expect.Equal(t, "snapshots", len(must(f.Lake.Snapshots(ctx))), 2)
}

func TestNullInARequiredColumnOfTheFirstWrite(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string not null", api.TableSpec{Buckets: 2})
	_, err := f.try(api.Upsert, "id v", "1 a", "2 b", "3 null")
	wantError(t, err, errs.ErrInvalid, "row 3", `"v"`)
	f.same("changelog files", f.paths("/data/changelog", ""))
	f.expectAlways()
}

func TestEveryWayOfReadingAgrees(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, n long", api.TableSpec{Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}})
	agree := func(values ...string) {
		t.Helper()
		f.same("without the key", f.scan(api.Query{Columns: []string{"n"}}), values...)
		for _, where := range []string{"", "n > 0"} {
			expect.Equal(t, "the count where "+where, must(f.Count(ctx, api.Query{Where: where})), int64(len(values)))
		}
	}
	agree()
	f.expectLake()
	f.upsert("1 5", "2 5", "1 1")
	agree("6", "5")
	f.expectLake()
	f.tier()
	agree("6", "5")
	f.upsert("2 1", "3 7")
	agree("6", "6", "7")
	f.expectLake("1 6", "2 5")
	f.expectAlways("1 6", "2 6", "3 7")
}

func TestLateLowerVersionAfterARound(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, version int", api.TableSpec{Merge: "versioned:version"})
	f.upsert("1 9")
	f.tier()
	f.upsert("1 4")
	f.expectAlways("1 9")
}

func TestSumOfOneKeyInOneBatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v long", api.TableSpec{Merge: "aggregate", Aggregates: map[string]string{"v": "sum"}})
	f.upsert("1 2", "1 5", "1 10")
	f.expectAlways("1 17")
	expect.Equal(t, "the last record", f.changes()[4], "+U 0 4 4 1 17")
}

func TestPartialWriteOfAnAddedColumn(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a")
	f.alter(addColumn("w int"))
	must(f.try(api.Partial, "id w", "1 7"))
	f.expectAlways("1 a 7")
}

func TestDeleteByKeyAloneInAPartitionedTable(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, at timestamp", api.TableSpec{PartitionBy: []string{"day(at)"}})
	f.upsert("1 2024-05-01T10:00:00", "2 2024-05-02T10:00:00")
	f.tier()
	f.remove("1")
	f.expectAlways("2 2024-05-02T10:00:00")
}

func TestKeyMovesThroughPartitions(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{PartitionBy: []string{"v"}})
	for _, partition := range []string{"A", "B", "C"} {
		f.upsert("1 " + partition)
		f.expectAlways("1 " + partition)
	}
	f.same("partition A", f.scan(api.Query{Where: "v = 'A'"}))
	expect.Equal(t, "files", len(must(f.Files(ctx))), 1)
}

func TestPartitionValueWithASpace(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, region string, n int", api.TableSpec{PartitionBy: []string{"region"}})
	for _, row := range []string{"1 north+east 1", "1 north+east 2"} {
		f.upsert(row)
		f.expectAlways(row)
	}
}
