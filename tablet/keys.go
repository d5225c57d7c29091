package tablet

import (
	"context"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/kv"
)

// keySet is the distinct keys of some rows. A key's slot is the number of its first
// row, so that work in the rows' order also goes through memory in order.
type keySet struct {
	sorted [][]byte
	// slotOfKey[i] is the slot of sorted[i], and slotOfRow[i] that of row i's key.
	slotOfKey, slotOfRow []int32
	bytes                int
}

// newKeySet takes each item's key as appendKey gives it.
func newKeySet(items [][]byte, appendKey func(dst, item []byte) []byte) keySet {
	n := len(items)
	keys := radix.MakeKeys(n)
	for _, item := range items {
		keys.Data = appendKey(keys.Data, item)
		keys.End()
	}
	set := keySet{sorted: make([][]byte, 0, n), slotOfKey: make([]int32, 0, n), slotOfRow: make([]int32, n), bytes: len(keys.Data)}
	order := keys.Order()
	for i, item := range order {
		if i == 0 || !keys.Same(order[i-1], item) {
			set.sorted = append(set.sorted, keys.At(item.Index))
			set.slotOfKey = append(set.slotOfKey, int32(item.Index))
		}
		set.slotOfRow[item.Index] = set.slotOfKey[len(set.sorted)-1]
	}
	return set
}

// find returns the keys' entries, by slot.
func (k keySet) find(in *kv.KV) ([]kv.Entry, error) {
	entries := make([]kv.Entry, len(k.slotOfRow))
	return entries, in.Find(k.sorted, func(i int, e kv.Entry) { entries[k.slotOfKey[i]] = e })
}

// Found is what some keys hold, in the codec's newest schema.
type Found struct {
	// Rows has nil for a key with no row.
	Rows       [][]byte
	Tombstones map[int][]byte
	buffers    [2][]byte
}

// Stored returns what key i holds.
func (f Found) Stored(i int) merge.Stored {
	if f.Rows[i] != nil {
		return merge.Stored{Row: f.Rows[i]}
	}
	return merge.Stored{Tombstone: f.Tombstones[i]}
}

// Bytes returns the size of the rows.
func (f Found) Bytes() (size int) {
	for _, r := range f.Rows {
		size += len(r)
	}
	return size
}

// Release recycles the rows.
func (f Found) Release() {
	bufpool.Put(f.buffers[0])
	bufpool.Put(f.buffers[1])
}

// fetch reads the rows of entries, and the tombstones younger than retention, or returns ErrTooLarge.
func (t *Tablet) fetch(gen *generation, codec *row.Codec, entries []kv.Entry, retention time.Duration) (found Found, err error) {
	size := 0
	for i, e := range entries {
		size += int(e.Ref.Bytes)
		if e.Tombstone != nil && retention > 0 && t.config.Env.Now().Sub(e.Tombstone.Time) < retention {
			if found.Tombstones == nil {
				found.Tombstones = map[int][]byte{}
			}
			found.Tombstones[i] = codec.Upgrade(e.Tombstone.Row)
		}
	}
	if size > MaxBatchBytes {
		return Found{}, ErrTooLarge
	}
	if found.Rows, found.buffers, err = gen.readRows(t.log, entries); err != nil {
		return Found{}, err
	}
	for i, r := range found.Rows {
		if r != nil {
			found.Rows[i] = codec.Upgrade(r)
		}
	}
	return found, nil
}

// findAll returns the entry of each key, in any order.
func findAll(in *kv.KV, asked [][]byte) ([]kv.Entry, error) {
	keys := newKeySet(asked, func(dst, key []byte) []byte { return append(dst, key...) })
	entries, err := keys.find(in)
	for i, slot := range keys.slotOfRow {
		entries[i] = entries[slot]
	}
	return entries, err
}

// Lookup returns what each key holds at an offset that has been visible, or Now. Tombstones are those
// that the keys have now, less those older than retention.
func (t *Tablet) Lookup(ctx context.Context, codec *row.Codec, asked [][]byte, at ids.Offset, retention time.Duration) (Found, error) {
	gen := t.acquire()
	defer t.release(gen)
	entries, err := findAll(gen.kv, asked)
	if err != nil {
		return Found{}, err
	}
	end := t.Visible()
	if end <= at {
		return t.fetch(gen, codec, entries, retention)
	}
	// A row that is older than the offset was live there. Any other key had the row that was first retracted since, or none.
	unknown := map[string][]int{}
	for i, e := range entries {
		if !e.Live() || ids.Offset(e.RowID) >= at {
			entries[i], unknown[string(asked[i])] = kv.Entry{Tombstone: e.Tombstone}, append(unknown[string(asked[i])], i)
		}
	}
	found, err := t.fetch(gen, codec, entries, retention)
	if err != nil || len(unknown) == 0 {
		return found, err
	}
	err = t.retractedSince(ctx, codec, at, end, func(key, r []byte) {
		for _, i := range unknown[string(key)] {
			found.Rows[i] = slices.Clone(r)
		}
	})
	return found, err
}

// Get returns the row of a key, as AppendKey gives it, or nil. The caller must not change the row.
func (t *Tablet) Get(codec *row.Codec, key []byte) ([]byte, error) {
	gen := t.acquire()
	defer t.release(gen)
	entry, err := gen.kv.Get(key)
	if err != nil || !entry.Live() {
		return nil, err
	}
	r := t.config.Rows.Get(t.cacheOwner, uint64(entry.RowID))
	if r == nil {
		if r, err = gen.readRow(t.log, entry); err != nil {
			return nil, err
		}
		t.config.Rows.Put(t.cacheOwner, uint64(entry.RowID), r)
	}
	return codec.Upgrade(r), nil
}

// Traced is what the KV holds for a key. For a row, File is the file of the row store or of the changelog that has it.
type Traced struct {
	kv.Entry
	File       string
	InRowStore bool
}

// Trace looks up a key, and reads no row.
func (t *Tablet) Trace(key []byte) (Traced, error) {
	gen := t.acquire()
	defer t.release(gen)
	entry, err := gen.kv.Get(key)
	switch {
	case err != nil:
		return Traced{}, err
	case !entry.Live():
		return Traced{Entry: entry}, nil
	case gen.inRowStore(entry):
		return Traced{Entry: entry, File: gen.rows.FileOf(entry.Ref), InRowStore: true}, nil
	}
	return Traced{Entry: entry, File: t.log.FileOf(entry.Ref)}, nil
}
