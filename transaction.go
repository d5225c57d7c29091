package tarn

import (
	"cmp"
	"context"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/change"
)

// TransactionOptions says what a transaction is, apart from its writes.
type TransactionOptions struct {
	// Namespace is that of all its tables. Empty means that of its first table, or else the default.
	Namespace string
	// ID is as in [LoadOptions].
	ID string
}

// Transaction gathers writes to the tables of one namespace, and commits them all or none.
// Nothing is sent, and nobody waits for it, before [Transaction.Commit]. One goroutine at a time may use it.
type Transaction struct {
	db      *DB
	request api.TransactionRequest
	writes  []api.TableWrite
}

// Begin returns an empty transaction. One that is never committed needs no closing.
func (db *DB) Begin(options TransactionOptions) *Transaction {
	return &Transaction{db: db, request: api.TransactionRequest{Namespace: options.Namespace, ID: options.ID}}
}

func (tx *Transaction) add(t *Table, rows array.RecordReader, request api.LoadRequest) {
	d := t.table.Definition()
	tx.request.Namespace = cmp.Or(tx.request.Namespace, d.Namespace)
	tx.writes = append(tx.writes, api.TableWrite{Table: d.Name().String(), UUID: d.UUID, LoadRequest: request, Rows: rows})
}

// readerOf retains the batch.
func readerOf(batch arrow.RecordBatch) array.RecordReader {
	rows, _ := array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch}) // It fails only for another schema.
	return rows
}

// Upsert adds rows to write, as [Table.Upsert] does.
func (tx *Transaction) Upsert(t *Table, rows arrow.RecordBatch) {
	tx.add(t, readerOf(rows), api.LoadRequest{})
}

// Delete adds keys to delete, as [Table.Delete] does.
func (tx *Transaction) Delete(t *Table, keys arrow.RecordBatch) {
	tx.add(t, readerOf(keys), api.LoadRequest{LoadOptions: LoadOptions{Delete: true}})
}

// Load adds an input of any size, which Commit reads. The options ID, Source and DryRun are refused, and the
// callbacks are not called, and only a table's first write may have Evolve. DeleteMissing goes by the table as it was before the transaction.
func (tx *Transaction) Load(t *Table, input array.RecordReader, options LoadOptions) {
	input.Retain()
	options.Evolve = options.Evolve && !options.Delete
	options.Progress, options.Refused, options.Committed = nil, nil, nil
	tx.add(t, input, api.LoadRequest{LoadOptions: options})
}

// DeleteWhere adds a delete of the rows that match a filter before the transaction, as [Table.DeleteWhere] does.
func (tx *Transaction) DeleteWhere(t *Table, where string) {
	tx.add(t, nil, api.LoadRequest{LoadOptions: LoadOptions{Delete: true}, Where: cmp.Or(where, " ")})
}

// UpdateWhere adds an update of the rows that match a filter before the transaction, as [Table.UpdateWhere] does.
func (tx *Transaction) UpdateWhere(t *Table, where string, values arrow.RecordBatch) {
	tx.add(t, readerOf(values), api.LoadRequest{Update: true, Where: where})
}

// Truncate adds the deletion of every row, those of the transaction's earlier writes too.
func (tx *Transaction) Truncate(t *Table) { tx.add(t, nil, api.LoadRequest{Truncate: true}) }

// SetPosition stores how far a source has been read, for [DB.Position]. So a program that restarts
// can go on from exactly the rows that the tables have.
func (tx *Transaction) SetPosition(position Position) {
	tx.request.Positions = append(tx.request.Positions, position)
}

// Commit applies the writes in order, and empties the transaction. It runs no round.
// Any error but [ErrInDoubt] means that nothing was written. The result has the id in any case.
func (tx *Transaction) Commit(ctx context.Context) (TransactionResult, error) {
	request, writes := tx.request, tx.writes
	tx.request.Positions, tx.writes = nil, nil
	defer func() {
		for _, w := range writes {
			if w.Rows != nil {
				w.Rows.Release()
			}
		}
	}()
	taken := 0
	result, err := tx.db.backend.Transact(ctx, request, func() (api.TableWrite, error) {
		if taken == len(writes) {
			return api.TableWrite{}, io.EOF
		}
		taken++
		return writes[taken-1], nil
	})
	result.Tables = orEmpty(result.Tables)
	return result, err
}

// Settle returns the outcome of the transaction with an id, in a namespace. If that has not
// committed, no attempt that was sent before the call ever will, and a new one may use the id.
func (db *DB) Settle(ctx context.Context, namespace, id string) (TransactionResult, error) {
	result, err := db.backend.Settle(ctx, namespace, id)
	result.Tables = orEmpty(result.Tables)
	return result, err
}

// Position returns what the last transaction of a namespace to name a source stored for it, or nil.
func (db *DB) Position(ctx context.Context, namespace, source string) ([]byte, error) {
	return db.backend.Position(ctx, namespace, source)
}

// SourcePosition is how far a table has come in a change stream that was loaded with [LoadOptions].Source.
type SourcePosition struct {
	// Stored is opaque. It changes whenever the table takes a further change from the source.
	Stored []byte
	// Column is the last value of the position column, for an input that has one.
	Column int64
	// LSN is that of the last event, for Debezium's. It is 0 in a snapshot.
	LSN uint64
}

// SourcePosition returns what "tarn apply --source" has stored with the table's rows, or nil. partition is 0,
// unless the input was the output of "tarn changes". It is then one of that table's buckets.
func (t *Table) SourcePosition(ctx context.Context, source string, partition uint32) (*SourcePosition, error) {
	stored, err := t.table.SourcePosition(ctx, source, partition)
	if err != nil || len(stored) == 0 {
		return nil, err
	}
	position, err := change.ParsePosition(stored)
	if err != nil {
		return nil, err
	}
	return &SourcePosition{Stored: stored, Column: int64(position.Offset ^ change.SignBit), LSN: position.Offset}, nil
}
