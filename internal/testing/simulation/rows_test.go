package simulation

import (
	"fmt"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// This file turns the model's rows into Arrow and back.

func (h *history) fields() []schema.Field { return h.table.Definition().Schema().Fields }

// encode marks the columns that rows lack if partial is set.
func encode(fields []schema.Field, rows []row, partial bool) arrow.RecordBatch {
	columns := schema.ArrowSchema(fields).Fields()
	if partial {
		columns = append(columns, schema.AbsentField)
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(columns, nil))
	for _, r := range rows {
		absent := make([]byte, len(fields)/8+1)
		for i, f := range fields {
			appendValue(builder.Field(i), r[f.ID])
			if r[f.ID] == unset {
				absent[i/8] |= 1 << (i % 8)
			}
		}
		if partial {
			builder.Field(len(fields)).(*array.BinaryBuilder).Append(absent)
		}
	}
	return builder.NewRecordBatch()
}

func appendValue(column array.Builder, v value) {
	if v == null || v == unset {
		column.AppendNull()
	} else {
		check(column.AppendValueFromString(strconv.Itoa(int(v))))
	}
}

func valueAt(column arrow.Array, i int) value {
	switch v := schema.ValueAt(column, i).(type) {
	case int64:
		return value(v)
	case string:
		return value(must(strconv.Atoi(v)))
	}
	return null
}

func rowAt(fields []schema.Field, columns []arrow.Array, i int) row {
	r := blankRow()
	for column, f := range fields {
		r[f.ID] = valueAt(columns[column], i)
	}
	return r
}

func appendRows(rows []row, fields []schema.Field, batch arrow.RecordBatch) []row {
	for i := range int(batch.NumRows()) {
		rows = append(rows, rowAt(fields, batch.Columns(), i))
	}
	return rows
}

// visit reads what a call has returned.
func visit(batches array.RecordReader, err error) func(func(arrow.RecordBatch)) error {
	return func(use func(arrow.RecordBatch)) error {
		if err != nil {
			return err
		}
		return stream.Each(batches, func(batch arrow.RecordBatch) error {
			use(batch)
			return nil
		})
	}
}

func tableOf(what string, rows []row) *table {
	var t table
	for _, r := range rows {
		if t[r.key()].exists() {
			failf("%s has a key twice: %v and %v", what, t[r.key()], r)
		}
		t[r.key()] = r
	}
	return &t
}

func same(fields []schema.Field, a, b row) bool {
	if a.exists() != b.exists() {
		return false
	}
	for _, f := range fields {
		if a.get(f.ID) != b.get(f.ID) {
			return false
		}
	}
	return true
}

// difference is empty if got has just those rows of want that pass, among the keys that matter.
func difference(fields []schema.Field, got, want *table, matters func(key int) bool, passes func(row) bool) (text string) {
	for key, r := range want {
		if r.exists() && !passes(r) {
			r = row{}
		}
		if matters(key) && !same(fields, got[key], r) {
			text += fmt.Sprintf("\n  got %v, want %v", got[key], r)
		}
	}
	return text
}

func all[T any](T) bool { return true }

func expectRows(what string, fields []schema.Field, got []row, want *table) {
	if text := difference(fields, tableOf(what, got), want, all, all); text != "" {
		failf("%s is wrong:%s", what, text)
	}
}
