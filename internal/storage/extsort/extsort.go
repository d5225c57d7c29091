// Package extsort sorts more records than fit in memory.
package extsort

import (
	"bufio"
	"bytes"
	"container/heap"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// Config says how much a sorter may keep in memory, and where the rest goes.
// An empty TempDir means the system's temporary folder.
type Config struct {
	TempDir     string
	MemoryBytes int
}

// Sorter orders records by key. Those with equal keys keep their order.
type Sorter struct {
	config Config
	keys   radix.Keys
	values row.Arena
	file   *disk.Unnamed
	runs   []run
}

// run is a sorted stretch of the temporary file.
type run struct {
	at, bytes int64
	checksum  uint32
}

// recordOverheadBytes is what sorting takes for each record, beyond its bytes.
const recordOverheadBytes = 64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// New returns an empty sorter. The caller closes it.
func New(config Config) *Sorter { return &Sorter{config: config} }

// Add copies a record in.
func (s *Sorter) Add(key, value []byte) error {
	s.keys.Data = append(s.keys.Data, key...)
	s.keys.End()
	s.values.Add(value)
	if len(s.keys.Data)+s.values.Bytes+recordOverheadBytes*s.keys.Len() < s.config.MemoryBytes {
		return nil
	}
	return s.spill()
}

func (s *Sorter) spill() (err error) {
	var next run
	if n := len(s.runs); n > 0 {
		next.at = s.runs[n-1].at + s.runs[n-1].bytes
	} else if s.file, err = disk.CreateUnnamed(s.config.TempDir, "sort-"); err != nil {
		return err
	}
	const chunkBytes = 256 << 10
	var chunk []byte
	for order := s.keys.Order(); len(order) > 0; chunk = chunk[:0] {
		for ; len(order) > 0 && len(chunk) < chunkBytes; order = order[1:] {
			key, value := s.keys.At(order[0].Index), s.values.Rows[order[0].Index]
			chunk = binary.LittleEndian.AppendUint64(chunk, uint64(len(key))<<32|uint64(len(value)))
			chunk = append(append(chunk, key...), value...)
		}
		if _, err := s.file.Write(chunk); err != nil {
			return err
		}
		next.bytes, next.checksum = next.bytes+int64(len(chunk)), crc32.Update(next.checksum, castagnoli, chunk)
	}
	s.runs = append(s.runs, next)
	s.keys.Reset()
	s.values.Reset()
	return nil
}

// Close releases the memory and the file.
func (s *Sorter) Close() {
	s.values.Reset()
	if s.file != nil {
		_ = s.file.Close() // Nothing in it is needed again.
	}
}

// Cursor reads a sorter's records in order. Key and Value are valid until the next Next.
type Cursor struct {
	Key, Value []byte

	sorter  *Sorter
	order   []radix.Item
	readers readers
	started bool
	err     error
}

// Sorted ends the adding, and returns a cursor before the first record.
func (s *Sorter) Sorted() *Cursor {
	c := &Cursor{sorter: s}
	if len(s.runs) == 0 {
		c.order = s.keys.Order()
		return c
	}
	if s.keys.Len() > 0 {
		c.err = s.spill()
	}
	s.keys, s.values = radix.Keys{}, row.Arena{}
	bufferBytes := min(max(s.config.MemoryBytes/len(s.runs), 4<<10), 256<<10)
	for i, whole := range s.runs {
		r := &reader{run: whole, rank: i, source: io.NewSectionReader(s.file, whole.at, whole.bytes)}
		r.buffered = bufio.NewReaderSize(r, bufferBytes)
		if c.advance(r) {
			c.readers = append(c.readers, r)
		}
	}
	heap.Init(&c.readers)
	return c
}

// Next moves to the next record. After it has returned false, check Err.
func (c *Cursor) Next() bool {
	if len(c.order) > 0 {
		i := c.order[0].Index
		c.Key, c.Value, c.order = c.sorter.keys.At(i), c.sorter.values.Rows[i], c.order[1:]
		return true
	}
	switch {
	case !c.started || len(c.readers) == 0:
		c.started = true
	case c.advance(c.readers[0]):
		heap.Fix(&c.readers, 0)
	default:
		heap.Pop(&c.readers)
	}
	if c.err != nil || len(c.readers) == 0 {
		return false
	}
	c.Key, c.Value = c.readers[0].key, c.readers[0].value
	return true
}

// Err returns why the records ended early. Until it has been checked, they may be damaged.
func (c *Cursor) Err() error { return c.err }

func (c *Cursor) advance(r *reader) bool {
	err := r.next()
	if err != nil && !errors.Is(err, io.EOF) {
		c.err = fmt.Errorf("read the temporary file %s: %w", c.sorter.file.Name(), err)
	}
	return err == nil
}

// reader is at one record of a run.
type reader struct {
	run
	rank       int
	source     io.Reader
	buffered   *bufio.Reader
	sum        uint32
	record     []byte
	key, value []byte
}

var errDamaged = errors.New("it is damaged")

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.sum = crc32.Update(r.sum, castagnoli, p[:n])
	return n, err
}

func (r *reader) next() error {
	if r.bytes == 0 && r.sum == r.checksum {
		return io.EOF
	}
	header, err := r.buffered.Peek(8)
	if err != nil {
		return errors.Join(errDamaged, errs.Ignore(err, io.EOF))
	}
	sizes := binary.LittleEndian.Uint64(header)
	keyEnd := 8 + int64(sizes>>32)
	size := keyEnd + int64(uint32(sizes))
	if r.bytes -= size; r.bytes < 0 {
		return errDamaged
	}
	if int64(cap(r.record)) < size {
		r.record = make([]byte, size)
	}
	if _, err := io.ReadFull(r.buffered, r.record[:size]); err != nil {
		return errors.Join(errDamaged, errs.Ignore(err, io.EOF))
	}
	r.key, r.value = r.record[8:keyEnd], r.record[keyEnd:size]
	return nil
}

// readers is a heap, by key and then by the order of the runs.
type readers []*reader

func (h readers) Len() int      { return len(h) }
func (h readers) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *readers) Push(x any)   { *h = append(*h, x.(*reader)) }

func (h readers) Less(i, j int) bool {
	order := bytes.Compare(h[i].key, h[j].key)
	return order < 0 || order == 0 && h[i].rank < h[j].rank
}

func (h *readers) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
