package nodes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	iceio "github.com/apache/iceberg-go/io"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/formats"
)

// The table's ids run from 0 to keys-1, and part is always 0.
const keys = 8

var everyKey = []int{0, 1, 2, 3, 4, 5, 6, 7}

var columns = []arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "part", Type: arrow.PrimitiveTypes.Int64},
	{Name: "n", Type: arrow.PrimitiveTypes.Int64}, {Name: "trail", Type: arrow.BinaryTypes.String},
}

func appendRow(columns []array.Builder, key, number int) {
	for i, value := range []int{key, 0, number, number}[:len(columns)] {
		check(columns[i].AppendValueFromString(strconv.Itoa(value)))
	}
}

func batchOf(fields []arrow.Field, number int, keys []int) arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for _, key := range keys {
		appendRow(builder.Fields(), key, number)
	}
	return builder.NewRecordBatch()
}

func keyBatch(keys []int) arrow.RecordBatch { return batchOf(columns[:2], 0, keys) }

// add is a partial write, so that it stays valid when the table gains columns.
func add(id api.Identity, number int, keys ...int) request {
	return func(t *engine.Table) error {
		_, err := t.Write(ctx, batchOf(columns, number, keys), api.Partial, id)
		return err
	}
}

func remove(id api.Identity, keys ...int) request {
	return func(t *engine.Table) error {
		_, err := t.Write(ctx, keyBatch(keys), api.Delete, id)
		return err
	}
}

func load(batch arrow.RecordBatch, options api.LoadRequest) request {
	return func(t *engine.Table) error {
		_, err := t.Load(ctx, readerOf(batch), options)
		return err
	}
}

func readerOf(batch arrow.RecordBatch) array.RecordReader {
	return must(array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch}))
}

func tier(t *engine.Table) error {
	_, err := t.Tier(ctx)
	return err
}

func truncate(t *engine.Table) error {
	_, err := t.Load(ctx, nil, api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}, Truncate: true})
	return err
}

func compact(t *engine.Table) error {
	_, err := t.Compact(ctx, api.CompactOptions{Full: true})
	return err
}

func collectDue(t *engine.Table) error {
	_, err := t.GC(ctx, api.GCOptions{})
	return err
}

// collect is a gc that keeps nothing for any time.
func collect(t *engine.Table) error {
	_, err := t.GC(ctx, api.GCOptions{OlderThan: new(time.Duration(0))})
	return err
}

// rows has the trail of each key that a read has found, and an empty one for each that it has found absent.
type rows map[int]string

func absent(keys ...int) rows {
	r := rows{}
	for _, key := range keys {
		r[key] = ""
	}
	return r
}

// String writes 1=5,7 for the key 1 to which 5 and then 7 were added.
func (r rows) String() string {
	var found []string
	for _, key := range slices.Sorted(maps.Keys(r)) {
		if r[key] != "" {
			found = append(found, fmt.Sprintf("%d=%s", key, r[key]))
		}
	}
	return strings.Join(found, " ")
}

func numbersIn(trail string) (numbers []int) {
	for text := range strings.FieldsFuncSeq(trail, func(r rune) bool { return r == ',' }) {
		numbers = append(numbers, must(strconv.Atoi(text)))
	}
	return numbers
}

func rowAt(columns []arrow.Array, i int) (key int, trail string, _ error) {
	key, trail = must(strconv.Atoi(columns[0].ValueStr(i))), strings.Clone(columns[3].ValueStr(i))
	sum := 0
	for _, number := range numbersIn(trail) {
		sum += number
	}
	if got := columns[2].ValueStr(i); got != strconv.Itoa(sum) {
		return 0, "", fmt.Errorf("key %d has the sum %s of %s", key, got, trail)
	}
	return key, trail, nil
}

func (r rows) keep(batch arrow.RecordBatch) error {
	for i := range int(batch.NumRows()) {
		key, trail, err := rowAt(batch.Columns(), i)
		if earlier, asked := r[key]; err != nil {
			return err
		} else if !asked || earlier != "" {
			return fmt.Errorf("the row %d=%s comes twice, or was not asked for", key, trail)
		}
		r[key] = trail
	}
	return nil
}

func (r rows) keepOne(batch arrow.RecordBatch, err error) (rows, error) {
	if err != nil {
		return nil, err
	}
	return r, r.keep(batch)
}

func (r rows) keepAll(batches array.RecordReader, err error) (rows, error) {
	if err != nil {
		return nil, err
	}
	return r, stream.Each(batches, r.keep)
}

// reader is a request that finds rows.
type reader func(*engine.Table) (rows, error)

func (read reader) into(found *rows) request {
	return func(t *engine.Table) (err error) {
		*found, err = read(t)
		return err
	}
}

func get(key int) reader {
	return func(t *engine.Table) (rows, error) { return absent(key).keepOne(t.Get(ctx, []any{key, 0})) }
}

func prefix(key int) reader {
	return func(t *engine.Table) (rows, error) { return absent(key).keepAll(t.GetPrefix(ctx, []any{key})) }
}

func lookUp(t *engine.Table) (rows, error) {
	return absent(everyKey...).keepOne(t.Lookup(ctx, keyBatch(everyKey)))
}

func scan(t *engine.Table) (rows, error) {
	return absent(everyKey...).keepAll(t.Scan(ctx, api.Query{}))
}

func scanLake(t *engine.Table) (rows, error) {
	return absent(everyKey...).keepAll(t.Scan(ctx, api.Query{LakeOnly: true}))
}

// replay finds the keys that the changelog still has records of, or all if none of it has expired.
// Each record must retract its key's one live version, or make one where there is none (R4).
func replay(t *engine.Table) (rows, error) {
	found, whole := rows{}, true
	for bucket := range t.Definition().Buckets {
		next, err := t.OffsetAt(ctx, bucket, time.Time{})
		if err != nil {
			return nil, err
		}
		whole = whole && next == 0
		records, _, err := t.Changes(ctx, bucket, next)
		if err == nil {
			err = stream.Each(records, func(batch arrow.RecordBatch) error { return found.play(batch, &next) })
		}
		if err != nil {
			return nil, err
		}
	}
	for key := 0; whole && key < keys; key++ {
		found[key] += ""
	}
	return found, nil
}

func (r rows) play(records arrow.RecordBatch, next *ids.Offset) error {
	for i := range int(records.NumRows()) {
		op, offset := records.Column(0).ValueStr(i), records.Column(2).ValueStr(i)
		key, trail, err := rowAt(records.Columns()[4:], i)
		before, after := "", trail
		if op[0] == '-' {
			before, after = trail, ""
		}
		if live, known := r[key]; err != nil || known && live != before || offset != fmt.Sprint(*next) {
			return errors.Join(err, fmt.Errorf("in place of offset %d comes %s: %s %d=%s, and that key had %q", *next, offset, op, key, trail, live))
		}
		r[key], *next = after, *next+1
	}
	return nil
}

// lakeTable opens the lake table as a process that knows nothing else would.
func (w *world) lakeTable(t *engine.Table) lake.Table {
	return formats.All(w.lake, w.env)[t.Definition().Format].Open(t.Definition().Layout())
}

// storeIO lets iceberg-go read a store.
type storeIO struct{ store.Store }

func (storeIO) Remove(string) error { return fs.ErrPermission }

func (s storeIO) Open(location string) (iceio.File, error) {
	data, err := s.Get(ctx, must(s.Key(location)))
	if err != nil {
		return nil, err
	}
	return must(fstest.MapFS{"file": {Data: data}}.Open("file")).(iceio.File), nil
}

// readLake reads an Iceberg table with iceberg-go's own scanner. Go has no other reader of Paimon than Tarn's.
func (w *world) readLake(t *engine.Table) (rows, error) {
	if t.Definition().Format != "iceberg" {
		return scanLake(t)
	}
	return scanIceberg(must(icetable.NewFromLocation(ctx, nil, must(w.lakeTable(t).Head(ctx)).MetadataLocation, w.openLake, nil)))
}

func (w *world) openLake(context.Context) (iceio.IO, error) { return storeIO{w.lake}, nil }

// readLive does the same for the metadata that /live serves.
func (w *world) readLive(t *engine.Table) (rows, error) {
	live, err := t.LiveMetadata(ctx)
	if err != nil {
		return nil, err
	}
	return scanIceberg(icetable.New(nil, must(icetable.ParseMetadataBytes(live.JSON)), live.Location, w.openLake, nil))
}

func scanIceberg(table *icetable.Table) (rows, error) {
	_, batches, err := table.Scan().ToArrowRecords(ctx)
	if err != nil {
		return nil, err
	}
	found := absent(everyKey...)
	for batch, err := range batches {
		if _, err := found.keepOne(batch, err); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// audit returns the rows of a table that nobody is writing, if every way to read it agrees, before a round and after.
func (n *node) audit(name string) (want rows, _ error) {
	if err := n.doOn(name, reader(lookUp).into(&want)); err != nil {
		return nil, fmt.Errorf("the lookup: %w", err)
	}
	agrees := func(read reader) request {
		return func(t *engine.Table) error {
			got, err := read(t)
			for key, trail := range got {
				if err == nil && trail != want[key] {
					err = fmt.Errorf("it has %v, and the lookup %v", got, want)
				}
			}
			return err
		}
	}
	verify := func(t *engine.Table) error {
		findings, err := n.world.node(cluster.Placement(t).Coordinator).Verify(ctx, name, api.VerifyOptions{})
		if len(findings) > 0 {
			return fmt.Errorf("it finds %+v", findings)
		}
		return err
	}
	for _, step := range []struct {
		what string
		request
	}{
		{"the union read", agrees(scan)}, {"the changelog, replayed", agrees(replay)}, {"a round", tier},
		{"the union read after a round", agrees(scan)}, {"the lake", agrees(n.world.readLake)}, {"verify", verify},
	} {
		if err := n.forwardOn(name, step.request); err != nil {
			return nil, fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return want, nil
}
