package tablet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/checkpoint"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var ctx = context.Background()

// The table of every test is (id long primary key, n long).
var (
	long  = schema.Type{Kind: schema.Long}
	codec = row.NewCodec([]*schema.Schema{{Fields: []schema.Field{
		{ID: 1, Name: "id", Type: long, Required: true},
		{ID: 2, Name: "n", Type: long},
	}}}, []int{1})

	keepLast    = merge.Config{Kind: merge.Last}
	keepFirst   = merge.Config{Kind: merge.First}
	keepHighest = merge.Config{Kind: merge.Versioned, Version: 2}
	sum         = merge.Config{Kind: merge.Aggregate, Functions: map[int]merge.Function{2: "sum"}}
)

// table maps each id to its n.
type table map[int64]int64

// filled returns the table in which the ids 1 to keys all have n.
func filled(keys int, n int64) table {
	all := table{}
	for id := range int64(keys) {
		all[id+1] = n
	}
	return all
}

func (all table) add(r []byte) {
	id, n := decode(r)
	if _, twice := all[id]; twice {
		panic(fmt.Sprintf("key %d has two rows", id))
	}
	all[id] = n
}

func (all table) changes() (changes []change) {
	for _, id := range slices.Sorted(maps.Keys(all)) {
		changes = append(changes, put(id, all[id]))
	}
	return changes
}

// change is one row of a write.
type change struct {
	id, n  int64
	delete bool
}

func put(id, n int64) change { return change{id: id, n: n} }

func del(id, n int64) change { return change{id: id, n: n, delete: true} }

func encode(id, n int64) []byte {
	return codec.Join([][]byte{schema.AppendPlain(nil, long, id), schema.AppendPlain(nil, long, n)})
}

func decode(r []byte) (id, n int64) {
	return schema.PlainInt(codec.Field(r, 0)), schema.PlainInt(codec.Field(r, 1))
}

func keyOf(id int64) []byte { return codec.AppendKey(nil, encode(id, 0)) }

const tombstoneRetention = time.Hour

// fixture is one tablet on a simulated disk, with a lake in memory.
type fixture struct {
	*testing.T
	*Tablet
	disk   *simdisk.Disk
	engine merge.Config
	bucket store.Store
	lake   atomic.Pointer[lakeSnapshot]
	// elapsed is how far the clock has been moved.
	elapsed atomic.Int64
	// owners counts those that a stored changelog has had. It is 0 for a changelog on the disk.
	owners int
	// treeBytes, if set, is how much the KV keeps in memory from the next restart on.
	treeBytes int64
	commits   commitLog
	random    func() uint64
}

// lakeSnapshot stands in for what a round publishes. It has at most one data file.
type lakeSnapshot struct {
	Base
	rows       [][]byte
	rowIDs     []ids.RowID
	writers    map[string]kv.LastWrite
	tombstones []TombstoneRecord
}

func newFixture(t *testing.T, engine merge.Config) *fixture {
	f := &fixture{T: t, engine: engine, bucket: store.NewMemory(env.Seeded(1)), random: env.Seeded(2).Uint64}
	f.disk = simdisk.New(f.now)
	f.lake.Store(&lakeSnapshot{})
	f.Tablet = must(Open(ctx, f.newConfig()))
	t.Cleanup(func() {
		f.disk.Watch(nil)
		check(f.Close())
	})
	return f
}

func (f *fixture) now() time.Time { return time.Unix(1e9, f.elapsed.Load()) }

func (f *fixture) newConfig() Config {
	rows := cache.New(1 << 20)
	return Config{
		LogDir:   "/log",
		StateDir: "/state",
		// A few small writes fill a segment, so most tests cross from one to the next.
		SegmentBytes:       600,
		Local:              localdb.Config{FS: f.disk, MemtableBytes: 256 << 10},
		Tree:               runs.Config{FS: f.disk, BlockCache: rows, MemoryBytes: cmp.Or(f.treeBytes, 1<<20)},
		Rows:               rows,
		SSTs:               rowpos.Store{Store: f.bucket, Dir: "rowpos"},
		Checkpoints:        checkpoint.Store{Store: f.bucket, Dir: "checkpoint"},
		Sort:               extsort.Config{MemoryBytes: 16 << 20},
		Env:                env.Env{Now: f.now, After: time.After, Uint64: f.random},
		Codec:              func() *row.Codec { return codec },
		TombstoneRetention: func() time.Duration { return tombstoneRetention },
		Seed:               func() Seed { return f.lake.Load().seed() },
		Commits:            f.commits.claim,
		Outcome:            f.commits.outcome,
		Tiered:             f.lake.Load().Tiered,
	}
}

func (s *lakeSnapshot) seed() Seed {
	return Seed{
		Tiered:  s.Tiered,
		Writers: s.writers,
		Tombstones: func(_ context.Context, visit func(TombstoneRecord) error) (err error) {
			for _, tombstone := range s.tombstones {
				err = errors.Join(err, visit(tombstone))
			}
			return err
		},
		Rows: func(_ context.Context, visit func([][]byte, []ids.RowID) error) error {
			if len(s.rows) == 0 {
				return nil
			}
			return visit(s.rows, s.rowIDs)
		},
		Release: func() {},
	}
}

// tier copies the tablet to the lake, and switches to that snapshot. No write may be running.
func (f *fixture) tier() {
	cursor, end, _ := f.VisibleRows()
	defer cursor.Close()
	next := &lakeSnapshot{Base: Base{Round: f.lake.Load().Round + 1, Tiered: end}, writers: map[string]kv.LastWrite{}}
	check(cursor.Select(nil, func(rows [][]byte, rowIDs []ids.RowID) error {
		for _, r := range rows {
			next.rows = append(next.rows, slices.Clone(r))
		}
		next.rowIDs = append(next.rowIDs, rowIDs...)
		return nil
	}))
	check(f.WriterState(func(id string, last kv.LastWrite) { next.writers[id] = last }, func(tombstone TombstoneRecord) error {
		next.tombstones = append(next.tombstones, tombstone)
		return nil
	}))
	next.Files = []ids.FileID{ids.FileID(next.Round)}
	check(f.config.SSTs.Write(ctx, next.Files[0], next.rowIDs))
	check(f.Switch(ctx, next.Base))
	f.lake.Store(next)
}

// expireChangelog tiers, and then removes all of the changelog that retention can.
func (f *fixture) expireChangelog() {
	f.tier()
	check(f.Rebuild(ctx))
	if segments := must(f.Segments(ctx, true)); len(segments) > 0 {
		expect.Equal(f, "expired", must(f.Expire(ctx, segments[len(segments)-1])), true)
	}
	expect.Equal(f, "the oldest offset", f.Oldest(), f.Visible())
}

// restartOn stops the tablet, and opens it again on this disk.
func (f *fixture) restartOn(disk *simdisk.Disk) {
	f.disk.Watch(nil)
	check(f.Close())
	f.disk = disk
	if f.owners > 0 {
		f.Tablet = f.takeOver()
	} else {
		f.Tablet = must(Open(ctx, f.newConfig()))
	}
}

// newStoredFixture has its changelog in the bucket. Each restart is a takeover, with no local state.
func newStoredFixture(t *testing.T, engine merge.Config) *fixture {
	f := newFixture(t, engine)
	f.owners = 1
	f.reopen()
	return f
}

func (f *fixture) takeOver() *Tablet {
	f.owners++
	config, node := f.newConfig(), fmt.Sprint("node", f.owners)
	config.StateDir = "/" + node + "/state"
	log := must(changelog.Take(ctx, fenced.Place{Store: f.bucket, Dir: "log", Writer: node}, f.disk, "/"+node+"/log", config.SegmentBytes))
	check(ResolveLog(ctx, log, config))
	return must(OpenOn(ctx, config, log))
}

// eachLog runs test on a changelog on the disk, and on a stored one.
func eachLog(t *testing.T, engine merge.Config, test func(*fixture)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(newFixture(t, engine)) })
	t.Run("stored", func(t *testing.T) { test(newStoredFixture(t, engine)) })
}

func (f *fixture) reopen() { f.restartOn(f.disk) }

func (f *fixture) losePower() { f.restartOn(f.disk.After(simdisk.PowerLoss, 0)) }

// loseState restarts with the changelog, the lake and any checkpoint, but no KV or index.
func (f *fixture) loseState() {
	disk := f.disk.After(simdisk.PowerLoss, 0)
	check(disk.RemoveAll("/state"))
	f.restartOn(disk)
}

// atNextSync calls decide just before the changelog's next sync, and gives that sync the fault it returns.
func (f *fixture) atNextSync(decide func() simdisk.Fault) {
	f.disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if !syncsChangelog(op) {
			return simdisk.None
		}
		f.disk.Watch(nil)
		return decide()
	})
}

func (f *fixture) failNextSync() { f.atNextSync(func() simdisk.Fault { return simdisk.Fail }) }

func syncsChangelog(op simdisk.Op) bool {
	return op.Name == "sync" && strings.HasPrefix(op.Path, "/log/") && strings.HasSuffix(op.Path, ".log")
}

func (f *fixture) batch(changes ...change) Write {
	w := Write{Codec: codec, Engine: f.engine.New(codec.Layout, merge.Options{}), TombstoneRetention: tombstoneRetention}
	for _, c := range changes {
		w.Rows = append(w.Rows, encode(c.id, c.n))
		w.Deletes = append(w.Deletes, c.delete)
	}
	return w
}

// numbered is a batch that carries a writer id and a sequence number.
func (f *fixture) numbered(writer string, sequence uint64, changes ...change) Write {
	w := f.batch(changes...)
	w.Writer = writer
	w.Sequence = sequence
	return w
}

func (f *fixture) apply(w Write) Counts { return must(f.Write(ctx, w)) }

func (f *fixture) write(changes ...change) Counts { return f.apply(f.batch(changes...)) }

// inOneGroup queues the writes in order while it holds the write turn, so that they share one sync.
func (f *fixture) inOneGroup(writes ...Write) ([]Counts, []error) {
	counts := make([]Counts, len(writes))
	failures := make([]error, len(writes))
	queued := func() int {
		f.queue.mu.Lock()
		defer f.queue.mu.Unlock()
		return len(f.queue.waiting)
	}
	var running sync.WaitGroup
	f.queue.turn <- struct{}{}
	for i, w := range writes {
		running.Go(func() { counts[i], failures[i] = f.Write(ctx, w) })
		for queued() <= i {
			runtime.Gosched()
		}
	}
	<-f.queue.turn
	running.Wait()
	return counts, failures
}

// scan reads the KV in key order.
func (f *fixture) scan() table { return f.scanAt(Now) }

func (f *fixture) scanAt(at ids.Offset) table {
	cursor := must(f.Prefix(ctx, codec, nil, at))
	defer cursor.Close()
	return drain(cursor)
}

func drain(cursor *Cursor) table {
	all := table{}
	var last []byte
	check(cursor.Each(func(rows [][]byte) error {
		for _, r := range rows {
			key := codec.AppendKey(nil, r)
			if bytes.Compare(key, last) <= 0 {
				return fmt.Errorf("key %x follows %x", key, last)
			}
			last = key
			all.add(r)
		}
		return nil
	}))
	return all
}

// lookup asks for the ids 1 to keys in one call.
func (f *fixture) lookup(keys int) table { return f.lookupAt(keys, Now) }

func (f *fixture) lookupAt(keys int, at ids.Offset) table {
	var asked [][]byte
	for id := range int64(keys) {
		asked = append(asked, keyOf(id+1))
	}
	found := must(f.Lookup(ctx, codec, asked, at, 0))
	defer found.Release()
	all := table{}
	for _, r := range found.Rows {
		if r != nil {
			all.add(r)
		}
	}
	return all
}

// unionRead reads the lake and the changelog after it, under a view's masks.
func (f *fixture) unionRead() table { return f.unionReadAt(Now) }

func (f *fixture) unionReadAt(at ids.Offset) table {
	s := f.lake.Load()
	masks := must(f.View(ctx, s.Base, s.Files, at))
	all := table{}
	for position, r := range s.rows {
		if masked := masks.Lake[s.Files[0]]; masked == nil || !masked.ContainsInt(position) {
			all.add(r)
		}
	}
	check(f.LiveRows(ctx, masks.Start, masks.End, masks.Log, func(rows [][]byte, _ []ids.RowID) error {
		for _, r := range rows {
			all.add(r)
		}
		return nil
	}))
	return all
}

// replayed applies the records after the lake's offset to the lake's rows. Each
// retraction must name a RowId that is live, and carry that row as its image (R4).
func (f *fixture) replayed() table {
	s := f.lake.Load()
	live := map[ids.RowID][]byte{}
	for i, id := range s.rowIDs {
		live[id] = s.rows[i]
	}
	check(f.Changes(ctx, s.Tiered, f.Visible(), func(r Record) error {
		if !r.Op.Retracts() {
			live[r.RowID] = slices.Clone(r.Row)
			return nil
		}
		if !slices.Equal(live[r.RowID], r.Row) {
			return fmt.Errorf("offset %d retracts RowId %d, which is not live or holds another row", r.Offset, r.RowID)
		}
		delete(live, r.RowID)
		return nil
	}))
	all := table{}
	for _, r := range live {
		all.add(r)
	}
	return all
}

// records prints the changelog from an offset on, each record as its kind, RowId, id and n.
func (f *fixture) records(from ids.Offset) string {
	var lines []string
	check(f.Changes(ctx, from, f.Visible(), func(r Record) error {
		id, n := decode(r.Row)
		lines = append(lines, fmt.Sprintf("%s #%d %d=%d", r.Op, r.RowID, id, n))
		return nil
	}))
	return strings.Join(lines, ", ")
}

// expect reads the tablet in every way that it can be read.
func (f *fixture) expect(want table) {
	f.Helper()
	keys := 0
	got := table{}
	for id := range want {
		keys = max(keys, int(id))
		if r := must(f.Get(codec, keyOf(id))); r != nil {
			got.add(r)
		}
	}
	f.same("single lookups", got, want)
	f.same("a batch lookup", f.lookup(keys+2), want)
	f.same("a scan of the KV", f.scan(), want)
	f.same("a union read", f.unionRead(), want)
	f.same("the replayed changelog", f.replayed(), want)
}

// expectAt reads the tablet as it was at an offset that the lake has not passed.
func (f *fixture) expectAt(at ids.Offset, keys int, want table) {
	f.Helper()
	f.same("an earlier batch lookup", f.lookupAt(keys, at), want)
	f.same("an earlier scan of the KV", f.scanAt(at), want)
	f.same("an earlier union read", f.unionReadAt(at), want)
}

func (f *fixture) same(what string, got, want table) {
	f.Helper()
	if !maps.Equal(got, want) {
		f.Fatalf("%s: got %d rows, %.200s, want %d, %.200s", what, len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
