package runs

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// Magic starts a run's file. Its last byte is the format's version.
const Magic = "TARNRUN\x01"

// place locates a piece of a run, and vouches for it.
type place struct{ at, bytes, checksum uint32 }

const placeBytes = 12

func (p place) end() int64 { return int64(p.at) + int64(p.bytes) }

func (p place) appendTo(dst []byte) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint32(dst, p.at), p.bytes), p.checksum)
}

// parsePlace gives a malformed place as one that no run has.
func parsePlace(src []byte) place {
	if len(src) < placeBytes {
		return place{at: 1<<32 - 1, bytes: 1}
	}
	return place{le.Uint32(src), le.Uint32(src[4:]), le.Uint32(src[8:])}
}

// index is a block that gives, under its last key, the place of each piece below it.
type index struct{ block }

func (x index) place(i int) place {
	_, value := x.pair(i)
	return parsePlace(value)
}

// section indexes a stretch of a run's blocks.
type section struct {
	index
	filter filter
}

// Run is sorted pairs that never change, in memory or in a file.
type Run struct {
	// data has all of a run that has no file.
	data  []byte
	file  vfs.File
	path  string
	size  int64
	owner cache.Owner

	root           place
	top            index
	first, last    []byte
	pairs, deletes int

	// sections has those that have been read. The cache counts and drops them.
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

// piece checks the piece at p, which lies in a span that starts at from.
func (r *Run) piece(span []byte, from int64, p place) ([]byte, error) {
	if int64(p.at) < from || p.end()-from > int64(len(span)) {
		return nil, r.damaged()
	}
	data := span[int64(p.at)-from : p.end()-from]
	if r.file != nil && checksummed.Checksum(data) != p.checksum {
		return nil, r.damaged()
	}
	return data, nil
}

func (r *Run) block(span []byte, from int64, p place) (block, error) {
	data, err := r.piece(span, from, p)
	if err != nil {
		return block{}, err
	} else if b, ok := parseBlock(data); ok {
		return b, nil
	}
	return block{}, r.damaged()
}

// readIndex returns an index, and what is stored before it.
func (r *Run) readIndex(p place) (x index, preface []byte, err error) {
	data, err := r.span(int64(p.at), p.end(), new([]byte))
	if err == nil {
		data, err = r.piece(data, int64(p.at), p)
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
	p := r.top.place(i)
	x, preface, err := r.readIndex(p)
	if err != nil {
		return nil, err
	} else if len(preface) < 8 {
		return nil, r.damaged()
	}
	s := &section{x, preface}
	r.cache.keep(r, i, s, int(p.bytes))
	return s, nil
}

// load reads the run's two ends.
func (r *Run) load() error {
	start, err := r.span(0, int64(len(Magic)), new([]byte))
	if err != nil {
		return err
	}
	end, err := r.span(r.size-placeBytes, r.size, new([]byte))
	if err != nil {
		return err
	}
	r.root = parsePlace(end)
	top, preface, err := r.readIndex(r.root)
	if err != nil {
		return err
	} else if string(start) != Magic || len(preface) < 8 {
		return r.damaged()
	}
	r.top, r.pairs, r.deletes = top, int(le.Uint32(preface)), int(le.Uint32(preface[4:]))
	r.first, r.last = preface[8:], top.key(top.len()-1)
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
