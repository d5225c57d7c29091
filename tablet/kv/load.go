package kv

import (
	"bytes"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/tablet/runs"
)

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
		l.kv.tree.Commit(runs.Change{Runs: []*runs.Run{builder.Run()}})
	}
	return sorted.Err()
}
