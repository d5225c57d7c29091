package kv

import (
	"bytes"

	"github.com/cockroachdb/pebble/v2"
)

// Cursor reads live entries in key order, as they were when it was made.
type Cursor struct {
	kv     *KV
	iter   *pebble.Iterator
	prefix []byte
}

// Prefix returns a cursor over the keys that start with prefix. The caller closes it.
func (k *KV) Prefix(prefix []byte) (*Cursor, error) {
	iter, err := k.db.NewIter(nil)
	if err != nil {
		return nil, k.db.Explain(err)
	}
	iter.SeekGE(prefix)
	return &Cursor{k, iter, prefix}, nil
}

// Next returns entries until either limit is reached, and none at the end.
func (c *Cursor) Next(mostRows, mostBytes int) ([]Entry, error) {
	var entries []Entry
	for ; c.iter.Valid() && bytes.HasPrefix(c.iter.Key(), c.prefix) && len(entries) < mostRows && mostBytes > 0; c.iter.Next() {
		entry, err := parseEntry(c.iter.Value())
		if err != nil {
			return nil, c.kv.db.Explain(err)
		}
		if entry.Live() {
			entries, mostBytes = append(entries, entry), mostBytes-int(entry.Ref.Bytes)
		}
	}
	return entries, c.kv.db.Explain(c.iter.Error())
}

// Close releases the cursor. Next has reported any error.
func (c *Cursor) Close() { _ = c.iter.Close() }
