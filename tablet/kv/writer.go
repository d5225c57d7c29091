package kv

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// LastWrite describes a writer's last batch. Round manifests store it.
type LastWrite struct {
	Sequence uint64 `json:"sequence"`
	// End is the offset at which the batch ended.
	End      ids.Offset `json:"end"`
	Time     time.Time  `json:"time"`
	Position []byte     `json:"position,omitempty"`
}

// LastWriteOf returns what b says of its writer.
func LastWriteOf(b *changelog.Batch) LastWrite {
	return LastWrite{Sequence: b.Sequence, End: b.End(), Time: b.Time.UTC(), Position: bytes.Clone(b.Position)}
}

func (last LastWrite) encode() []byte {
	be := binary.BigEndian
	value := be.AppendUint64(be.AppendUint64(nil, last.Sequence), uint64(last.End))
	return append(be.AppendUint64(value, uint64(last.Time.UnixMicro())), last.Position...)
}

// LastWrite returns a writer's last batch, or zeros for a writer that the KV does not know.
func (k *KV) LastWrite(writer string) (LastWrite, error) {
	value := k.tree.Note(writerNote + writer)
	if value == nil {
		return LastWrite{}, nil
	}
	last, err := parseLastWrite(value)
	return last, k.wrapError(err)
}

// Forget drops those of the writers that have not written since.
func (k *KV) Forget(writers map[string]LastWrite) {
	notes := map[string][]byte{}
	for writer, last := range writers {
		notes[writerNote+writer] = last.encode()
	}
	k.tree.DropNotes(notes)
}

func parseLastWrite(value []byte) (LastWrite, error) {
	if len(value) < 24 {
		return LastWrite{}, errBadEntry
	}
	be := binary.BigEndian
	return LastWrite{
		Sequence: be.Uint64(value), End: ids.Offset(be.Uint64(value[8:])),
		Time: time.UnixMicro(int64(be.Uint64(value[16:]))).UTC(), Position: bytes.Clone(value[24:]),
	}, nil
}
