package tablet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Open opens or creates a tablet. Its KV comes from the fastest source that is
// sound: local state, the checkpoint, the lake, or else the whole changelog (R13).
func Open(ctx context.Context, config Config) (*Tablet, error) {
	log, err := changelog.Open(config.Local.FS, config.LogDir, config.SegmentBytes)
	if err != nil {
		return nil, err
	}
	return OpenOn(ctx, config, log)
}

// OpenOn is Open for a changelog that is open already, and which it takes over.
func OpenOn(ctx context.Context, config Config, log *changelog.Log) (*Tablet, error) {
	t := &Tablet{config: config, log: log, owner: cache.NewOwner(), visible: log.End()}
	t.queue.turn = make(chan struct{}, 1)
	if err := t.open(ctx); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// LostError says that a changelog lacks offsets that the table needs.
type LostError struct {
	Dir string
	// From and To bound the offsets that are known to be gone.
	From, To ids.Offset
}

func (e *LostError) Error() string {
	return fmt.Sprintf("the changelog in %s lacks offsets %d to %d. Restore it, or a lake/ that matches it, from a backup, or run tarn recover", e.Dir, e.From, e.To-1)
}

// Unwrap returns the error's class.
func (e *LostError) Unwrap() error { return errs.ErrCorrupt }

// ErrStateDamaged marks damage to the local KV, which a strict open leaves as it is.
var ErrStateDamaged = errors.New("the KV is damaged")

// errUnsound passes over a source that is whole, but too old to be caught up.
var errUnsound = errors.New("the changelog no longer reaches back to it")

func (t *Tablet) open(ctx context.Context) error {
	if tiered := t.config.Tiered; t.log.Start() > tiered {
		return &LostError{t.config.LogDir, tiered, t.log.Start()}
	} else if err := t.checkReached(tiered); err != nil {
		return err
	}
	numbers, err := t.generations()
	if err != nil {
		return err
	}
	unused := 0
	if len(numbers) > 0 {
		unused += numbers[len(numbers)-1]
	}
	sources := []func() (*state, error){
		func() (*state, error) { return t.openLocal(numbers) },
		func() (*state, error) { return t.restoreCheckpoint(ctx, unused) },
		func() (*state, error) { return t.buildWhole(ctx, unused) },
		t.openEmpty,
	}
	if t.log.Stored() {
		// A checkpoint needs the changelog from its floor, which would all have to be fetched.
		sources[1], sources[2] = sources[2], sources[1]
	}
	var damage error
	for _, source := range sources {
		unused++
		s, err := source()
		if err == nil {
			if err = t.replay(ctx, s); err == nil {
				t.install(s)
				return t.removeUnused()
			}
			// The changelog is damaged, or lost, and no source can do without it.
			return errors.Join(err, s.close())
		}
		if _, lost := errors.AsType[*LostError](err); lost || !errors.Is(err, errUnsound) && !errors.Is(err, errs.ErrCorrupt) {
			return err
		} else if !errors.Is(err, errUnsound) {
			damage = err
		}
		if errors.Is(err, ErrStateDamaged) && t.config.Strict {
			return err
		} else if errors.Is(err, ErrStateDamaged) {
			if err := SetAside(t.config, KVPart); err != nil {
				return err
			}
		}
	}
	if damage == nil {
		return errors.New("no source of the KV is sound")
	}
	return damage
}

func (t *Tablet) checkReached(offset ids.Offset) error {
	if end := t.log.End(); offset > end {
		return &LostError{t.config.LogDir, end, offset}
	}
	return nil
}

// openLocal opens the newest whole generation.
func (t *Tablet) openLocal(generations []int) (*state, error) {
	for _, generation := range slices.Backward(generations) {
		o, err := t.readOrigin(generation)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil && o.Floor < t.log.Start() {
			return nil, errUnsound
		}
		var s *state
		if err == nil {
			s, err = t.openState(generation, o)
		}
		if errors.Is(err, errs.ErrCorrupt) {
			err = errs.Newf(ErrStateDamaged, "%w", err)
		}
		return s, err
	}
	return nil, errUnsound
}

// Part is something that a tablet derives.
type Part int

// The parts.
const (
	KVPart Part = iota
	IndexPart
)

// SetAside makes the next use of a part that is not open rebuild it.
func SetAside(config Config, part Part) error {
	fsys, now := config.Local.FS, config.Env.Now()
	if part == IndexPart {
		return disk.SetAside(fsys, fsys.PathJoin(config.StateDir, indexDir), now)
	}
	t := &Tablet{config: config}
	numbers, err := t.generations()
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = disk.SetAside(fsys, t.generationDir(numbers[i]), now)
	}
	return err
}

func (t *Tablet) buildWhole(ctx context.Context, generation int) (*state, error) {
	if t.config.Tiered == 0 {
		return nil, errUnsound
	}
	s, err := t.build(ctx, generation)
	if err != nil {
		return nil, err
	}
	return t.finish(s)
}

// finish marks a new generation as whole.
func (t *Tablet) finish(s *state) (*state, error) {
	if err := t.writeOrigin(s); err != nil {
		t.discard(s)
		return nil, err
	}
	return s, nil
}

// openEmpty returns generation 0, into which the whole changelog is replayed.
func (t *Tablet) openEmpty() (*state, error) {
	if t.log.Start() > 0 {
		return nil, errUnsound
	} else if err := t.removeUnused(); err != nil {
		return nil, err
	}
	return t.openState(0, origin{})
}
