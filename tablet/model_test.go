package tablet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// model is what a tablet must hold, worked out with maps and no merge engine.
type model struct {
	kind             merge.Kind
	rows, tombstones table
}

func (m model) apply(changes []change) {
	for _, c := range changes {
		n, live := m.rows[c.id]
		switch {
		case m.kind == merge.Versioned && c.n < max(n, m.tombstones[c.id]):
		case c.delete:
			delete(m.rows, c.id)
			m.tombstones[c.id] = c.n
		case m.kind == merge.First && live:
		case m.kind == merge.Aggregate:
			m.rows[c.id] = n + c.n
		default:
			m.rows[c.id] = c.n
		}
	}
}

// Each history mixes R1 to R4: groups of writes, some in doubt and retried, among crashes, rounds and rebuilds.
func TestHistoriesAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	for _, engine := range []merge.Config{keepLast, keepFirst, keepHighest, sum} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(engine.Kind, " seed ", seed), func(t *testing.T) {
				t.Parallel()
				runHistory(newFixture(t, engine), rand.New(rand.NewPCG(seed, 0)))
			})
		}
	}
}

func runHistory(f *fixture, random *rand.Rand) {
	want := model{kind: f.engine.Kind, rows: table{}, tombstones: table{}}
	var sent []Write
	for range 40 {
		var group []Write
		for range 1 + random.IntN(3) {
			changes := make([]change, 1+random.IntN(4))
			for i := range changes {
				changes[i] = change{id: 1 + random.Int64N(6), n: 1 + random.Int64N(int64(len(sent)+3)), delete: random.IntN(4) == 0}
			}
			want.apply(changes)
			w := f.numbered("w", uint64(len(sent)+1), changes...)
			sent = append(sent, w)
			group = append(group, w)
		}
		if random.IntN(4) == 0 {
			fault := []simdisk.Fault{simdisk.Fail, simdisk.LoseReply}[random.IntN(2)]
			f.atNextSync(func() simdisk.Fault { return fault })
			_, failures := f.inOneGroup(group...)
			expect.Error(f, failures[0], syscall.EIO)
			if random.IntN(2) == 0 {
				f.restartOn(f.disk.After(simdisk.Crash(random.IntN(3)), random.Uint64()))
			}
		}
		_, failures := f.inOneGroup(group...)
		check(errors.Join(failures...))
		if i := random.IntN(2 * len(interruptions)); i < len(interruptions) {
			interruptions[i].do(f)
		}
		old := sent[random.IntN(len(sent))]
		expect.Equal(f, "a late retry", f.apply(old), Counts{Replayed: int64(len(old.Rows))})
		f.expect(want.rows)
	}
}
