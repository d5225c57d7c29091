package tablet

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"sync"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/checkpoint"
	"github.com/tarn-db/tarn/tablet/kv"
)

// generation is one build of the KV. A row whose RowId is below its floor is a
// copy in its row store, and any later row lies in the changelog. So the changelog
// below an offset can expire only once every open generation's floor has reached it.
type generation struct {
	origin
	number int
	dir    string
	kv     *kv.KV
	// rows is the row store: a log of inserts that is not changed once built.
	rows *changelog.Log
	// refs counts the tablet and its readers. generations.mu guards it.
	refs int
}

// origin is a generation's last file to be written, so it marks the generation
// as complete. Generation 0 starts empty, and needs none.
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

// generations lists the open ones, oldest first. The last is current, and the others still have readers.
type generations struct {
	mu   sync.Mutex
	open []*generation
}

// acquire returns the current generation, which stays open until it is released.
func (t *Tablet) acquire() *generation {
	t.generations.mu.Lock()
	defer t.generations.mu.Unlock()
	current := t.generations.open[len(t.generations.open)-1]
	current.refs++
	return current
}

func (t *Tablet) release(gen *generation) {
	t.generations.mu.Lock()
	gen.refs--
	if gen.refs > 0 {
		t.generations.mu.Unlock()
		return
	}
	t.generations.open = slices.DeleteFunc(t.generations.open, func(other *generation) bool { return other == gen })
	t.generations.mu.Unlock()
	t.discard(gen)
}

// discard closes and removes a generation. If that fails, the next rebuild or open removes it.
func (t *Tablet) discard(gen *generation) {
	_ = gen.close()
	_ = t.removeGeneration(gen.number)
}

// install makes gen the current generation. The caller has the write turn.
func (t *Tablet) install(gen *generation) (replaced *generation) {
	t.generations.mu.Lock()
	defer t.generations.mu.Unlock()
	replaced, t.current = t.current, gen
	gen.refs = 1
	t.generations.open = append(t.generations.open, gen)
	return replaced
}

// Floor returns the offset from which the KV reads rows in the changelog, first for
// the current generation, and then for the oldest one that a reader still has open.
func (t *Tablet) Floor() (current, read ids.Offset) {
	t.generations.mu.Lock()
	defer t.generations.mu.Unlock()
	return t.generations.open[len(t.generations.open)-1].Floor, t.generations.open[0].Floor
}

// StateBytes returns the sizes of the KV and of its row store.
func (t *Tablet) StateBytes() (tree, rows int64) {
	gen := t.acquire()
	defer t.release(gen)
	rows, _ = gen.rows.BytesFrom(0)
	return gen.kv.Bytes(), rows
}

func (t *Tablet) generationDir(number int) string {
	return t.config.Local.FS.PathJoin(t.config.StateDir, strconv.Itoa(number))
}

// listGenerations lists the generations that have a folder, complete or not, in order.
func (t *Tablet) listGenerations() (numbers []int, err error) {
	names, err := disk.List(t.config.Local.FS, t.config.StateDir)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil && number >= 0 && strconv.Itoa(number) == name {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// removeGeneration removes the origin first, so that what a crash leaves is not taken for a complete generation.
func (t *Tablet) removeGeneration(number int) error {
	fsys, dir := t.config.Local.FS, t.generationDir(number)
	if err := disk.RemoveAll(fsys, fsys.PathJoin(dir, originFile)); err != nil {
		return err
	}
	return disk.RemoveAll(fsys, dir)
}

// removeUnused removes the generations that are not open.
func (t *Tablet) removeUnused() error {
	numbers, err := t.listGenerations()
	for _, number := range numbers {
		t.generations.mu.Lock()
		used := slices.ContainsFunc(t.generations.open, func(gen *generation) bool { return gen.number == number })
		t.generations.mu.Unlock()
		if !used {
			err = errors.Join(err, t.removeGeneration(number))
		}
	}
	return err
}

// readOrigin returns fs.ErrNotExist for a generation that was never finished.
func (t *Tablet) readOrigin(number int) (o origin, err error) {
	if number == 0 {
		return o, nil
	}
	path := t.config.Local.FS.PathJoin(t.generationDir(number), originFile)
	file, err := disk.ReadFile(t.config.Local.FS, path)
	if err != nil {
		return o, err
	}
	return o, originFormat.DecodeJSON(path, file, &o)
}

func (t *Tablet) writeOrigin(gen *generation) error {
	file, err := originFormat.EncodeJSON(gen.origin)
	if err != nil {
		return err
	}
	return disk.WriteFile(t.config.Local.FS, t.config.Local.FS.PathJoin(gen.dir, originFile), file)
}

// openGeneration opens or creates a generation's parts, and checks them against its origin.
func (t *Tablet) openGeneration(number int, o origin) (_ *generation, err error) {
	fsys := t.config.Local.FS
	gen := &generation{origin: o, number: number, dir: t.generationDir(number)}
	if err := disk.MakeDir(fsys, gen.dir); err != nil {
		return nil, err
	}
	if gen.rows, err = changelog.Open(fsys, fsys.PathJoin(gen.dir, rowsDir), t.config.SegmentBytes); err != nil {
		return nil, stateError(gen.dir, err)
	}
	if gen.kv, err = kv.Open(t.config.Tree, fsys.PathJoin(gen.dir, treeDir)); err != nil {
		return nil, errors.Join(err, gen.rows.Close())
	}
	applied, err := gen.kv.Applied()
	if err == nil && (applied < o.Floor || gen.rows.Start() != 0 || gen.rows.End() != o.Rows) {
		err = stateError(gen.dir, errs.Corruptf("some of its files are missing"))
	}
	if err != nil {
		return nil, errors.Join(err, gen.close())
	}
	return gen, nil
}

// Checkpoint copies the KV beside the lake. Reads and writes go on.
func (t *Tablet) Checkpoint(ctx context.Context) (none api.CheckpointResult, err error) {
	t.maintenanceMu.Lock()
	defer t.maintenanceMu.Unlock()
	gen := t.acquire()
	defer t.release(gen)
	fsys := t.config.Local.FS
	kvCopy := fsys.PathJoin(gen.dir, "checkpoint")
	if err := disk.RemoveAll(fsys, kvCopy); err != nil {
		return none, err
	}
	defer func() { err = errors.Join(err, disk.RemoveAll(fsys, kvCopy)) }()
	m := checkpoint.Manifest{Time: t.config.Env.Now().UTC(), Floor: gen.Floor, Rows: gen.Rows}
	if m.Applied, err = gen.kv.CopyTo(kvCopy); err != nil {
		return none, err
	}
	if t.log.Stored() {
		// The copy points at rows that may not have been uploaded, and which a later owner would put elsewhere.
		if err := t.Seal(ctx); err != nil {
			return none, err
		}
	}
	return t.config.Checkpoints.Save(ctx, m, fsys, [][2]string{{treeDir, kvCopy}, {rowsDir, fsys.PathJoin(gen.dir, rowsDir)}})
}

func stateError(dir string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		err = errs.Corruptf("%w", err)
	}
	return errs.Rebuildable(dir, err)
}

func (gen *generation) close() error {
	gen.kv.Close()
	return gen.rows.Close()
}

func (gen *generation) inRowStore(e kv.Entry) bool { return ids.Offset(e.RowID) < gen.Floor }

func (gen *generation) readRow(log *changelog.Log, entry kv.Entry) ([]byte, error) {
	if !gen.inRowStore(entry) {
		return log.ReadRow(entry.Ref)
	}
	r, err := gen.rows.ReadRow(entry.Ref)
	if err != nil {
		return nil, stateError(gen.dir, err)
	}
	return r, nil
}

// readRows returns the rows of entries, nil where there is none. They lie in buffers from bufpool.
func (gen *generation) readRows(log *changelog.Log, entries []kv.Entry) (rows [][]byte, buffers [2][]byte, err error) {
	// Each list is nil, or has a place for every entry.
	var inLog, inRowStore []changelog.Ref
	for i, e := range entries {
		if !e.Live() {
			continue
		}
		refs := &inLog
		if gen.inRowStore(e) {
			refs = &inRowStore
		}
		if *refs == nil {
			*refs = make([]changelog.Ref, len(entries))
		}
		(*refs)[i] = e.Ref
	}
	if inLog == nil {
		rows = make([][]byte, len(entries))
	} else if rows, buffers[0], err = log.ReadRows(inLog); err != nil {
		return nil, buffers, err
	}
	if inRowStore == nil {
		return rows, buffers, nil
	}
	var copies [][]byte
	if copies, buffers[1], err = gen.rows.ReadRows(inRowStore); err != nil {
		bufpool.Put(buffers[0])
		return nil, buffers, stateError(gen.dir, err)
	}
	for i, r := range copies {
		if r != nil {
			rows[i] = r
		}
	}
	return rows, buffers, nil
}
