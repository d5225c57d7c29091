package fenced

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantClass(t *testing.T, what string, err, class error) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("%s: got %v, want %v", what, err, class)
	}
}

// hooked lets a test stand in for the next conditional put.
type hooked struct {
	store.Store
	nextPut func(put func() error) error
}

func (h *hooked) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	put := func() error { return h.Store.PutIfAbsent(ctx, key, data) }
	if hook := h.nextPut; hook != nil {
		h.nextPut = nil
		return hook(put)
	}
	return put()
}

func take(t *testing.T, s store.Store, writer string) *Sequence {
	return must(Take(t.Context(), Place{s, "log", writer}))
}

func newStore() *hooked { return &hooked{Store: store.NewMemory(env.Seeded(1))} }

// trim appends an object, and deletes all that are before it but for fences.
func trim(t *testing.T, s *Sequence, doomed ...Span) {
	floor := s.Next()
	check(s.Append([]byte("kept")))
	check(s.Raise(floor, doomed))
	check(s.Sweep(t.Context()))
}

var errLost = errors.New("the reply was lost")

func TestR16AFenceOutlastsRetention(t *testing.T) {
	t.Parallel()
	s := newStore()
	writer := take(t, s, "a")
	check(writer.Append([]byte("2")))
	check(writer.Confirm(t.Context()))
	reader := &Sequence{Place: writer.Place, life: t.Context(), next: writer.next}

	taker := take(t, s, "b")
	check(taker.Append([]byte("4")))
	trim(t, taker, Span{2, 2}, Span{4, 4})
	_, err := taker.Read(4)
	wantClass(t, "a deleted object", err, ErrTrimmed)

	wantClass(t, "a write", writer.Append([]byte("late")), ErrFenced)
	wantClass(t, "a read", reader.Confirm(t.Context()), ErrFenced)
	check(taker.Confirm(t.Context()))
}

func TestR16ATakerThatPausesChecksTheFloor(t *testing.T) {
	t.Parallel()
	s := newStore()
	owner := take(t, s.Store, "a")
	s.nextPut = func(put func() error) error {
		check(owner.Append([]byte("2")))
		trim(t, owner, Span{2, 2})
		return put()
	}
	if n, data, err := take(t, s, "b").Last(); n != 3 || string(data) != "kept" || err != nil {
		t.Fatalf("the taker goes on from object %d, %q, %v", n, data, err)
	}
	wantClass(t, "the old owner", owner.Confirm(t.Context()), ErrFenced)
}

func TestADoubtfulObjectIsStoredOnce(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(put func() error) error{
		"never sent": func(func() error) error { return errLost },
		"landed":     func(put func() error) error { return errors.Join(put(), errLost) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore()
			writer := take(t, s, "a")
			s.nextPut = fail
			wantClass(t, "the write", writer.Append([]byte("x"), []byte("y")), errs.ErrRetry)
			check(writer.Confirm(t.Context()))
			check(writer.Settle())
			if n, data, _ := writer.Last(); n != 2 || string(data) != "xy" {
				t.Fatalf("the last object is %d, %q", n, data)
			}
		})
	}
}

func TestADoubtIsSettledAgainstAFence(t *testing.T) {
	t.Parallel()
	s := newStore()
	writer := take(t, s, "a")
	s.nextPut = func(func() error) error { return errLost }
	wantClass(t, "the write", writer.Append([]byte("x")), errs.ErrRetry)
	take(t, s, "a")
	wantClass(t, "its retry", writer.Settle(), ErrFenced)
}

func TestAnotherWriterFinishesASweep(t *testing.T) {
	t.Parallel()
	s := newStore()
	first := take(t, s, "a")
	for range 3 {
		check(first.Append([]byte("x")))
	}
	check(first.Raise(3, []Span{{2, 2}}))
	check(first.Raise(4, []Span{{3, 3}}))
	check(take(t, s, "b").Sweep(t.Context()))
	var left []string
	check(s.Walk(t.Context(), "log", func(key string, _ store.Entry) error {
		left = append(left, key[:5]+key[len(key)-1:])
		return nil
	}))
	if got := fmt.Sprint(left); got != "[log/f4 log/o1 log/o4 log/o5]" {
		t.Fatalf("left: %s", got)
	}
}

// numbered lists the objects 1 to count, and counts the listings.
type numbered struct {
	store.Store
	count    Number
	listings int
}

func (n *numbered) ListAfter(_ context.Context, _, name string, limit int) (entries []store.Entry, _ error) {
	n.listings++
	after, _ := Place{Store: n.Store}.parseName(name)
	for at := after + 1; at <= n.count && len(entries) < limit; at++ {
		entries = append(entries, store.Entry{Name: at.name()})
	}
	return entries, nil
}

func TestTheNewestIsFoundInFewListings(t *testing.T) {
	t.Parallel()
	for _, count := range []Number{0, 1, 999, 1000, 1001, 2000, 2001, 4567, 1_728_000} {
		s := &numbered{Store: newStore(), count: count}
		if found := must(Place{Store: s}.newest(t.Context(), 0)); found != count || s.listings > 25 {
			t.Errorf("of %d objects, found %d in %d listings", count, found, s.listings)
		}
	}
}

func TestStoredBytes(t *testing.T) {
	t.Parallel()
	s := newStore()
	writer := take(t, s, "n1")
	check(writer.Append([]byte("rows")))
	check(writer.Raise(2, []Span{{1, 1}}))
	for key, want := range map[string]string{
		"log/objects/00000000000000000001": "tarn fence v1 087ac8d7\n\x02n1",
		"log/objects/00000000000000000002": "tarn changes v1 dec13a1f\n\x02n1rows",
		"log/floors/00000000000000000002":  "tarn floor v1 adc592bf\n" + `{"writer":"n1","doomed":[{"first":1,"last":1}]}` + "\n",
	} {
		if got := string(must(s.Get(t.Context(), key))); got != want {
			t.Errorf("%s holds %q", key, got)
		}
	}
}
