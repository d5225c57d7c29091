package tablet

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"sync"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// state is one generation of the KV. The rows that were made below its floor
// are copies in its row store, and the later ones lie in the changelog. So a new
// generation is what lets the changelog below its floor go.
type state struct {
	origin
	generation int
	dir        string
	kv         *kv.KV
	// rows is a log of inserts that is not changed once built.
	rows *changelog.Log
	// users, guarded by the mutex of states, counts the tablet and its readers.
	users int
}

// origin is written when a generation is whole. Generation 0 starts empty, and needs none.
type origin struct {
	Floor ids.Offset `json:"floor"`
	Rows  ids.Offset `json:"rows"`
}

var originFormat = checksummed.Format{Kind: "origin", Version: 1}

// The parts of a generation's folder.
const (
	treeDir    = "kv"
	rowsDir    = "rows"
	originFile = "origin"
)

// states is the current generation, last, after those that readers still use.
type states struct {
	mu   sync.Mutex
	open []*state
}

// acquire returns the current generation, which stays open until it is released.
func (t *Tablet) acquire() *state {
	t.states.mu.Lock()
	defer t.states.mu.Unlock()
	current := t.states.open[len(t.states.open)-1]
	current.users++
	return current
}

func (t *Tablet) release(s *state) {
	t.states.mu.Lock()
	if s.users--; s.users > 0 {
		t.states.mu.Unlock()
		return
	}
	t.states.open = slices.DeleteFunc(t.states.open, func(other *state) bool { return other == s })
	t.states.mu.Unlock()
	t.discard(s)
}

// discard removes a generation. What it leaves, the next rebuild or open removes.
func (t *Tablet) discard(s *state) {
	_ = s.close()
	_ = t.removeGeneration(s.generation)
}

// install makes s the current generation. The caller has the write turn.
func (t *Tablet) install(s *state) (replaced *state) {
	t.states.mu.Lock()
	defer t.states.mu.Unlock()
	replaced, t.state, s.users = t.state, s, 1
	t.states.open = append(t.states.open, s)
	return replaced
}

// Floor returns the offset from which the KV reads rows in the changelog, and
// that of the oldest generation that a reader still has open.
func (t *Tablet) Floor() (current, read ids.Offset) {
	t.states.mu.Lock()
	defer t.states.mu.Unlock()
	return t.states.open[len(t.states.open)-1].Floor, t.states.open[0].Floor
}

// StateBytes returns the sizes of the KV and of its row store.
func (t *Tablet) StateBytes() (tree, rows int64) {
	s := t.acquire()
	defer t.release(s)
	rows, _ = s.rows.BytesFrom(0)
	return s.kv.Bytes(), rows
}

func (t *Tablet) generationDir(generation int) string {
	return t.config.Local.FS.PathJoin(t.config.StateDir, strconv.Itoa(generation))
}

// generations lists the generations that have a folder, whole or not, in order.
func (t *Tablet) generations() (numbers []int, err error) {
	names, err := disk.List(t.config.Local.FS, t.config.StateDir)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil && number >= 0 && strconv.Itoa(number) == name {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// removeGeneration takes the origin first, so that a crash leaves nothing that passes for whole.
func (t *Tablet) removeGeneration(generation int) error {
	fsys, dir := t.config.Local.FS, t.generationDir(generation)
	if err := disk.RemoveAll(fsys, fsys.PathJoin(dir, originFile)); err != nil {
		return err
	}
	return disk.RemoveAll(fsys, dir)
}

// removeUnused removes the generations that are not open.
func (t *Tablet) removeUnused() error {
	numbers, err := t.generations()
	for _, number := range numbers {
		t.states.mu.Lock()
		used := slices.ContainsFunc(t.states.open, func(s *state) bool { return s.generation == number })
		t.states.mu.Unlock()
		if !used {
			err = errors.Join(err, t.removeGeneration(number))
		}
	}
	return err
}

// readOrigin is fs.ErrNotExist for a generation that was never finished.
func (t *Tablet) readOrigin(generation int) (o origin, err error) {
	if generation == 0 {
		return o, nil
	}
	path := t.config.Local.FS.PathJoin(t.generationDir(generation), originFile)
	file, err := disk.ReadFile(t.config.Local.FS, path)
	if err != nil {
		return o, err
	}
	return o, originFormat.DecodeJSON(path, file, &o)
}

func (t *Tablet) writeOrigin(s *state) error {
	file, err := originFormat.EncodeJSON(s.origin)
	if err != nil {
		return err
	}
	return disk.WriteFile(t.config.Local.FS, t.config.Local.FS.PathJoin(s.dir, originFile), file)
}

// openState opens or creates a generation's parts, and checks them against its origin.
func (t *Tablet) openState(generation int, o origin) (_ *state, err error) {
	fsys := t.config.Local.FS
	s := &state{origin: o, generation: generation, dir: t.generationDir(generation)}
	if err := disk.MakeDir(fsys, s.dir); err != nil {
		return nil, err
	}
	if s.rows, err = changelog.Open(fsys, fsys.PathJoin(s.dir, rowsDir), t.config.SegmentBytes); err != nil {
		return nil, stateError(s.dir, err)
	}
	if s.kv, err = kv.Open(t.config.Tree, fsys.PathJoin(s.dir, treeDir)); err != nil {
		return nil, errors.Join(err, s.rows.Close())
	}
	applied, err := s.kv.Applied()
	if err == nil && (applied < o.Floor || s.rows.Start() != 0 || s.rows.End() != o.Rows) {
		err = stateError(s.dir, errs.Corruptf("some of its files are missing"))
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func stateError(dir string, err error) error {
	if errors.Is(err, errs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		return errs.Corruptf("%s is damaged: %w. Run tarn recover, which rebuilds it", dir, err)
	}
	return fmt.Errorf("%s: %w", dir, err)
}

func (s *state) close() error {
	s.kv.Close()
	return s.rows.Close()
}

func (s *state) readRow(log *changelog.Log, entry kv.Entry) ([]byte, error) {
	if ids.Offset(entry.RowID) >= s.Floor {
		return log.ReadRow(entry.Ref)
	}
	r, err := s.rows.ReadRow(entry.Ref)
	if err != nil {
		return nil, stateError(s.dir, err)
	}
	return r, nil
}

// readRows returns the rows of entries, nil where there is none. They lie in buffers from bufpool.
func (s *state) readRows(log *changelog.Log, entries []kv.Entry) (rows [][]byte, buffers [2][]byte, err error) {
	var refs [2][]changelog.Ref
	for i, e := range entries {
		if !e.Live() {
			continue
		}
		from := &refs[0]
		if ids.Offset(e.RowID) < s.Floor {
			from = &refs[1]
		}
		if *from == nil {
			*from = make([]changelog.Ref, len(entries))
		}
		(*from)[i] = e.Ref
	}
	if refs[0] == nil {
		rows = make([][]byte, len(entries))
	} else if rows, buffers[0], err = log.ReadRows(refs[0]); err != nil {
		return nil, buffers, err
	}
	if refs[1] == nil {
		return rows, buffers, nil
	}
	var copies [][]byte
	if copies, buffers[1], err = s.rows.ReadRows(refs[1]); err != nil {
		bufpool.Put(buffers[0])
		return nil, buffers, stateError(s.dir, err)
	}
	for i, r := range copies {
		if r != nil {
			rows[i] = r
		}
	}
	return rows, buffers, nil
}
