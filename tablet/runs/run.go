package runs

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// Magic starts a run's file. Its last byte is the format's version.
const Magic = "TARNRUN\x01"

// handle is the position, length and checksum of a block or an index in a run.
type handle struct{ at, bytes, checksum uint32 }

const handleBytes = 12

func (p handle) end() int64 { return int64(p.at) + int64(p.bytes) }

func (p handle) appendTo(dst []byte) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint32(dst, p.at), p.bytes), p.checksum)
}

// parseHandle turns malformed bytes into a handle past any run's end, so that reading it reports damage.
func parseHandle(src []byte) handle {
	if len(src) < handleBytes {
		return handle{at: 1<<32 - 1, bytes: 1}
	}
	return handle{le.Uint32(src), le.Uint32(src[4:]), le.Uint32(src[8:])}
}

// index is a block that maps the last key of each block or section below it to its handle.
type index struct{ block }

func (x index) handle(i int) handle {
	_, value := x.pair(i)
	return parseHandle(value)
}

// section indexes a stretch of a run's blocks.
type section struct {
	index
	filter filter
}

// filter is a Bloom filter that keeps each key's bits in one word, so that a
// probe is one load. It passes about one absent key in 80.
type filter []byte

const filterBitsPerKey = 12

func hashOf(key []byte) uint64 { return xxh3.Hash(key) }

// probe returns the word of a hash, and its bits there.
func (f filter) probe(hash uint64) (word []byte, mask uint64) {
	i, _ := bits.Mul64(hash, uint64(len(f)/8))
	return f[8*i:], 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63) | 1<<(hash>>24&63)
}

func (f filter) mayHave(hash uint64) bool {
	word, mask := f.probe(hash)
	return le.Uint64(word)&mask == mask
}

func appendFilter(dst []byte, hashes []uint64) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, 8*(len(hashes)*filterBitsPerKey/64+1))...)
	for _, hash := range hashes {
		word, mask := filter(dst[start:]).probe(hash)
		le.PutUint64(word, le.Uint64(word)|mask)
	}
	return dst
}

// Run is sorted pairs that never change, in memory or in a file.
type Run struct {
	// data has all of a run that has no file.
	data  []byte
	file  vfs.File
	path  string
	size  int64
	owner cache.Owner

	root           handle
	top            index
	first, last    []byte
	pairs, deletes int

	// sections has each section that is in memory. The cache counts and drops them.
	sections []atomic.Pointer[section]
	cache    *Cache
}

func (r *Run) damaged() error { return errs.Corruptf("%s is damaged", r.path) }

// span returns the bytes from at to end, unchecked. It may use buffer for them.
func (r *Run) span(at, end int64, buffer *[]byte) ([]byte, error) {
	if at < 0 || at > end || end > r.size {
		return nil, r.damaged()
	} else if r.file == nil {
		return r.data[at:end], nil
	}
	if int64(cap(*buffer)) < end-at {
		*buffer = make([]byte, end-at)
	}
	data := (*buffer)[:end-at]
	if n, err := r.file.ReadAt(data, at); n < len(data) && errors.Is(err, io.EOF) {
		return nil, r.damaged()
	} else if n < len(data) {
		return nil, fmt.Errorf("read %s: %w", r.path, err)
	}
	return data, nil
}

// verify returns the bytes at p, checked, out of a span that starts at position from.
func (r *Run) verify(span []byte, from int64, p handle) ([]byte, error) {
	if int64(p.at) < from || p.end()-from > int64(len(span)) {
		return nil, r.damaged()
	}
	data := span[int64(p.at)-from : p.end()-from]
	if r.file != nil && checksummed.Checksum(data) != p.checksum {
		return nil, r.damaged()
	}
	return data, nil
}

func (r *Run) block(span []byte, from int64, p handle) (block, error) {
	data, err := r.verify(span, from, p)
	if err != nil {
		return block{}, err
	} else if b, ok := parseBlock(data); ok {
		return b, nil
	}
	return block{}, r.damaged()
}

// readIndex returns an index, and what is stored before it.
func (r *Run) readIndex(p handle) (x index, header []byte, err error) {
	data, err := r.span(int64(p.at), p.end(), new([]byte))
	if err == nil {
		data, err = r.verify(data, int64(p.at), p)
	}
	if err != nil {
		return x, nil, err
	} else if len(data) < 4 || int64(le.Uint32(data)) > int64(len(data)-4) {
		return x, nil, r.damaged()
	}
	end, ok := 4+int(le.Uint32(data)), false
	if x.block, ok = parseBlock(data[end:]); !ok {
		return x, nil, r.damaged()
	}
	return x, data[4:end], nil
}

func (r *Run) section(i int) (*section, error) {
	if s := r.sections[i].Load(); s != nil {
		return s, nil
	}
	p := r.top.handle(i)
	x, header, err := r.readIndex(p)
	if err != nil {
		return nil, err
	} else if len(header) < 8 {
		return nil, r.damaged()
	}
	s := &section{x, header}
	r.cache.put(r, i, s, int(p.bytes))
	return s, nil
}

// load reads the magic at the run's start, and the top index at its end.
func (r *Run) load() error {
	start, err := r.span(0, int64(len(Magic)), new([]byte))
	if err != nil {
		return err
	}
	end, err := r.span(r.size-handleBytes, r.size, new([]byte))
	if err != nil {
		return err
	}
	r.root = parseHandle(end)
	top, header, err := r.readIndex(r.root)
	if err != nil {
		return err
	} else if string(start) != Magic || len(header) < 8 {
		return r.damaged()
	}
	r.top, r.pairs, r.deletes = top, int(le.Uint32(header)), int(le.Uint32(header[4:]))
	r.first, r.last = header[8:], top.key(top.len()-1)
	r.sections = make([]atomic.Pointer[section], top.len())
	return nil
}

func openRun(fsys vfs.FS, path string, sections *Cache) (*Run, error) {
	file, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Run{file: file, path: path, cache: sections, owner: cache.NewOwner()}
	info, err := file.Stat()
	if err == nil {
		r.size = info.Size()
		err = r.load()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func (r *Run) close() {
	r.cache.drop(r)
	_ = r.file.Close() // It was only read.
}

// Cache bounds the memory that the sections of runs' files take: about three
// bytes for each short key. Blocks are left to the system's cache. A nil Cache has no bound.
type Cache struct {
	mu    sync.Mutex
	room  int
	bytes map[*Run]int
}

// NewCache returns a cache that trees can share.
func NewCache(bytes int) *Cache { return &Cache{room: bytes, bytes: map[*Run]int{}} }

func (c *Cache) put(r *Run, i int, s *section, bytes int) {
	if c == nil {
		r.sections[i].Store(s)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Eviction is in no order. A batch sweeps all sections in key order, so LRU would always drop the one needed next.
	for other := range c.bytes {
		if c.room >= bytes {
			break
		}
		c.evict(other)
	}
	if c.room >= bytes && r.sections[i].CompareAndSwap(nil, s) {
		c.room -= bytes
		c.bytes[r] += bytes
	}
}

func (c *Cache) evict(r *Run) {
	for i := range r.sections {
		r.sections[i].Store(nil)
	}
	c.room += c.bytes[r]
	delete(c.bytes, r)
}

func (c *Cache) drop(r *Run) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.evict(r)
	}
}
