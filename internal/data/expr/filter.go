// Package expr parses the SQL conditions that select rows, evaluates them on
// Arrow batches, and decides from statistics what a scan may skip.
//
// A row matches when its condition is true, as opposed to false or unknown.
// Parsing pushes every NOT down to the comparisons, so evaluation needs no third
// value: it only ever asks whether a condition is true.
package expr

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Limits on a filter's text.
const (
	maxTextBytes = 1 << 20
	// maxNesting counts the parentheses and NOTs around a condition.
	maxNesting = 128
)

// Filter is a condition on rows. It is safe for concurrent use, and a nil
// Filter matches every row.
type Filter struct {
	root   condition
	fields []schema.Field
}

// Parse reads a condition on the columns of s. Blank text gives a nil Filter.
func Parse(text string, s *schema.Schema) (*Filter, error) {
	if len(text) > maxTextBytes {
		return nil, errs.Invalidf("the filter has %d bytes, and the limit is %d", len(text), maxTextBytes)
	}
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	p := &parser{lexer: lexer{text: text}, schema: s}
	root := p.whole()
	if p.err != nil {
		return nil, p.err
	}
	return &Filter{root: root, fields: p.fields}, nil
}

// Fields returns the columns that the filter reads, each once.
func (f *Filter) Fields() []schema.Field {
	if f == nil {
		return nil
	}
	return slices.Clone(f.fields)
}

// MayMatch is false only if no row within the statistics can match. It asks for
// each column's statistics once.
func (f *Filter) MayMatch(stats func(field schema.Field) schema.Stats) bool {
	if f == nil {
		return true
	}
	extents := make([]extent, len(f.fields))
	for slot, field := range f.fields {
		extents[slot] = extentOf(field.Type, stats(field))
	}
	return f.root.mayMatch(extents)
}

// Values returns, if finite, values of which every matching row has one in the
// given column. They are sorted, distinct and never null, and there are none if
// no row can match.
func (f *Filter) Values(fieldID int) (values []schema.Value, finite bool) {
	if f == nil {
		return nil, false
	}
	return f.root.values(fieldID)
}

// Apply returns the first keep columns of the matching rows. The batch holds the
// filter's columns by name, and the last of a name counts. The caller releases
// both the batch and the result, which shares its memory if every row matches.
func (f *Filter) Apply(batch arrow.RecordBatch, keep int) (arrow.RecordBatch, error) {
	if keep < 0 || keep > int(batch.NumCols()) {
		return nil, fmt.Errorf("cannot keep %d columns of a batch that has %d", keep, batch.NumCols())
	}
	if f == nil || batch.NumRows() == 0 {
		return project(batch, batch.Columns()[:keep], batch.NumRows()), nil
	}
	inputs, err := f.inputs(batch)
	if err != nil {
		return nil, err
	}
	matches := bufpool.Get(int(batch.NumRows()))
	defer bufpool.Put(matches)
	f.root.eval(inputs, matches)

	count := bytes.Count(matches, []byte{1})
	if count == len(matches) || keep == 0 {
		return project(batch, batch.Columns()[:keep], int64(count)), nil
	}
	rows := matchingRows(matches, count)
	defer putInt32s(rows)
	kept := project(batch, batch.Columns()[:keep], batch.NumRows())
	defer kept.Release()
	return Take(kept, rows), nil
}

// inputs returns the batch's arrays for the filter's columns, by slot.
func (f *Filter) inputs(batch arrow.RecordBatch) ([]arrow.ArrayData, error) {
	inputs := make([]arrow.ArrayData, len(f.fields))
	for slot, field := range f.fields {
		places := batch.Schema().FieldIndices(field.Name)
		if len(places) == 0 {
			return nil, fmt.Errorf("the batch lacks column %q, which the filter reads", field.Name)
		}
		data := batch.Column(slices.Max(places)).Data()
		if !field.Type.Nested() && !arrow.TypeEqual(data.DataType(), field.Type.Arrow()) {
			return nil, fmt.Errorf("the batch holds column %q as %s, and the filter reads %s", field.Name, data.DataType(), field.Type)
		}
		inputs[slot] = data
	}
	return inputs, nil
}

// project makes a batch of columns that stand for the first ones of batch.
func project(batch arrow.RecordBatch, columns []arrow.Array, rows int64) arrow.RecordBatch {
	s := batch.Schema()
	if len(columns) < s.NumFields() {
		metadata := s.Metadata()
		s = arrow.NewSchema(s.Fields()[:len(columns)], &metadata)
	}
	return array.NewRecordBatch(s, columns, rows)
}
