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
)

// Changes says how to read a change stream, from Debezium or from rows with an operation column.
type Changes struct {
	OpColumn string
	// PositionColumn is empty if the rows have none, or have those that "tarn changes" prints.
	PositionColumn string
	// Placed asks for the rows' positions.
	Placed bool
	// Partial leaves what a row lacks as it is.
	Partial bool
	// Retracts says that the table takes a -U row out of its sums.
	Retracts bool
	// Key and Version are field ids.
	Key     []int
	Version int
	// Mapping is for Debezium's events, and comes from Evolve.
	Mapping Mapping
}

// The columns that "tarn changes" prints beside its operation column.
var changelogColumns = [...]string{"_bucket", "_offset", "_rowid"}

// Describes reports whether a column of the input is about the change, not the row.
func (c *Changes) Describes(name string) bool {
	return foldName(name) == foldName(c.OpColumn) || slices.Contains(changelogColumns[:], name)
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

// opColumns has the names, among the columns that are read, of those that describe a change.
type opColumns struct{ op, lane, position string }

// changeRead returns the read that yields a change stream's columns: the table's, and then the others.
// Whether a row needs a value depends on its operation, so that is left to the table.
func (in *Input) changeRead(read Read) (_ Read, names opColumns, err error) {
	c, table := read.Changes, slices.Clone(read.Table)
	for i := range table {
		table[i].Required = in.opt.Debezium == nil && slices.Contains(c.Key, table[i].ID)
	}
	matcher := conform.NewCaseMatcher(read.Table)
	column := func(name string, kind schema.Kind, required bool) *schema.Field {
		at := matcher.Index(name)
		if at < 0 {
			at, table = len(table), append(table, schema.Field{ID: -len(table), Name: name, Type: schema.Type{Kind: kind}})
		}
		if table[at].Required = required; required {
			read.Want.Required = append(read.Want.Required, table[at].ID)
		}
		return &table[at]
	}
	if read.Want.Required = nil; in.opt.Debezium != nil {
		column(change.MarkField.Name, schema.Binary, true)
		read.Table, read.Want.MarkAbsent = table, true
		return read, names, nil
	}
	read.Want.Required, read.Want.MarkAbsent = slices.Clone(c.Key), c.Partial
	op := column(c.OpColumn, schema.String, true)
	if names.op, read.Want.op = op.Name, op.ID; op.Type.Kind != schema.String {
		return read, names, errs.Invalidf("column %q of the table is not a string, so it cannot hold the operation", op.Name)
	}
	for i, name := range changelogColumns {
		for slices.ContainsFunc(table, func(f schema.Field) bool { return strings.EqualFold(f.Name, name) }) {
			name = "_" + name
		}
		table = append(table, schema.Field{ID: -len(table), Name: name, Type: schema.Type{Kind: schema.Long}})
		if into := []*string{&names.lane, &names.position, new(string)}[i]; c.PositionColumn == "" {
			*into = name
		}
	}
	if c.PositionColumn != "" {
		matcher = conform.NewCaseMatcher(table)
		position := column(c.PositionColumn, schema.Long, true)
		ordered := []schema.Kind{schema.Int, schema.Long, schema.Date, schema.Timestamp, schema.TimestampTZ}
		if names.position = position.Name; !slices.Contains(ordered, position.Type.Kind) {
			return read, names, errs.Invalidf("column %q is %s, and a position is an integer, a date or a timestamp", position.Name, text.Article(position.Type))
		}
	}
	read.Table = table
	return read, names, nil
}

// A marker turns the operation and position columns of a reader's batches into change.MarkField.
type marker struct {
	*Changes
	in   *Input
	rows *reader
	// fields are the table's columns, which come first in rows' batches.
	fields []schema.Field
	// The places of columns in those batches, or -1.
	op, lane, position int
	key                []int
	schema             *arrow.Schema
	counter            change.Counter
	spelled            []byte
	// rejected is how many rejected rows counter has left room for.
	rejected int64
	// unpaired is the last row if that is a -U which waits for its +U, and beforeUnpaired the counter without it.
	unpaired       *origin
	beforeUnpaired change.Counter
}

// A tracedBatch knows where its rows are from.
type tracedBatch struct {
	arrow.RecordBatch
	origins []origin
}

func (in *Input) readChanges(ctx context.Context, read Read) (array.RecordReader, error) {
	_, names, err := in.changeRead(read)
	if err != nil {
		return nil, err
	}
	rows, err := in.newReader(ctx, read)
	if err != nil {
		return nil, err
	}
	fields := rows.schema.Fields()
	if in.opt.Debezium != nil {
		for i, f := range fields {
			if value, has := read.Changes.Mapping.Defaults[f.Name]; has {
				fields[i].Metadata = arrow.NewMetadata([]string{change.DefaultKey}, []string{value})
			}
		}
		rows.schema = arrow.NewSchema(fields, nil)
		return rows, nil
	}
	place := func(name string) int {
		return slices.IndexFunc(fields, func(f arrow.Field) bool { return f.Name == name })
	}
	m := &marker{Changes: read.Changes, in: in, rows: rows, op: place(names.op), lane: place(names.lane), position: place(names.position), counter: in.before.counter}
	for at, f := range read.Table {
		if rows.plan.present[at] {
			if m.fields = append(m.fields, f); slices.Contains(m.Key, f.ID) {
				m.key = append(m.key, len(m.fields)-1)
			}
		}
	}
	kept := append(slices.Clone(fields[:len(m.fields)]), change.MarkField)
	if m.Partial {
		kept = append(kept, schema.AbsentField)
	}
	m.schema = arrow.NewSchema(kept, nil)
	return tasks.Run(ctx, m.schema, []tasks.Task{m.run}, -1, rows.Release), nil
}

// run stays a batch ahead, because a -U row means what the row after it says.
func (m *marker) run(ctx context.Context, emit tasks.Emit) error {
	var held *tracedBatch
	for m.rows.ctx = ctx; ; {
		var next *tracedBatch
		if m.rows.Next() {
			next = &tracedBatch{m.rows.batch, m.rows.plan.origins}
			next.Retain()
			if err := m.checkWhole(next); err != nil {
				return err
			}
		} else if m.rows.err != nil {
			return m.rows.err
		}
		if held != nil {
			marked, err := m.mark(held, next)
			if held.Release(); err == nil {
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
	if m.unpaired != nil && m.unpaired.rejected == m.rows.plan.rejected {
		return streamState{counter: m.beforeUnpaired, unpaired: m.unpaired.number}
	}
	m.counter.Skip(m.rows.plan.rejected - m.rejected)
	return streamState{counter: m.counter}
}

func (m *marker) opAt(batch arrow.RecordBatch, i int) change.Op {
	op, _ := parseOp(batch.Column(m.op).(*array.String).Value(i)) // The reader has checked it.
	return op
}

// checkWhole lets only a file of deletes do without some of the table's columns.
func (m *marker) checkWhole(batch arrow.RecordBatch) error {
	f := m.rows.files[0]
	for i := 0; m.rows.plan.lacking[f] != nil && i < int(batch.NumRows()); i++ {
		if m.opAt(batch, i) == change.Upsert {
			return f.blame(m.rows.plan.lacking[f])
		}
	}
	return nil
}

func (m *marker) mark(batch, next *tracedBatch) (arrow.RecordBatch, error) {
	if m.Placed && m.position < 0 && m.in.chunked {
		return nil, errs.Invalidf("the rows of a stream need a position of their own to be applied once. Name its column with --position-column")
	}
	builder := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	defer builder.Release()
	var encoded []byte
	for i := range int(batch.NumRows()) {
		mark := change.Mark{Op: m.opAt(batch, i)}
		// A rejected row keeps its place, so that mending it renumbers no other.
		from := &batch.origins[i]
		m.counter.Skip(from.rejected - m.rejected)
		m.rejected, m.unpaired = from.rejected, nil
		if mark.Op == change.Retract && !m.Retracts && m.lane < 0 {
			if m.unpaired, m.beforeUnpaired = from, m.counter; m.changesKey(batch, next, i) {
				mark.Op = change.Delete
			}
		}
		if m.Placed && m.position >= 0 {
			if err := m.place(&mark, batch, i); err != nil {
				return nil, err
			}
		}
		encoded = mark.Append(encoded[:0])
		builder.Append(encoded)
	}
	marks := builder.NewArray()
	defer marks.Release()
	columns := append(slices.Clone(batch.Columns()[:len(m.fields)]), marks)
	if m.Partial {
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
	if after == nil || after.origins[j].rejected != batch.origins[i].rejected ||
		!strings.EqualFold(strings.TrimSpace(after.Column(m.op).(*array.String).Value(j)), "+U") {
		return false
	}
	return slices.ContainsFunc(m.key, func(column int) bool {
		return schema.ValueAt(batch.Column(column), i) != schema.ValueAt(after.Column(column), j)
	})
}

var errPositionFalls = errors.New("the position is below that of the row before, so --source would take the row for applied. Sort the rows by it")

func (m *marker) place(mark *change.Mark, batch *tracedBatch, i int) error {
	offset, placed := schema.ValueAt(batch.Column(m.position), i).(int64)
	if !placed {
		return errs.Invalidf("a row has no value in %q, which is its position", batch.ColumnName(m.position))
	}
	const signBit = 1 << 63
	if mark.Position.Offset = uint64(offset) ^ signBit; m.PositionColumn == "" {
		lane := int64(0)
		if m.lane >= 0 {
			lane, _ = schema.ValueAt(batch.Column(m.lane), i).(int64)
		}
		mark.SourcePartition, mark.Position.Order = uint32(lane), 1
		return nil
	}
	if from := batch.origins[i]; mark.Position.Offset < m.counter.Last().Offset {
		return from.file.rowError(from.number, batch.ColumnName(m.position), errPositionFalls)
	}
	mark.Position = m.counter.Next(mark.Position, func() uint64 { return m.hash(batch, i) })
	return nil
}

// hash leaves nulls out and takes values as text, so that it outlasts added and widened columns.
func (m *marker) hash(batch arrow.RecordBatch, i int) uint64 {
	m.spelled = m.spelled[:0]
	for column, f := range m.fields {
		if values := batch.Column(column); values.IsValid(i) {
			m.spelled = append(text.AppendJSON(binary.AppendUvarint(m.spelled, uint64(f.ID)), f.Type, values, i), 0)
		}
	}
	return xxh3.HashSeed(m.spelled, uint64(m.opAt(batch, i)))
}

// planChanges notes what a file with an operation column lacks, which only its deletes can do without.
func (p *plan) planChanges(in *Input, f *file, has []bool) {
	var names []string
	for at, field := range p.table {
		if field.ID > 0 && !has[at] {
			names = append(names, text.Quote(field.Name))
		}
	}
	// A JSON row may leave its nulls out, and a chunk may have only such rows.
	if names != nil && (!in.chunked || f.format != formatJSON) {
		p.lacking[f] = errs.Newf(ErrMissingColumn, "it has no column %s", strings.Join(names, ", "))
	}
}

// checkText refuses a value that its column's type alone would take.
func (p *plan) checkText(at int, s string) (err error) {
	if id := p.table[at].ID; id == p.want.op && id != 0 {
		_, err = parseOp(s)
	} else if len(s) > conform.MaxKeyBytes && p.table[at].Type.Kind == schema.String && slices.Contains(p.want.Key, id) {
		err = conform.KeyTooLong(len(s))
	}
	return err
}
