// Package write applies batches and whole inputs to a table.
package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/maintain"
	"github.com/tarn-db/tarn/engine/read"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/tablet"
)

// Writer is safe for concurrent use.
type Writer struct {
	table       *table.Table
	reader      *read.Reader
	maintainer  *maintain.Maintainer
	coordinator *txn.Coordinator
	// sources has, for each source that is being loaded, a channel that is closed when that ends.
	sources sync.Map
}

// New does no I/O.
func New(t *table.Table, reader *read.Reader, maintainer *maintain.Maintainer, coordinator *txn.Coordinator) *Writer {
	return &Writer{table: t, reader: reader, maintainer: maintainer, coordinator: coordinator}
}

// maxWriterBytes limits a writer's id.
const maxWriterBytes = 256

func checkIdentity(id api.Identity) error {
	if (id.Writer == "") != (id.Sequence == 0) || len(id.Writer) > maxWriterBytes {
		return errs.Invalidf("a writer needs an id of 1 to %d bytes, and sequence numbers from 1", maxWriterBytes)
	} else if !utf8.ValidString(id.Writer) {
		return errs.Invalidf("a writer's id must be text in UTF-8")
	} else if strings.HasPrefix(id.Writer, reservedWriterPrefix) {
		return errs.Invalidf("a writer's id cannot start with %s", reservedWriterPrefix)
	}
	return nil
}

// Write applies a batch as one transaction (R17).
func (w *Writer) Write(ctx context.Context, batch arrow.RecordBatch, mode api.Mode, id api.Identity) (api.WriteResult, error) {
	return w.WriteParts(ctx, batch.Schema(), []arrow.RecordBatch{batch}, mode, id)
}

// WriteParts is Write for a batch that has come in parts.
func (w *Writer) WriteParts(ctx context.Context, columns *arrow.Schema, parts []arrow.RecordBatch, mode api.Mode, id api.Identity) (api.WriteResult, error) {
	if err := w.table.Gate.Enter(); err != nil {
		return api.WriteResult{}, err
	}
	defer w.table.Gate.Leave()
	if err := checkIdentity(id); err != nil {
		return api.WriteResult{}, err
	} else if err := w.table.CheckNotTruncating(); err != nil {
		return api.WriteResult{}, err
	}
	e, err := w.batchEncoder(ctx, columns, mode)
	if err != nil {
		return api.WriteResult{}, err
	}
	encoded, err := e.encodeParts(parts)
	pieces, size := make([][][]byte, len(encoded)), 0
	for i, part := range encoded {
		defer part.Release()
		pieces[i] = part.Rows
		size += len(part.Data)
	}
	rows := slices.Concat(pieces...)
	if err != nil {
		return api.WriteResult{}, err
	}
	if mode == api.Update || e.tagged && slices.ContainsFunc(rows, func(r []byte) bool { return e.tagOf(r).Op > change.Retract }) {
		return api.WriteResult{}, errs.Invalidf("an update, a truncation or a change of key needs a load")
	}
	if size > tablet.MaxBatchBytes {
		return api.WriteResult{}, tablet.ErrTooLarge
	}
	batch, only := table.Batch{Writes: make([]table.Write, e.Buckets)}, -1
	for bucket, share := range e.Split(rows) {
		if len(share) == len(rows) {
			only = bucket
		}
		if len(share) > 0 {
			batch.Writes[bucket] = e.tabletWrite(share, id)
		}
	}
	switch {
	case len(rows) == 0:
		return api.WriteResult{}, nil
	case only >= 0:
		// One tablet decides such a write by itself, with a sync that others share.
		return w.table.Anyone().At(only).Write(ctx, batch.Writes[only])
	}
	return w.table.Leadership.Commit(ctx, batch)
}

// batchEncoder does not refuse a batch for columns that a transaction has committed, and has yet to give the table.
func (w *Writer) batchEncoder(ctx context.Context, columns *arrow.Schema, mode api.Mode) (*encoder, error) {
	v := w.table.Version()
	e, err := newEncoder(v, columns, mode)
	if err == nil || v.Proposal == nil {
		return e, err
	}
	// A claim with no fence changes nothing, but the coordinator concludes the proposal before it answers.
	if _, err := w.table.Leadership.Claim(ctx, 0, 0); err != nil {
		return nil, err
	}
	return newEncoder(w.table.Version(), columns, mode)
}

// ServeBatch commits a write to several buckets, on the namespace's coordinator.
func (w *Writer) ServeBatch(ctx context.Context, batch table.Batch) (api.WriteResult, error) {
	ctx, leave, err := w.table.Gate.EnterLong(ctx)
	if err != nil {
		return api.WriteResult{}, err
	}
	defer leave()
	var writes []txn.Write
	rows, size := 0, 0
	for bucket, write := range batch.Writes {
		for _, r := range write.Rows {
			size += len(r)
		}
		if len(write.Rows) > 0 {
			writes, rows = append(writes, txn.Write{Bucket: bucket, Write: write}), rows+len(write.Rows)
		}
	}
	tx := w.unnamed(writes, w.isSmall(int64(size)))
	switch err := w.coordinator.Run(ctx, tx); {
	case errors.Is(err, txn.ErrReplayed):
		return api.WriteResult{Replayed: int64(rows)}, nil
	case errors.Is(err, commitlog.ErrInDoubt):
		return api.WriteResult{}, fmt.Errorf("%w. The write is not acknowledged, and may or may not be stored", err)
	case err != nil:
		return api.WriteResult{}, errs.Unwritten(err)
	}
	return tx.Entry.Result().WriteResult, nil
}

// isSmall reports whether a transaction with so much input may be held in memory, and staged in one step.
func (w *Writer) isSmall(bytes int64) bool {
	return bytes <= int64(min(txn.SmallBytes, w.table.Shared.Limits.SpoolBytes))
}

// unnamed returns a transaction of writes to different buckets, whose id nobody will send again.
func (w *Writer) unnamed(writes []txn.Write, small bool) *txn.Transaction {
	s := &txn.Share{Table: w.table}
	tx := &txn.Transaction{Entry: commitlog.Entry{ID: api.NewID(w.table.Shared.Env.Uint64)}, Shares: []*txn.Share{s}}
	if small {
		s.Writes = writes
		return tx
	}
	tx.Apply = func(ctx context.Context, a *txn.Attempt) error {
		return table.Each(len(writes), txn.MostBucketsAtOnce, func(i int) error {
			_, err := a.Write(ctx, s, writes[i].Bucket, writes[i].Write)
			return err
		})
	}
	return tx
}

// FinishTruncate is described in table.Leader. No write has been taken since that truncate began.
func (w *Writer) FinishTruncate(ctx context.Context, term *table.Term) error {
	if !w.table.Definition().Truncating {
		return nil
	}
	writes := make([]txn.Write, w.table.Buckets())
	for bucket := range writes {
		writes[bucket] = txn.Write{Bucket: bucket, Write: table.Write{Truncates: true}}
	}
	tx := w.unnamed(writes, false)
	tx.Shares[0].IgnoresBacklog = true
	if err := w.coordinator.Run(ctx, tx); err != nil {
		return err
	}
	return term.Redefine(ctx, func(d *catalog.Definition) error {
		d.Truncating = false
		return nil
	})
}
