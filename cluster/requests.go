package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

type write table.Write

func (r write) onceOnly() bool { return r.Writer == "" }

func (r write) handle(ctx context.Context, h handler) (api.WriteResult, error) {
	return h.Write(ctx, table.Write(r))
}

func (b bucket) Write(ctx context.Context, w table.Write) (api.WriteResult, error) {
	return mayBeStored(call(ctx, b, write(w)))
}

// mayBeStored says so of a write that was passed on, and got no answer.
func mayBeStored(counts api.WriteResult, err error) (api.WriteResult, error) {
	if errors.Is(err, ErrUnanswered) && !strings.Contains(err.Error(), errs.NothingWritten) {
		err = fmt.Errorf("%w. The write is not acknowledged, and may or may not be stored", err)
	}
	return counts, err
}

type lastWrite struct{ Writer string }

func (r lastWrite) handle(ctx context.Context, h handler) (table.WriterState, error) {
	return h.LastWrite(ctx, r.Writer)
}

func (b bucket) LastWrite(ctx context.Context, writer string) (table.WriterState, error) {
	return call(ctx, b, lastWrite{writer})
}

type lookup table.Lookup

func (r lookup) handle(ctx context.Context, h handler) (table.Found, error) {
	return h.Lookup(ctx, table.Lookup(r))
}

func (b bucket) Lookup(ctx context.Context, asked table.Lookup) (table.Found, error) {
	found, err := call(ctx, b, lookup(asked))
	for i, r := range found.Rows {
		if len(r) == 0 {
			found.Rows[i] = nil // Protobuf has no nil.
		}
	}
	return found, err
}

func (b bucket) Get(ctx context.Context, codec *row.Codec, probe []byte) ([]byte, error) {
	found, err := table.Find(ctx, b, codec, [][]byte{probe}, table.Lookup{At: tablet.Now})
	if err != nil {
		return nil, err
	}
	defer found.Release()
	return slices.Clone(found.Rows[0]), nil
}

type prefix struct {
	Schema int
	Prefix []byte
	At     ids.Offset
}

// rows may have no RowIDs.
type rows struct {
	Rows   [][]byte
	RowIDs []ids.RowID
}

func (r prefix) Stream(ctx context.Context, h handler, emit func(rows) error) error {
	cursor, err := h.Prefix(ctx, r.Schema, r.Prefix, r.At)
	if err != nil {
		return err
	}
	defer cursor.Close()
	return cursor.Each(ctx, func(some [][]byte) error { return emit(rows{Rows: some}) })
}

// Prefix asks the owner only once the cursor is read.
func (b bucket) Prefix(_ context.Context, schemaID int, key []byte, at ids.Offset) (table.Cursor, error) {
	each := func(ctx context.Context, visit func([][]byte) error) error {
		return callEach(ctx, b, prefix{schemaID, key, at}, func(some rows) error { return visit(some.Rows) })
	}
	return table.Cursor{Each: each, Close: func() {}}, nil
}

type trace struct{ Key []byte }

func (r trace) handle(ctx context.Context, h handler) (table.Traced, error) {
	return h.Trace(ctx, r.Key)
}

func (b bucket) Trace(ctx context.Context, key []byte) (table.Traced, error) {
	return call(ctx, b, trace{key})
}

type view struct {
	tablet.Base
	Planned []ids.FileID
	End     ids.Offset
}

func (r view) handle(ctx context.Context, h handler) (dv.Masks, error) {
	return h.View(ctx, r.Base, r.Planned, r.End)
}

func (b bucket) View(ctx context.Context, base tablet.Base, planned []ids.FileID, end ids.Offset) (dv.Masks, error) {
	return call(ctx, b, view{base, planned, end})
}

type masksFromSSTs struct {
	From, To ids.Offset
	Files    []ids.FileID
}

func (r masksFromSSTs) handle(ctx context.Context, h handler) (dv.Masks, error) {
	return h.MasksFromSSTs(ctx, r.From, r.To, r.Files)
}

func (b bucket) MasksFromSSTs(ctx context.Context, from, to ids.Offset, files []ids.FileID) (dv.Masks, error) {
	return call(ctx, b, masksFromSSTs{from, to, files})
}

type liveRows struct {
	From, To ids.Offset
	Masked   dv.LogDV
}

func (r liveRows) Stream(ctx context.Context, h handler, emit func(rows) error) error {
	return h.LiveRows(ctx, r.From, r.To, r.Masked, func(some [][]byte, rowIDs []ids.RowID) error { return emit(rows{some, rowIDs}) })
}

func (b bucket) LiveRows(ctx context.Context, from, to ids.Offset, masked dv.LogDV, visit func([][]byte, []ids.RowID) error) error {
	return callEach(ctx, b, liveRows{from, to, masked}, func(some rows) error { return visit(some.Rows, some.RowIDs) })
}

type versions struct {
	Schema int
	From   ids.Offset
	Wanted *roaring64.Bitmap
}

func (r versions) Stream(ctx context.Context, h handler, emit func(rows) error) error {
	codec, err := h.Table.CodecAt(r.Schema)
	if err != nil {
		return err
	}
	return h.Versions(ctx, codec, r.From, r.Wanted, func(some [][]byte, rowIDs []ids.RowID) error { return emit(rows{some, rowIDs}) })
}

func (b bucket) Versions(ctx context.Context, codec *row.Codec, from ids.Offset, wanted *roaring64.Bitmap, visit func([][]byte, []ids.RowID) error) error {
	return callEach(ctx, b, versions{codec.Schema.ID, from, wanted}, func(some rows) error { return visit(some.Rows, some.RowIDs) })
}

type batchHeaders struct{ From, To ids.Offset }

func (r batchHeaders) Stream(ctx context.Context, h handler, emit func(changelog.Batch) error) error {
	return h.BatchHeaders(ctx, r.From, r.To, func(b *changelog.Batch) error {
		header := *b
		header.Retracted = nil // No caller needs them.
		return emit(header)
	})
}

func (b bucket) BatchHeaders(ctx context.Context, from, to ids.Offset, visit func(*changelog.Batch) error) error {
	return callEach(ctx, b, batchHeaders{from, to}, func(b changelog.Batch) error { return visit(&b) })
}

type changes struct{ From, To ids.Offset }

type records struct{ Records []tablet.Record }

// Stream gathers the records into messages.
func (r changes) Stream(ctx context.Context, h handler, emit func(records) error) error {
	var gathered []tablet.Record
	var images row.Arena
	flush := func() error {
		defer images.Reset()
		for i := range gathered {
			gathered[i].Row = images.Rows[i]
		}
		err := emit(records{gathered})
		gathered = gathered[:0]
		return err
	}
	err := h.Changes(ctx, r.From, r.To, func(record tablet.Record) error {
		images.Add(record.Row)
		gathered = append(gathered, record)
		if images.Full() {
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
	return callEach(ctx, b, changes{from, to}, func(some records) (err error) {
		for i := 0; i < len(some.Records) && err == nil; i++ {
			err = visit(some.Records[i])
		}
		return err
	})
}

type findSpans struct{ From, To ids.Offset }

type spans struct{ Spans []tablet.Span }

func (r findSpans) handle(ctx context.Context, h handler) (found spans, err error) {
	found.Spans, err = h.Spans(ctx, r.From, r.To)
	return found, err
}

func (b bucket) Spans(ctx context.Context, from, to ids.Offset) ([]tablet.Span, error) {
	found, err := call(ctx, b, findSpans{from, to})
	return found.Spans, err
}

type offsetAt struct{ Moment time.Time }

type extent struct {
	Offset ids.Offset
	Bytes  int64
}

func (r offsetAt) handle(ctx context.Context, h handler) (found extent, err error) {
	found.Offset, err = h.OffsetAt(ctx, r.Moment)
	return found, err
}

func (b bucket) OffsetAt(ctx context.Context, moment time.Time) (ids.Offset, error) {
	found, err := call(ctx, b, offsetAt{moment})
	return found.Offset, err
}

// measure is Since, or with no From it is End.
type measure struct{ From *ids.Offset }

func (r measure) handle(ctx context.Context, h handler) (found extent, err error) {
	if r.From == nil {
		found.Offset, err = h.End(ctx)
	} else {
		found.Offset, found.Bytes, err = h.Since(ctx, *r.From)
	}
	return found, err
}

func (b bucket) Since(ctx context.Context, from ids.Offset) (end ids.Offset, bytes int64, err error) {
	found, err := call(ctx, b, measure{&from})
	return found.Offset, found.Bytes, err
}

func (b bucket) End(ctx context.Context) (ids.Offset, error) {
	found, err := call(ctx, b, measure{})
	return found.Offset, err
}

type await struct{ Offset ids.Offset }

func (r await) handle(ctx context.Context, h handler) (empty, error) {
	return empty{}, h.Await(ctx, r.Offset)
}

func (b bucket) Await(ctx context.Context, offset ids.Offset) error {
	return send(ctx, b, await{offset})
}

type forget struct{ Writers map[string]kv.LastWrite }

func (r forget) handle(ctx context.Context, h handler) (empty, error) {
	return empty{}, h.Forget(ctx, r.Writers)
}

func (b bucket) Forget(ctx context.Context, writers map[string]kv.LastWrite) error {
	return send(ctx, b, forget{writers})
}

type status struct {
	Tiered    ids.Offset
	WithIndex bool
}

func (r status) handle(ctx context.Context, h handler) (table.TabletState, error) {
	return h.Status(ctx, r.Tiered, r.WithIndex)
}

func (b bucket) Status(ctx context.Context, tiered ids.Offset, withIndex bool) (table.TabletState, error) {
	return call(ctx, b, status{tiered, withIndex})
}

type listFiles struct{ Erasing bool }

func (r listFiles) handle(ctx context.Context, h handler) (table.TabletFiles, error) {
	return h.ListFiles(ctx, r.Erasing)
}

func (b bucket) ListFiles(ctx context.Context, erasing bool) (table.TabletFiles, error) {
	return call(ctx, b, listFiles{erasing})
}

type roll struct{}

func (roll) handle(ctx context.Context, h handler) (empty, error) { return empty{}, h.Roll(ctx) }

func (b bucket) Roll(ctx context.Context) error { return send(ctx, b, roll{}) }

type expireLog table.LogExpiry

type expired struct{ Removed bool }

func (r expireLog) handle(ctx context.Context, h handler) (expired, error) {
	readable := h.Table.Readable()
	removed, err := h.ExpireLog(ctx, table.LogExpiry(r))
	return expired{removed}, h.shared.retryIfOutdated(ctx, h.ownership.tablet.Confirm, readable, err)
}

func (b bucket) ExpireLog(ctx context.Context, expiry table.LogExpiry) (bool, error) {
	result, err := call(ctx, b, expireLog(expiry))
	return result.Removed, err
}

type checkpoint struct{ Interval time.Duration }

func (r checkpoint) handle(ctx context.Context, h handler) (api.CheckpointResult, error) {
	return h.Checkpoint(ctx, r.Interval)
}

func (b bucket) Checkpoint(ctx context.Context, interval time.Duration) (api.CheckpointResult, error) {
	return call(ctx, b, checkpoint{interval})
}

type examine table.Exam

func (r examine) handle(ctx context.Context, h handler) (table.Examination, error) {
	return h.Examine(ctx, table.Exam(r))
}

func (b bucket) Examine(ctx context.Context, exam table.Exam) (table.Examination, error) {
	return call(ctx, b, examine(exam))
}

type restoreSST struct {
	File ids.FileID
	Rows int64
}

func (r restoreSST) handle(ctx context.Context, h handler) (empty, error) {
	return empty{}, h.RestoreSST(ctx, r.File, r.Rows)
}

func (b bucket) RestoreSST(ctx context.Context, file ids.FileID, rows int64) error {
	return send(ctx, b, restoreSST{file, rows})
}
