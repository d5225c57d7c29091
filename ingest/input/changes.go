package input

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/errs"
	tasks "github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/debezium"
)

// Changes says how a table takes a change stream.
type Changes struct {
	// Positioned asks for the rows' positions.
	Positioned bool
	// Partial leaves what a row lacks as it is.
	Partial bool
	// Mapping is for Debezium's events.
	Mapping *debezium.Mapping
}

// The columns that "tarn changes" prints beside its operation column.
var changelogColumns = [...]string{"_bucket", "_offset", "_rowid"}

// commitColumns are those that "tarn changes --commits" adds. An input that is not from there may have its own of these names.
func (o *settings) commitColumns() []schema.Field {
	if o.Changes.OpColumn != "_op" {
		return nil
	}
	return []schema.Field{{Name: "_commit_time", Type: schema.Type{Kind: schema.TimestampTZ}}, {Name: "_transaction", Type: schema.Type{Kind: schema.String}}}
}

// describesChange reports whether a column of the input is about the change, and not part of the row.
func (o *settings) describesChange(name string) bool {
	if o.Changes == nil || o.debezium != nil {
		return false
	}
	ofCommit := slices.ContainsFunc(o.commitColumns(), func(f schema.Field) bool { return f.Name == name })
	return ofCommit || foldName(name) == foldName(o.Changes.OpColumn) || slices.Contains(changelogColumns[:], name)
}

func parseOp(word string) (change.Op, error) {
	switch strings.ToLower(strings.TrimSpace(word)) {
	case "+i", "+u", "c", "u", "r", "i", "insert", "update", "upsert":
		return change.Upsert, nil
	case "-d", "d", "delete":
		return change.Delete, nil
	case "-u":
		return change.Retract, nil
	}
	return 0, fmt.Errorf("%s is not an operation: +I, -U, +U or -D, or c, u, d or r", text.Quote(word))
}

// changeRead returns the read that yields a change stream's columns: the table's, and then the others, whose ids are negative.
// Whether a row needs a value depends on its operation, so that is left to the table.
func (in *Input) changeRead(read Read) (Read, error) {
	matcher := conform.NewCaseMatcher(read.Fields)
	read.Fields, read.Want.Required = slices.Clone(read.Fields), nil
	for i, f := range read.Fields {
		read.Fields[i].Required = in.opt.debezium == nil && slices.Contains(read.Key, f.ID)
	}
	add := func(name string, kind schema.Kind) int {
		read.Fields = append(read.Fields, schema.Field{ID: -len(read.Fields), Name: name, Type: schema.Type{Kind: kind}})
		return len(read.Fields) - 1
	}
	require := func(name string, kind schema.Kind) schema.Field {
		at := matcher.Index(name)
		if at < 0 {
			at = add(name, kind)
		}
		read.Fields[at].Required = true
		read.Want.Required = append(read.Want.Required, read.Fields[at].ID)
		return read.Fields[at]
	}
	if in.opt.debezium != nil {
		require(change.MarkField.Name, schema.Binary)
		read.Want.MarkAbsent = true
		return read, nil
	}
	read.Want.Required, read.Want.MarkAbsent = slices.Clone(read.Key), read.Changes.Partial
	op := require(in.opt.Changes.OpColumn, schema.String)
	if op.Type.Kind != schema.String {
		return read, errs.Invalidf("column %q of the table is not a string, so it cannot hold the operation", op.Name)
	}
	read.opID = op.ID
	names := changelogColumns
	for i := range names {
		for slices.ContainsFunc(read.Fields, func(f schema.Field) bool { return strings.EqualFold(f.Name, names[i]) }) {
			names[i] = "_" + names[i]
		}
		add(names[i], schema.Long)
	}
	for _, f := range in.opt.commitColumns() {
		if matcher.Index(f.Name) < 0 {
			add(f.Name, f.Type.Kind)
		}
	}
	if in.opt.Changes.PositionColumn == "" {
		read.partitionName, read.positionName = names[0], names[1]
		return read, nil
	}
	matcher = conform.NewCaseMatcher(read.Fields)
	position := require(in.opt.Changes.PositionColumn, schema.Long)
	if !slices.Contains([]schema.Kind{schema.Int, schema.Long, schema.Date, schema.Timestamp, schema.TimestampTZ}, position.Type.Kind) {
		return read, errs.Invalidf("column %q is %s, and a position is an integer, a date or a timestamp", position.Name, text.Article(position.Type))
	}
	read.positionName = position.Name
	return read, nil
}

// A marker turns the operation and position columns of a reader's batches into change.MarkField.
type marker struct {
	*plan
	rows *reader
	// fields are the table's columns, which come first in rows' batches.
	fields []schema.Field
	// The indexes of columns in those batches, or -1. The source partition is the _bucket of "tarn changes".
	op, partition, position int
	key                     []int
	schema                  *arrow.Schema
	counter                 change.Counter
	hashed                  []byte
	// skipped is how many rejected rows counter has left room for.
	skipped int64
	// unpaired is the last row if that is a -U which waits for its +U, and beforeUnpaired the counter without it.
	unpaired       *rowTrace
	beforeUnpaired change.Counter
}

// A tracedBatch knows where its rows are from.
type tracedBatch struct {
	arrow.RecordBatch
	traces []rowTrace
}

// withMarks takes over a reader of rows with an operation column.
func withMarks(ctx context.Context, rows *reader) array.RecordReader {
	p := rows.plan
	m := &marker{plan: p, rows: rows, counter: p.in.before.counter}
	columns := rows.schema.Fields()
	index := func(name string) int {
		return slices.IndexFunc(columns, func(f arrow.Field) bool { return f.Name == name })
	}
	m.partition, m.position = index(p.partitionName), index(p.positionName)
	for at, f := range p.Fields {
		if f.ID == p.opID {
			m.op = index(f.Name)
		}
		if slices.Contains(p.Key, f.ID) {
			m.key = append(m.key, index(f.Name))
		}
		if p.present[at] && f.ID > 0 {
			m.fields = append(m.fields, f)
		}
	}
	kept := append(slices.Clone(columns[:len(m.fields)]), change.MarkField)
	if p.Changes.Partial {
		kept = append(kept, schema.AbsentField)
	}
	m.schema = arrow.NewSchema(kept, nil)
	return tasks.Run(ctx, m.schema, []tasks.Task{m.run}, -1, rows.Release)
}

// run stays a batch ahead, because a -U row means what the row after it says.
func (m *marker) run(ctx context.Context, emit tasks.Emit) error {
	var held *tracedBatch
	m.rows.ctx = ctx
	for {
		var next *tracedBatch
		if m.rows.Next() {
			next = &tracedBatch{m.rows.batch, m.traces}
			next.Retain()
			if err := m.checkWhole(next); err != nil {
				return err
			}
		} else if m.rows.err != nil {
			return m.rows.err
		}
		if held != nil {
			marked, err := m.mark(held, next)
			held.Release()
			if err == nil {
				err = emit(marked)
			}
			if err != nil {
				return err
			}
		}
		if held = next; held == nil {
			m.in.after = m.endState()
			return nil
		}
	}
}

func (m *marker) endState() streamState {
	if m.unpaired != nil && m.unpaired.rejected == m.rejected {
		return streamState{counter: m.beforeUnpaired, unpaired: m.unpaired.number}
	}
	m.counter.Skip(m.rejected - m.skipped)
	return streamState{counter: m.counter}
}

func (m *marker) opAt(batch arrow.RecordBatch, i int) change.Op {
	op, _ := parseOp(batch.Column(m.op).(*array.String).Value(i)) // The reader has checked it.
	return op
}

// checkWhole lets only a file of deletes do without some of the table's columns.
func (m *marker) checkWhole(batch arrow.RecordBatch) error {
	f := m.rows.files[0]
	for i := 0; m.lacking[f] != nil && i < int(batch.NumRows()); i++ {
		if m.opAt(batch, i) == change.Upsert {
			return f.classify(m.lacking[f])
		}
	}
	return nil
}

func (m *marker) mark(batch, next *tracedBatch) (arrow.RecordBatch, error) {
	if m.Changes.Positioned && m.position < 0 && m.in.chunked {
		return nil, errs.Invalidf("the rows of a stream need a position of their own to be applied once. Name its column with --position-column")
	}
	builder := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	defer builder.Release()
	var encoded []byte
	for i := range int(batch.NumRows()) {
		mark := change.Mark{Op: m.opAt(batch, i)}
		// A rejected row keeps its position, so that mending it renumbers no other.
		from := &batch.traces[i]
		m.counter.Skip(from.rejected - m.skipped)
		m.skipped, m.unpaired = from.rejected, nil
		if mark.Op == change.Retract && !m.Aggregates && m.partition < 0 {
			m.unpaired, m.beforeUnpaired = from, m.counter
			if m.changesKey(batch, next, i) {
				mark.Op = change.Delete
			}
		}
		if m.Changes.Positioned && m.position >= 0 {
			if err := m.setPosition(&mark, batch, i); err != nil {
				return nil, err
			}
		}
		encoded = mark.Append(encoded[:0])
		builder.Append(encoded)
	}
	marks := builder.NewArray()
	defer marks.Release()
	columns := append(slices.Clone(batch.Columns()[:len(m.fields)]), marks)
	if m.Changes.Partial {
		columns = append(columns, batch.Column(int(batch.NumCols())-1))
	}
	return array.NewRecordBatch(m.schema, columns, batch.NumRows()), nil
}

// changesKey reports whether the row after row i, with none rejected between them, is a +U with another key.
func (m *marker) changesKey(batch, next *tracedBatch, i int) bool {
	after, j := batch, i+1
	if j == int(batch.NumRows()) {
		after, j = next, 0
	}
	if after == nil || after.traces[j].rejected != batch.traces[i].rejected ||
		!strings.EqualFold(strings.TrimSpace(after.Column(m.op).(*array.String).Value(j)), "+U") {
		return false
	}
	return slices.ContainsFunc(m.key, func(column int) bool {
		return schema.ValueAt(batch.Column(column), i) != schema.ValueAt(after.Column(column), j)
	})
}

var errPositionFalls = errors.New("the position is below that of the row before, so --source would take the row for applied. Sort the rows by it")

func (m *marker) setPosition(mark *change.Mark, batch *tracedBatch, i int) error {
	offset, given := schema.ValueAt(batch.Column(m.position), i).(int64)
	if !given {
		return errs.Invalidf("a row has no value in %q, which is its position", batch.ColumnName(m.position))
	}
	mark.Position.Offset = uint64(offset) ^ change.SignBit
	if m.in.opt.Changes.PositionColumn == "" {
		partition := int64(0)
		if m.partition >= 0 {
			partition, _ = schema.ValueAt(batch.Column(m.partition), i).(int64)
		}
		mark.SourcePartition, mark.Position.Order = uint32(partition), 1
		return nil
	}
	if from := batch.traces[i]; mark.Position.Offset < m.counter.Last().Offset {
		return from.file.at(from.number).Fault(batch.ColumnName(m.position), errPositionFalls)
	}
	mark.Position = m.counter.Next(mark.Position, func() uint64 { return m.hash(batch, i) })
	return nil
}

// hash leaves nulls out and takes values as text, so that it outlasts added and widened columns.
func (m *marker) hash(batch arrow.RecordBatch, i int) uint64 {
	m.hashed = m.hashed[:0]
	for column, f := range m.fields {
		if values := batch.Column(column); values.IsValid(i) {
			m.hashed = append(text.AppendJSON(binary.AppendUvarint(m.hashed, uint64(f.ID)), f.Type, values, i), 0)
		}
	}
	return xxh3.HashSeed(m.hashed, uint64(m.opAt(batch, i)))
}

// noteLacking notes what a file with an operation column lacks, which only its deletes can do without.
func (p *plan) noteLacking(f *file, has []bool) {
	var names []string
	for at, field := range p.Fields {
		if field.ID > 0 && !has[at] {
			names = append(names, text.Quote(field.Name))
		}
	}
	// A JSON row may leave its nulls out, and a chunk may have only such rows.
	if names != nil && (!p.in.chunked || f.format != formatJSON) {
		p.lacking[f] = errs.Newf(ErrMissingColumn, "it has no column %s", strings.Join(names, ", "))
	}
}

// checkText refuses a value that its column's type alone would take.
func (p *plan) checkText(at int, s string) (err error) {
	if id := p.Fields[at].ID; id == p.opID && id != 0 {
		_, err = parseOp(s)
	} else if len(s) > conform.MaxKeyBytes && p.Fields[at].Type.Kind == schema.String && slices.Contains(p.Key, id) {
		err = conform.KeyTooLong(len(s))
	}
	return err
}
