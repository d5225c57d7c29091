package tablet

import (
	"context"
	"errors"
	"sync"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Base is a tablet's share of a published snapshot.
type Base struct {
	// Round orders a table's snapshots. Round 0 is the empty table.
	Round uint64
	// Tiered is the offset below which the snapshot holds the tablet's changes.
	Tiered ids.Offset
	Files  []ids.FileID
}

// views caches the masks over the newest snapshot. They are derived from the
// changelog when a view asks for them, so writes never wait for them.
// The index holds all of files, the data files of that snapshot, and masks starts at its offset.
type views struct {
	mu sync.Mutex
	// index is nil until a view or a round needs it.
	index *rowpos.Index
	round uint64
	files map[ids.FileID]bool
	masks dv.Masks
	// flushed is the snapshot's offset at the last Switch that flushed the KV.
	flushed ids.Offset
}

const flushOffsets = 2 << 20

// Prepare fetches and indexes the SSTs of base's files. No view changes.
func (t *Tablet) Prepare(ctx context.Context, base Base) error {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	return t.prepare(ctx, base)
}

func (t *Tablet) prepare(ctx context.Context, base Base) error {
	err := t.openIndex()
	if errors.Is(err, errs.ErrCorrupt) {
		if err = SetAside(t.config, IndexPart); err == nil {
			err = t.openIndex()
		}
	}
	if err != nil {
		return err
	}
	return t.views.index.Load(ctx, t.config.SSTs, base.Files)
}

const indexDir = "rowpos"

func (t *Tablet) openIndex() (err error) {
	if t.views.index == nil {
		t.views.index, err = rowpos.OpenIndex(t.config.Local, t.config.Local.FS.PathJoin(t.config.StateDir, indexDir))
	}
	return err
}

// Switch makes base the snapshot that the index serves. It only ever moves forward.
func (t *Tablet) Switch(ctx context.Context, base Base) error {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	// With a flush every flushOffsets, a restart replays little more than what is not yet tiered.
	if base.Tiered >= t.views.flushed+flushOffsets {
		gen := t.acquire()
		gen.kv.FlushSoon()
		t.release(gen)
		t.views.flushed = base.Tiered
	}
	if base.Round == t.views.round && base.Round > 0 {
		return t.views.index.Clean(t.views.files) // An earlier try may have failed.
	}
	return t.switchTo(ctx, base)
}

func (t *Tablet) switchTo(ctx context.Context, base Base) error {
	v := &t.views
	if base.Round <= v.round {
		return nil
	}
	if err := t.prepare(ctx, base); err != nil {
		return err
	}
	v.round = base.Round
	v.masks = dv.At(base.Tiered)
	v.files = make(map[ids.FileID]bool, len(base.Files))
	for _, file := range base.Files {
		v.files[file] = true
	}
	return v.index.Clean(v.files)
}

// Indexed returns the offset of the snapshot that the index serves, and how many RowIds it holds.
func (t *Tablet) Indexed() (offset ids.Offset, entries int64) {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	if t.views.index == nil {
		return 0, 0
	}
	return t.views.masks.Start, t.views.index.Entries()
}

// View returns the masks that bring base up to an offset that has been visible, or Now, for the planned
// files only (R5). A tablet that is behind base switches first. One that has moved on
// answers from the planned files' own SSTs (R7).
func (t *Tablet) View(ctx context.Context, base Base, planned []ids.FileID, end ids.Offset) (dv.Masks, error) {
	end = min(end, t.Visible())
	if end < base.Tiered {
		return dv.Masks{}, errs.Invalidf("offset %d lies before the snapshot, which has reached %d", end, base.Tiered)
	}
	masks, served, err := t.viewFromIndex(ctx, base, end)
	if err == nil && !served {
		masks, err = t.MasksFromSSTs(ctx, base.Tiered, end, planned)
	}
	masks.Lake = masks.Lake.Only(planned)
	return masks, retryIfExpired(err)
}

// retryIfExpired turns the error of a union read into ErrRetry if its part of the changelog
// has expired. That happens only after the read's lease has ended, and a new read will succeed.
func retryIfExpired(err error) error {
	if _, expired := errors.AsType[*changelog.ExpiredError](err); expired {
		return errs.Newf(errs.ErrRetry, "the snapshot is no longer leased, and %s. Start the read again", err.Error())
	}
	return err
}

// MasksFromSSTs returns the masks of the records in [from, to), with no use of the index. The files must hold only rows made before from.
func (t *Tablet) MasksFromSSTs(ctx context.Context, from, to ids.Offset, files []ids.FileID) (dv.Masks, error) {
	return t.extend(ctx, dv.At(from), to, func(sorted []ids.RowID) (dv.LakeDV, error) {
		located := dv.LakeDV{}
		for _, file := range files {
			sst, err := t.config.SSTs.Read(ctx, file)
			if err != nil {
				return nil, err
			}
			positions, err := sst.Locate(sorted)
			if err != nil {
				return nil, err
			} else if positions != nil {
				located[file] = positions
			}
		}
		return located, nil
	})
}

func (t *Tablet) viewFromIndex(ctx context.Context, base Base, end ids.Offset) (_ dv.Masks, served bool, _ error) {
	v := &t.views
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := t.switchTo(ctx, base); err != nil || base.Round < v.round {
		return dv.Masks{}, false, err
	}
	locate := func(sorted []ids.RowID) (dv.LakeDV, error) { return v.index.Locate(sorted, v.files) }
	if end < v.masks.End {
		later, err := t.extend(ctx, dv.Masks{Start: v.masks.Start, End: end}, v.masks.End, locate)
		return v.masks.Before(end, later), true, err
	}
	masks, err := t.extend(ctx, v.masks, end, locate)
	if err == nil {
		v.masks = masks
	}
	return masks, true, err
}

// extend carries masks forward to a visible offset, which ends a batch (R2).
func (t *Tablet) extend(ctx context.Context, masks dv.Masks, to ids.Offset, locate dv.Locator) (dv.Masks, error) {
	const mostPending = 1 << 20
	var pending dv.PendingDeletes
	err := t.log.Scan(ctx, masks.End, to, changelog.IndexOnly, func(b *changelog.Batch) (err error) {
		pending.Add(b.End(), len(b.Ops)-len(b.Retracted), b.Retracted)
		if pending.Len() >= mostPending {
			masks, err = pending.Resolve(masks, locate)
		}
		return err
	})
	if err != nil {
		return dv.Masks{}, err
	}
	return pending.Resolve(masks, locate)
}
