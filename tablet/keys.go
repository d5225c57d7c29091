package tablet

import (
	"bytes"

	"github.com/tarn-db/tarn/internal/bufpool"
	"github.com/tarn-db/tarn/internal/changelog"
	"github.com/tarn-db/tarn/internal/kv"
	"github.com/tarn-db/tarn/internal/radix"
	"github.com/tarn-db/tarn/internal/row"
)

// keySet is the distinct keys of some rows, in the order that the KV reads fastest.
type keySet struct {
	sorted [][]byte
	// slots has, for each row, the place of its key in sorted.
	slots []int32
}

func addKey(keys *radix.Keys, codec *row.Codec, r []byte) {
	keys.Data = codec.AppendKey(append(keys.Data, kv.RowPrefix), r)
	keys.End()
}

func newKeySet(codec *row.Codec, rows [][]byte) keySet {
	keys := radix.MakeKeys(len(rows))
	for _, r := range rows {
		addKey(&keys, codec, r)
	}
	set := keySet{sorted: make([][]byte, 0, len(rows)), slots: make([]int32, len(rows))}
	for _, item := range keys.Order() {
		key := keys.At(item.Index)
		if n := len(set.sorted); n == 0 || !bytes.Equal(set.sorted[n-1], key) {
			set.sorted = append(set.sorted, key)
		}
		set.slots[item.Index] = int32(len(set.sorted) - 1)
	}
	return set
}

// Found is rows read from a tablet, in the codec's newest schema.
type Found struct {
	// Rows has nil for a key with no row.
	Rows   [][]byte
	buffer []byte
}

// Release recycles the rows.
func (f Found) Release() { bufpool.Put(f.buffer) }

// fetch reads the rows of entries, or returns ErrTooLarge.
func (t *Tablet) fetch(codec *row.Codec, entries []kv.Entry) (Found, error) {
	refs, size := make([]changelog.Ref, len(entries)), 0
	for i, e := range entries {
		refs[i] = e.Ref
		size += int(e.Ref.Bytes)
	}
	if size > MaxBatchBytes {
		return Found{}, ErrTooLarge
	}
	rows, buffer, err := t.log.ReadRows(refs)
	for i, r := range rows {
		if r != nil {
			rows[i] = codec.Upgrade(r)
		}
	}
	return Found{rows, buffer}, err
}

// Lookup returns the current row for the key of each of probes.
func (t *Tablet) Lookup(codec *row.Codec, probes [][]byte) (Found, error) {
	keys := newKeySet(codec, probes)
	entries, err := t.kv.Find(keys.sorted)
	if err != nil {
		return Found{}, err
	}
	asked := make([]kv.Entry, len(probes))
	for i, slot := range keys.slots {
		asked[i] = entries[slot]
	}
	return t.fetch(codec, asked)
}
