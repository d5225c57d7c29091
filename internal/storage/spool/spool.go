// Package spool holds a list of byte strings that may be too long for memory.
package spool

import (
	"errors"
	"fmt"
	"io"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// Spool keeps its start in memory and the rest in a temporary file.
type Spool struct {
	dir         string
	memoryBytes int
	pieces      []piece
	// taken counts the pieces that Next has returned.
	taken     int
	bytes     int64
	file      *disk.Unnamed
	fileBytes int64
}

// piece is some rows as row.Batch.Data holds them. data is nil if they are in the file.
type piece struct {
	data     []byte
	at       int64
	bytes    int
	rows     int
	checksum uint32
}

// New returns an empty spool. An empty dir means the system's temporary folder.
func New(dir string, memoryBytes int) *Spool { return &Spool{dir: dir, memoryBytes: memoryBytes} }

// Bytes returns the size of all that was added.
func (s *Spool) Bytes() int64 { return s.bytes }

// AddOne adds a copy of item.
func (s *Spool) AddOne(item []byte) error { return s.Add(row.Pack([][]byte{item})) }

// Add takes over batch.
func (s *Spool) Add(batch row.Batch) error {
	p := piece{at: s.fileBytes, bytes: len(batch.Data), rows: len(batch.Rows)}
	s.bytes += int64(p.bytes)
	if s.memoryBytes -= p.bytes; s.memoryBytes >= 0 {
		p.data = batch.Data
		s.pieces = append(s.pieces, p)
		return nil
	}
	defer batch.Release()
	if s.file == nil {
		var err error
		if s.file, err = disk.CreateUnnamed(s.dir, "spool-"); err != nil {
			return err
		}
	}
	if _, err := s.file.Write(batch.Data); err != nil {
		return err
	}
	p.checksum = checksummed.Checksum(batch.Data)
	s.pieces, s.fileBytes = append(s.pieces, p), s.fileBytes+int64(p.bytes)
	return nil
}

// Next returns at least one more piece, and others while they fit in limit bytes.
func (s *Spool) Next(limit int) (row.Batch, error) {
	left := s.pieces[s.taken:]
	if len(left) == 0 {
		return row.Batch{}, io.EOF
	}
	n, size, rows := 1, left[0].bytes, left[0].rows
	for ; n < len(left) && left[n].bytes <= limit-size; n++ {
		size, rows = size+left[n].bytes, rows+left[n].rows
	}
	batch := row.Batch{Data: bufpool.Get(size)}
	free := batch.Data
	for _, p := range left[:n] {
		if p.data != nil {
			copy(free, p.data)
		} else if _, err := s.file.ReadAt(free[:p.bytes], p.at); err != nil {
			return row.Batch{}, fmt.Errorf("read %s: %w", s.file.Name(), err)
		} else if checksummed.Checksum(free[:p.bytes]) != p.checksum {
			return row.Batch{}, fmt.Errorf("the temporary file %s was damaged", s.file.Name())
		}
		free = free[p.bytes:]
	}
	s.taken += n
	batch.Rows, _ = row.SplitPrefixed(make([][]byte, 0, rows), batch.Data)
	return batch, nil
}

// Rewind makes Next start again.
func (s *Spool) Rewind() { s.taken = 0 }

// Close removes the file.
func (s *Spool) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// Each visits the spool's rows from the start, and leaves it ready to be read again.
func (s *Spool) Each(limit int, visit func(rows [][]byte) error) error {
	s.Rewind()
	defer s.Rewind()
	for {
		batch, err := s.Next(limit)
		if errors.Is(err, io.EOF) && s.taken == len(s.pieces) {
			return nil
		} else if err != nil {
			return err
		}
		err = visit(batch.Rows)
		batch.Release()
		if err != nil {
			return err
		}
	}
}
