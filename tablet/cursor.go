package tablet

import (
	"bytes"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Cursor reads rows in key order, as they were at one offset.
type Cursor struct {
	tablet     *Tablet
	generation *generation
	codec      *row.Codec
	keys       *kv.Cursor
	// before is that offset. Rows made since are left out, and earlier has, in key order, those that have been retracted since.
	before  ids.Offset
	earlier []keyedRow
}

type keyedRow struct{ key, row []byte }

func (t *Tablet) cursor(codec *row.Codec, prefix []byte) *Cursor {
	gen := t.acquire()
	return &Cursor{tablet: t, generation: gen, codec: codec, keys: gen.kv.Prefix(prefix), before: Now}
}

// Prefix returns a cursor over the rows whose keys start with prefix, at an offset that has been visible, or Now. The caller closes it.
func (t *Tablet) Prefix(ctx context.Context, codec *row.Codec, prefix []byte, at ids.Offset) (*Cursor, error) {
	t.visibleMu.Lock()
	c, end := t.cursor(codec, prefix), t.visible
	t.visibleMu.Unlock()
	c.before = at
	err := t.retractedSince(ctx, codec, at, end, func(key, r []byte) {
		if bytes.HasPrefix(key, prefix) {
			c.earlier = append(c.earlier, keyedRow{slices.Clone(key), slices.Clone(r)})
		}
	})
	if err != nil {
		c.Close()
		return nil, err
	}
	slices.SortFunc(c.earlier, func(a, b keyedRow) int { return bytes.Compare(a.key, b.key) })
	return c, nil
}

// Close releases the cursor.
func (c *Cursor) Close() {
	c.keys.Close()
	c.tablet.release(c.generation)
}

// Each visits the rows a batch at a time. They are valid only during the visit.
func (c *Cursor) Each(visit func(rows [][]byte) error) error {
	err := c.Select(func(id ids.RowID) bool { return ids.Offset(id) < c.before }, func(rows [][]byte, _ []ids.RowID) error {
		return visit(c.withEarlier(rows))
	})
	for ; err == nil && len(c.earlier) > 0; c.earlier = c.earlier[1:] {
		err = visit([][]byte{c.earlier[0].row})
	}
	return err
}

// withEarlier merges into rows those of c.earlier that come before the last of them.
func (c *Cursor) withEarlier(rows [][]byte) (merged [][]byte) {
	if len(c.earlier) == 0 {
		return rows
	}
	var key []byte
	for _, r := range rows {
		key = c.codec.AppendKey(key[:0], r)
		for ; len(c.earlier) > 0 && bytes.Compare(c.earlier[0].key, key) < 0; c.earlier = c.earlier[1:] {
			merged = append(merged, c.earlier[0].row)
		}
		merged = append(merged, r)
	}
	return merged
}

// Select is Each for the rows of the KV whose RowIds wanted accepts. A nil wanted accepts all.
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
	cursor := t.cursor(codec, nil)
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
