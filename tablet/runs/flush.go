package runs

import (
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

const (
	// fileBytes bounds what a checkpoint uploads again for a change at one end of the keys.
	fileBytes  = 32 << 20
	writeBytes = 1 << 20
)

// Flush makes every commit durable.
func (t *Tree) Flush() error {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	return t.flush()
}

func (t *Tree) flush() error {
	t.mu.Lock()
	t.setMemoryLevels(nil, t.memory)
	frozen, stored, notes, commits := t.frozen, t.stored.levels, maps.Clone(t.notes), t.commits
	t.mu.Unlock()
	var err error
	if commits != t.flushed {
		stored, err = t.store(frozen, stored, notes)
	}
	t.mu.Lock()
	if err != nil {
		t.setMemoryLevels(t.memory, nil)
	} else {
		t.setMemoryLevels(t.active, nil)
		t.install(stored)
	}
	t.mu.Unlock()
	if err == nil && commits != t.flushed {
		t.flushed = commits
		t.removeUnused(nil)
	}
	return err
}

// store merges the frozen levels into the stored ones, and writes the list file that names the result.
func (t *Tree) store(frozen, stored []level, notes map[string][]byte) ([]level, error) {
	stored, w, err := t.writeLevel(frozen, stored)
	if err == nil {
		err = writeList(t.FS, t.dir, stored, notes)
	}
	if err != nil {
		w.abandon()
		t.removeAfterFailure()
		return nil, err
	}
	return stored, nil
}

// writeLevel returns the stored levels with the frozen ones merged in. After an error the caller abandons the writer.
func (t *Tree) writeLevel(frozen, stored []level) ([]level, *levelWriter, error) {
	w := &levelWriter{tree: t}
	if err := t.prepareDir(); err != nil {
		return nil, w, err
	}
	pairs, _ := totals(frozen...)
	n := levelsToMerge(stored, pairs, math.MaxInt)
	err := w.merge(slices.Concat(frozen, stored[:n]), n < len(stored))
	stored = stored[n:]
	if len(w.level) > 0 {
		stored = append([]level{w.level}, stored...)
	}
	if err == nil && len(w.made) > 0 {
		err = disk.SyncDir(t.FS, t.dir)
	}
	return stored, w, err
}

// removeAfterFailure goes by the list on the disk, which may be the new one all the same.
func (t *Tree) removeAfterFailure() {
	t.dirClean = false
	_ = t.prepareDir() // If it fails, the next flush tries again.
}

// levelWriter writes a level's files.
type levelWriter struct {
	tree *Tree
	// made has the runs of level whose files this writer has created.
	level, made level
	builder     Builder
	path        string
	file        vfs.File
}

func (w *levelWriter) merge(newestFirst []level, keepDeletes bool) error {
	rest, disjoint := splitDisjoint(newestFirst, keepDeletes)
	c := newCursor(rest, nil, keepDeletes)
	for c.Next() {
		for ; len(disjoint) > 0 && radix.Less(disjoint[0].first, c.Key); disjoint = disjoint[1:] {
			if err := w.endFile(); err != nil {
				return err
			}
			w.level = append(w.level, disjoint[0])
		}
		w.builder.Add(c.Key, c.Value)
		if len(w.builder.out) >= writeBytes && len(w.builder.starts) == 0 {
			write := w.write
			if w.builder.size() >= fileBytes {
				write = w.endFile
			}
			if err := write(); err != nil {
				return err
			}
		}
	}
	if err := c.Err(); err != nil {
		return err
	}
	err := w.endFile()
	w.level = append(w.level, disjoint...)
	return err
}

func (w *levelWriter) write() (err error) {
	if w.file == nil {
		w.path = w.tree.nextPath()
		if w.file, err = disk.Create(w.tree.FS, w.path); err != nil {
			w.file = nil
			return err
		}
	}
	_, err = disk.Writer(w.tree.FS, w.file).Write(w.builder.drain())
	return err
}

func (w *levelWriter) endFile() error {
	if w.builder.pairs == 0 {
		return nil
	}
	w.builder.finish()
	if err := w.write(); err != nil {
		return err
	}
	w.builder.reset(w.builder.out)
	err := errors.Join(w.file.SyncData(), w.file.Close())
	w.file = nil
	if err != nil {
		return err
	}
	r, err := openRun(w.tree.FS, w.path, w.tree.Cache)
	if err == nil {
		w.level, w.made = append(w.level, r), append(w.made, r)
	}
	return err
}

func (w *levelWriter) abandon() {
	if w.file != nil {
		_ = w.file.Close() // It is given up.
	}
	for _, r := range w.made {
		r.close()
	}
}
