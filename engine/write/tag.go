package write

import (
	"encoding/binary"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/change"
)

// A tag is what a write knows about a row beside its values. An encoder that is
// tagged puts one after each row, where no reader of the row's fields looks, and
// takes it off again before a tablet sees the row.
type tag struct {
	change.Mark
	// number is the row's place in the input, from 0.
	number   int64
	expected ids.RowID
}

// tagEndBytes is the size of number, expected, and the length of the mark before them.
const tagEndBytes = 8 + 8 + 4

func (t tag) appendTo(r []byte) []byte {
	marked := t.Append(r)
	le := binary.LittleEndian
	return le.AppendUint32(le.AppendUint64(le.AppendUint64(marked, uint64(t.number)), uint64(t.expected)), uint32(len(marked)-len(r)))
}

// untag returns a row whose capacity still covers its tag.
func untag(tagged []byte) (r []byte, t tag) {
	end := len(tagged) - tagEndBytes
	start := end - int(binary.LittleEndian.Uint32(tagged[end+16:]))
	t.Mark, _ = change.ParseMark(tagged[start:end]) // appendTo wrote it.
	t.number, t.expected = int64(binary.LittleEndian.Uint64(tagged[end:])), ids.RowID(binary.LittleEndian.Uint64(tagged[end+8:]))
	return tagged[:start], t
}

// tagOf returns the zero tag, that of an upsert, if the encoder's rows have none.
func (e *encoder) tagOf(r []byte) (t tag) {
	if e.tagged {
		_, t = untag(r)
	}
	return t
}
