package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/goleak"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/laketest"
	"github.com/tarn-db/tarn/snapshot"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // The heap is tiny, so the collector would seldom rest.
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

var (
	ctx         = context.Background()
	errInjected = errors.New("injected fault")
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

// fixture is one table, named t, on a simulated disk. Its rows are written as
// values apart by spaces, with null for a null.
type fixture struct {
	*testing.T
	*Table
	engine *Engine
	disk   *vfs.MemFS
	config Config
	// elapsed is how far the clock is ahead of the real one.
	elapsed atomic.Int64
	// spy sees each storage operation first, and may fail it.
	spy       atomic.Pointer[func(errorfs.Op) error]
	afterStep func(snapshot.Step) error
}

// newFixture creates a table. Its key is the first column unless spec says otherwise.
func newFixture(t *testing.T, columns string, spec api.TableSpec, limits ...Limits) *fixture {
	f := &fixture{T: t, disk: vfs.NewCrashableMem()}
	f.config = Config{Dir: "/data", Env: env.Seeded(1), TempDir: t.TempDir(), AfterStep: func(step snapshot.Step) error {
		if f.afterStep == nil {
			return nil
		}
		return f.afterStep(step)
	}}
	f.config.Env.Now = func() time.Time { return time.Now().Add(time.Duration(f.elapsed.Load())) }
	if len(limits) > 0 {
		f.config.Limits = limits[0]
	}
	spec.Schema = schema.ArrowSchema(must(schema.ParseColumns(columns)))
	if spec.Key == nil {
		spec.Key = []string{spec.Schema.Field(0).Name}
	}
	spec.Format, spec.Options = laketest.Spec(cmp.Or(spec.Format, formatOf(t)), spec.Options)
	f.Table = must(f.start().Create(ctx, "t", must(catalog.FromSpec(spec))))
	t.Cleanup(func() { _ = f.engine.Close() })
	return f
}

// newPairs creates the table (id key, v).
func newPairs(t *testing.T, spec api.TableSpec) *fixture {
	return newFixture(t, "id long, v string", spec)
}

func (f *fixture) start() *Engine {
	f.config.FS = errorfs.Wrap(f.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if spy := f.spy.Load(); spy != nil {
			return (*spy)(op)
		}
		return nil
	}))
	f.engine = Open(f.config)
	return f.engine
}

func (f *fixture) watch(spy func(errorfs.Op) error) {
	if f.spy.Store(&spy); spy == nil {
		f.spy.Store(nil)
	}
}

// restartOn abandons the running process, and starts another on this disk.
func (f *fixture) restartOn(disk *vfs.MemFS) error {
	f.watch(nil)
	_ = f.engine.Close()
	f.disk = disk
	w := f.start()
	opened, err := w.Table(ctx, "t")
	if err != nil {
		return errors.Join(err, w.Close())
	}
	f.Table = opened
	return nil
}

// afterPowerLoss returns what the disk would hold if the power failed now.
func (f *fixture) afterPowerLoss() *vfs.MemFS { return f.disk.CrashClone(vfs.CrashCloneCfg{}) }

func (f *fixture) crash() { check(f.restartOn(f.afterPowerLoss())) }

// reopen closes the table cleanly, runs meanwhile, and opens it again.
func (f *fixture) reopen(meanwhile ...func()) {
	check(f.engine.Close())
	for _, do := range meanwhile {
		do()
	}
	check(f.restartOn(f.disk))
}

func (f *fixture) loseState() { f.reopen(func() { check(f.disk.RemoveAll("/data/state")) }) }

// textBatch makes a batch of strings, which a fixture casts. A row lacks a column whose value is _.
func textBatch(columns []string, rows ...string) arrow.RecordBatch {
	var fields []arrow.Field
	for _, name := range columns {
		fields = append(fields, arrow.Field{Name: name, Type: arrow.BinaryTypes.String, Nullable: true})
	}
	sparse := slices.ContainsFunc(rows, func(r string) bool { return slices.Contains(strings.Fields(r), "_") })
	if sparse {
		fields = append(fields, schema.AbsentField)
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for _, r := range rows {
		lacks := make([]byte, len(columns)/8+1)
		for i, value := range strings.Fields(r) {
			if value == "_" {
				lacks[i/8] |= 1 << (i % 8)
			}
			if value == "_" || value == "null" {
				builder.Field(i).AppendNull()
			} else {
				builder.Field(i).(*array.StringBuilder).Append(strings.ReplaceAll(value, "+", " "))
			}
		}
		if sparse {
			builder.Field(len(columns)).(*array.BinaryBuilder).Append(lacks)
		}
	}
	return builder.NewRecordBatch()
}

func readerOf(batches ...arrow.RecordBatch) array.RecordReader {
	return must(array.NewRecordReader(batches[0].Schema(), batches))
}

func (f *fixture) columns() []string { return schema.Names(f.Definition().Schema().Fields) }

func (f *fixture) keyColumns() []string { return schema.Names(f.Definition().KeyFields()) }

func (f *fixture) try(mode api.Mode, columns string, rows ...string) (api.WriteResult, error) {
	return f.Write(ctx, textBatch(strings.Fields(columns), rows...), mode, api.Identity{})
}

func (f *fixture) upsert(rows ...string) api.WriteResult {
	return must(f.Write(ctx, textBatch(f.columns(), rows...), api.Upsert, api.Identity{}))
}

func (f *fixture) remove(keys ...string) api.WriteResult {
	return must(f.Write(ctx, textBatch(f.keyColumns(), keys...), api.Delete, api.Identity{}))
}

func (f *fixture) truncate() (api.LoadResult, error) {
	return f.Table.Load(ctx, nil, api.LoadRequest{Truncate: true, LoadOptions: api.LoadOptions{NoTier: true}})
}

func (f *fixture) deleteWhere(where string, options api.LoadOptions) (api.LoadResult, error) {
	options.Delete = true
	return f.Table.Load(ctx, nil, api.LoadRequest{LoadOptions: options, Where: where})
}

func (f *fixture) tier() api.TierResult { return must(f.Tier(ctx)) }

func (f *fixture) alter(change catalog.Alteration) { check(f.Redefine(ctx, change)) }

func addColumn(text string) catalog.Alteration {
	field, fallback, err := schema.ParseColumn(text)
	check(err)
	return catalog.AddColumns(catalog.NewColumn{Field: field, DefaultText: fallback})
}

// paths lists the files under dir whose names end in suffix.
func (f *fixture) paths(dir, suffix string) (found []string) {
	names, err := f.disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range slices.Sorted(slices.Values(must(names, err))) {
		path := dir + "/" + name
		if info, err := f.disk.Stat(path); errors.Is(err, fs.ErrNotExist) {
			continue // The index removes its old files in the background.
		} else if must(info, err).IsDir() {
			found = append(found, f.paths(path, suffix)...)
		} else if strings.HasSuffix(name, suffix) {
			found = append(found, path)
		}
	}
	return found
}

func (f *fixture) readFile(path string) []byte {
	file := must(f.disk.Open(store.WithoutScheme(path)))
	defer func() { check(file.Close()) }()
	return must(io.ReadAll(file))
}

func (f *fixture) flipBit(path string, at int) {
	must(f.disk.UnsafeGetFileDataBuffer(store.WithoutScheme(path)))[at] ^= 1
}

func wantError(t testing.TB, err, class error, phrases ...string) {
	t.Helper()
	if err == nil || class != nil && !errors.Is(err, class) {
		t.Fatalf("got error %v, want one of class %v", err, class)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("the error %q does not say %q", err, phrase)
		}
	}
}

func (f *fixture) dataFiles() []lake.DataFile {
	return slices.Clone(must(f.Lake.Files(ctx, f.Readable(), f.Definition().Schema())))
}
