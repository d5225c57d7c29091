package kv

import (
	"fmt"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/tablet/runs"
)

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
