package commitlog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sort"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// An archive is a file of named entries, which a checkpoint has taken out of the state. An index is a file that finds
// the ids of some archives, and the state names only the indexes. Those of equal size are merged, so they stay few.
// No file changes. Its name starts with its time, and it is deleted once all that it could hold has expired.
var (
	archiveFormat = checksummed.Format{Kind: "transactions", Version: 1}
	indexFormat   = checksummed.Format{Kind: "idindex", Version: 1}
)

const (
	archivesDir = "ids"
	indexSuffix = ".index"
	// recentEntries is how many entries a checkpoint leaves in the state. It archives none until there are twice as many.
	recentEntries = 256
	// mostIndexed is how many archives one index may cover.
	mostIndexed = 1 << 8
)

type index struct {
	// Archives has the oldest first.
	Archives []string `json:"archives"`
	// Keys has 8 bytes for each id, in order: 7 of its hash, and the place of its archive.
	Keys []byte `json:"keys"`
}

func hashOf(id string) uint64 { return xxh3.HashString(id) &^ (mostIndexed - 1) }

func (x *index) len() int { return len(x.Keys) / 8 }

func (x *index) key(i int) uint64 { return binary.BigEndian.Uint64(x.Keys[8*i:]) }

// newIndex covers the archives of some indexes, oldest first, and then one more.
func newIndex(older []*index, archive string, entries []Entry) *index {
	x := &index{}
	var keys []uint64
	for _, old := range older {
		for i := range old.len() {
			keys = append(keys, old.key(i)+uint64(len(x.Archives)))
		}
		x.Archives = append(x.Archives, old.Archives...)
	}
	for _, e := range entries {
		keys = append(keys, hashOf(e.ID)+uint64(len(x.Archives)))
	}
	x.Archives, x.Keys = append(x.Archives, archive), make([]byte, 0, 8*len(keys))
	slices.Sort(keys)
	for _, key := range keys {
		x.Keys = binary.BigEndian.AppendUint64(x.Keys, key)
	}
	return x
}

// candidates returns the archives that may have an id, oldest first.
func (x *index) candidates(hash uint64) (archives []string) {
	for i := sort.Search(x.len(), func(i int) bool { return x.key(i) >= hash }); i < x.len(); i++ {
		place := x.key(i) - hash
		if place >= uint64(min(len(x.Archives), mostIndexed)) {
			break
		}
		archives = append(archives, x.Archives[place])
	}
	return archives
}

func (l *Log) archiveKey(name string) string {
	return path.Join(l.config.Dir, archivesDir, path.Base(name))
}

func fileTime(name string) time.Time {
	var seconds int64
	_, _ = fmt.Sscanf(name, "%d-", &seconds) // A name that is not Tarn's has the time 0.
	return time.Unix(seconds, 0)
}

// unexpired leaves out of files, oldest first, those that may have been deleted.
func (l *Log) unexpired(names []string) []string {
	for len(names) > 0 && l.expired(fileTime(names[0])) {
		names = names[1:]
	}
	return names
}

func (l *Log) readFile(ctx context.Context, format checksummed.Format, name string, into any) error {
	err := format.ReadJSON(ctx, l.config.Store, l.archiveKey(name), into)
	if errors.Is(err, fs.ErrNotExist) {
		err = errs.Corruptf("%s is missing", l.config.Store.Location(l.archiveKey(name)))
	}
	if errors.Is(err, errs.ErrCorrupt) {
		err = errs.Newf(ErrDamaged, "the ids of namespace %s's transactions cannot be read: %w. Run tarn recover on a table", l.config.Namespace, err)
	}
	return err
}

func (l *Log) readArchive(ctx context.Context, name string) (entries []Entry, err error) {
	err = l.readFile(ctx, archiveFormat, name, &entries)
	return entries, err
}

// readIndexes returns some of the state's indexes, which then stay in memory for as long as it names them.
func (l *Log) readIndexes(ctx context.Context, names []string) ([]*index, error) {
	found := make([]*index, len(names))
	var unread []int
	for i, name := range names {
		if found[i] = l.indexes[name]; found[i] == nil {
			found[i], unread = &index{}, append(unread, i)
		}
	}
	if len(unread) == 0 {
		return found, nil
	}
	err := parallel.Calls(len(unread), true, func(i int) error { return l.readFile(ctx, indexFormat, names[unread[i]], found[unread[i]]) })
	if err != nil {
		return nil, err
	}
	for _, i := range unread {
		l.indexes[names[i]] = found[i]
	}
	l.dropUnnamedIndexes()
	return found, nil
}

func (l *Log) dropUnnamedIndexes() {
	maps.DeleteFunc(l.indexes, func(name string, _ *index) bool { return !slices.Contains(l.state.Indexes, name) })
}

// findArchived returns an id's last entry in the archives, or the zero value.
func (l *Log) findArchived(ctx context.Context, id string) (Entry, error) {
	indexes, err := l.readIndexes(ctx, l.unexpired(l.state.Indexes))
	hash := hashOf(id)
	for _, x := range slices.Backward(indexes) {
		for _, name := range slices.Backward(l.unexpired(x.candidates(hash))) {
			entries, err := l.readArchive(ctx, name)
			if err != nil {
				return Entry{}, err
			}
			for _, e := range slices.Backward(entries) {
				if e.ID == id {
					return e, nil
				}
			}
		}
	}
	return Entry{}, err
}

// newestArchives returns at most n, oldest first.
func (l *Log) newestArchives(ctx context.Context, n int) (archives []string, _ error) {
	for live := l.unexpired(l.state.Indexes); len(live) > 0 && len(archives) < n; live = live[:len(live)-1] {
		newest, err := l.readIndexes(ctx, live[len(live)-1:])
		if err != nil {
			return nil, err
		}
		archives = slices.Concat(newest[0].Archives, archives)
	}
	return l.unexpired(archives[max(len(archives)-n, 0):]), nil
}

// archive moves the older entries out of the state, and drops what has expired.
func (l *Log) archive(ctx context.Context) error {
	defer l.dropUnnamedIndexes()
	s := l.state
	s.Indexes = l.unexpired(s.Indexes)
	maps.DeleteFunc(s.Dropped, func(_ string, at time.Time) bool { return l.expired(at) })
	if len(s.Recent) < 2*recentEntries {
		return nil
	}
	n := len(s.Recent) - recentEntries
	if named := slices.DeleteFunc(slices.Clone(s.Recent[:n]), func(e Entry) bool { return !e.Named || l.expired(e.Time) }); len(named) > 0 {
		if err := l.writeArchive(ctx, named); err != nil {
			return err
		}
	}
	s.Recent = s.Recent[n:]
	s.complete()
	return nil
}

// writeArchive also writes an index, which takes the place of the state's last few.
func (l *Log) writeArchive(ctx context.Context, entries []Entry) error {
	kept := l.state.Indexes
	var merged []*index
	for archives := 1; len(kept) > 0; kept = kept[:len(kept)-1] {
		last, err := l.readIndexes(ctx, kept[len(kept)-1:])
		// An index that cannot be read must not keep the log from being trimmed. Whoever looks for an id is told of it.
		if err != nil || len(last[0].Archives) > min(archives, mostIndexed-archives) {
			break
		}
		merged, archives = append(last, merged...), archives+len(last[0].Archives)
	}
	name := fmt.Sprintf("%012d-%016x", l.config.Env.Now().Unix()+1, l.config.Env.Uint64())
	x := newIndex(merged, name, entries)
	if err := archiveFormat.WriteJSON(ctx, l.config.Store, l.archiveKey(name), entries); err != nil {
		return err
	} else if err := indexFormat.WriteJSON(ctx, l.config.Store, l.archiveKey(name+indexSuffix), x); err != nil {
		return err
	}
	l.state.Indexes, l.indexes[name+indexSuffix] = append(kept, name+indexSuffix), x
	return nil
}

// sweepArchives goes by time alone, so it also removes the files that a crash kept out of the state.
// It lists them all, so it runs seldom. The caller is checkpointing.
func (l *Log) sweepArchives(ctx context.Context) error {
	const every, clockSkew = time.Hour, time.Hour
	now := l.config.Env.Now()
	if now.Sub(l.swept) < every {
		return nil
	}
	entries, err := l.config.Store.List(ctx, path.Join(l.config.Dir, archivesDir))
	if err != nil {
		return err
	}
	entries = entries[:sort.Search(len(entries), func(i int) bool { return !l.expired(fileTime(entries[i].Name).Add(clockSkew)) })]
	err = parallel.Calls(len(entries), true, func(i int) error { return l.config.Store.Delete(ctx, l.archiveKey(entries[i].Name)) })
	if err == nil {
		l.swept = now
	}
	return err
}
