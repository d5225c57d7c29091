// Package env carries the clock and the randomness that the engine may use, so
// that a test can replay a schedule from a seed.
package env

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/google/uuid"
)

// Env is safe for concurrent use.
type Env struct {
	Now func() time.Time
	// After times the waits that a tablet ends by itself.
	After  func(time.Duration) <-chan time.Time
	Uint64 func() uint64
}

// System returns the wall clock and the runtime's randomly seeded generator.
func System() Env { return Env{Now: time.Now, After: time.After, Uint64: rand.Uint64} }

// Seeded returns the wall clock and a repeatable generator.
func Seeded(seed uint64) Env {
	var mu sync.Mutex
	source := rand.NewPCG(seed, seed)
	return Env{Now: time.Now, After: time.After, Uint64: func() uint64 {
		mu.Lock()
		defer mu.Unlock()
		return source.Uint64()
	}}
}

// UUID returns a version 4 UUID.
func (e Env) UUID() uuid.UUID {
	var id uuid.UUID
	binary.LittleEndian.PutUint64(id[:], e.Uint64())
	binary.LittleEndian.PutUint64(id[8:], e.Uint64())
	id[6] = id[6]&0x0f | 0x40
	id[8] = id[8]&0x3f | 0x80
	return id
}

// Version returns the release that this program was built from, or nothing if the build does not say.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return ""
}
