package tarn_test

import (
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

func TestOpenGoesThroughTheFoldersServer(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	_, err := server.Start(r.Config)
	r.WantClass(err, tarn.ErrExists)

	db, err := tarn.Open(r.Config.Dir)
	r.OK(err)
	table, err := db.CreateTable(r.Ctx, "t", tarn.TableSpec{Schema: servertest.PairSchema, Key: []string{"id"}})
	r.OK(err)
	r.Tier(table)
	input, err := array.NewRecordReader(servertest.PairSchema, []arrow.RecordBatch{servertest.PairBatch(0, 10, 1)})
	r.OK(err)
	r.Done(table.Load(r.Ctx, input, tarn.LoadOptions{}))
	if !db.Served() || r.LakeRows(table) != 10 {
		t.Errorf("served is %t, and the lake has %d rows, want 10", db.Served(), r.LakeRows(table))
	}
	// The next run of the server has another private port and token.
	r.Restart()
	r.WantRows(table, servertest.PairMap(0, 10, 1))
	r.OK(db.Close())
	_, err = table.Count(r.Ctx, tarn.Query{})
	r.WantClass(err, tarn.ErrClosed)

	r.Halt()
	db, err = tarn.Open(r.Config.Dir)
	r.OK(err)
	if count, err := db.Count(r.Ctx, "t", tarn.Query{}); db.Served() || err != nil || count != 10 {
		t.Errorf("with the server gone, served is %t and the count is %d, %v", db.Served(), count, err)
	}
	r.OK(db.Close())
}

func TestBatcherKeepsOrder(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	table := r.Create(tarn.TableSpec{Buckets: 2})
	batcher := table.NewBatcher(r.Ctx, tarn.BatcherOptions{MaxBytes: 2 << 10, MaxDelay: time.Millisecond})
	want := map[int64]int64{}
	for i := range int64(300) {
		if id := i % 7; i%23 == 0 {
			r.OK(batcher.Delete(servertest.PairBatch(id, id+1, i)))
			delete(want, id)
		} else {
			r.OK(batcher.Upsert(servertest.PairBatch(id, id+1, i)))
			want[id] = i
		}
	}
	r.OK(batcher.Flush())
	r.WantRows(table, want)

	r.OK(batcher.Upsert(servertest.PairBatch(100, 101, 1)))
	r.Await("the timer to write", func() bool {
		rows, err := table.Count(r.Ctx, tarn.Query{Where: "id = 100 AND v = 1"})
		return err == nil && rows == 1
	})
	r.OK(batcher.Close())
	r.WantClass(batcher.Upsert(servertest.PairBatch(0, 1, 1)), tarn.ErrClosed)

	failing := table.NewBatcher(r.Ctx, tarn.BatcherOptions{MaxDelay: time.Hour})
	r.OK(failing.Upsert(array.NewRecordBatch(arrow.NewSchema(servertest.PairSchema.Fields()[1:], nil), servertest.PairBatch(0, 1, 1).Columns()[1:], 1)))
	r.WantClass(failing.Upsert(servertest.PairBatch(0, 1, 1)), tarn.ErrInvalid)
	r.WantClass(failing.Close(), tarn.ErrInvalid)
}

func TestATimePastTheYear9999WorksTheSameInAFolderAndOnAServer(t *testing.T) {
	t.Parallel()
	r := servertest.Start(t, server.Config{})
	far := time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC)
	check := func(table *tarn.Table) {
		t.Helper()
		if count, err := table.Count(r.Ctx, tarn.Query{AsOf: far}); err != nil || count != 10 {
			t.Errorf("as of then, the count is %d, %v", count, err)
		}
		_, err := table.OffsetAt(r.Ctx, 0, far)
		r.WantClass(err, tarn.ErrInvalid)
	}
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 10, 1)
	r.Tier(table)
	check(table)

	r.Halt()
	db, err := tarn.Open(r.Config.Dir)
	r.OK(err)
	table, err = db.Table(r.Ctx, table.Describe().Name)
	r.OK(err)
	check(table)
	r.OK(db.Close())
}
