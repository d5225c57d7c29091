package kv

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/tablet/runs"
)

// Cursor reads live entries in key order, as they were when it was made.
type Cursor struct {
	kv    *KV
	view  runs.View
	pairs *runs.Cursor
}

// Prefix returns a cursor over the keys that start with prefix. The caller closes it.
func (k *KV) Prefix(prefix []byte) *Cursor {
	view := k.contents.View()
	return &Cursor{k, view, view.Prefix(prefix)}
}

// Next returns entries until either limit is reached, and none at the end.
func (c *Cursor) Next(mostRows, mostBytes int) ([]Entry, error) {
	var entries []Entry
	for len(entries) < mostRows && mostBytes > 0 && c.pairs.Next() {
		entry, err := parseEntry(c.pairs.Value)
		if err != nil {
			return nil, c.kv.wrapError(err)
		}
		if entry.Live() {
			entries = append(entries, entry)
			mostBytes -= int(entry.Ref.Bytes)
		}
	}
	return entries, c.kv.wrapError(c.pairs.Err())
}

// Close releases the cursor.
func (c *Cursor) Close() { c.view.Release() }

// WriterState visits every writer's last batch, and every tombstone.
func (k *KV) WriterState(writer func(id string, last LastWrite), tombstone func(Tombstone) error) error {
	if err := k.eachWriter(writer); err != nil {
		return err
	}
	return k.eachPair(func(_, value []byte) error {
		entry, err := parseEntry(value)
		if err != nil || entry.Tombstone == nil {
			return err
		}
		return tombstone(*entry.Tombstone)
	})
}

func (k *KV) eachWriter(visit func(id string, last LastWrite)) error {
	notes := k.tree.Notes()
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		if id, isWriter := strings.CutPrefix(name, writerNote); isWriter {
			last, err := parseLastWrite(notes[name])
			if err != nil {
				return k.wrapError(err)
			}
			visit(id, last)
		}
	}
	return nil
}

func (k *KV) eachPair(visit func(key, value []byte) error) error {
	view := k.contents.View()
	defer view.Release()
	return k.wrapError(view.Prefix(nil).Each(visit))
}

// Print prints for people what the KV in dir has flushed, and changes nothing.
// It may fail if the owner flushes meanwhile. It stops if w fails.
func Print(w io.Writer, fsys vfs.FS, dir string) error {
	k, err := Open(runs.Config{FS: fsys, Cache: runs.NewCache(0)}, dir)
	if err != nil {
		return err
	}
	defer k.Close()
	applied, err := k.Applied()
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(w, "applied up to offset %d\n", applied)
	err = k.eachWriter(func(id string, last LastWrite) {
		_, _ = fmt.Fprintf(w, "writer %q: sequence %d, ended at offset %d\n", id, last.Sequence, last.End)
	})
	if err != nil {
		return err
	}
	return k.eachPair(func(key, value []byte) error { return printEntry(w, key, value) })
}

// PrintRun prints one of a KV's files of keys.
func PrintRun(w io.Writer, fsys vfs.FS, path string) error {
	return runs.ReadFile(fsys, path, func(key, value []byte) error { return printEntry(w, key, value) })
}

func printEntry(w io.Writer, key, value []byte) (err error) {
	text := "deleted"
	if len(value) > 0 {
		e, err := parseEntry(value)
		if err != nil {
			return err
		} else if e.Tombstone != nil {
			text = "tombstone of " + e.Tombstone.Time.UTC().Format(time.RFC3339Nano)
		} else {
			text = fmt.Sprintf("rowid %d, %d bytes at byte %d of segment %d", e.RowID, e.Ref.Bytes, e.Ref.At, e.Ref.Segment)
		}
	}
	_, err = fmt.Fprintf(w, "key %x: %s\n", key, text)
	return err
}
