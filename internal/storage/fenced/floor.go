package fenced

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// A floor is retention's low-water mark: an object whose name is the lowest number that is kept.
// Only the highest floor counts, so an old writer that stores one late cannot lower it.

var floorFormat = checksummed.Format{Kind: "floor", Version: 1}

// Span is consecutive objects, both ends included, of which none is a fence.
type Span struct {
	First Number `json:"first"`
	Last  Number `json:"last"`
}

// floorRecord lists what is still to be deleted below a floor.
type floorRecord struct {
	Writer   string `json:"writer"`
	Obsolete []Span `json:"doomed,omitempty"`
}

func (p Place) floorsDir() string { return path.Join(p.Dir, "floors") }

// Floor returns the lowest number that retention has left.
func (p Place) Floor(ctx context.Context) (Number, error) {
	entries, err := p.Store.List(ctx, p.floorsDir())
	if err != nil {
		return 0, unavailable(err)
	} else if len(entries) == 0 {
		return 1, nil
	}
	return p.parseName(entries[len(entries)-1].Name)
}

// Raise records a floor, and the objects below it that Sweep is to delete.
func (s *Sequence) Raise(floor Number, obsolete []Span) error {
	if err := floorFormat.WriteJSON(s.life, s.Store, path.Join(s.floorsDir(), floor.name()), floorRecord{s.Writer, obsolete}); err != nil {
		return unavailable(err)
	}
	return nil
}

// Sweep deletes the objects that any writer's floors list as obsolete. It may run beside Append.
func (s *Sequence) Sweep(ctx context.Context) error {
	entries, err := s.Store.List(ctx, s.floorsDir())
	for i := 0; i < len(entries) && err == nil; i++ {
		err = s.sweepUnder(ctx, path.Join(s.floorsDir(), entries[i].Name), i == len(entries)-1)
	}
	return err
}

func (s *Sequence) sweepUnder(ctx context.Context, key string, highest bool) error {
	var record floorRecord
	if err := floorFormat.ReadJSON(ctx, s.Store, key, &record); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || highest && len(record.Obsolete) == 0 {
		return err
	}
	for _, span := range record.Obsolete {
		if err := span.Each(ctx, func(n Number) error { return s.Store.Delete(ctx, s.key(n)) }); err != nil {
			return err
		}
	}
	if !highest {
		return s.Store.Delete(ctx, key)
	}
	return floorFormat.WriteJSON(ctx, s.Store, key, floorRecord{Writer: s.Writer})
}

// Each visits the span's numbers, many at once.
func (s Span) Each(ctx context.Context, visit func(Number) error) error {
	const requestsAtOnce = 32
	visits, failed := errgroup.WithContext(ctx)
	visits.SetLimit(requestsAtOnce)
	for n := s.First; n <= s.Last && failed.Err() == nil; n++ {
		visits.Go(func() error { return visit(n) })
	}
	if err := visits.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
