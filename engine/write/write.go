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
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/engine/maintain"
	"github.com/tarn-db/tarn/engine/read"
	"github.com/tarn-db/tarn/engine/resume"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/tablet"
)

// Writer is safe for concurrent use.
type Writer struct {
	table      *table.Table
	reader     *read.Reader
	maintainer *maintain.Maintainer
}

// New does no I/O.
func New(t *table.Table, reader *read.Reader, maintainer *maintain.Maintainer) *Writer {
	return &Writer{t, reader, maintainer}
}

// maxWriterBytes limits a writer's id.
const maxWriterBytes = 256

func checkIdentity(id api.Identity) error {
	if (id.Writer == "") != (id.Sequence == 0) || len(id.Writer) > maxWriterBytes {
		return errs.Invalidf("a writer needs an id of 1 to %d bytes, and sequence numbers from 1", maxWriterBytes)
	} else if !utf8.ValidString(id.Writer) {
		return errs.Invalidf("a writer's id must be text in UTF-8")
	} else if strings.HasPrefix(id.Writer, resume.ReservedWriterPrefix) {
		return errs.Invalidf("a writer's id cannot start with %s", resume.ReservedWriterPrefix)
	}
	return nil
}

// Write validates a batch whole, and applies it atomically within each bucket (R2).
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
	}
	e, err := newEncoder(w.table.Version(), columns, mode)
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
	if e.Buckets > 1 && e.canRefuse() {
		if err := w.checkAgainstStored(ctx, e, rows, id); err != nil {
			return api.WriteResult{}, err
		}
	}
	counts, err := eachBucket(e.Split(rows), func(bucket int, rows [][]byte) (api.WriteResult, error) {
		return w.table.Anyone().Write(ctx, bucket, e.tabletWrite(rows, id))
	})
	return counts, partlyApplied(err, counts, int64(len(rows)), "")
}

// checkAgainstStored is a dry run, so that no bucket takes its share of a write that another refuses.
// It leaves out the buckets that an earlier try of this write has reached.
func (w *Writer) checkAgainstStored(ctx context.Context, e *encoder, rows [][]byte, id api.Identity) error {
	_, err := eachBucket(e.Split(rows), func(bucket int, share [][]byte) (api.WriteResult, error) {
		applied, err := w.table.Anyone().At(bucket).LastWrite(ctx, id.Writer)
		if err == nil && (id.Writer == "" || applied.Sequence < id.Sequence) {
			err = newDryRun(w.table.Anyone(), e).run(ctx, share)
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
