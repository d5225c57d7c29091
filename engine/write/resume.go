package write

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/engine/resume"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// This file and package resume let a load that failed part-way go on where it stopped.

// rowCounts has a number of a load's rows for each bucket. That is the bucket's
// sequence number, so resuming does not depend on where batches were cut.
type rowCounts []uint64

func (c rowCounts) total() (rows int64) {
	for _, n := range c {
		rows += int64(n)
	}
	return rows
}

// begin gives the load its writer id, and finds what earlier tries applied.
//
// If others have written since, skipping those rows could leave the table
// without them. So a load that is safe to repeat then starts from its first row,
// unless it is a client's own retry.
func (l *load) begin(ctx context.Context, fingerprint string) (err error) {
	loads, id := l.table.Loads, cmp.Or(l.ID, l.table.Shared.Env.Uint64())
	for {
		clear(l.earlier)
		var taken bool
		if l.writer, taken, err = loads.Begin(ctx, fingerprint, id); err != nil {
			return err
		}
		if l.ID == 0 && !taken {
			return nil // It has just been made.
		}
		overtaken, err := l.findEarlier(ctx)
		if err != nil {
			loads.Leave(l.writer, 0)
			return err
		}
		if !overtaken || l.encoder.accumulates() || !taken {
			break
		}
		if err := loads.Forget(l.writer); err != nil {
			return err
		}
	}
	if l.ID != 0 {
		l.result.Receipt = fmt.Sprintf(resume.ReceiptFormat, id, l.writer)
	}
	return nil
}

func (l *load) findEarlier(ctx context.Context) (overtaken bool, err error) {
	for bucket := range l.earlier {
		last, err := l.term.At(bucket).LastWrite(ctx, l.writer)
		if err != nil {
			return false, err
		}
		l.earlier[bucket], overtaken = last.Sequence, overtaken || last.Sequence > 0 && last.Visible > last.End
	}
	return overtaken, nil
}

// conclude forgets a load unless there is something to resume, or someone still to be told.
func (l *load) conclude(err error) error {
	switch loads := l.table.Loads; {
	case err == nil && l.ID != 0:
		loads.Leave(l.writer, resume.ReceiptWait)
	case err == nil && l.table.Shared.FinishLoadsAtClose:
		loads.FinishLater(l.writer)
	case err == nil || errors.Is(err, errs.ErrInvalid):
		return loads.Forget(l.writer)
	default:
		loads.Leave(l.writer, 0)
	}
	return nil
}

// fingerprint recognises an input that is loaded again.
type fingerprint struct {
	*encoder
	// lasting says that the fingerprint must hold across changes of schema.
	lasting bool
	digest  *xxh3.Hasher
	fields  [][]byte
	scratch []byte
	// narrow has the ids of the columns that are floats, or once were.
	narrow map[int]bool
	// rounds takes the values of those columns as the floats that they would have been.
	rounds bool
}

func newFingerprint(e *encoder, lasting bool) *fingerprint {
	f := &fingerprint{encoder: e, lasting: lasting, digest: xxh3.New(), narrow: map[int]bool{}}
	for _, s := range e.Schemas {
		for _, field := range s.Fields {
			if field.Type.Kind == schema.Float {
				f.narrow[field.ID] = true
			}
		}
	}
	_, _ = fmt.Fprint(f.digest, e.mode)
	return f
}

// checkWidened refuses an input without positions that its source may have given while a double was still a float.
// The table then knows it by other values, and cannot tell it from one that differs only in its last digits.
func (l *load) checkWidened(ctx context.Context, exact string) error {
	rounded := newFingerprint(l.encoder, true)
	widened := func(f schema.Field) bool { return rounded.narrow[f.ID] && f.Type.Kind == schema.Double }
	if rounded.rounds = true; !l.encoder.accumulates() || !slices.ContainsFunc(l.encoder.Schema().Fields, widened) {
		return nil
	}
	err := l.spool.Each(l.table.Shared.Limits.LoadBatchBytes, func(rows [][]byte) error {
		rounded.add(row.Batch{Rows: rows})
		return nil
	})
	for bucket := 0; err == nil && rounded.String() != exact && bucket < l.encoder.Buckets; bucket++ {
		var last table.WriterState
		if last, err = l.term.At(bucket).LastWrite(ctx, sourceWriter(l.Source, rounded.String())); last.Sequence > 0 {
			return errs.Invalidf("the source has given an input that equals this one as far as a float holds, and a column was a float before. " +
				"If this is another input, apply it under another --source name")
		}
	}
	return err
}

// accumulates reports whether applying rows twice leaves other rows than applying them once.
func (e *encoder) accumulates() bool {
	return e.Merge.Kind == merge.Aggregate && e.mode != api.Delete && !e.overwrites
}

// add hashes the rows' own bytes, which is fast. Where a second application
// would do harm it hashes their values, which no schema change disguises.
func (f *fingerprint) add(batch row.Batch) {
	if !f.accumulates() && !f.lasting {
		_, _ = f.digest.Write(batch.Data)
		return
	}
	for _, r := range batch.Rows {
		f.fields, f.scratch = f.Codec.Split(f.fields[:0], r), f.scratch[:0]
		// What a column that is added later would hold is left out: null in a whole row, and nothing in a partial one.
		op := f.tagOf(r).Op
		nullsCount := f.mode == api.Partial || f.mode == mixed && op != change.Delete
		for column, plain := range f.fields {
			field := &f.Schema().Fields[column]
			if row.IsAbsent(plain) || plain == nil && !nullsCount {
				continue
			} else if plain == nil {
				f.scratch = binary.AppendVarint(f.scratch, -int64(field.ID))
				continue
			}
			f.scratch = binary.AppendVarint(f.scratch, int64(field.ID))
			if field.Type.Floating() {
				f.scratch = binary.BigEndian.AppendUint64(f.scratch, math.Float64bits(f.number(field, plain)))
			} else {
				f.scratch = row.AppendOrdered(f.scratch, field.Type.Kind, plain)
			}
		}
		_, _ = f.digest.Write(append(f.scratch, 0, byte(op)))
	}
}

// number takes a float for its shortest decimal, so that an input is the same
// once its column is a double, whether it has the text 0.1 or the nearest float.
func (f *fingerprint) number(field *schema.Field, plain []byte) float64 {
	v := schema.FromPlain(field.Type, plain).(float64)
	if f.narrow[field.ID] && (f.rounds || float64(float32(v)) == v) {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(float64(float32(v)), 'e', -1, 32), 64) // It has just been formatted.
	}
	return v
}

func (f *fingerprint) String() string { return fmt.Sprintf("%x", f.digest.Sum128().Bytes()) }
