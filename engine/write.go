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

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/tablet"
)

// MaxWriterBytes limits a writer's id.
const MaxWriterBytes = 256

// LentWriterPrefix starts the ids that clients make up for their own retries. A table forgets those after a day.
const LentWriterPrefix = "~"

// reservedWriterPrefix starts the ids that a table makes up, and no caller may use.
const reservedWriterPrefix = "#"

// Identity lets a write be retried (R3). The zero value gives it none.
type Identity struct {
	Writer   string
	Sequence uint64
}

func (id Identity) check() error {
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
func (t *Table) Write(ctx context.Context, batch arrow.RecordBatch, mode Mode, id Identity) (tablet.Counts, error) {
	return t.WriteParts(ctx, batch.Schema(), []arrow.RecordBatch{batch}, mode, id)
}

// WriteParts is Write for a batch that has come in parts.
func (t *Table) WriteParts(ctx context.Context, columns *arrow.Schema, parts []arrow.RecordBatch, mode Mode, id Identity) (tablet.Counts, error) {
	leave, err := t.enter()
	if err != nil {
		return tablet.Counts{}, err
	}
	defer leave()
	if err := id.check(); err != nil {
		return tablet.Counts{}, err
	}
	e, err := t.version.Load().newEncoder(columns, mode)
	if err != nil {
		return tablet.Counts{}, err
	}
	encoded, err := e.encodeParts(parts)
	pieces, size := make([][][]byte, len(encoded)), 0
	for i, part := range encoded {
		defer part.Release()
		pieces[i], size = part.Rows, size+len(part.Data)
	}
	rows := slices.Concat(pieces...)
	if err != nil {
		return tablet.Counts{}, err
	}
	if mode == Update || e.tagged && slices.ContainsFunc(rows, func(r []byte) bool { return e.tagOf(r).Op > change.Retract }) {
		return tablet.Counts{}, errs.Invalidf("an update, a truncation or a change of key needs a load")
	}
	if size > tablet.MaxBatchBytes {
		return tablet.Counts{}, tablet.ErrTooLarge
	}
	if e.Buckets > 1 && e.canRefuse() {
		if err := t.rehearseWrite(ctx, e, rows, id); err != nil {
			return tablet.Counts{}, err
		}
	}
	counts, err := eachBucket(e.split(rows), func(bucket int, rows [][]byte) (tablet.Counts, error) {
		return t.writeBucket(ctx, bucket, e.order(rows, id))
	})
	return counts, partlyApplied(err, counts, int64(len(rows)), "")
}

// rehearseWrite leaves out the buckets that an earlier try of this write has reached.
func (t *Table) rehearseWrite(ctx context.Context, e *encoder, rows [][]byte, id Identity) error {
	_, err := eachBucket(e.split(rows), func(bucket int, share [][]byte) (tablet.Counts, error) {
		applied, err := t.bucket(bucket).lastWrite(ctx, id.Writer)
		if err == nil && (id.Writer == "" || applied.Sequence < id.Sequence) {
			err = t.newRehearsal(e).run(ctx, share)
		}
		return tablet.Counts{}, err
	})
	return err
}

// mostBucketsAtOnce overlaps the buckets' syncs without opening every tablet at once.
const mostBucketsAtOnce = 8

// eachBucket lets every bucket finish, so that its counts say all that was applied.
func eachBucket(buckets [][][]byte, write func(bucket int, rows [][]byte) (tablet.Counts, error)) (total tablet.Counts, err error) {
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

func (t *Table) writeBucket(ctx context.Context, bucket int, order writeRows) (tablet.Counts, error) {
	t.steady.RLock()
	defer t.steady.RUnlock()
	return ask(ctx, t, bucket, order)
}

// partlyApplied adds to err how much of a write is stored. Bad input promises
// that nothing was written, so an error that came too late loses that class.
func partlyApplied(err error, counts tablet.Counts, rows int64, advice string) error {
	if err == nil || counts.Rows() == 0 {
		return err
	}
	if errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrExists) {
		err, advice = errors.New(err.Error()), ""
	}
	return fmt.Errorf("%w. %d of the %d rows were applied%s", err, counts.Rows(), rows, advice)
}
