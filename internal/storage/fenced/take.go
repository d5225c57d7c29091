package fenced

import (
	"context"
	"errors"
	"io/fs"
	"strconv"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Take fences off every earlier writer. Requests end with life.
func Take(life context.Context, place Place) (*Sequence, error) {
	const mostTries = 100
	floor, err := place.Floor(life)
	if err != nil {
		return nil, err
	}
	newest, fence := floor-1, place.encode(fenceFormat)
	for range mostTries {
		if newest, err = place.newest(life, newest); err != nil {
			return nil, unavailable(err)
		}
		// A busy old writer could stay ahead of every listing. So if a number is taken, the next is tried without listing again.
		const mostInARow = 16
		for tried := 0; tried == 0 || tried < mostInARow && errors.Is(err, fs.ErrExist); tried++ {
			newest++
			err = place.Store.PutIfAbsent(life, place.key(newest), fence)
		}
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return nil, unavailable(err)
		}
		// After a long pause the number may have been free only because retention had deleted it.
		if floor, err = place.Floor(life); err != nil {
			return nil, err
		} else if newest >= floor {
			return &Sequence{Place: place, life: life, next: newest + 1}, nil
		}
	}
	return nil, errs.Newf(errs.ErrRetry, "another node keeps writing %s", place.Store.Location(place.Dir))
}

// newest returns the highest number in use, or known if that is higher. Past the first page it bisects.
func (p Place) newest(ctx context.Context, known Number) (Number, error) {
	const page = 1000
	// end, once it is not 0, is a number above which no object lies.
	var end Number
	for after, stride := known, Number(page); ; stride *= 2 {
		entries, err := p.Store.ListAfter(ctx, p.objectsDir(), after.name(), page)
		if err != nil {
			return 0, err
		}
		if len(entries) == 0 {
			end = after
		} else if known, err = p.parseName(entries[len(entries)-1].Name); err != nil || len(entries) < page {
			return known, err
		}
		switch {
		case after == known:
			return known, nil
		case end == 0:
			after = known + stride
		case end <= known+page:
			after = known
		default:
			after = known + (end-known)/2
		}
	}
}

func (p Place) parseName(name string) (Number, error) {
	n, err := strconv.ParseUint(name, 10, 64)
	if err != nil || n == 0 || Number(n).name() != name {
		return 0, errs.Corruptf("%s holds %q, which is not Tarn's. Move it", p.Store.Location(p.Dir), name)
	}
	return Number(n), nil
}

// Last returns the newest object that is not a fence, or 0 and nothing.
func (s *Sequence) Last() (Number, []byte, error) {
	for n := s.Next() - 1; n > 0; n-- {
		if data, err := s.Read(n); err != nil || data != nil {
			return n, data, err
		}
	}
	return 0, nil, nil
}
