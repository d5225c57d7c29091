package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/tablet"
)

// MaxWriterBytes limits a writer's id.
const MaxWriterBytes = 256

// reservedWriterPrefix starts the ids that a table makes up, and no caller may use.
const reservedWriterPrefix = "#"

func checkIdentity(id api.Identity) error {
	if (id.Writer == "") != (id.Sequence == 0) || len(id.Writer) > MaxWriterBytes {
		return errs.Invalidf("a writer needs an id of 1 to %d bytes, and sequence numbers from 1", MaxWriterBytes)
	} else if !utf8.ValidString(id.Writer) {
		return errs.Invalidf("a writer's id must be text in UTF-8")
	} else if strings.HasPrefix(id.Writer, reservedWriterPrefix) {
		return errs.Invalidf("a writer's id cannot start with %s", reservedWriterPrefix)
	}
	return nil
}

// Write validates a batch whole, and applies it atomically within each bucket (R2).
func (t *Table) Write(ctx context.Context, batch arrow.RecordBatch, mode api.Mode, id api.Identity) (api.WriteResult, error) {
	return t.WriteParts(ctx, batch.Schema(), []arrow.RecordBatch{batch}, mode, id)
}

// WriteParts is Write for a batch that has come in parts.
func (t *Table) WriteParts(ctx context.Context, columns *arrow.Schema, parts []arrow.RecordBatch, mode api.Mode, id api.Identity) (api.WriteResult, error) {
	leave, err := t.enter()
	if err != nil {
		return api.WriteResult{}, err
	}
	defer leave()
	if err := checkIdentity(id); err != nil {
		return api.WriteResult{}, err
	}
	e, err := newEncoder(t.version.Load(), columns, mode)
	if err != nil {
		return api.WriteResult{}, err
	}
	encoded, err := e.encodeParts(parts)
	pieces, size := make([][][]byte, len(encoded)), 0
	for i, part := range encoded {
		defer part.Release()
		pieces[i], size = part.Rows, size+len(part.Data)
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
	if e.Buckets > 1 && e.canRefuse() {
		if err := t.rehearseWrite(ctx, e, rows, id); err != nil {
			return api.WriteResult{}, err
		}
	}
	counts, err := eachBucket(e.Split(rows), func(bucket int, rows [][]byte) (api.WriteResult, error) {
		return t.writeBucket(ctx, bucket, e.order(rows, id))
	})
	return counts, partlyApplied(err, counts, int64(len(rows)), "")
}

// rehearseWrite leaves out the buckets that an earlier try of this write has reached.
func (t *Table) rehearseWrite(ctx context.Context, e *encoder, rows [][]byte, id api.Identity) error {
	_, err := eachBucket(e.Split(rows), func(bucket int, share [][]byte) (api.WriteResult, error) {
		applied, err := t.bucket(bucket).lastWrite(ctx, id.Writer)
		if err == nil && (id.Writer == "" || applied.Sequence < id.Sequence) {
			err = t.newRehearsal(e).run(ctx, share)
		}
		return api.WriteResult{}, err
	})
	return err
}

// mostBucketsAtOnce overlaps the buckets' syncs without opening every tablet at once.
const mostBucketsAtOnce = 8

// eachBucket lets every bucket finish, so that its counts say all that was applied.
func eachBucket(buckets [][][]byte, write func(bucket int, rows [][]byte) (api.WriteResult, error)) (total api.WriteResult, err error) {
	var mu sync.Mutex
	var writers errgroup.Group
	writers.SetLimit(mostBucketsAtOnce)
	for bucket, rows := range buckets {
		if len(rows) == 0 {
			continue
		}
		writers.Go(func() error {
			counts, err := write(bucket, rows)
			mu.Lock()
			defer mu.Unlock()
			total.Add(counts)
			return err
		})
	}
	err = writers.Wait()
	return total, err
}

func (t *Table) writeBucket(ctx context.Context, bucket int, order writeRows) (api.WriteResult, error) {
	t.steady.RLock()
	defer t.steady.RUnlock()
	return ask(ctx, t, bucket, order)
}

// partlyApplied adds to err how much of a write is stored. Bad input promises
// that nothing was written, so an error that came too late loses that class.
func partlyApplied(err error, counts api.WriteResult, rows int64, advice string) error {
	if err == nil || counts.Rows() == 0 {
		return err
	}
	if errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrExists) {
		err, advice = errors.New(err.Error()), ""
	}
	return fmt.Errorf("%w. %d of the %d rows were applied%s", err, counts.Rows(), rows, advice)
}
