package write

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// fingerprint recognises an input that is sent again, under one id or from one source.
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
	if err != nil || rounded.String() == exact {
		return err
	}
	if given, err := l.rowsGiven(ctx, rounded.String()); err != nil || given == 0 {
		return err
	}
	return errs.Invalidf("the source has given an input that equals this one as far as a float holds, and a column was a float before. " +
		"If this is another input, apply it under another --source name")
}

// accumulates reports whether applying rows twice leaves other rows than applying them once.
func (e *encoder) accumulates() bool {
	return e.Merge.Kind == merge.Aggregate && e.mode != api.Delete && !e.overwrites
}

// add hashes the rows' own bytes, which is fast. A lasting fingerprint hashes their values, which no schema change disguises.
func (f *fingerprint) add(batch row.Batch) {
	if !f.lasting {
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
