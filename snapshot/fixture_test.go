package snapshot_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/laketest"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/snapshot/retention"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/checkpoint"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

var (
	ctx         = context.Background()
	errInjected = errors.New("injected fault")
	steps       = []snapshot.Step{snapshot.Cut, snapshot.Write, snapshot.Commit, snapshot.Prepare, snapshot.Publish, snapshot.Switch}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// fixture is a table of (id long, v string), with real tablets and a real lake table on a disk in memory.
// A row is written as "1 a". The fixture is also the table's snapshot.Term, on one machine.
type fixture struct {
	*testing.T
	*snapshot.Table
	format   string
	disk     *vfs.MemFS
	config   snapshot.Config
	settings snapshot.Settings
	tablets  []*tablet.Tablet
	// spy sees each operation on the lake's store first, and may fail it.
	spy       atomic.Pointer[func(errorfs.Op) error]
	afterStep func(snapshot.Step) error
	confirm   lake.Guard
}

// eachFormat runs a test on an empty table of each lake format, beside all other tests.
func eachFormat(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for _, format := range laketest.Formats {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, format, 1))
		})
	}
}

// afterEachStep is eachFormat for each step of a round.
func afterEachStep(t *testing.T, test func(*fixture, snapshot.Step)) {
	t.Parallel()
	for _, step := range steps {
		t.Run(string(step), func(t *testing.T) { eachFormat(t, func(f *fixture) { test(f, step) }) })
	}
}

func newFixture(t *testing.T, format string, buckets int) *fixture {
	f := &fixture{T: t, format: format, disk: vfs.NewCrashableMem(), confirm: lake.Unguarded}
	columns := &schema.Schema{}
	columns.Fields, _ = schema.AssignIDs(must(schema.ParseColumns("id long not null, v string")), 0)
	f.config = snapshot.Config{
		Dir: "_tarn/db/t", Env: env.Seeded(1), TempDir: t.TempDir(),
		Settings: func() snapshot.Settings { return f.settings },
		AfterStep: func(step snapshot.Step) error {
			if f.afterStep == nil {
				return nil
			}
			return f.afterStep(step)
		},
	}
	f.config.Layout = catalog.Layout{
		Namespace: "db", Name: "t", UUID: f.config.Env.UUID().String(), OwnDir: "_tarn/db/t/lake", Key: []int{1}, BucketKey: 1, Buckets: buckets,
	}
	if format == laketest.Version2 {
		f.config.Layout.Options.FormatVersion = 2
	}
	lakeFormat := laketest.New(format, store.NewFolder(f.disk, "/lake", f.config.Env), f.config.Env)
	check(lakeFormat.Create(ctx, lake.Unguarded, f.config.Layout, columns))
	codec, hash := row.NewCodec([]*schema.Schema{columns}, []int{1}), lakeFormat.Bucketer(columns.Fields[0].Type, buckets)
	f.settings = snapshot.Settings{
		Codec: codec, SortBytes: 1 << 20, Lake: f.config.Layout.Options,
		BucketOf:   func(r []byte) int { return hash(codec.Field(r, 0)) },
		Compaction: snapshot.CompactionPolicy{TargetBytes: 1 << 20, Parallelism: 1},
		Forgets:    func(string, kv.LastWrite) bool { return false },
	}
	f.open()
	t.Cleanup(f.close)
	return f
}

// open starts a process on the disk, with nothing cached.
func (f *fixture) open() {
	watched := errorfs.Wrap(f.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if spy := f.spy.Load(); spy != nil {
			return (*spy)(op)
		}
		return nil
	}))
	f.config.Store = store.NewFolder(watched, "/lake", f.config.Env)
	f.config.Lake = f.openLake()
	f.Table = must(snapshot.Open(ctx, f.config))
	f.tablets = nil
	for bucket, base := range f.Leases.Readable().Bases {
		f.tablets = append(f.tablets, must(tablet.Open(ctx, tablet.Config{
			Local:  localdb.Config{FS: f.disk, MemtableBytes: 256 << 10},
			Tree:   runs.Config{FS: f.disk, Cache: runs.NewCache(1 << 20), MemoryBytes: 1 << 20},
			LogDir: fmt.Sprint("/changelog/", bucket), StateDir: fmt.Sprint("/state/", bucket), SegmentBytes: 1 << 20,
			SSTs: f.Storage.SSTs(), Checkpoints: checkpoint.Store{Store: f.config.Store, Dir: fmt.Sprint("checkpoints/", bucket)},
			Env: f.config.Env, Sort: extsort.Config{TempDir: f.config.TempDir, MemoryBytes: 1 << 20}, Tiered: base.Tiered,
			Codec:              func() *row.Codec { return f.settings.Codec },
			TombstoneRetention: func() time.Duration { return 0 },
			Seed:               func() tablet.Seed { return f.Leases.Seed(bucket) },
			Commits:            func(context.Context, uint64) (tablet.Commits, error) { return tablet.Commits{}, nil },
		})))
	}
}

func (f *fixture) openLake() lake.Table {
	return laketest.New(f.format, f.config.Store, f.config.Env).Open(f.config.Layout)
}

func (f *fixture) close() {
	for _, t := range f.tablets {
		check(t.Close())
	}
}

// afterPowerLoss returns what the disk would hold if the power failed now.
func (f *fixture) afterPowerLoss() *vfs.MemFS { return f.disk.CrashClone(vfs.CrashCloneCfg{}) }

func (f *fixture) restartOn(disk *vfs.MemFS) {
	f.close()
	f.disk = disk
	f.open()
}

func (f *fixture) crash() { f.restartOn(f.afterPowerLoss()) }

// watching runs do while spy sees the lake's store.
func (f *fixture) watching(spy func(errorfs.Op) error, do func()) {
	f.spy.Store(&spy)
	defer f.spy.Store(nil)
	do()
}

func (f *fixture) Tablet(bucket int) snapshot.Tablet {
	return localTablet{f.tablets[bucket], f, bucket}
}

func (f *fixture) EachBucket(ctx context.Context, visit func(context.Context, int) error) error {
	for bucket := range f.tablets {
		if err := visit(ctx, bucket); err != nil {
			return err
		}
	}
	return nil
}

// ReadPoint needs no care, since every write is to one tablet.
func (f *fixture) ReadPoint(context.Context) (ends []ids.Offset, _ error) {
	for _, t := range f.tablets {
		ends = append(ends, t.Visible())
	}
	return ends, nil
}

func (f *fixture) WriteCuts(ctx context.Context, cuts []dv.Masks, settings snapshot.Settings) ([]snapshot.WrittenFile, error) {
	return f.Storage.WriteCuts(ctx, f, cuts, settings)
}

func (f *fixture) Confirm(ctx context.Context) error { return f.confirm(ctx) }

func (*fixture) Announce(context.Context, ids.SnapshotID, string) error { return nil }

type localTablet struct {
	*tablet.Tablet
	f      *fixture
	bucket int
}

func (t localTablet) Forget(_ context.Context, writers map[string]kv.LastWrite) error {
	t.Tablet.Forget(writers)
	return nil
}

func (t localTablet) Since(_ context.Context, from ids.Offset) (ids.Offset, int64, error) {
	bytes, err := t.BytesFrom(from)
	return t.Visible(), bytes, err
}

func (f *fixture) Force(ctx context.Context, bucket int, action merge.Action, rows [][]byte, expected []ids.RowID) error {
	engine := func(_ merge.Stored, change merge.Change) (merge.Decision, error) {
		if action == merge.Delete {
			return merge.Decision{Action: action}, nil
		}
		return merge.Decision{Action: action, Row: change.Row}, nil
	}
	// Even a row that equals the stored one gets a new RowId, as while another engine's commit is unadopted.
	_, err := f.Tablet(bucket).(localTablet).Write(ctx, tablet.Write{Codec: f.settings.Codec, Engine: engine, Rows: rows, Expected: expected, Renew: func() bool { return true }})
	return err
}

func (t localTablet) Advance(ctx context.Context, step snapshot.Step, to *snapshot.Readable) error {
	if step == snapshot.Prepare {
		return t.Prepare(ctx, to.Bases[t.bucket])
	}
	return t.Switch(ctx, to.Bases[t.bucket])
}

func (f *fixture) columns() *schema.Schema { return f.settings.Codec.Schema }

func (f *fixture) batchOf(rows []string) arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(f.columns().Fields))
	for _, r := range rows {
		id, v, _ := strings.Cut(r, " ")
		schema.AppendValue(builder.Field(0), must(strconv.ParseInt(id, 10, 64)))
		schema.AppendValue(builder.Field(1), v)
	}
	return builder.NewRecordBatch()
}

func linesOf(batch arrow.RecordBatch) (rows []string) {
	for i := range int(batch.NumRows()) {
		rows = append(rows, batch.Column(0).ValueStr(i)+" "+batch.Column(1).ValueStr(i))
	}
	return rows
}

func (f *fixture) write(action merge.Action, rows []string) {
	for _, r := range f.settings.Codec.Encode(f.batchOf(rows).Columns(), len(rows)).Rows {
		check(f.Force(ctx, f.settings.BucketOf(r), action, [][]byte{r}, nil))
	}
}

func (f *fixture) upsert(rows ...string) { f.write(merge.Replace, rows) }

func (f *fixture) remove(keys ...string) { f.write(merge.Delete, keys) }

func (f *fixture) tryRound(ctx context.Context) (api.TierResult, error) {
	return f.Rounds.Run(ctx, f, snapshot.Adopt)
}

func (f *fixture) round() api.TierResult { return must(f.tryRound(ctx)) }

// tier upserts rows, and returns the snapshot that then holds them in one file.
func (f *fixture) tier(rows ...string) ids.SnapshotID {
	f.upsert(rows...)
	return ids.SnapshotID(f.round().SnapshotID)
}

// once has do run right after a step, the next time that it is taken.
func (f *fixture) once(step snapshot.Step, do func() error) {
	f.afterStep = func(done snapshot.Step) error {
		if done != step {
			return nil
		}
		f.afterStep = nil
		return do()
	}
}

// failAfter runs a round that ends right after a step.
func (f *fixture) failAfter(step snapshot.Step) {
	f.Helper()
	f.once(step, func() error { return errInjected })
	_, err := f.tryRound(ctx)
	f.wantError(err, errInjected)
}

// compactWhile compacts fully, and runs meanwhile once the new files are written.
func (f *fixture) compactWhile(meanwhile func()) (api.CompactResult, error) {
	f.once(snapshot.Rewrite, func() error {
		meanwhile()
		return nil
	})
	return f.Compactor.Compact(ctx, f, snapshot.Full, f.tryRound)
}

func (f *fixture) compact() api.CompactResult { return must(f.compactWhile(func() {})) }

// collect runs a gc that keeps nothing for its age. It returns the offsets from which the changelogs must stay.
func (f *fixture) collect() (needed []ids.Offset) {
	must(f.Collector.Collect(ctx, f, retention.Policy{Now: time.Now()}, func(_ context.Context, _ *retention.Inventory, leased []ids.Offset) error {
		needed = leased
		return nil
	}))
	return needed
}

// head and the readers below open the lake table anew, as another engine would.
func (f *fixture) head() lake.Head { return must(f.openLake().Head(ctx)) }

func (f *fixture) snapshots() []lake.Snapshot { return must(f.openLake().Snapshots(ctx)) }

func (f *fixture) files(id ids.SnapshotID) []lake.DataFile {
	return must(f.openLake().Files(ctx, id, f.columns()))
}

// shape gives each current file's rows and deleted rows.
func (f *fixture) shape() (files []string) {
	for _, file := range f.files(f.head().Current.ID) {
		files = append(files, fmt.Sprintf("%d-%d", file.Rows, file.Deletes.Rows))
	}
	return files
}

// rowsOf reads a file under its deletion vector and a further mask, which may be nil.
func (f *fixture) rowsOf(file lake.DataFile, masked *roaring.Bitmap) (rows []string) {
	reader := must(lake.OpenFile(ctx, f.config.Store, file))
	defer func() { check(reader.Close()) }()
	skip := dv.Union(must(f.openLake().ReadDeletes(ctx, file)), masked)
	for group := range reader.RowGroups() {
		check(reader.Read(group, f.columns().Fields, skip, func(batch arrow.RecordBatch) error {
			rows = append(rows, linesOf(batch)...)
			return nil
		}))
	}
	return rows
}

func (f *fixture) lakeRows(id ids.SnapshotID) (rows []string) {
	for _, file := range f.files(id) {
		rows = append(rows, f.rowsOf(file, nil)...)
	}
	return rows
}

// unionRows reads a snapshot under the tablets' masks, and then their changelogs.
func (f *fixture) unionRows(from *snapshot.Readable) (rows []string) {
	decoder := f.settings.Codec.NewDecoder(f.columns().Fields)
	for bucket, base := range from.Bases {
		masks := must(f.tablets[bucket].View(ctx, base, base.Files, tablet.Now))
		for _, file := range f.files(from.ID) {
			if id, _, _ := from.File(file.Path); file.Bucket == bucket {
				rows = append(rows, f.rowsOf(file, masks.Lake[id])...)
			}
		}
		check(f.tablets[bucket].LiveRows(ctx, masks.Start, masks.End, masks.Log, func(live [][]byte, _ []ids.RowID) error {
			rows = append(rows, linesOf(decoder.Decode(live))...)
			return nil
		}))
	}
	return rows
}

// rewriteOutside has another engine replace the files of a table of one bucket with one file of these rows.
func (f *fixture) rewriteOutside(rows ...string) {
	commit := lake.Commit{Base: f.head(), Columns: f.columns()}
	for _, file := range f.files(commit.Base.Current.ID) {
		commit.Removed = append(commit.Removed, file.Path)
	}
	batches := slices.Values([]arrow.RecordBatch{f.batchOf(rows)})
	commit.Added = append(commit.Added, must(lake.WriteFile(ctx, f.config.Store, f.config.Lake, lake.NewFile{Columns: f.columns()}, batches)))
	must(laketest.CommitOutside(ctx, f.format, f.config.Store, f.config.Env, f.config.Layout, commit))
}

func (f *fixture) wantRows(rows ...string) {
	f.Helper()
	f.wantSame("the union read", f.unionRows(f.Leases.Readable()), rows...)
}

func (f *fixture) wantLake(rows ...string) {
	f.Helper()
	f.wantSame("the lake", f.lakeRows(f.head().Current.ID), rows...)
}

// wantAlways checks the rows before and after a round, and after a crash.
func (f *fixture) wantAlways(rows ...string) {
	f.Helper()
	f.wantRows(rows...)
	f.round()
	f.wantRows(rows...)
	f.wantLake(rows...)
	f.crash()
	f.wantRows(rows...)
}

// wantSame ignores order.
func (f *fixture) wantSame(what string, got []string, want ...string) {
	f.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		f.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

func (f *fixture) wantError(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}
