package commitlog

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// DamagedArchive is a file of ids that were committed before Time.
type DamagedArchive struct {
	Key   string
	Time  time.Time
	Cause error
	// Derived says that it is an index, which Mend makes again.
	Derived bool
}

// examineArchives reads every index that the state names, and their archives.
func (l *Log) examineArchives(ctx context.Context) (damaged []DamagedArchive, _ error) {
	note := func(name string, err error) error {
		if !errors.Is(err, ErrDamaged) {
			return err
		}
		damaged = append(damaged, DamagedArchive{l.archiveKey(name), fileTime(name), err, strings.HasSuffix(name, indexSuffix)})
		return nil
	}
	var archives []string
	for _, name := range l.unexpired(l.state.Indexes) {
		var x index
		if err := note(name, l.readFile(ctx, indexFormat, name, &x)); err != nil {
			return nil, err
		}
		archives = append(archives, l.unexpired(x.Archives)...)
	}
	if len(damaged) > 0 {
		listed, err := l.listArchives(ctx)
		if err != nil {
			return nil, err
		}
		archives = slices.Compact(slices.Sorted(slices.Values(append(archives, listed...))))
	}
	for _, name := range archives {
		_, err := l.readArchive(ctx, name)
		if err := note(name, err); err != nil {
			return nil, err
		}
	}
	return damaged, nil
}

// listArchives returns all that have not expired. One that a crash kept out of the state only repeats other entries.
func (l *Log) listArchives(ctx context.Context) (names []string, _ error) {
	entries, err := l.config.Store.List(ctx, path.Join(l.config.Dir, archivesDir))
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name, indexSuffix) {
			names = append(names, entry.Name)
		}
	}
	return l.unexpired(names), err
}

// reindex writes new indexes of all the archives that can be read, and returns their names.
func (l *Log) reindex(ctx context.Context) (indexes []string, _ error) {
	names, err := l.listArchives(ctx)
	if err != nil {
		return nil, err
	}
	var singles []*index
	ends := map[*index]time.Time{}
	for _, name := range names {
		entries, err := l.readArchive(ctx, name)
		if err == nil && len(entries) > 0 {
			x := newIndex(nil, name, entries)
			singles, ends[x] = append(singles, x), entries[len(entries)-1].Time
		} else if err := errs.Ignore(err, ErrDamaged); err != nil {
			return nil, err
		}
	}
	// Names tell the order only to the second, and an id's last entry is the one that counts.
	slices.SortStableFunc(singles, func(a, b *index) int { return ends[a].Compare(ends[b]) })
	for some := range slices.Chunk(singles, mostIndexed) {
		last := some[len(some)-1].Archives[0]
		entries, err := l.readArchive(ctx, last)
		if err != nil {
			return nil, err
		}
		name := fmt.Sprintf("%012d-%016x%s", l.config.Env.Now().Unix()+1, l.config.Env.Uint64(), indexSuffix)
		if err := indexFormat.WriteJSON(ctx, l.config.Store, l.archiveKey(name), newIndex(some[:len(some)-1], last, entries)); err != nil {
			return nil, err
		}
		indexes = append(indexes, name)
	}
	return indexes, nil
}
