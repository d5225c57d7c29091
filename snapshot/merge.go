package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// sequencesOf splits files into as few lists as it can, each in key order and without overlap.
func sequencesOf(group []candidate, firstKey int) (sequences [][]candidate) {
	known := func(f candidate) bool { return f.Stats[firstKey].Min != nil && f.Stats[firstKey].Max != nil }
	group = slices.Clone(group)
	slices.SortStableFunc(group, func(a, b candidate) int {
		if known(a) && known(b) {
			return schema.Compare(a.Stats[firstKey].Min, b.Stats[firstKey].Min)
		}
		return 0
	})
	for _, f := range group {
		i := slices.IndexFunc(sequences, func(sequence []candidate) bool {
			last := sequence[len(sequence)-1]
			return known(last) && known(f) && schema.Compare(last.Stats[firstKey].Max, f.Stats[firstKey].Min) < 0
		})
		if i < 0 {
			i, sequences = len(sequences), append(sequences, nil)
		}
		sequences[i] = append(sequences[i], f)
	}
	return sequences
}

// mergedBatchBytes limits the batch that a merge holds of each sequence.
const mergedBatchBytes = 1 << 20

// mergeable reports whether sequences can be merged as they lie: Tarn sorted them, and what
// working says that a file takes fits in memory, for one file of each.
func mergeable(sequences [][]candidate, settings Settings, working func(lake.DataFile) (int64, error)) (bool, error) {
	const rowIDBytes = 8
	if slices.ContainsFunc(settings.Codec.Schema.Fields, func(f schema.Field) bool { return f.Type.Nested() }) {
		return false, nil
	}
	room := 4 * int64(settings.SortBytes)
	for _, sequence := range sequences {
		var largest int64
		for _, f := range sequence {
			if f.run == 0 {
				return false, nil
			}
			size, err := working(f.DataFile)
			if err != nil {
				return false, err
			}
			largest = max(largest, size+rowIDBytes*f.Rows+min(size*f.Rows, mergedBatchBytes))
		}
		room -= largest
		if room < 0 {
			return false, nil
		}
	}
	return true, nil
}

func (s *Storage) workingBytes(ctx context.Context, file lake.DataFile) (int64, error) {
	reader, err := lake.OpenFile(ctx, s.Store, file)
	if err != nil {
		return 0, err
	}
	return reader.WorkingBytes(), reader.Close()
}

// sortedRows is some live rows of a file, with their lineage columns filled in.
type sortedRows struct {
	batch  arrow.RecordBatch
	rowIDs []ids.RowID
	keys   radix.Keys
}

// readSequence yields a sequence's live rows in key order.
func (s *Storage) readSequence(ctx context.Context, from *Readable, how reading, sequence []candidate) iter.Seq2[*sortedRows, error] {
	stopped := errors.New("stopped")
	return func(yield func(*sortedRows, error) bool) {
		for _, file := range sequence {
			err := s.readInOrder(ctx, from, how, file.DataFile, func(rows *sortedRows) error {
				if yield(rows, nil) {
					return ctx.Err()
				}
				return stopped
			})
			if err != nil && !errors.Is(err, stopped) {
				yield(nil, err)
			}
			if err != nil {
				return
			}
		}
	}
}

func (s *Storage) readInOrder(ctx context.Context, from *Readable, how reading, file lake.DataFile, visit func(*sortedRows) error) error {
	skip, err := s.Lake.ReadDeletes(ctx, file)
	if err != nil {
		return err
	}
	all, err := s.rowIDsOf(ctx, from, file.Path)
	if err != nil {
		return err
	}
	reader, err := lake.OpenFile(ctx, s.Store, file)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	codec := how.codec
	own := len(codec.Schema.Fields)
	fields, masked, next := slices.Concat(codec.Schema.Fields, how.extra), skip.ToDense(), 0
	for group := range reader.RowGroups() {
		var visitErr error
		err := reader.ReadWithin(mergedBatchBytes, group, fields, skip, func(batch arrow.RecordBatch) error {
			defer batch.Release()
			n, columns := int(batch.NumRows()), slices.Clone(batch.Columns())
			found := fileRows{positions: make([]ids.Position, 0, n), extra: batch.Columns()[own:]}
			rows := &sortedRows{rowIDs: make([]ids.RowID, 0, n), keys: codec.KeysOf(columns, n)}
			for ; len(rows.rowIDs) < n; next++ {
				if next/64 >= len(masked) || masked[next/64]>>(next%64)&1 == 0 {
					found.positions, rows.rowIDs = append(found.positions, ids.Position(next)), append(rows.rowIDs, all[next])
				}
			}
			for column, stored := range found.extra {
				if stored.NullN() > 0 && file.Lineage.Known {
					columns[own+column] = inheritedLineage(file.Lineage, found, column)
					defer columns[own+column].Release()
				}
			}
			rows.batch = array.NewRecordBatch(batch.Schema(), columns, int64(n))
			visitErr = visit(rows)
			return visitErr
		})
		if visitErr != nil {
			return visitErr
		} else if err != nil {
			return fmt.Errorf("data file %s: %w", file.Path, err)
		}
	}
	return nil
}

func inheritedLineage(inherited lake.Lineage, found fileRows, column int) arrow.Array {
	buffer := bufpool.Buffer(bufpool.Get(arrow.Int64SizeBytes * len(found.positions)))
	defer buffer.Release()
	values := arrow.GetData[int64](buffer.Bytes())
	for i := range values {
		values[i] = lineageAt(inherited, found, column, i)
	}
	return assemble(arrow.PrimitiveTypes.Int64, len(values), nil, buffer)
}

// sequenceReader is at one row of a sequence.
type sequenceReader struct {
	next func() (*sortedRows, error, bool)
	rows *sortedRows
	at   int
	key  []byte
	// source is the place of rows among the sources of the batch in the making, or -1.
	source int
}

// merger is the rows of sequences, in key order, without turning them into rows.
type merger struct {
	// readers is a heap by key.
	readers []*sequenceReader
	stops   []func()
	failure error
}

func (s *Storage) newMerger(ctx context.Context, from *Readable, how reading, sequences [][]candidate) *merger {
	m := &merger{}
	for _, sequence := range sequences {
		next, stop := iter.Pull2(s.readSequence(ctx, from, how, sequence))
		m.stops = append(m.stops, stop)
		if r := (&sequenceReader{next: next}); m.refill(r) {
			m.readers = append(m.readers, r)
		}
	}
	slices.SortFunc(m.readers, func(a, b *sequenceReader) int { return bytes.Compare(a.key, b.key) })
	return m
}

func (m *merger) refill(r *sequenceReader) bool {
	if r.rows != nil {
		r.rows.batch.Release()
	}
	rows, err, more := r.next()
	if m.failure == nil {
		m.failure = err
	}
	r.rows = rows
	if !more || err != nil {
		return false
	}
	r.at, r.key, r.source = 0, rows.keys.At(0), -1
	return true
}

func (m *merger) close() {
	for _, r := range m.readers {
		r.rows.batch.Release()
	}
	for _, stop := range m.stops {
		stop()
	}
}

func (m *merger) more() bool { return len(m.readers) > 0 && m.failure == nil }

func (m *merger) Err() error { return m.failure }

// sink moves the first reader to its place in the heap.
func (m *merger) sink() {
	for h, i := m.readers, 0; ; {
		child := 2*i + 1
		if child+1 < len(h) && radix.Less(h[child+1].key, h[child].key) {
			child++
		}
		if child >= len(h) || !radix.Less(h[child].key, h[i].key) {
			return
		}
		h[i], h[child], i = h[child], h[i], child
	}
}

func (m *merger) take(most int, rowIDs *[]ids.RowID) arrow.RecordBatch {
	var sources []arrow.RecordBatch
	picks := make([]sourceRow, 0, min(most, row.BatchRows))
	// A source is held until the batch is made, so one that has run out counts against the batch's size.
	for spent := 0; m.more() && len(picks) < cap(picks) && spent < row.BatchBytes; m.sink() {
		r := m.readers[0]
		if r.source < 0 {
			r.rows.batch.Retain()
			r.source, sources = len(sources), append(sources, r.rows.batch)
		}
		picks, *rowIDs = append(picks, sourceRow{Source: int32(r.source), Row: int32(r.at)}), append(*rowIDs, r.rows.rowIDs[r.at])
		r.at++
		if r.at < len(r.rows.rowIDs) {
			r.key = r.rows.keys.At(r.at)
			continue
		}
		spent += batchBytes(r.rows.batch)
		if !m.refill(r) {
			last := len(m.readers) - 1
			m.readers[0] = m.readers[last]
			m.readers = m.readers[:last]
		}
	}
	for _, r := range m.readers {
		r.source = -1
	}
	defer func() {
		for _, source := range sources {
			source.Release()
		}
	}()
	return interleave(sources, picks)
}
