package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"runtime"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// mostSorters bounds a round's memory, at about twice SortBytes each.
const mostSorters = 4

// concatInParallel makes n calls, up to limit at a time, and joins their results in order.
func concatInParallel[T any](ctx context.Context, n, limit int, call func(ctx context.Context, i int) ([]T, error)) ([]T, error) {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(limit)
	results := make([][]T, n)
	for i := range n {
		workers.Go(func() (err error) {
			results[i], err = call(ctx, i)
			return err
		})
	}
	err := workers.Wait()
	return slices.Concat(results...), err
}

// WrittenFile is a data file and the id of its RowPos SST.
type WrittenFile struct {
	lake.DataFile
	SST ids.FileID
}

// run is as many of a tablet's live rows as are sorted at once.
type run struct {
	bucket  int
	rows    row.Arena
	rowIDs  []ids.RowID
	written []WrittenFile
}

// sortOverheadBytes is what sorting takes for each row, beyond the row.
const sortOverheadBytes = 32

// WriteCuts writes the live rows below cuts, which has one for each bucket. It reads no tablet whose cut has none.
func (s *Storage) WriteCuts(ctx context.Context, tablets Tablets, cuts []dv.Masks, settings Settings) ([]WrittenFile, error) {
	w := runWriter{Storage: s, settings: settings}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0), mostSorters))
	var runs []*run
	var readErr error
	for bucket := 0; bucket < len(cuts) && readErr == nil; bucket++ {
		readErr = w.gather(ctx, tablets, bucket, cuts[bucket], func(full *run) {
			runs = append(runs, full)
			workers.Go(func() error { return w.writeRun(ctx, full) })
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	var written []WrittenFile
	for _, done := range runs {
		written = append(written, done.written...)
	}
	return written, readErr
}

func (w runWriter) gather(ctx context.Context, tablets Tablets, bucket int, cut dv.Masks, emit func(*run)) error {
	left := int(cut.TailRows - cut.Log.Count())
	if left == 0 {
		return nil
	}
	var filling *run
	return tablets.Tablet(bucket).LiveRows(ctx, cut.Start, cut.End, cut.Log, func(rows [][]byte, rowIDs []ids.RowID) error {
		for i, live := range rows {
			if filling == nil {
				expected := min(left, w.settings.SortBytes/(len(live)+sortOverheadBytes)*9/8)
				filling = &run{bucket: bucket, rowIDs: make([]ids.RowID, 0, expected)}
				filling.rows.Rows = make([][]byte, 0, expected)
			}
			filling.rows.Add(w.settings.Codec.Upgrade(live))
			filling.rowIDs = append(filling.rowIDs, rowIDs[i])
			left--
			if left == 0 || filling.rows.Bytes+sortOverheadBytes*len(filling.rowIDs) >= w.settings.SortBytes {
				emit(filling)
				filling = nil
			}
		}
		return nil
	})
}

// writeRun sorts a run by partition and key, and writes one file at a time, one for each partition.
func (w runWriter) writeRun(ctx context.Context, full *run) error {
	defer func() {
		full.rows.Reset()
		full.rows, full.rowIDs = row.Arena{}, nil
	}()
	codec, unsorted := w.settings.Codec, full.rows.Rows
	partitions := newPartitioner(codec.Layout, w.Layout.Partitions)
	keys := radix.MakeKeys(len(unsorted))
	for _, live := range unsorted {
		keys.Data = codec.AppendKey(partitions.appendKey(keys.Data, live), live)
		keys.End()
	}
	for order := keys.Order(); len(order) > 0; {
		first := unsorted[order[0].Index]
		partition := partitions.appendKey(nil, first)
		n := slices.IndexFunc(order, func(item radix.Item) bool { return !bytes.HasPrefix(keys.At(item.Index), partition) })
		if n < 0 {
			n = len(order)
		}
		file, err := w.writeFile(ctx, full, order[:n], partitions.values(first))
		if err != nil {
			return err
		}
		full.written, order = append(full.written, file), order[n:]
	}
	return nil
}

func (w runWriter) writeFile(ctx context.Context, full *run, order []radix.Item, partition []schema.Value) (WrittenFile, error) {
	rows, rowIDs := make([][]byte, len(order)), make([]ids.RowID, len(order))
	for i, item := range order {
		rows[i], rowIDs[i] = full.rows.Rows[item.Index], full.rowIDs[item.Index]
	}
	codec := w.settings.Codec
	decoder := codec.NewDecoder(codec.Schema.Fields)
	spec := lake.NewFile{Columns: codec.Schema, Bucket: full.bucket, Partition: partition, RowGroupRows: w.settings.RowGroupRows, Zstd: w.settings.Zstd, Sorted: true}
	written := WrittenFile{SST: ids.FileID(w.Env.Uint64())}
	err := parallel.Both(len(rowIDs), func() (err error) {
		batches := decodeAll(ctx, decoder, rows)
		defer batches.Release()
		written.DataFile, err = lake.WriteFile(ctx, w.Store, w.Lake, spec, func(yield func(arrow.RecordBatch) bool) {
			for going := true; going && batches.Next(); going = yield(batches.RecordBatch()) {
				batches.RecordBatch().Retain()
			}
		})
		return cmp.Or(err, batches.Err())
	}, func() error { return w.SSTs().Write(ctx, written.SST, rowIDs) })
	return written, err
}

// decodeAll decodes rows on every core, ahead of their writer.
func decodeAll(ctx context.Context, decoder *row.Decoder, rows [][]byte) array.RecordReader {
	var tasks []stream.Task
	for len(rows) > 0 {
		some := rows[:row.Leading(rows[:min(len(rows), row.BatchRows/2)])]
		tasks, rows = append(tasks, func(_ context.Context, emit stream.Emit) error { return emit(decoder.Decode(some)) }), rows[len(some):]
	}
	return stream.Run(ctx, decoder.Schema(), tasks, -1, func() {})
}

// partitioner works out which partition of the lake a row belongs to.
type partitioner struct {
	layout  *row.Layout
	levels  []schema.Partition
	columns []int
	plain   []byte
}

func newPartitioner(layout *row.Layout, levels []schema.Partition) *partitioner {
	p := &partitioner{layout: layout, levels: levels, plain: []byte{}}
	for _, level := range levels {
		p.columns = append(p.columns, layout.Schema.Index(level.FieldID))
	}
	return p
}

func (p *partitioner) source(level int) schema.Type {
	return p.layout.Schema.Fields[p.columns[level]].Type
}

func (p *partitioner) value(r []byte, level int) schema.Value {
	return p.levels[level].Apply(p.source(level), p.layout.Value(r, p.columns[level]))
}

func (p *partitioner) values(r []byte) []schema.Value {
	var values []schema.Value
	for level := range p.levels {
		values = append(values, p.value(r, level))
	}
	return values
}

// appendKey appends bytes that are equal for rows of one partition, and start no other's.
func (p *partitioner) appendKey(dst, r []byte) []byte {
	for level, partition := range p.levels {
		v := p.value(r, level)
		if v == nil {
			dst = append(dst, 0)
			continue
		}
		t := partition.ResultType(p.source(level))
		p.plain = schema.AppendPlain(p.plain[:0], t, v)
		dst = row.AppendOrdered(append(dst, 1), t.Kind, p.plain)
	}
	return dst
}
