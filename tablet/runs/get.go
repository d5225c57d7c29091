package runs

import (
	"bytes"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/radix"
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
