package changelog

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

// Scan visits, in order, the batches that start in [from, to). The batch and
// its rows are reused after visit returns.
func (l *Log) Scan(ctx context.Context, from, to ids.Offset, parts Parts, visit func(*Batch) error) error {
	if from >= to {
		return nil
	}
	var batch Batch
	return l.walk(from, func(c *cursor) (bool, error) {
		if c.offset < from || c.offset >= to {
			return c.offset < to, nil
		}
		if err := ctx.Err(); err != nil {
			return false, err
		}
		if err := c.readBatch(&batch, parts); err != nil {
			return false, err
		}
		return batch.End() < to, visit(&batch)
	})
}

// Check reads every batch that starts before end, and makes sure that no offset is missing.
func (l *Log) Check(ctx context.Context, end ids.Offset) error {
	next := l.Start()
	err := l.Scan(ctx, next, end, WithImages, func(b *Batch) error {
		if b.Base != next {
			return errs.Corruptf("the changelog in %s lacks offsets %d to %d", l.dir, next, b.Base-1)
		}
		next = b.End()
		return nil
	})
	if err == nil && next < end {
		return errs.Corruptf("the changelog in %s lacks offsets %d to %d", l.dir, next, end-1)
	}
	return err
}

// BatchStart returns the first offset of the batch that holds offset, or offset if none does.
func (l *Log) BatchStart(offset ids.Offset) (ids.Offset, error) {
	start := offset
	err := l.walk(offset, func(c *cursor) (bool, error) {
		if c.header.end() > offset {
			start = c.offset
		}
		return c.header.end() < offset, nil
	})
	return start, err
}

// measurement is the position of the first batch at or after an offset.
type measurement struct {
	framePos
	segment uint32
}

// BytesFrom returns about how many bytes the log holds from offset on. Asking
// again for the same offset reads nothing.
func (l *Log) BytesFrom(offset ids.Offset) (int64, error) {
	list, known := l.list(), l.measured.Load()
	if len(list) == 0 {
		return 0, nil
	}
	if offset = max(offset, list[0].base); known == nil || known.offset != offset {
		// Past the committed batches, the next to be committed will start where they end.
		last := list[len(list)-1]
		if i := slices.IndexFunc(list, func(s *segment) bool { return s.readable.Load() < s.size.Load() }); i >= 0 {
			last = list[i]
		}
		known = &measurement{framePos{offset, last.readable.Load()}, last.number}
		err := l.walk(offset, func(c *cursor) (bool, error) {
			if c.offset >= offset {
				known.at, known.segment = c.at, c.segment.number
			}
			return c.offset < offset, nil
		})
		if _, trimmed := errors.AsType[*ExpiredError](err); err != nil && !trimmed {
			return 0, err
		}
		l.measured.Store(known)
	}
	if known.segment < list[0].number {
		return sizeOf(list), nil
	}
	return max(sizeOf(list[min(int(known.segment-list[0].number), len(list)):])-known.at, 0), nil
}

func sizeOf(segments []*segment) (total int64) {
	for _, s := range segments {
		total += s.readable.Load()
	}
	return total
}

// walk visits the header of each batch from a little before offset, while visit returns true.
func (l *Log) walk(offset ids.Offset, visit func(*cursor) (bool, error)) error {
	list := l.list()
	first := max(sort.Search(len(list), func(i int) bool { return list[i].base >= offset })-1, 0)
	for _, s := range list[first:] {
		if offset < list[0].base || !s.acquire() {
			if offset >= l.Start() {
				continue
			}
			return &ExpiredError{offset, l.Start()}
		}
		more, err := s.walk(offset, visit)
		_ = s.release() // The file was only read.
		if err != nil || !more {
			return err
		}
	}
	return nil
}

func (s *segment) walk(offset ids.Offset, visit func(*cursor) (bool, error)) (bool, error) {
	if err := s.fetch(); err != nil {
		return false, err
	}
	start, err := s.seek(offset)
	if err != nil {
		return false, err
	}
	c := newCursor(s, start)
	defer c.close()
	for ; c.more(); c.skip() {
		if err := c.readHeader(); err != nil {
			return false, err
		}
		if !c.header.isMark {
			if more, err := visit(c); err != nil || !more {
				return false, err
			}
		}
	}
	return true, nil
}
