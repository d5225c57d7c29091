package engine

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
)

// ledger is two tables of sums, t and u, with three buckets each. t has the keys 1 to 12, half of them in the lake.
type ledger struct{ *fixture }

func newLedger(t *testing.T) ledger {
	spec := api.TableSpec{Buckets: 3, Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}, Options: map[string]string{"delete.behavior": "allow"}}
	l := ledger{newFixture(t, "id long, n int", spec, tiny)}
	l.createTwin("u")
	l.upsert(numbered(1, 6, "%d 1")...)
	l.tier()
	l.upsert(numbered(7, 12, "%d 1")...)
	return l
}

// createTwin makes another table like t.
func (f *fixture) createTwin(name string) {
	must(f.engine.Create(ctx, name, f.Definition().Describe()))
}

func (f *fixture) rowsOf(name string) []string {
	return must(drain(must(f.engine.Table(ctx, name)).Scan(ctx, api.Query{})))
}

// rows returns those of t, and those of u after "u ".
func (l ledger) rows() []string {
	rows := l.rowsOf("t")
	for _, r := range l.rowsOf("u") {
		rows = append(rows, "u "+r)
	}
	return slices.Sorted(slices.Values(rows))
}

var ledgerRows = numbered(1, 12, "%d 1")

// pairs returns a batch of the columns id and n.
func (f *fixture) pairs(rows ...string) array.RecordReader {
	return readerOf(f.typed(textBatch([]string{"id", "n"}, rows...)))
}

func (f *fixture) transact(ctx context.Context, request api.TransactionRequest, writes ...api.TableWrite) (api.TransactionResult, error) {
	return f.engine.Transact(ctx, request, func() (w api.TableWrite, _ error) {
		if len(writes) == 0 {
			return w, io.EOF
		}
		w, writes = writes[0], writes[1:]
		return w, nil
	})
}

// way is one way of writing to a ledger, and the rows that it leaves. It reports whether its id had been applied already.
type way struct {
	name  string
	write func(ctx context.Context, l ledger, id string) (repeated bool, _ error)
	after []string
}

func loadWay(name string, request api.LoadRequest, input func(ledger) array.RecordReader, after ...[]string) way {
	return way{name, func(ctx context.Context, l ledger, id string) (bool, error) {
		request, rows := request, array.RecordReader(nil)
		request.ID, request.NoTier = id, true
		if input != nil {
			rows = input(l)
		}
		result, err := l.Table.Load(ctx, rows, request)
		return result.AlreadyCommitted, err
	}, slices.Concat(after...)}
}

func givenPairs(rows []string) func(ledger) array.RecordReader {
	return func(l ledger) array.RecordReader { return l.pairs(rows...) }
}

var ways = []way{
	{"a batch", func(ctx context.Context, l ledger, id string) (bool, error) {
		result, err := l.Write(ctx, textBatch([]string{"id", "n"}, numbered(1, 14, "%d 1")...), api.Upsert, api.Identity{Writer: id, Sequence: 1})
		return result.Replayed > 0, err
	}, append(numbered(1, 12, "%d 2"), "13 1", "14 1")},
	loadWay("a load", api.LoadRequest{}, givenPairs(numbered(1, 14, "%d 1")), numbered(1, 12, "%d 2"), numbered(13, 14, "%d 1")),
	loadWay("a load in steps", api.LoadRequest{LoadOptions: api.LoadOptions{SkipRefused: true}}, givenPairs(numbered(1, 60, "%d 1")), numbered(1, 12, "%d 2"), numbered(13, 60, "%d 1")),
	loadWay("an update", api.LoadRequest{Update: true, Where: "id > 2"}, func(l ledger) array.RecordReader { return readerOf(l.typed(textBatch([]string{"n"}, "7"))) },
		numbered(1, 2, "%d 1"), numbered(3, 12, "%d 7")),
	loadWay("a delete with a filter", api.LoadRequest{LoadOptions: api.LoadOptions{Delete: true}, Where: "id > 2"}, nil, numbered(1, 2, "%d 1")),
	loadWay("an export", api.LoadRequest{LoadOptions: api.LoadOptions{DeleteMissing: true}}, givenPairs(numbered(5, 14, "%d 3")), numbered(5, 14, "%d 3")),
	loadWay("a truncate", api.LoadRequest{Truncate: true}, nil),
	loadWay("new columns", api.LoadRequest{LoadOptions: api.LoadOptions{Evolve: true}}, func(l ledger) array.RecordReader {
		return readerOf(l.typed(textBatch([]string{"id", "n", "w"}, numbered(5, 14, "%d 1 x")...)))
	}, numbered(1, 4, "%d 1 null"), numbered(5, 12, "%d 2 x"), numbered(13, 14, "%d 1 x")),
	{"two tables", func(ctx context.Context, l ledger, id string) (bool, error) {
		result, err := l.transact(ctx, api.TransactionRequest{ID: id},
			api.TableWrite{Table: "t", Rows: l.pairs(numbered(1, 12, "%d -1")...)}, api.TableWrite{Table: "u", Rows: l.pairs(numbered(1, 12, "%d 1")...)})
		return result.AlreadyCommitted, err
	}, append(numbered(1, 12, "%d 0"), numbered(1, 12, "u %d 1")...)},
}

func eachWay(t *testing.T, test func(*testing.T, way)) {
	for _, w := range ways {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			test(t, w)
		})
	}
}

// paused starts a load in steps, and returns once it has staged rows in every bucket. finish lets it go on, and returns how it ended.
func (l ledger) paused(request api.LoadRequest, columns string, rows []string) (finish func() error) {
	staged, resume, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	pause := sync.OnceFunc(func() {
		close(staged)
		<-resume
	})
	request.NoTier, request.SkipRefused = true, true
	request.Progress = func(applied, total int64) {
		if 2*applied > total {
			pause()
		}
	}
	input, target := readerOf(l.typed(textBatch(strings.Fields(columns), rows...))), l.Table
	go func() {
		_, err := target.Load(ctx, input, request)
		done <- err
	}()
	select {
	case <-staged:
	case err := <-done:
		l.Fatalf("the load has ended early, with %v", err)
	}
	finish = sync.OnceValue(func() error {
		close(resume)
		return <-done
	})
	l.Cleanup(func() { _ = finish() })
	return finish
}
