//go:build unix

package clustertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/testing/testbed"
)

const (
	keys    = 9
	clients = 6
	// tryFor is how long a client waits for a node, before it sends the same call to the next.
	tryFor = 3 * time.Second
)

var columns = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64},
	{Name: "total", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
	{Name: "latest", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
}, nil)

// value is a key's row. No write is of 0, so the zero value stands for no row.
type value struct{ total, latest int64 }

type verb int

const (
	get verb = iota
	scan
	upsert
	remove
)

// call is what a client asks for. An upsert adds n to the key's total, and makes it the latest.
type call struct {
	verb   verb
	key, n int64
}

var model = porcupine.Model{
	Init: func() any { return value{} },
	Step: func(state, input, output any) (bool, any) {
		switch c := input.(call); c.verb {
		case upsert:
			return true, value{state.(value).total + c.n, c.n}
		case remove:
			return true, value{}
		}
		return output == state, state
	},
}

func (c call) batch() arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, columns)
	for i, n := range []int64{c.key, c.n, c.n} {
		builder.Field(i).(*array.Int64Builder).Append(n)
	}
	return builder.NewRecordBatch()
}

type rows map[int64]value

func (found rows) add(batch arrow.RecordBatch) error {
	column := func(i int) []int64 { return batch.Column(i).(*array.Int64).Int64Values() }
	for i, id := range column(0) {
		if _, seen := found[id]; seen {
			return fmt.Errorf("key %d has two rows", id)
		}
		found[id] = value{column(1)[i], column(2)[i]}
	}
	return nil
}

func scanRows(ctx context.Context, table *tarn.Table, query tarn.Query) (rows, error) {
	found := rows{}
	batches, err := table.Scan(ctx, query)
	if err != nil {
		return nil, err
	}
	return found, stream.Each(batches, found.add)
}

func (c call) try(ctx context.Context, table *tarn.Table, identity tarn.WriteOption) (found rows, err error) {
	switch c.verb {
	case scan:
		return scanRows(ctx, table, tarn.Query{})
	case upsert:
		_, err = table.Upsert(ctx, c.batch(), identity)
	case remove:
		_, err = table.Delete(ctx, c.batch(), identity)
	case get:
		var row arrow.RecordBatch
		if row, err = table.Get(ctx, c.key); err == nil {
			found = rows{}
			err = found.add(row)
		}
	}
	return found, err
}

// load is clients that call all the time, and the history of their calls.
type load struct {
	*rig
	// tables has a handle that calls only that node for each node, and then routed.
	tables  []*tarn.Table
	routed  *tarn.Table
	running sync.WaitGroup
	ending  atomic.Bool
	// ctx ends early if the test fails.
	ctx context.Context

	clock, writers, turns atomic.Int64
	// written has, by key, when the latest of its acknowledged writes began.
	written [keys]atomic.Int64
	mu      sync.Mutex
	history [keys][]porcupine.Operation
}

// startLoad makes the table, and returns once every key has been written.
func (r *rig) startLoad() *load {
	r.create()
	l := &load{rig: r, ctx: r.Context(), routed: r.open(r.connect())}
	for _, n := range r.nodes {
		l.tables = append(l.tables, r.open(r.connectOnly(n)))
	}
	l.tables = append(l.tables, l.routed)
	r.Cleanup(l.running.Wait)
	for seed := range uint64(clients) {
		random, c := rand.New(rand.NewPCG(1, seed)), l.newClient(int(seed))
		l.running.Go(func() {
			verbs := slices.Concat(slices.Repeat([]verb{upsert, upsert, get}, 10), []verb{scan, scan, remove})
			for !l.ending.Load() && l.ctx.Err() == nil {
				what := call{verbs[random.IntN(len(verbs))], random.Int64N(keys), 1 + random.Int64N(1<<40)}
				// Tests wait for every key to be written, so most writes take the keys in turn.
				if what.verb == upsert && random.IntN(4) > 0 {
					what.key = l.turns.Add(1) % keys
				}
				c.do(what, nil)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	l.awaitWrites()
	return l
}

// client has one call in flight.
type client struct {
	*load
	name     string
	sequence uint64
	node     int
}

func (l *load) newClient(node int) *client {
	return &client{load: l, name: fmt.Sprint("writer-", l.writers.Add(1)), node: node}
}

// do tries a call on one node after another until it succeeds, and records it.
// first, unless it is nil, makes the first try, which may take any time.
func (c *client) do(what call, first func(try func(*tarn.Table) error) error) {
	c.sequence++
	began, identity := c.clock.Add(1), tarn.WithSequence(c.name, c.sequence)
	for ; c.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		var found rows
		var err error
		deadline := time.Now().Add(tryFor)
		if first != nil {
			deadline = time.Now().Add(testbed.Timeout)
		} else {
			first = func(try func(*tarn.Table) error) error { return try(c.tables[c.node%len(c.tables)]) }
		}
		ctx, cancel := context.WithDeadline(c.ctx, deadline)
		err, first = first(func(table *tarn.Table) (err error) {
			found, err = what.try(ctx, table, identity)
			return err
		}), nil
		if cancel(); err == nil {
			c.record(what, began, found)
			return
		} else if !errors.Is(err, tarn.ErrRetry) && time.Until(deadline) > tryFor/10 && c.ctx.Err() == nil {
			c.Errorf("%+v failed with an error that is not one to try again after: %v", what, err)
		}
		c.node++
	}
}

func (l *load) record(what call, began int64, found rows) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ended := l.clock.Add(1)
	for key := range int64(keys) {
		if key == what.key || what.verb == scan {
			l.history[key] = append(l.history[key], porcupine.Operation{Input: what, Call: began, Output: found[key], Return: ended})
		}
	}
	if what.verb == upsert {
		l.written[what.key].Store(max(began, l.written[what.key].Load()))
	}
}

// awaitWrites returns once each key has had a write that began after this call.
func (l *load) awaitWrites() {
	l.Helper()
	now := l.clock.Add(1)
	for key := range l.written {
		l.await(fmt.Sprint("a write of key ", key), func() bool { return l.written[key].Load() > now })
	}
}

// finish ends the load, and checks its history along with what each node and the lake then hold.
func (l *load) finish() {
	l.Helper()
	l.awaitWrites()
	l.ending.Store(true)
	l.running.Wait()
	for node := range l.tables {
		c := l.newClient(node)
		c.do(call{verb: scan}, nil)
		for key := range int64(keys) {
			c.do(call{verb: get, key: key}, nil)
		}
	}
	var lake rows
	var findings []tarn.Finding
	began, db := l.clock.Add(1), l.connect()
	l.persist(func(ctx context.Context) (err error) {
		if _, err = l.routed.Tier(ctx); err == nil {
			lake, err = scanRows(ctx, l.routed, tarn.Query{LakeOnly: true})
		}
		if err == nil {
			findings, err = db.Verify(ctx, tableName, tarn.VerifyOptions{})
		}
		return err
	})
	if len(findings) > 0 || slices.ContainsFunc(slices.Collect(maps.Keys(lake)), func(key int64) bool { return key < 0 || key >= keys }) {
		l.Errorf("the lake has %v, and verify finds %v", lake, findings)
	}
	l.record(call{verb: scan}, began, lake)
	for key, history := range l.history {
		if result := porcupine.CheckOperationsTimeout(model, history, testbed.Timeout); result != porcupine.Ok {
			l.Errorf("the history of key %d is %s: %+v", key, result, history)
		}
	}
	for _, n := range l.nodes {
		if n.Ended() {
			l.Errorf("node %s has ended by itself", n.ID)
		}
	}
	l.Logf("%d calls", l.clock.Load()/2)
}
