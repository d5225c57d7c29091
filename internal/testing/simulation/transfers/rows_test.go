package transfers

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/stream"
)

// This file turns the model's rows into Arrow and back.

const firstColumns, markPrefix = "book long, account long, balance long", "mark"

func encode(names []string, rows [][]int64) arrow.RecordBatch {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		fields[i] = arrow.Field{Name: name, Type: arrow.PrimitiveTypes.Int64}
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for _, r := range rows {
		for i := range names {
			builder.Field(i).(*array.Int64Builder).Append(r[i])
		}
	}
	return builder.NewRecordBatch()
}

func readerOf(batch arrow.RecordBatch) array.RecordReader {
	return must(array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch}))
}

// keySet has a bit for each key.
type keySet uint16

const everyKey keySet = 1<<keys - 1

func keysOf(book int) keySet { return (1<<accounts - 1) << (book * accounts) }

func (s keySet) has(key int) bool { return s>>key&1 == 1 }

// view is what a read has found of one table.
type view struct {
	table    int
	found    keySet
	accounts [keys]account
	columns  uint8
	// wrong says what no state could explain.
	wrong string
}

func (v *view) String() (text string) {
	for key, a := range v.accounts {
		if v.found.has(key) {
			text += fmt.Sprintf("%d=%d/%d ", key, a.balance-opening, a.marks)
		}
	}
	return fmt.Sprintf("%scolumns %d", text, v.columns)
}

func (v *view) rowAt(batch arrow.RecordBatch, i int) (key int, a account) {
	for j, column := range batch.Columns() {
		name := batch.ColumnName(j)
		switch digit, isMark := strings.CutPrefix(name, markPrefix); {
		case name == "book":
			key += accounts * int(column.(*array.Int64).Value(i))
		case name == "account":
			key += int(column.(*array.Int64).Value(i))
		case name == "balance":
			a.balance = column.(*array.Int64).Value(i)
		case isMark:
			bit := uint8(1) << must(strconv.Atoi(digit))
			if v.columns |= bit; column.IsValid(i) {
				a.marks |= bit
			}
		}
	}
	return key, a
}

// keep adds rows, or plays the records of a changelog.
func (v *view) keep(batch arrow.RecordBatch) error {
	for i := range int(batch.NumRows()) {
		key, a := v.rowAt(batch, i)
		retracts := batch.ColumnName(0) == "_op" && batch.Column(0).ValueStr(i)[0] == '-'
		if v.found.has(key) != retracts || retracts && a != v.accounts[key] {
			v.wrong = fmt.Sprintf("key %d has the row %v, and then %v (retracted: %t)", key, v.accounts[key], a, retracts)
		}
		v.found, v.accounts[key] = v.found^1<<key, a
	}
	return nil
}

func (v *view) keepOne(batch arrow.RecordBatch, err error) error {
	if err != nil {
		return err
	}
	return v.keep(batch)
}

func (v *view) keepAll(batches array.RecordReader, err error) error {
	if err != nil {
		return err
	}
	return stream.Each(batches, v.keep)
}

// surplus is how much more a book has than when it was opened.
func (v *view) surplus(book int) (sum int64) {
	for _, a := range v.accounts[book*accounts:][:accounts] {
		sum += a.balance - opening
	}
	return sum
}

func (v *view) fits(s *state) bool {
	for key, a := range v.accounts {
		if v.found.has(key) && a != s.accounts[v.table][key] {
			return false
		}
	}
	return true
}
