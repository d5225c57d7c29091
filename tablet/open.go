package tablet

import (
	"cmp"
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

// Open opens or creates a tablet. Its KV comes from the first of these that is
// usable: local state, the checkpoint, the lake, or else the whole changelog (R13).
func Open(ctx context.Context, config Config) (*Tablet, error) {
	log, err := OpenLog(ctx, config)
	if err != nil {
		return nil, err
	}
	return OpenOn(ctx, config, log)
}

// OpenOn is Open for a changelog that is open and resolved already, and which the tablet then closes.
func OpenOn(ctx context.Context, config Config, log *changelog.Log) (*Tablet, error) {
	t := &Tablet{config: config, log: log, cacheOwner: cache.NewOwner(), visible: log.End()}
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

// errUnusable passes over a copy of the KV that is absent, or too old for the changelog to bring up to date.
var errUnusable = errors.New("the changelog no longer reaches back to it")

func (t *Tablet) open(ctx context.Context) error {
	if tiered := t.config.Tiered; t.log.Start() > tiered {
		return &LostError{t.config.LogDir, tiered, t.log.Start()}
	} else if err := t.checkReached(tiered); err != nil {
		return err
	}
	numbers, err := t.listGenerations()
	if err != nil {
		return err
	}
	// Each attempt gets a generation number that no folder has.
	unused := slices.Max(append(numbers, 0))
	attempts := []func() (*generation, error){
		func() (*generation, error) { return t.openLocal(numbers) },
		func() (*generation, error) { return t.restoreCheckpoint(ctx, unused) },
		func() (*generation, error) { return t.buildFromLake(ctx, unused) },
		t.openEmpty,
	}
	if t.log.Stored() {
		// A checkpoint needs the changelog from its floor, which would all have to be fetched.
		attempts[1], attempts[2] = attempts[2], attempts[1]
	}
	var damage error
	for _, attempt := range attempts {
		unused++
		gen, err := attempt()
		if err == nil {
			if err = t.replay(ctx, gen); err == nil {
				t.install(gen)
				return t.removeUnused()
			}
			// The changelog is damaged, or lost, and every other attempt would need it too.
			return errors.Join(err, gen.close())
		}
		_, lost := errors.AsType[*LostError](err)
		switch {
		case !lost && errors.Is(err, errUnusable):
			continue
		case lost, !errors.Is(err, errs.ErrCorrupt), t.config.Strict && errors.Is(err, ErrStateDamaged):
			return err
		}
		damage = err
		if errors.Is(err, ErrStateDamaged) {
			if err := SetAside(t.config, KVPart); err != nil {
				return err
			}
		}
	}
	return cmp.Or(damage, errors.New("no source of the KV is sound"))
}

func (t *Tablet) checkReached(offset ids.Offset) error {
	if end := t.log.End(); offset > end {
		return &LostError{t.config.LogDir, end, offset}
	}
	return nil
}

// openLocal opens the newest complete generation.
func (t *Tablet) openLocal(numbers []int) (*generation, error) {
	for _, number := range slices.Backward(numbers) {
		o, err := t.readOrigin(number)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil && o.Floor < t.log.Start() {
			return nil, errUnusable
		}
		var gen *generation
		if err == nil {
			gen, err = t.openGeneration(number, o)
		}
		if errors.Is(err, errs.ErrCorrupt) {
			err = errs.Newf(ErrStateDamaged, "%w", err)
		}
		return gen, err
	}
	return nil, errUnusable
}

// State is local state that a tablet can rebuild.
type State int

// The kinds of state.
const (
	KVPart State = iota
	IndexPart
)

// SetAside renames a part's files, so that its next use rebuilds it. The part must not be open.
func SetAside(config Config, part State) error {
	fsys, now := config.Local.FS, config.Env.Now()
	if part == IndexPart {
		return disk.SetAside(fsys, fsys.PathJoin(config.StateDir, indexDir), now)
	}
	t := &Tablet{config: config}
	numbers, err := t.listGenerations()
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = disk.SetAside(fsys, t.generationDir(numbers[i]), now)
	}
	return err
}

// restoreCheckpoint makes a generation from the checkpoint, if the changelog still reaches back to the checkpoint's floor.
func (t *Tablet) restoreCheckpoint(ctx context.Context, number int) (gen *generation, err error) {
	m, err := t.config.Checkpoints.Read(ctx)
	if err != nil {
		return nil, err
	} else if m == nil || m.Floor < t.log.Start() {
		return nil, errUnusable
	} else if err := t.checkReached(m.Applied); err != nil {
		return nil, err
	}
	if err = t.config.Checkpoints.Restore(ctx, m, t.config.Local.FS, t.generationDir(number)); err == nil {
		gen, err = t.openGeneration(number, origin{Floor: m.Floor, Rows: m.Rows})
	}
	if err != nil {
		return nil, errors.Join(err, t.removeGeneration(number))
	}
	return t.finish(gen)
}

func (t *Tablet) buildFromLake(ctx context.Context, number int) (*generation, error) {
	if t.config.Tiered == 0 {
		return nil, errUnusable
	}
	gen, err := t.build(ctx, number)
	if err != nil {
		return nil, err
	}
	return t.finish(gen)
}

// finish marks a new generation as complete, or else discards it.
func (t *Tablet) finish(gen *generation) (*generation, error) {
	if err := t.writeOrigin(gen); err != nil {
		t.discard(gen)
		return nil, err
	}
	return gen, nil
}

// openEmpty returns generation 0, into which the whole changelog is replayed.
func (t *Tablet) openEmpty() (*generation, error) {
	if t.log.Start() > 0 {
		return nil, errUnusable
	} else if err := t.removeUnused(); err != nil {
		return nil, err
	}
	return t.openGeneration(0, origin{})
}
