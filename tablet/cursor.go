package tablet

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Cursor reads rows in key order, as they were when it was made.
type Cursor struct {
	tablet     *Tablet
	generation *generation
	codec      *row.Codec
	keys       *kv.Cursor
}

// Prefix returns a cursor over the rows whose keys start with prefix. The caller closes it.
func (t *Tablet) Prefix(codec *row.Codec, prefix []byte) *Cursor {
	gen := t.acquire()
	return &Cursor{t, gen, codec, gen.kv.Prefix(prefix)}
}

// Close releases the cursor.
func (c *Cursor) Close() {
	c.keys.Close()
	c.tablet.release(c.generation)
}

// Each visits the rows a batch at a time. They are valid only during the visit.
func (c *Cursor) Each(visit func(rows [][]byte) error) error {
	return c.Select(nil, func(rows [][]byte, _ []ids.RowID) error { return visit(rows) })
}

// Select is Each for the rows whose RowIds wanted accepts. A nil wanted accepts all.
func (c *Cursor) Select(wanted func(ids.RowID) bool, visit func(rows [][]byte, rowIDs []ids.RowID) error) error {
	var rowIDs []ids.RowID
	for {
		entries, err := c.keys.Next(row.BatchRows, row.BatchBytes)
		if err != nil || len(entries) == 0 {
			return err
		}
		entries = slices.DeleteFunc(entries, func(e kv.Entry) bool { return wanted != nil && !wanted(e.RowID) })
		if len(entries) == 0 {
			continue
		}
		rowIDs = rowIDs[:0]
		for _, e := range entries {
			rowIDs = append(rowIDs, e.RowID)
		}
		found, err := c.tablet.fetch(c.generation, c.codec, entries, 0)
		if err != nil {
			return err
		}
		err = visit(found.Rows, rowIDs)
		found.Release()
		if err != nil {
			return err
		}
	}
}

// Versions visits those of the wanted row versions that were live at from, or made
// since, whether or not they have been retracted. It takes each out of wanted.
func (t *Tablet) Versions(ctx context.Context, codec *row.Codec, from ids.Offset, wanted *roaring64.Bitmap, visit func(rows [][]byte, rowIDs []ids.RowID) error) error {
	take := func(id ids.RowID) bool { return wanted.CheckedRemove(uint64(id)) }
	cursor := t.Prefix(codec, nil)
	defer cursor.Close()
	end := t.Visible()
	if t.config.Codec().Schema.ID != codec.Schema.ID {
		return errs.Newf(errs.ErrRetry, "the table's columns changed meanwhile. Try again")
	}
	if err := cursor.Select(take, visit); err != nil {
		return err
	}
	return t.Changes(ctx, from, end, func(r Record) error {
		if !r.Op.Retracts() || !take(r.RowID) {
			return nil
		}
		return visit([][]byte{codec.Upgrade(r.Row)}, []ids.RowID{r.RowID})
	})
}

// Truncate deletes every row and forgets every tombstone. No other write may be running.
func (t *Tablet) Truncate(ctx context.Context, codec *row.Codec) (deleted int64, err error) {
	// A failed write may still be applied. If that came after the cursor was made, its rows
	// would be cleared from the KV without being retracted in the changelog.
	if err := t.resolveFailedWrite(); err != nil {
		return 0, err
	}
	cursor := t.Prefix(codec, nil)
	defer cursor.Close()
	remove := func(merge.Stored, merge.Change) (merge.Decision, error) {
		return merge.Decision{Action: merge.Delete}, nil
	}
	err = cursor.Each(func(rows [][]byte) error {
		counts, err := t.Write(ctx, Write{Codec: codec, Engine: remove, Rows: rows})
		deleted += counts.Deleted
		return err
	})
	if err == nil {
		_, err = t.Write(ctx, Write{Codec: codec, emptied: true})
	}
	return deleted, err
}
