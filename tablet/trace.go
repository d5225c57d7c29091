package tablet

import "github.com/tarn-db/tarn/tablet/kv"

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
