package runs

import (
	"bytes"

	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

const (
	// A lookup reads and checks one block, and a cursor reads a section at once.
	blockBytes    = 448
	sectionBlocks = 512
)

// Builder makes a run from pairs whose keys ascend. The zero value is ready.
type Builder struct {
	// out has the run's bytes since the last drain, and drained counts those before.
	out     []byte
	drained int

	// The open block starts at blockAt in out.
	blockAt int
	starts  []byte

	section, top   blockBuilder
	hashes         []uint64
	first          []byte
	pairs, deletes int
}

// Grow makes room for about this many bytes of pairs.
func (b *Builder) Grow(pairs, size int) {
	const overhead = 9
	if b.pairs == 0 {
		b.out = make([]byte, 0, size+pairs*overhead+256)
	}
}

// Add copies a pair. An empty value deletes its key.
func (b *Builder) Add(key, value []byte) {
	if b.pairs == 0 {
		b.first = bytes.Clone(key)
		b.out = append(b.out, Magic...)
	}
	b.pairs++
	if len(value) == 0 {
		b.deletes++
	}
	if len(b.starts) == 0 {
		b.blockAt = len(b.out)
	}
	b.hashes = append(b.hashes, hashOf(key))
	b.starts = le.AppendUint32(b.starts, uint32(len(b.out)-b.blockAt))
	b.out = appendPair(b.out, key, value)
	if len(b.out)-b.blockAt >= blockBytes {
		b.endBlock()
		if b.section.len() == sectionBlocks {
			b.endSection()
		}
	}
}

func (b *Builder) size() int { return b.drained + len(b.out) }

// handleOf describes what has been appended to out from start on.
func (b *Builder) handleOf(start int) handle {
	return handle{uint32(b.drained + start), uint32(len(b.out) - start), checksummed.Checksum(b.out[start:])}
}

// addToIndex gives the bytes from start on an entry, under their last key, in the index above them.
func (b *Builder) addToIndex(start int, last []byte, above *blockBuilder) {
	var scratch [handleBytes]byte
	above.add(last, b.handleOf(start).appendTo(scratch[:0]))
}

func (b *Builder) endBlock() {
	if ended := (block{b.out[b.blockAt:], b.starts}); ended.len() > 0 {
		b.out, b.starts = le.AppendUint32(append(b.out, b.starts...), uint32(ended.len())), b.starts[:0]
		b.addToIndex(b.blockAt, ended.key(ended.len()-1), &b.section)
	}
}

func (b *Builder) endSection() {
	if start := len(b.out); b.section.len() > 0 {
		b.out, b.hashes = appendFilter(le.AppendUint32(b.out, 0), b.hashes), b.hashes[:0]
		le.PutUint32(b.out[start:], uint32(len(b.out)-start-4))
		last := b.section.lastKey()
		b.out = b.section.appendTo(b.out)
		b.addToIndex(start, last, &b.top)
	}
}

// finish completes the bytes of a run that has a pair.
func (b *Builder) finish() {
	b.endBlock()
	b.endSection()
	start := len(b.out)
	b.out = le.AppendUint32(le.AppendUint32(le.AppendUint32(b.out, uint32(8+len(b.first))), uint32(b.pairs)), uint32(b.deletes))
	b.out = b.top.appendTo(append(b.out, b.first...))
	b.out = b.handleOf(start).appendTo(b.out)
}

// Run returns what was added, or nil if nothing was, and empties the builder.
func (b *Builder) Run() *Run {
	if b.pairs == 0 {
		return nil
	}
	b.finish()
	r := &Run{data: b.out, size: int64(len(b.out)), path: "a run in memory"}
	if err := r.load(); err != nil {
		panic(err)
	}
	b.reset(nil)
	return r
}

func (b *Builder) reset(out []byte) {
	b.out, b.drained, b.blockAt, b.pairs, b.deletes = out, 0, 0, 0, 0
}

// drain returns the bytes so far, when no block is open. They hold until the next call of Add.
func (b *Builder) drain() []byte {
	out := b.out
	b.out, b.drained, b.blockAt = out[:0], b.size(), 0
	return out
}
