package warehouse

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tarn-db/tarn/internal/bufpool"
	"github.com/tarn-db/tarn/internal/row"
	"github.com/tarn-db/tarn/internal/sealed"
)

// spool holds a validated input until it is applied: its start in memory, the rest in a file.
type spool struct {
	dir         string
	memoryBytes int
	pieces      []piece
	file        *os.File
	fileBytes   int64
}

// piece is some rows as row.Batch.Data holds them. data is nil if they are in the file.
type piece struct {
	data     []byte
	at       int64
	bytes    int
	rows     int
	checksum uint32
}

// add takes over batch.
func (s *spool) add(batch row.Batch) error {
	p := piece{at: s.fileBytes, bytes: len(batch.Data), rows: len(batch.Rows)}
	if s.memoryBytes -= p.bytes; s.memoryBytes >= 0 {
		p.data = batch.Data
		s.pieces = append(s.pieces, p)
		return nil
	}
	defer batch.Release()
	if s.file == nil {
		if err := s.createFile(); err != nil {
			return err
		}
	}
	if _, err := s.file.Write(batch.Data); err != nil {
		return err
	}
	p.checksum = sealed.Checksum(batch.Data)
	s.pieces, s.fileBytes = append(s.pieces, p), s.fileBytes+int64(p.bytes)
	return nil
}

func (s *spool) createFile() (err error) {
	if s.dir != "" {
		if err := os.MkdirAll(s.dir, 0o755); err != nil {
			return err
		}
	}
	if s.file, err = os.CreateTemp(s.dir, "spool-"); err == nil {
		_ = os.Remove(s.file.Name()) // Where an open file cannot lose its name, close removes it.
	}
	return err
}

// next removes and returns at least one piece, and more while they fit in limit bytes.
func (s *spool) next(limit int) (row.Batch, error) {
	if len(s.pieces) == 0 {
		return row.Batch{}, io.EOF
	}
	n, size, rows := 1, s.pieces[0].bytes, s.pieces[0].rows
	for ; n < len(s.pieces) && size+s.pieces[n].bytes <= limit; n++ {
		size, rows = size+s.pieces[n].bytes, rows+s.pieces[n].rows
	}
	batch := row.Batch{Data: bufpool.Get(size)}
	free := batch.Data
	for i, p := range s.pieces[:n] {
		if p.data != nil {
			copy(free, p.data)
			bufpool.Put(p.data)
		} else if _, err := s.file.ReadAt(free[:p.bytes], p.at); err != nil {
			return row.Batch{}, err
		} else if sealed.Checksum(free[:p.bytes]) != p.checksum {
			return row.Batch{}, fmt.Errorf("the temporary file %s was damaged", s.file.Name())
		}
		s.pieces[i].data, free = nil, free[p.bytes:]
	}
	s.pieces = s.pieces[n:]
	batch.Rows, _ = row.SplitPrefixed(make([][]byte, 0, rows), batch.Data)
	return batch, nil
}

func (s *spool) close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if removeErr := os.Remove(s.file.Name()); !errors.Is(removeErr, os.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}
