package runs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// ListName is the file that names a tree's runs. A folder without one holds an empty tree.
const ListName = "runs"

const runSuffix = ".run"

var listFormat = checksummed.Format{Kind: "runs", Version: 1}

type list struct {
	Levels [][]listedRun `json:"levels"`
	// Notes has each name and its value. A name need not be text.
	Notes [][2][]byte `json:"notes"`
}

type listedRun struct {
	Name     string `json:"name"`
	Checksum uint32 `json:"checksum"`
}

func writeList(fsys vfs.FS, dir string, levels []level, notes map[string][]byte) error {
	all := list{Levels: make([][]listedRun, len(levels))}
	for i, l := range levels {
		for _, r := range l {
			all.Levels[i] = append(all.Levels[i], listedRun{fsys.PathBase(r.path), r.root.checksum})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		all.Notes = append(all.Notes, [2][]byte{[]byte(name), notes[name]})
	}
	file, err := listFormat.EncodeJSON(all)
	if err != nil {
		return err
	}
	return disk.WriteFile(fsys, fsys.PathJoin(dir, ListName), file)
}

func (t *Tree) readList() (all list, _ error) {
	path := t.FS.PathJoin(t.dir, ListName)
	file, err := disk.ReadFile(t.FS, path)
	if errors.Is(err, fs.ErrNotExist) {
		return all, nil
	} else if err != nil {
		return all, err
	}
	return all, listFormat.DecodeJSON(path, file, &all)
}

// Open opens the tree in dir, or an empty one. It writes nothing.
func Open(config Config, dir string) (*Tree, error) {
	t := &Tree{Config: config, dir: dir, stored: &version{refs: 1}, files: map[*Run]int{}, notes: map[string][]byte{}}
	all, err := t.readList()
	if err != nil {
		return nil, err
	}
	for _, note := range all.Notes {
		t.notes[string(note[0])] = note[1]
	}
	levels := make([]level, len(all.Levels))
	for i := 0; i < len(levels) && err == nil; i++ {
		levels[i], err = t.openLevel(all.Levels[i])
	}
	t.install(levels)
	if err != nil {
		t.closeFiles()
		return nil, err
	}
	return t, nil
}

// openLevel returns the runs that it has opened, also with an error.
func (t *Tree) openLevel(listed []listedRun) (l level, _ error) {
	for _, want := range listed {
		path := t.FS.PathJoin(t.dir, t.FS.PathBase(want.Name))
		r, err := openRun(t.FS, path, t.Cache)
		if errors.Is(err, fs.ErrNotExist) {
			return l, errs.Corruptf("%s is missing", path)
		} else if err != nil {
			return l, err
		}
		l = append(l, r)
		if r.root.checksum != want.Checksum {
			return l, r.damaged()
		}
	}
	return l, nil
}

// prepareDir removes what a crash or a failure has left, since it may take the disk space that this flush needs.
func (t *Tree) prepareDir() error {
	if t.dirClean {
		return nil
	} else if err := disk.MakeDir(t.FS, t.dir); err != nil {
		return err
	}
	names, err := t.FS.List(t.dir)
	if err == nil && len(names) > 0 {
		// No older list can come back after this.
		err = disk.SyncDir(t.FS, t.dir)
	}
	if err != nil {
		return err
	}
	all, err := t.readList()
	if err != nil {
		return err
	}
	for _, name := range names {
		if number, err := strconv.ParseUint(strings.TrimSuffix(name, runSuffix), 10, 63); err == nil {
			t.lastNumber = max(t.lastNumber, number)
		}
	}
	t.removeUnused(slices.Concat(all.Levels...))
	t.dirClean = true
	return nil
}

func (t *Tree) nextPath() string {
	t.lastNumber++
	return t.FS.PathJoin(t.dir, fmt.Sprintf("%06d%s", t.lastNumber, runSuffix))
}

// removeUnused removes the files that are neither open nor listed. The list on the disk must be durable.
// A file that cannot be removed is left for the next flush.
func (t *Tree) removeUnused(listed []listedRun) {
	used := map[string]bool{}
	for _, r := range listed {
		used[r.Name] = true
	}
	t.mu.Lock()
	for r := range t.files {
		used[t.FS.PathBase(r.path)] = true
	}
	t.mu.Unlock()
	names, _ := t.FS.List(t.dir)
	for _, name := range slices.Sorted(slices.Values(names)) {
		if strings.HasSuffix(name, runSuffix) && !used[name] {
			_ = t.FS.Remove(t.FS.PathJoin(t.dir, name))
		}
	}
}

// CopyTo makes dir a copy with every commit so far. The copy is not synced, and its files may be hard links.
func (t *Tree) CopyTo(dir string) error {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	if err := t.flush(); err != nil {
		return err
	} else if err := t.FS.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	names := []string{ListName}
	if _, err := t.FS.Stat(t.FS.PathJoin(t.dir, ListName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, r := range slices.Concat(t.stored.levels...) {
		names = append(names, t.FS.PathBase(r.path))
	}
	for _, name := range names {
		if err := vfs.LinkOrCopy(t.FS, t.FS.PathJoin(t.dir, name), t.FS.PathJoin(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// ReadFile visits the pairs of one run's file, its deletes too.
func ReadFile(fsys vfs.FS, path string, visit func(key, value []byte) error) error {
	r, err := openRun(fsys, path, NewCache(0))
	if err != nil {
		return err
	}
	defer r.close()
	return newCursor([]level{{r}}, nil, true).Each(visit)
}
