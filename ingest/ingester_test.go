package ingest

import (
	"context"
	"database/sql"
	"errors"
	"math/big"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/source"
)

type audit struct{ PlacedAt time.Time }

type order struct {
	*audit
	ID      uint8
	Note    sql.NullString `json:"memo,omitempty"`
	Total   *big.Int       `tarn:"price" json:"total"`
	Token   uuid.UUID
	Tags    []string
	Scores  map[int]float32
	At      *struct{ X int }
	Ignored int `tarn:"-"`
}

func TestIngesterWritesMapsAndStructs(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, placed_at timestamptz, memo string, price decimal(9,2), token uuid, tags list<string>, scores map<int,double>, at struct<x int>", tarn.TableSpec{})
		g := must(NewIngester(table, IngesterOptions{}))
		tags := []string{"a"}
		check(g.Upsert(ctx, &order{
			&audit{time.Unix(60, 0).In(time.FixedZone("", 3600))}, 1, sql.NullString{String: "NA", Valid: true}, big.NewInt(5), uuid.Max,
			tags, map[int]float32{2: 0.5, 1: 1.5}, &struct{ X int }{7}, 9,
		}))
		tags[0] = "changed"
		check(g.Upsert(ctx, order{ID: 2}))
		check(g.Upsert(ctx, map[string]any{"id": 3.0, "Price": 0.1, "tags": []any{}, "at": `{"x": 1}`}))
		check(g.Delete(ctx, order{ID: 2, Total: big.NewInt(1e12)}))
		for cause, row := range map[string]any{
			`column "id": a value is required`: map[string]any{"memo": "x"},
			"rounded":                          map[string]any{"id": 4, "price": 0.001},
			`column "placed_at"`:               map[string]any{"id": 4, "placed_at": time.Unix(0, 1)},
			`column "at": in "x"`:              map[string]any{"id": 4, "at": map[string]int64{"x": 1 << 40}},
			"a Go bool cannot stand for":       map[string]any{"id": 4, "tags": []any{"a", true}},
			`no column "prize"`:                map[string]any{"id": 4, "prize": 1},
			"field Other":                      struct{ ID, Other int }{},
			"limit of 16 MB":                   map[string]any{"id": 4, "memo": strings.Repeat("x", 17<<20)},
			"a row is a struct":                (*order)(nil),
		} {
			expect.Error(t, g.Upsert(ctx, row), tarn.ErrInvalid, cause)
		}
		wantRows(t, table)
		check(g.Close(ctx))
		wantRows(t, table, `1 "1970-01-01T00:01:00Z" "NA" 5.00 "ffffffff-ffff-ffff-ffff-ffffffffffff" ["a"] {"1":1.5,"2":0.5} {"x":7}`,
			`3 null null 0.10 null [] null {"x":1}`)
		if !db.Served() {
			expect.Equal(t, "rows in the lake", must(table.Count(ctx, tarn.Query{LakeOnly: true})), 2)
		}
		expect.Error(t, g.Upsert(ctx, order{ID: 5}), tarn.ErrClosed)
	})
}

type pair struct{ ID, N int }

// answerLost fails every other write after the table has taken it. It fails every one until
// a caller has heard, since a failure that the next flush mends need not be reported.
type answerLost struct {
	tableFlusher
	writes   int
	reported atomic.Bool
}

var errLost = errors.New("the answer was lost")

func (l *answerLost) Upsert(ctx context.Context, batch arrow.RecordBatch, options ...tarn.WriteOption) (tarn.WriteResult, error) {
	result, err := l.Table.Upsert(ctx, batch, options...)
	if l.writes++; l.writes%2 == 1 || !l.reported.Load() {
		return result, errors.Join(err, errLost)
	}
	return result, err
}

func TestIngesterAppliesEachRowOnceThroughFailedFlushes(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n int", sums)
	lossy := &answerLost{tableFlusher: tableFlusher{table}}
	g := newIngester(lossy, must(source.ColumnsOf(table)), false, IngesterOptions{MaxRows: 50, NoTier: true})
	patient, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var writers sync.WaitGroup
	for id := range 4 {
		writers.Go(func() {
			for range 100 {
				for errors.Is(g.Upsert(patient, pair{id % 2, 1}), errLost) {
					lossy.reported.Store(true)
				}
			}
		})
	}
	writers.Wait()
	expect.Equal(t, "any failure was reported", lossy.reported.Swap(true), true)
	for err := g.Close(ctx); err != nil; err = g.Close(ctx) {
		expect.Error(t, err, errLost)
	}
	wantRows(t, table, "0 200", "1 200")
}

func TestIngesterRefusesEveryCallAfterAFatalFlush(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n int", sums)
	g := must(NewIngester(table, IngesterOptions{}))
	check(errors.Join(g.Upsert(ctx, pair{1, 2e9}), g.Upsert(ctx, pair{1, 2e9})))
	fatal := g.Flush(ctx)
	expect.Error(t, fatal, tarn.ErrInvalid, "overflows", "2 rows")
	for _, err := range []error{g.Upsert(ctx, pair{}), g.Delete(ctx, pair{}), g.Flush(ctx), g.Close(ctx)} {
		expect.Equal(t, "the error", err, fatal)
	}
}

// gated counts rows, and takes a write only when it is told how it ends.
type gated struct {
	outcomes chan error
	rows     atomic.Int64
}

func (g *gated) tier(context.Context) error { return nil }

func (g *gated) Upsert(_ context.Context, batch arrow.RecordBatch, _ ...tarn.WriteOption) (_ tarn.WriteResult, err error) {
	if err = <-g.outcomes; err == nil {
		g.rows.Add(batch.NumRows())
	}
	return tarn.WriteResult{}, err
}

func gatedIngester(options IngesterOptions) (*gated, *Ingester) {
	fields, _ := schema.AssignIDs(must(schema.ParseColumns("id long not null, n int")), 0)
	table := &gated{outcomes: make(chan error)}
	return table, newIngester(table, source.Columns{Fields: fields, Key: []int{1}}, false, options)
}

func TestIngesterFlushesAtTheFirstTickThatFindsEnoughRows(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		table, g := gatedIngester(IngesterOptions{})
		close(table.outcomes)
		for id := range 99 {
			check(g.Upsert(ctx, pair{ID: id}))
		}
		time.Sleep(61 * time.Second)
		check(g.Upsert(ctx, pair{}))
		time.Sleep(58 * time.Second)
		expect.Equal(t, "rows before the second tick", table.rows.Load(), 0)
		time.Sleep(2 * time.Second)
		expect.Equal(t, "rows after it", table.rows.Load(), 100)
		check(g.Close(ctx))
	})
}

func TestIngesterFlushesAFewRowsAfterASecondInterval(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		table, g := gatedIngester(IngesterOptions{})
		close(table.outcomes)
		time.Sleep(time.Second)
		for round := range int64(2) {
			check(g.Upsert(ctx, pair{}))
			time.Sleep(time.Minute)
			expect.Equal(t, "rows after one tick", table.rows.Load(), round)
			time.Sleep(time.Minute)
			expect.Equal(t, "rows after two", table.rows.Load(), round+1)
		}
		check(g.Close(ctx))
	})
}

func TestAFullIngesterBlocks(t *testing.T) {
	t.Parallel()
	for _, options := range []IngesterOptions{{MaxRows: 2}, {MaxBytes: 40}} {
		synctest.Test(t, func(t *testing.T) {
			table, g := gatedIngester(options)
			check(errors.Join(g.Upsert(ctx, pair{}), g.Upsert(ctx, pair{})))
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			expect.Error(t, g.Upsert(brief, pair{}), context.DeadlineExceeded)
			go func() { table.outcomes <- errLost }()
			expect.Error(t, g.Upsert(ctx, pair{}), errLost)
			expect.Equal(t, "rows kept", g.Buffered(), 2)
			close(table.outcomes)
			check(g.Upsert(ctx, pair{}))
			expect.Equal(t, "rows flushed", table.rows.Load(), 2)
			check(g.Close(ctx))
			expect.Equal(t, "rows in all", table.rows.Load(), 3)
		})
	}
}

// backlogged takes one write between rounds.
type backlogged struct {
	full bool
	rows int64
}

func (b *backlogged) tier(context.Context) error {
	b.full = false
	return nil
}

func (b *backlogged) Upsert(_ context.Context, batch arrow.RecordBatch, _ ...tarn.WriteOption) (tarn.WriteResult, error) {
	if b.full {
		return tarn.WriteResult{}, tarn.ErrRetry
	}
	b.full, b.rows = true, b.rows+batch.NumRows()
	return tarn.WriteResult{}, nil
}

func TestIngesterTiersWhenTheChangelogIsFull(t *testing.T) {
	t.Parallel()
	table := &backlogged{full: true}
	g := newIngester(table, must(source.ColumnsOf(create(openFolder(t), "id long, n int", sums))), false, IngesterOptions{})
	check(errors.Join(g.Upsert(ctx, pair{1, 1}), g.Close(ctx)))
	expect.Equal(t, "rows", table.rows, 1)
}
