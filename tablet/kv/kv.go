package kv

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/runs"
)

// The tree's keys are primary keys. The rest is in its notes: named values that are flushed with the keys.
const (
	// appliedNote holds the changelog offset that the KV has reached.
	appliedNote = "a"
	// writerNote, followed by a writer's id, names that writer's LastWrite.
	writerNote = "b"
)

// KV is the result of replaying the changelog up to Applied, and so holds only what the
// changelog has committed. It is safe for concurrent use.
type KV struct {
	tree *runs.Tree
	// contents is the tree, or in a Branch a branch of it.
	contents contents
	dir      string
}

type contents interface {
	View() runs.View
	Note(name string) []byte
	Commit(runs.Change)
	Ready() error
}

// Branch is a KV as a transaction has changed it. Nobody else sees that until Merge.
type Branch struct {
	*KV
	branch *runs.Branch
}

// Branch returns a branch for one goroutine at a time. The KV takes no update until that is merged or discarded.
func (k *KV) Branch() Branch {
	branch := k.tree.Branch()
	return Branch{&KV{k.tree, branch, k.dir}, branch}
}

// Settle does the I/O that Merge would have to wait for.
func (b Branch) Settle() error { return b.wrapError(b.branch.Settle()) }

// Merge gives the KV the branch's updates, all at once. It comes after Settle.
func (b Branch) Merge() { b.branch.Merge() }

// Discard drops them.
func (b Branch) Discard() { b.branch.Discard() }

// Open opens the KV in dir, or an empty one.
func Open(config runs.Config, dir string) (k *KV, err error) {
	k = &KV{dir: dir}
	if k.tree, err = runs.Open(config, dir); err != nil {
		return nil, k.wrapError(err)
	}
	k.contents = k.tree
	return k, nil
}

// wrapError names the KV in err, and says how to repair damage.
func (k *KV) wrapError(err error) error { return errs.Rebuildable(k.dir, err) }

// Close flushes and closes the KV.
func (k *KV) Close() { k.tree.Close() }

// Applied returns the offset from which the changelog must be replayed.
func (k *KV) Applied() (ids.Offset, error) {
	switch value := k.contents.Note(appliedNote); len(value) {
	case 0:
		return 0, nil
	case 8:
		return ids.Offset(binary.BigEndian.Uint64(value)), nil
	}
	return 0, k.wrapError(errBadEntry)
}

// Find visits the entries of those sorted keys that have one, all as of one moment. Visits may run at the same time.
func (k *KV) Find(sorted [][]byte, visit func(i int, e Entry)) error {
	view := k.contents.View()
	defer view.Release()
	return k.wrapError(parallel.Ranges(len(sorted), parallel.Readers(len(sorted)), func(_, from, to int) error {
		return view.Find(sorted[from:to], func(i int, value []byte) error {
			entry, err := parseEntry(value)
			visit(from+i, entry)
			return err
		})
	}))
}

// Get returns one key's entry.
func (k *KV) Get(key []byte) (entry Entry, err error) {
	view := k.contents.View()
	defer view.Release()
	value, err := view.Get(key)
	if err == nil && len(value) > 0 {
		entry, err = parseEntry(value)
	}
	return entry, k.wrapError(err)
}

// Flush makes all that has been committed durable.
func (k *KV) Flush() error { return k.wrapError(k.tree.Flush()) }

// FlushSoon starts a Flush, and does not wait for it.
func (k *KV) FlushSoon() { k.tree.FlushSoon() }

// Ready waits until memory has room for an update, or returns the error of the flush that should have made room.
func (k *KV) Ready() error { return k.wrapError(k.contents.Ready()) }

// Bytes returns the size of the KV's files.
func (k *KV) Bytes() int64 { return k.tree.Bytes() }

// CopyTo makes dir a copy that has reached at least the returned offset. Its files may be hard links.
func (k *KV) CopyTo(dir string) (ids.Offset, error) {
	applied, err := k.Applied()
	if err != nil {
		return 0, err
	}
	return applied, k.wrapError(k.tree.CopyTo(dir))
}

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
	value := k.contents.Note(writerNote + writer)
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
