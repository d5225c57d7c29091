package unionread

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// tailSplitOffsets makes a piece of the tail about as much work as a row group.
const tailSplitOffsets = 256 << 10

// Scan reads the planned rows in parallel, and yields them in a repeatable
// order. It calls done once nothing more will be read.
func (p *Plan) Scan(ctx context.Context, done func()) array.RecordReader {
	project := p.newProjection()
	var tasks []stream.Task
	var scans []*fileScan
	for _, file := range p.files {
		scan := &fileScan{plan: p, project: project, file: file}
		splits := max(len(file.RowGroupOffsets), 1)
		scan.splitsLeft.Store(int64(splits))
		scans = append(scans, scan)
		for split := range splits {
			tasks = append(tasks, func(ctx context.Context, emit stream.Emit) error {
				return scan.readSplit(ctx, split, splits, emit)
			})
		}
	}
	for _, tail := range p.tails {
		for from := tail.From; from < tail.To; from += tailSplitOffsets {
			piece := tail.Tail
			piece.From, piece.To, piece.Fields = from, min(from+tailSplitOffsets, tail.To), project.read
			tasks = append(tasks, func(ctx context.Context, emit stream.Emit) error {
				return p.table.Source.ReadTail(ctx, piece, project.into(emit))
			})
		}
	}
	return stream.Run(ctx, project.result, tasks, mostRows(p.query), func() {
		for _, scan := range scans {
			scan.close()
		}
		p.release()
		done()
	})
}

func (j *projection) into(emit stream.Emit) func(arrow.RecordBatch, []ids.RowID) error {
	return func(batch arrow.RecordBatch, rowIDs []ids.RowID) error {
		result, err := j.apply(batch, rowIDs)
		if err != nil {
			return err
		}
		return emit(result)
	}
}

// fileScan is what the splits of one data file share. The first opens the file and the last closes it.
type fileScan struct {
	plan       *Plan
	project    *projection
	file       plannedFile
	splitsLeft atomic.Int64

	once    sync.Once
	openErr error
	reader  *lake.FileReader
	mask    *roaring.Bitmap
	rowIDs  []ids.RowID
}

func (s *fileScan) open(ctx context.Context) (err error) {
	table := s.plan.table
	if s.mask, err = s.plan.mask(ctx, s.file); err != nil {
		return err
	}
	if s.project.rowID {
		if s.rowIDs, err = s.plan.rowIDs(ctx, s.file.Path); err != nil {
			return err
		}
	}
	s.reader, err = lake.OpenFile(ctx, table.Store, s.file.DataFile)
	return err
}

func (s *fileScan) close() {
	if s.reader != nil {
		_ = s.reader.Close() // It was only read.
	}
	s.reader, s.mask, s.rowIDs = nil, nil, nil
}

func (s *fileScan) readSplit(ctx context.Context, split, splits int, emit stream.Emit) error {
	defer func() {
		if s.splitsLeft.Add(-1) == 0 {
			s.close()
		}
	}()
	if s.once.Do(func() { s.openErr = s.open(ctx) }); s.openErr != nil {
		return s.openErr
	}
	groups, deliver := s.reader.RowGroups(), s.project.into(emit)
	for group := split * len(groups) / splits; group < (split+1)*len(groups)/splits; group++ {
		if !s.plan.filter.MayMatch(func(f schema.Field) schema.Stats { return s.reader.Stats(group, f) }) {
			continue
		}
		next := groups[group].FirstRow
		err := s.reader.Read(group, s.project.read, s.mask, func(batch arrow.RecordBatch) error {
			return deliver(batch, s.nextRowIDs(&next, batch.NumRows()))
		})
		if err != nil {
			return fmt.Errorf("data file %s: %w", s.file.Path, err)
		}
	}
	return nil
}

// nextRowIDs returns the RowIds of the next n unmasked rows, and moves position past them.
func (s *fileScan) nextRowIDs(position *int64, n int64) []ids.RowID {
	if !s.project.rowID {
		return nil
	}
	rowIDs := make([]ids.RowID, 0, n)
	for ; int64(len(rowIDs)) < n; *position++ {
		if s.mask == nil || !s.mask.Contains(uint32(*position)) {
			rowIDs = append(rowIDs, s.rowIDs[*position])
		}
	}
	return rowIDs
}

// ScanValues answers a query from rows that are in memory, such as a system table's.
func ScanValues(ctx context.Context, columns *schema.Schema, rows [][]schema.Value, query api.Query) (array.RecordReader, error) {
	if query.RowID || query.LakeOnly || !PastOf(query).IsZero() {
		return nil, errs.Invalidf("a system table has no RowIds, and is not in the lake")
	} else if query.At != "" {
		return nil, errs.Invalidf("a system table shows the present, and cannot be read at a pin")
	}
	p, err := parseQuery(Table{Columns: columns}, query)
	if err != nil {
		return nil, err
	}
	project := p.newProjection()
	task := func(_ context.Context, emit stream.Emit) error {
		builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(project.read))
		defer builder.Release()
		for i, f := range project.read {
			column := columns.Index(f.ID)
			for _, values := range rows {
				schema.AppendValue(builder.Field(i), values[column])
			}
		}
		return project.into(emit)(builder.NewRecordBatch(), nil)
	}
	return stream.Run(ctx, project.result, []stream.Task{task}, mostRows(query), func() {}), nil
}

// CountRows releases rows, and returns how many there were.
func CountRows(rows array.RecordReader) (count int64, err error) {
	err = stream.Each(rows, func(batch arrow.RecordBatch) error {
		count += batch.NumRows()
		return nil
	})
	return count, err
}
