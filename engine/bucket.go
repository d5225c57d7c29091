package engine

import (
	"context"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// bucket is a tablet, wherever it lies. It implements snapshot.Tablet, each method by the errand before it.
type bucket struct {
	table  *Table
	number int
}

func (t *Table) bucket(number int) bucket { return bucket{t, number} }

// confirm comes before a read that must have every acknowledged write (R16).
func (at site) confirm(ctx context.Context) error {
	if err := at.checkWhole(); err != nil {
		return err
	}
	return at.target.Confirm(ctx)
}

// reached comes before a read of a fixed range, which never changes once a tablet has it.
func (at site) reached(ctx context.Context, offset ids.Offset) error {
	if offset <= at.target.Visible() {
		return nil
	} else if err := at.target.Confirm(ctx); err != nil {
		return err
	}
	return errs.Invalidf("bucket %d has not reached offset %d", at.bucket, offset)
}

type view struct {
	Base    tablet.Base
	Planned []ids.FileID
}

func (q view) answer(ctx context.Context, at site) (dv.Masks, error) {
	if err := at.confirm(ctx); err != nil {
		return dv.Masks{}, err
	}
	masks, err := at.target.View(ctx, q.Base, q.Planned)
	if err == nil {
		err = at.checkWhole() // A truncate may have begun meanwhile.
	}
	return masks, err
}

func (b bucket) View(ctx context.Context, base tablet.Base, planned []ids.FileID) (dv.Masks, error) {
	return ask(ctx, b.table, b.number, view{base, planned})
}

type locate struct {
	From, To ids.Offset
	Files    []ids.FileID
}

func (q locate) answer(ctx context.Context, at site) (dv.Masks, error) {
	if err := at.reached(ctx, q.To); err != nil {
		return dv.Masks{}, err
	}
	return at.target.MasksFromSSTs(ctx, q.From, q.To, q.Files)
}

func (b bucket) MasksFromSSTs(ctx context.Context, from, to ids.Offset, files []ids.FileID) (dv.Masks, error) {
	return ask(ctx, b.table, b.number, locate{from, to, files})
}

// numberedRows is rows, each with its RowId.
type numberedRows struct {
	Rows   [][]byte
	RowIDs []ids.RowID
}

type visitRows = func(rows [][]byte, rowIDs []ids.RowID) error

func emitting(emit func(numberedRows) error) visitRows {
	return func(rows [][]byte, rowIDs []ids.RowID) error { return emit(numberedRows{rows, rowIDs}) }
}

func visiting(visit visitRows) func(numberedRows) error {
	return func(some numberedRows) error { return visit(some.Rows, some.RowIDs) }
}

type listLive struct {
	From, To ids.Offset
	Masked   dv.LogDV
}

func (l listLive) List(ctx context.Context, at site, emit func(numberedRows) error) error {
	if err := at.reached(ctx, l.To); err != nil {
		return err
	}
	return at.target.LiveRows(ctx, l.From, l.To, l.Masked, emitting(emit))
}

func (b bucket) LiveRows(ctx context.Context, from, to ids.Offset, masked dv.LogDV, visit visitRows) error {
	return each(ctx, b.table, b.number, listLive{from, to, masked}, visiting(visit))
}

type listNotes struct{ From, To ids.Offset }

func (l listNotes) List(ctx context.Context, at site, emit func(*changelog.Batch) error) error {
	if err := at.reached(ctx, l.To); err != nil {
		return err
	}
	return at.target.Notes(ctx, l.From, l.To, func(b *changelog.Batch) error {
		note := *b
		note.Retracted = nil
		return emit(&note)
	})
}

func (b bucket) Notes(ctx context.Context, from, to ids.Offset, visit func(*changelog.Batch) error) error {
	if from >= to {
		return nil
	}
	return each(ctx, b.table, b.number, listNotes{from, to}, visit)
}

type listChanges struct{ From, To ids.Offset }

func (l listChanges) List(ctx context.Context, at site, emit func([]tablet.Record) error) error {
	if err := at.reached(ctx, l.To); err != nil {
		return err
	}
	var records []tablet.Record
	var rows row.Arena
	flush := func() error {
		defer rows.Reset()
		for i := range records {
			records[i].Row = rows.Rows[i]
		}
		err := emit(records)
		records = records[:0]
		return err
	}
	err := at.target.Changes(ctx, l.From, l.To, func(r tablet.Record) error {
		rows.Add(r.Row)
		if records = append(records, r); rows.Full() {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

func (b bucket) Changes(ctx context.Context, from, to ids.Offset, visit func(tablet.Record) error) error {
	return each(ctx, b.table, b.number, listChanges{from, to}, func(records []tablet.Record) (err error) {
		for i := 0; i < len(records) && err == nil; i++ {
			err = visit(records[i])
		}
		return err
	})
}

type listVersions struct {
	Schema int
	From   ids.Offset
	Wanted *roaring64.Bitmap
}

func (l listVersions) List(ctx context.Context, at site, emit func(numberedRows) error) error {
	codec, err := at.codecAt(l.Schema)
	if err == nil {
		err = at.confirm(ctx)
	}
	if err != nil {
		return err
	}
	return at.target.Versions(ctx, codec, l.From, l.Wanted, emitting(emit))
}

func (b bucket) Versions(ctx context.Context, codec *row.Codec, from ids.Offset, wanted *roaring64.Bitmap, visit visitRows) error {
	return each(ctx, b.table, b.number, listVersions{codec.Schema.ID, from, wanted}, visiting(visit))
}

// findOffset finds the oldest offset, or else the first that was written at or after Moment.
type findOffset struct {
	Moment time.Time
	Oldest bool
}

func (q findOffset) answer(ctx context.Context, at site) (ids.Offset, error) {
	if err := at.confirm(ctx); err != nil || q.Oldest {
		return at.target.Oldest(), err
	}
	return at.target.OffsetAt(ctx, q.Moment)
}

func (b bucket) OffsetAt(ctx context.Context, moment time.Time) (ids.Offset, error) {
	return ask(ctx, b.table, b.number, findOffset{Moment: moment})
}

// measure finds a tablet's end, and with Bytes how much lies between From and that.
type measure struct {
	From  ids.Offset
	Bytes bool
}

type extent struct {
	End   ids.Offset
	Bytes int64
}

func (q measure) answer(ctx context.Context, at site) (found extent, err error) {
	if err = at.confirm(ctx); err == nil && q.Bytes {
		found.Bytes, err = at.target.BytesFrom(q.From)
	}
	found.End = at.target.Visible()
	return found, err
}

func (b bucket) Since(ctx context.Context, from ids.Offset) (end ids.Offset, bytes int64, err error) {
	found, err := ask(ctx, b.table, b.number, measure{from, true})
	return found.End, found.Bytes, err
}

func (b bucket) end(ctx context.Context) (ids.Offset, error) {
	found, err := ask(ctx, b.table, b.number, measure{})
	return found.End, err
}

type forgetWriters struct{ Writers map[string]kv.LastWrite }

func (q forgetWriters) answer(_ context.Context, at site) (nothing, error) {
	at.target.Forget(q.Writers)
	return nothing{}, nil
}

func (b bucket) Forget(ctx context.Context, writers map[string]kv.LastWrite) error {
	if len(writers) == 0 {
		return nil
	}
	return tell(ctx, b.table, b.number, forgetWriters{writers})
}

func (b bucket) Force(ctx context.Context, action merge.Action, rows [][]byte, expected []ids.RowID) error {
	_, err := b.table.writeBucket(ctx, b.number, writeRows{Rows: rows, Expected: expected, Forced: action, IgnoresBacklog: true})
	return err
}

func (b bucket) Advance(ctx context.Context, step snapshot.Step, to *snapshot.Readable) error {
	t := b.table
	return t.reach(ctx, b.number, func(node string) error {
		if node != "" {
			return t.engine.config.Cluster.Peers.Advance(ctx, node, t.Definition().Name().String(), step, b.number, to.ID, epochOf(ctx))
		}
		return t.runHere(ctx, b.number, nil, func(ctx context.Context, at site) error {
			if step == snapshot.Prepare {
				return at.target.Prepare(ctx, to.Bases[b.number])
			}
			return at.target.Switch(ctx, to.Bases[b.number])
		})
	})
}
