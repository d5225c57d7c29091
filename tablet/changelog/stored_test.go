package changelog

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// takeOver opens a stored log on an empty disk.
func takeOver(t *testing.T, s store.Store, segmentBytes int64) *Log {
	l := must(Take(t.Context(), fenced.Place{Store: s, Dir: "log", Writer: "n1"}, vfs.NewMem(), "cache", segmentBytes))
	t.Cleanup(func() { check(l.Close()) })
	return l
}

func stored(l *Log, value string) Ref {
	b := update(l, value)
	check(l.Sync())
	return b.Refs()[0]
}

func TestATakerFindsEachRowWhereItWasWritten(t *testing.T) {
	s := store.NewMemory(env.Seeded(1))
	var want []string
	var refs []Ref
	for owner := range 4 {
		l := takeOver(t, s, 300)
		// The third owner writes nothing, so two fences follow one another.
		for i := 0; i < 5 && owner != 2; i++ {
			want = append(want, fmt.Sprint("row ", len(want)))
			refs = append(refs, stored(l, want[len(want)-1]))
		}
		update(l, "never synced")
	}
	l := takeOver(t, s, 300)
	for i, ref := range refs {
		if got := string(must(l.ReadRow(ref))); got != want[i] {
			t.Errorf("got %q, want %q", got, want[i])
		}
	}
	if got := must(values(t, l, 0, math.MaxUint64)); !slices.Equal(got, want) || l.End() != 30 {
		t.Errorf("got %q, up to offset %d", got, l.End())
	}
}

func TestATakerFetchesOnlyWhatItReads(t *testing.T) {
	s := store.Count(store.NewMemory(env.Seeded(1)))
	writer := takeOver(t, s, DefaultSegmentBytes)
	for range 2*mostSegmentObjects + 10 {
		stored(writer, "x")
	}
	before, l := s.Counts().Get, takeOver(t, s, DefaultSegmentBytes)
	found := must(values(t, l, l.End()-4, l.End()))
	if gets := s.Counts().Get - before; len(found) != 2 || gets > 20 {
		t.Errorf("read %d batches with %d requests", len(found), gets)
	}
}

func TestATrimHoldsForTheNextOwner(t *testing.T) {
	s := store.NewMemory(env.Seeded(1))
	l := takeOver(t, s, 1)
	for _, value := range []string{"secret", "b", "c"} {
		stored(l, value)
	}
	check(l.Trim(0))
	next := takeOver(t, s, 1)
	check(next.Sweep(t.Context()))
	if _, err := values(t, next, 0, 6); !errors.As(err, new(*ExpiredError)) || next.Start() != 2 {
		t.Errorf("the log starts at %d, and a read from 0 gave %v", next.Start(), err)
	}
	check(s.Walk(t.Context(), "log", func(key string, _ store.Entry) error {
		if strings.Contains(string(must(s.Get(t.Context(), key))), "secret") {
			t.Errorf("%s still has the row", key)
		}
		return nil
	}))
}

func TestR14ADamagedOrMissingObjectIsNamed(t *testing.T) {
	const key = "log/objects/00000000000000000003"
	for name, spoil := range map[string]func(store.Store) error{
		"missing": func(s store.Store) error { return s.Delete(t.Context(), key) },
		"damaged": func(s store.Store) error { return s.Put(t.Context(), key, append(must(s.Get(t.Context(), key)), 0)) },
	} {
		s := store.NewMemory(env.Seeded(1))
		l := takeOver(t, s, DefaultSegmentBytes)
		stored(l, "a")
		stored(l, "b")
		check(spoil(s))
		if _, err := values(t, takeOver(t, s, DefaultSegmentBytes), 0, 4); !errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestStoredBytesOfAPiece(t *testing.T) {
	s := store.NewMemory(env.Seeded(1))
	l := takeOver(t, s, DefaultSegmentBytes)
	stored(l, "a")
	for n, want := range map[fenced.Number]string{
		2: "\x7b" + `{"first":2,"at":0,"end":0,"ending":{"size":37},"segments":[{"first":2,"last":2,"number":0,"base":0,"previous":{"size":0}}]}`,
		3: "\x3c" + `{"first":2,"at":37,"end":2,"ending":{"size":123,"micros":5}}`,
	} {
		data := must(l.stored.Read(n))
		_, bytes, err := l.stored.parse(n, data)
		if note := string(data[:len(data)-len(bytes)]); err != nil || note != want {
			t.Errorf("object %d starts with %q, %v", n, note, err)
		}
	}
}
