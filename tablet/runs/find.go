package runs

import (
	"bytes"
	"slices"
	"sort"
	"sync"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// Get returns one key's value, which the caller must not change. It is empty if there is none.
func (v View) Get(key []byte) ([]byte, error) {
	hash := hashOf(key)
	for _, levels := range [...][]level{v.memory, v.stored.levels} {
		for _, l := range levels {
			if l = l.from(key); len(l) == 0 || radix.Less(key, l[0].first) {
				continue
			} else if value, found, err := l[0].get(key, hash, v.tree.BlockCache); found || err != nil {
				return value, err
			}
		}
	}
	return nil, nil
}

// get needs a key that is not past the run's last.
func (r *Run) get(key []byte, hash uint64, blocks *cache.Cache) (value []byte, found bool, _ error) {
	s, err := r.section(r.top.seekBefore(key, 0, r.top.len()-1))
	if err != nil || !s.filter.mayHave(hash) {
		return nil, false, err
	}
	p := s.handle(s.seekBefore(key, 0, s.len()-1))
	b, cached := parseBlock(blocks.Get(r.owner, uint64(p.at)))
	if !cached {
		span, err := r.span(int64(p.at), p.end(), new([]byte))
		if err == nil {
			b, err = r.block(span, int64(p.at), p)
		}
		if err != nil {
			return nil, false, err
		} else if r.file != nil {
			blocks.Put(r.owner, uint64(p.at), span)
		}
	}
	nearest, value := b.pair(b.seekBefore(key, 0, b.len()-1))
	return value, bytes.Equal(nearest, key), nil
}

// One more system call costs about as much as copying a gap of widestRead bytes, or mapping one of widestMapped.
const (
	widestRead   = 4 << 10
	widestMapped = 16 << 10
	fewestMapped = 64
)

// wanted is a key that the search has not found in any newer level.
type wanted struct {
	hash  uint64
	index int
	found bool
}

// candidate is a wanted key that a section's filter has passed, and its block there.
type candidate struct {
	*wanted
	block handle
}

// search is one call of Find.
type search struct {
	keys       [][]byte
	visit      func(i int, value []byte) error
	wanted     []wanted
	candidates []candidate
	buffer     []byte
	touched    byte
}

var searches = sync.Pool{New: func() any { return new(search) }}

// Find visits, in no order, the value of each of sorted keys that has one. It is valid only during the visit,
// which may be repeated.
func (v View) Find(sorted [][]byte, visit func(i int, value []byte) error) error {
	s := searches.Get().(*search)
	defer func() {
		s.keys, s.visit = nil, nil
		searches.Put(s)
	}()
	s.keys, s.visit, s.wanted = sorted, visit, s.wanted[:0]
	for i, key := range sorted {
		s.wanted = append(s.wanted, wanted{hash: hashOf(key), index: i})
	}
	for _, levels := range [...][]level{v.memory, v.stored.levels} {
		for _, l := range levels {
			if err := s.inLevel(l); err != nil {
				return err
			}
			s.wanted = slices.DeleteFunc(s.wanted, func(w wanted) bool { return w.found })
			if len(s.wanted) == 0 {
				return nil
			}
		}
	}
	return nil
}

// through counts the leading keys that are not above last.
func (s *search) through(list []wanted, last []byte) int {
	return sort.Search(len(list), func(i int) bool { return radix.Less(last, s.keys[list[i].index]) })
}

func (s *search) inLevel(l level) error {
	for list := s.wanted; len(list) > 0; {
		if l = l.from(s.keys[list[0].index]); len(l) == 0 {
			break
		}
		r, n := l[0], s.through(list, l[0].last)
		below := sort.Search(n, func(i int) bool { return !radix.Less(s.keys[list[i].index], r.first) })
		if err := s.inRunMapped(r, list[below:n]); err != nil {
			return err
		}
		l, list = l[1:], list[n:]
	}
	return nil
}

// inRunMapped maps a file in which many keys are sought.
func (s *search) inRunMapped(r *Run, list []wanted) (err error) {
	if r.file != nil && len(list) >= fewestMapped && r.size <= widestMapped*int64(len(list)) &&
		disk.WithMapped(r.file, 0, r.size, func(data []byte) { err = s.inRun(r, data, list) }) {
		return err
	}
	return s.inRun(r, r.data, list)
}

// inRun reads the run's file unless it is given the whole of it.
func (s *search) inRun(r *Run, whole []byte, list []wanted) error {
	for i := 0; len(list) > 0; i++ {
		if i = r.top.seek(s.keys[list[0].index], i); i >= r.top.len() {
			return r.damaged()
		}
		section, err := r.section(i)
		if err != nil {
			return err
		}
		n := s.through(list, r.top.key(i))
		s.candidates = s.candidates[:0]
		at := 0
		for j := range list[:n] {
			if w := &list[j]; section.filter.mayHave(w.hash) {
				if at = section.seekNear(s.keys[w.index], at); at == section.len() {
					return r.damaged()
				}
				s.candidates = append(s.candidates, candidate{w, section.handle(at)})
			}
		}
		if err := s.inBlocks(r, whole, s.candidates); err != nil {
			return err
		}
		list = list[n:]
	}
	return nil
}

// seekNear is seek for a key that is likely to be near low.
func (x index) seekNear(key []byte, low int) int {
	for step := 1; step <= 64 && low+step <= x.len(); low, step = low+step, 2*step {
		if !radix.Less(x.key(low+step-1), key) {
			return x.seekBefore(key, low, low+step-1)
		}
	}
	return x.seek(key, low)
}

func (s *search) inBlocks(r *Run, whole []byte, list []candidate) error {
	if whole != nil {
		// Touching the blocks first lets the processor wait for several at once.
		const together, lineBytes = 8, 64
		for some := range slices.Chunk(list, together) {
			for _, c := range some {
				for at := int64(c.block.at); at < min(c.block.end(), int64(len(whole))); at += 2 * lineBytes {
					s.touched += whole[at]
				}
			}
			if err := s.inSpan(r, whole, 0, some); err != nil {
				return err
			}
		}
		return nil
	}
	for len(list) > 0 {
		n := 1
		for n < len(list) && int64(list[n].block.at) <= list[n-1].block.end()+widestRead {
			n++
		}
		from := int64(list[0].block.at)
		span, err := r.span(from, list[n-1].block.end(), &s.buffer)
		if err == nil {
			err = s.inSpan(r, span, from, list[:n])
		}
		if err != nil {
			return err
		}
		list = list[n:]
	}
	return nil
}

func (s *search) inSpan(r *Run, span []byte, from int64, list []candidate) (err error) {
	var b block
	at := 0
	for i, c := range list {
		if i == 0 || c.block != list[i-1].block {
			if b, err = r.block(span, from, c.block); err != nil {
				return err
			}
			at = 0
		}
		if at = b.seek(s.keys[c.index], at); at == b.len() {
			return r.damaged()
		}
		key, value := b.pair(at)
		c.found = bytes.Equal(key, s.keys[c.index])
		if c.found && len(value) > 0 {
			if err := s.visit(c.index, value); err != nil {
				return err
			}
		}
	}
	return nil
}
