package tablet

import (
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Traced is what the KV holds for a key. If that is a row, File has it: one of the row store, or of the changelog.
type Traced struct {
	kv.Entry
	File       string
	InRowStore bool
}

// Trace looks up a key, and reads no row.
func (t *Tablet) Trace(key []byte) (Traced, error) {
	s := t.acquire()
	defer t.release(s)
	entry, err := s.kv.Get(key)
	if err != nil {
		return Traced{}, err
	}
	traced := Traced{Entry: entry}
	if traced.Live() {
		log := t.log
		if traced.InRowStore = ids.Offset(traced.RowID) < s.Floor; traced.InRowStore {
			log = s.rows
		}
		traced.File = log.FileOf(traced.Ref)
	}
	return traced, nil
}
