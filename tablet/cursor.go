package tablet

import (
	"context"

	"github.com/tarn-db/tarn/internal/kv"
	"github.com/tarn-db/tarn/internal/merge"
	"github.com/tarn-db/tarn/internal/row"
)

// Cursor reads rows in key order, as they were when it was made.
type Cursor struct {
	tablet *Tablet
	codec  *row.Codec
	keys   *kv.Cursor
}

// Prefix returns a cursor over the rows that share probe's first key columns. The caller closes it.
func (t *Tablet) Prefix(codec *row.Codec, probe []byte, columns int) (*Cursor, error) {
	keys, err := t.kv.Prefix(codec.AppendKeyPrefix([]byte{kv.RowPrefix}, probe, columns))
	return &Cursor{t, codec, keys}, err
}

// Close releases the cursor.
func (c *Cursor) Close() { c.keys.Close() }

// Each visits the rows a batch at a time. They are valid only during the visit.
func (c *Cursor) Each(visit func(rows [][]byte) error) error {
	for {
		entries, err := c.keys.Next(row.BatchRows, row.BatchBytes)
		if err != nil || len(entries) == 0 {
			return err
		}
		found, err := c.tablet.fetch(c.codec, entries, 0)
		if err != nil {
			return err
		}
		err = visit(found.Rows)
		if found.Release(); err != nil {
			return err
		}
	}
}

// Truncate deletes every row and forgets every tombstone. No other write may be running.
func (t *Tablet) Truncate(ctx context.Context, codec *row.Codec) (deleted int64, err error) {
	cursor, err := t.Prefix(codec, nil, 0)
	if err != nil {
		return 0, err
	}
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
