package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/lake/laketest"
	"github.com/tarn-db/tarn/snapshot"
)

const tableName = "t"

var (
	ctx = context.Background()
	// epoch is in the future because iceberg-go refuses a commit from before the real time.
	epoch   = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
	engines = []string{"last", "aggregate", "versioned:version", "first"}
)

// history is one table, its model, and all who use it. A breach of a promise panics, and guard catches it.
type history struct {
	seed uint64
	*rand.Rand
	merge   string
	format  string
	elapsed atomic.Int64
	env     env.Env
	trace   []func() string
	counts  counts

	disk   *simdisk.Disk
	engine *engine.Engine
	table  *engine.Table
	faults

	buckets  []bucket
	bucketOf [keys]int
	// parties are the buckets of the last transaction that was left in doubt.
	parties []*bucket
	// definitions has the columns that the table may have.
	definitions []string
	batches     [writers + 1]batch
	subscriber  subscriber
	leases      []lease
	outside     outsider

	// depth counts the rounds and compactions that are waiting between two steps.
	depth int
	// meanwhile, if set, runs there.
	meanwhile func(snapshot.Step)
	breach    error
}

// counts says how often each thing has happened.
type counts map[string]int

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// breach is a broken promise, which needs no stack to explain it.
type breach struct{ error }

func failf(format string, args ...any) { panic(breach{fmt.Errorf(format, args...)}) }

// guard returns the first breach in the history so far.
func (h *history) guard(do func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case breach:
			h.breach = cause
		default:
			h.breach = fmt.Errorf("%v\n%s", cause, debug.Stack())
		}
		err = h.breach
	}()
	do()
	return nil
}

// logf formats its line only if the history fails.
func (h *history) logf(format string, args ...any) {
	depth := h.depth
	h.trace = append(h.trace, func() string { return strings.Repeat("    ", depth) + fmt.Sprintf(format, args...) })
}

func pick[T any](h *history, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

func (h *history) now() time.Time { return epoch.Add(time.Duration(h.elapsed.Load())) }

// reseed makes what follows independent of how many numbers were drawn before.
func (h *history) reseed(stream int) { h.Rand = rand.New(rand.NewPCG(h.seed, uint64(stream))) }

func newHistory(seed uint64) *history {
	h := &history{seed: seed, merge: engines[seed%uint64(len(engines))], env: env.Seeded(seed), counts: counts{}}
	h.format = cmp.Or(*onlyFormat, laketest.Formats[(seed+seed/uint64(len(engines)))%uint64(len(laketest.Formats))])
	h.env.Now, h.disk, h.lengths, h.stateless = h.now, simdisk.New(h.now), map[string]int64{}, true
	h.reseed(-1)
	return h
}

func (h *history) create() {
	spec := api.TableSpec{
		Schema: schema.ArrowSchema(must(schema.ParseColumns(firstColumns))), Key: []string{"id", "tag"}, Merge: h.merge, Buckets: pick(h, 1, 1, 2, 3),
		PartitionBy: pick(h, nil, nil, nil, []string{"s"}, []string{"truncate(8, version)"}),
		Options: map[string]string{
			"parquet.row-group-rows": pick(h, "4", "100", "100"), "snapshot.retention": pick(h, "0s", "0s", "1h"),
			"changelog.retention": pick(h, "0s", "0s", "1h"), "gc.grace": pick(h, "0s", "1h"),
		},
	}
	if spec.Format, spec.Options = laketest.Spec(h.format, spec.Options); h.isPaimon() && spec.PartitionBy != nil {
		spec.PartitionBy = []string{"tag"}
	}
	switch h.merge {
	case "first":
		spec.Options["delete.behavior"] = "allow"
	case "aggregate":
		spec.Aggregates = functions
	case "versioned:version":
		spec.Options["tombstone.retention"] = "36500d"
	}
	h.logf("create: %s, %s, %d buckets, partitions %v, %v", h.format, h.merge, spec.Buckets, spec.PartitionBy, spec.Options)
	h.start()
	h.table = must(h.engine.Create(ctx, tableName, must(catalog.FromSpec(spec))))
	h.definitions = []string{describe(h.table.Definition())}
	h.subscriber.records = make([][]record, spec.Buckets)
	for range spec.Buckets {
		h.buckets = append(h.buckets, bucket{worlds: make([]world, 1)})
	}
	idType := h.table.Definition().Schema().Fields[0].Type
	hash := h.outside.format.Bucketer(idType, spec.Buckets)
	for key := range keys {
		h.bucketOf[key] = hash(schema.AppendPlain(nil, idType, int64(key/2)))
	}
}

// isPaimon means that partitions lie within the key, that no key column widens, and that no added column has a default.
func (h *history) isPaimon() bool { return h.format == "paimon" }

func (h *history) start() {
	if h.disk.Watch(h.judge(h.disk)); !h.full {
		h.disk.SetRoom(-1) // Room may have been made after the crash.
	}
	h.outside.connect(h.format, h.disk, h.env)
	h.engine = engine.Open(engine.Config{
		FS: h.disk, Dir: "/data", Env: h.env, AfterStep: h.afterStep,
		Limits: engine.Limits{
			MemoryBytes: 8 << 20, SegmentBytes: pick(h, 300, 2000, 20000), SortBytes: pick(h, 600, 1<<16, 1<<16),
			SpoolBytes: pick(h, 0, 100), LoadBatchBytes: pick(h, 0, 100), TreeBytes: pick(h, 0, 0, 0, 200),
		},
	})
}

// stop ends the process, cleanly unless it has crashed.
func (h *history) stop() {
	h.releaseLeases()
	if w := h.engine; w != nil {
		h.engine, h.table = nil, nil
		h.attempt("close", w.Close)
	}
	if wreck := h.wreck.Swap(nil); wreck != nil {
		h.disk = wreck
		h.counts["crashes"]++
	}
}

// restart runs meanwhile while no process has the table. Opening may itself fail or crash.
func (h *history) restart(meanwhile func()) {
	for h.stop(); h.table == nil; {
		if meanwhile != nil {
			meanwhile()
			meanwhile = nil
		}
		for i := range h.buckets {
			h.buckets[i].restart()
		}
		h.start()
		opened := h.attempt("open", func() (err error) {
			h.table, err = h.engine.Table(ctx, tableName)
			return err
		})
		if !opened {
			h.makeRoom()
			h.stop()
		}
	}
	h.seeDefinition()
	h.definitions = []string{describe(h.table.Definition())}
}

var errAbandoned = errors.New("the history has crashed or failed")

// afterStep runs in the engine, perhaps on a goroutine of its own, while the history waits.
func (h *history) afterStep(step snapshot.Step) error {
	if h.breach != nil || h.crashed() {
		return errAbandoned
	}
	suspended := h.armed.Swap(nil)
	h.depth++
	err := h.guard(func() {
		h.logf("after the step %s", step)
		switch step {
		case snapshot.Cut:
			// The subscriber reads each record before it can expire.
			h.calmly(func() { h.subscribe() })
		case snapshot.Commit:
			// A round that had not adopted every outside commit would have lost to it.
			h.apply((*state).adopt, true)
		case snapshot.Switch:
			h.counts["rounds"]++
		}
		if h.meanwhile != nil {
			h.meanwhile(step)
		}
	})
	h.depth--
	if h.armed.Store(suspended); err != nil || h.crashed() {
		return errAbandoned
	}
	return nil
}

// apply tells the model of a change to every bucket.
func (h *history) apply(c change, acknowledged bool) {
	for i := range h.buckets {
		h.buckets[i].record(c, acknowledged)
	}
}

// audit checks all that can be checked, with no fault.
func (h *history) audit() {
	h.calmly(func() {
		h.subscribe()
		h.scanAll()
		h.lookUpAll()
		h.checkLake()
		h.verify()
	})
}

// finish requires that, once faults end, the table be whole and take writes. If
// fully, all of it must also reach the lake, and gc must leave nothing else.
func (h *history) finish(fully bool) {
	h.meanwhile = nil
	h.calmly(func() {
		h.makeRoom()
		h.recoverTable()
		h.probe()
		h.upsert()
		if fully {
			h.round()
			h.releaseLeases()
			h.collectAll()
			h.checkNothingLeaked()
			h.checkAllTiered()
			h.crash(simdisk.PowerLoss)
			h.restart(nil)
		}
		h.audit()
	})
}
