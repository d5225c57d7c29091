package kv

import (
	"bytes"
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/tablet/runs"
)

// Update is changes that readers see all at once, the last for a key winning.
// One at a time may be committed.
type Update struct {
	kv      *KV
	change  runs.Change
	writers map[string]LastWrite
	builder runs.Builder
	// key and value are the last pair set. It is added to the run only once the next Set has another key.
	key, value []byte
}

// NewUpdate starts an update.
func (k *KV) NewUpdate() *Update { return &Update{kv: k, writers: map[string]LastWrite{}} }

// Expect says how many keys are about to be set, and how long they are together.
func (u *Update) Expect(keys, keyBytes int) { u.builder.Grow(keys, keyBytes+keys*usualEntryBytes) }

// Set gives a key its entry, and keeps key until the next call. It is fastest in key order.
func (u *Update) Set(key []byte, e Entry) {
	if order := bytes.Compare(u.key, key); u.key != nil && order < 0 {
		u.builder.Add(u.key, u.value)
	} else if order > 0 {
		u.endRun()
	}
	u.key, u.value = key, u.value[:0]
	if e != (Entry{}) {
		u.value = e.appendTo(u.value)
	}
}

func (u *Update) endRun() {
	if u.key != nil {
		u.builder.Add(u.key, u.value)
		u.change.Runs = append(u.change.Runs, u.builder.Run())
		u.key = nil
	}
}

// Clear removes every key's entry.
func (u *Update) Clear() {
	u.endRun()
	u.change = runs.Change{Clear: true}
}

// SetLastWrite records a writer's last batch.
func (u *Update) SetLastWrite(writer string, last LastWrite) { u.writers[writer] = last }

// Sequence returns the number that SetLastWrite has recorded, or 0.
func (u *Update) Sequence(writer string) uint64 { return u.writers[writer].Sequence }

// Commit applies the update, which brings the KV up to offset.
func (u *Update) Commit(offset ids.Offset) {
	u.endRun()
	u.change.Notes = map[string][]byte{appliedNote: binary.BigEndian.AppendUint64(nil, uint64(offset))}
	for writer, last := range u.writers {
		u.change.Notes[writerNote+writer] = last.encode()
	}
	u.kv.contents.Commit(u.change)
}

// Loader fills an empty KV with rows that come in any order.
type Loader struct {
	kv      *KV
	sorter  *extsort.Sorter
	scratch []byte
}

// NewLoader returns a loader, which the caller closes.
func (k *KV) NewLoader(config extsort.Config) *Loader {
	return &Loader{kv: k, sorter: extsort.New(config)}
}

// Close releases the loader.
func (l *Loader) Close() { l.sorter.Close() }

// Add gives a key its entry.
func (l *Loader) Add(key []byte, e Entry) error {
	l.scratch = e.appendTo(l.scratch[:0])
	return l.sorter.Add(key, l.scratch)
}

// Finish stores the entries, over any that the KV has. It fails if a key was added twice.
func (l *Loader) Finish() error {
	const runBytes = 4 << 20
	var previous []byte
	var builder runs.Builder
	sorted := l.sorter.Sorted()
	for more := sorted.Next(); more; {
		for size := 0; more && size < runBytes; more = sorted.Next() {
			if bytes.Equal(previous, sorted.Key) {
				return errs.Corruptf("two rows have the key %q", sorted.Key)
			}
			builder.Add(sorted.Key, sorted.Value)
			previous = append(previous[:0], sorted.Key...)
			size += len(sorted.Key) + len(sorted.Value)
		}
		if err := l.kv.Ready(); err != nil {
			return err
		}
		l.kv.contents.Commit(runs.Change{Runs: []*runs.Run{builder.Run()}})
	}
	return sorted.Err()
}
