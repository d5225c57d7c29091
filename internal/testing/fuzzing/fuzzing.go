// Package fuzzing holds what every parser's fuzz target requires: damaged input
// gives an error of the right class, and never a panic or a huge allocation.
package fuzzing

import (
	"encoding/binary"
	"errors"
	"flag"
	"math/rand/v2"
	"runtime/metrics"
	"slices"
	"testing"
)

var rounds = flag.Int("mutate", 1, "how many times the usual number of seeded mutations to give each parser")

// mostAllocatedBytes is what parsing an input of a few kilobytes may allocate in all.
const mostAllocatedBytes = 256 << 20

// Target is a parser under test.
type Target struct {
	// Samples are inputs that parse.
	Samples [][]byte
	// Mutations is how many damaged copies of each sample an ordinary test run tries.
	Mutations int
	// Class, if set, is that of every error.
	Class error
	// Parse also uses what it has parsed. It may change data.
	Parse func(t *testing.T, data []byte) error
}

// Texts returns samples.
func Texts(texts ...string) (samples [][]byte) {
	for _, text := range texts {
		samples = append(samples, []byte(text))
	}
	return samples
}

// Run is the body of a fuzz target. Without -fuzz it tries seeded mutations, which need no instrumented build.
func (target Target) Run(f *testing.F) {
	for _, sample := range target.Samples {
		f.Add(sample)
	}
	fuzzed := flag.Lookup("test.fuzz").Value.String() != ""
	f.Fuzz(func(t *testing.T, data []byte) {
		err := target.try(t, data)
		if fuzzed || !slices.ContainsFunc(target.Samples, func(sample []byte) bool { return slices.Equal(sample, data) }) {
			return
		} else if err != nil {
			t.Fatalf("a sample does not parse: %v", err)
		}
		random := rand.New(rand.NewPCG(uint64(len(data)), 0))
		for range target.Mutations * *rounds {
			_ = target.try(t, mutate(random, data))
		}
	})
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func (target Target) try(t *testing.T, data []byte) error {
	passed := false
	defer func() {
		if !passed {
			t.Logf("the input was %q", data)
		}
	}()
	before := allocated()
	err := target.Parse(t, slices.Clone(data))
	if bytes := allocated() - before; bytes > mostAllocatedBytes {
		t.Fatalf("%d bytes of input allocated %d MB, and ended with: %v", len(data), bytes>>20, err)
	}
	if err != nil && target.Class != nil && !errors.Is(err, target.Class) {
		t.Fatalf("%v is not of the class %q", err, target.Class)
	}
	passed = true
	return err
}

func mutate(random *rand.Rand, sample []byte) []byte {
	data := slices.Clone(sample)
	for edits := 1 + random.IntN(3); edits > 0 && len(data) > 0; edits-- {
		at, from := random.IntN(len(data)), random.IntN(len(data))
		piece := slices.Clone(data[from:min(len(data), from+1+random.IntN(12))])
		extreme := uint64(1)<<random.IntN(64) - random.Uint64N(2)
		switch random.IntN(12) {
		case 0:
			data = data[:at]
		case 1:
			data = slices.Insert(data, at, piece...)
		case 2:
			data = slices.Delete(data, at, min(len(data), at+len(piece)))
		case 3:
			copy(data[at:], piece)
		case 4:
			copy(data[at:], binary.LittleEndian.AppendUint32(nil, uint32(extreme|extreme>>32)))
		case 5:
			copy(data[at:], binary.AppendUvarint(nil, extreme))
		case 6:
			data = slices.Insert(data, at, []byte([]string{"-", "9", "999999999", "99999999999999999999", "e999999999"}[random.IntN(5)])...)
		case 7, 8:
			data[at] = byte(random.Uint32())
		case 9:
			data[at] += byte(random.IntN(5) - 2)
		default:
			data[at] ^= 1 << random.IntN(8)
		}
	}
	return data
}
