package nodes

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// account is a key of a table.
type account struct {
	table string
	key   int
}

func (a account) String() string { return fmt.Sprint(a.table, a.key) }

// leg adds an amount to an account's sum, and appends it to its trail.
type leg struct {
	account
	amount int
}

// transfer is a write whose legs add up to nothing.
type transfer struct {
	id   string
	legs []leg
	// column, if set, is one that the transfer adds to the table of its first leg.
	column string
	// large gives it more input than a small transaction may have, in the column pad.
	large bool
}

const padColumn = "pad string"

var ballast = strings.Repeat("x", txn.SmallBytes)

func (x *transfer) tables() (names []string) {
	for _, l := range x.legs {
		if !slices.Contains(names, l.table) {
			names = append(names, l.table)
		}
	}
	return names
}

// batch returns the transfer's rows for one table.
func (x *transfer) batch(table string) arrow.RecordBatch {
	fields, first := slices.Clone(columns), table == x.legs[0].table
	switch {
	case first && x.column != "":
		fields = append(fields, arrow.Field{Name: x.column, Type: arrow.PrimitiveTypes.Int64})
	case first && x.large:
		fields = append(fields, arrow.Field{Name: "pad", Type: arrow.BinaryTypes.String})
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	addRow := func(values ...string) {
		for i, column := range builder.Fields() {
			check(column.AppendValueFromString(values[i]))
		}
	}
	for i, l := range x.legs {
		key, amount := strconv.Itoa(l.key), strconv.Itoa(l.amount)
		if i == 0 && first && x.large {
			// The second row keeps the ballast from every later write.
			addRow(key, "0", amount, amount, ballast)
			addRow(key, "0", array.NullValueStr, array.NullValueStr, "0")
		} else if l.table == table {
			addRow(key, "0", amount, amount, amount)
		}
	}
	return builder.NewRecordBatch()
}

func (x *transfer) rowCount() int64 {
	if x.large {
		return int64(len(x.legs)) + 1
	}
	return int64(len(x.legs))
}

func (x *transfer) options(table string) api.LoadOptions {
	return api.LoadOptions{Partial: true, NoTier: true, Evolve: x.column != "" && table == x.legs[0].table}
}

// transact makes one attempt on a node. settled is as in api.TransactionRequest.
func (x *transfer) transact(n *node, settled *uint32) (api.TransactionResult, error) {
	left := x.tables()
	return n.Transact(transactionContext(), api.TransactionRequest{ID: x.id, Settled: settled}, func() (w api.TableWrite, _ error) {
		if len(left) == 0 {
			return w, cmp.Or(n.pass(ctx, call{to: theClient, op: "commit", step: spooling, again: func() {}}, func(context.Context) error { return nil }), io.EOF)
		}
		w.Table, left = left[0], left[1:]
		w.LoadOptions, w.Rows = x.options(w.Table), readerOf(x.batch(w.Table))
		return w, nil
	})
}

// load is transact for a transfer within one table, as a load.
func (x *transfer) load(n *node, settled *uint32) (api.TransactionResult, error) {
	name := x.legs[0].table
	t, err := n.Table(ctx, name)
	if err != nil {
		return api.TransactionResult{}, errs.Unwritten(err)
	}
	request := api.LoadRequest{LoadOptions: x.options(name), Settled: settled}
	request.ID = x.id
	result, err := t.Load(transactionContext(), readerOf(x.batch(name)), request)
	return api.TransactionResult{AlreadyCommitted: result.AlreadyCommitted, WriteResult: result.WriteResult}, err
}

func hasColumn(d *catalog.Definition, name string) bool {
	return slices.ContainsFunc(d.Schema().Fields, func(f schema.Field) bool { return f.Name == name })
}
