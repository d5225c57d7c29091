package commitlog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// IDRetention is how long a transaction's id is remembered (R19).
const IDRetention = 48 * time.Hour

// An archive is a file of named entries, which a checkpoint has taken out of the state. Its name starts with its time.
var archiveFormat = checksummed.Format{Kind: "transactions", Version: 1}

const (
	archivesDir = "ids"
	// recentEntries is how many entries a checkpoint leaves in the state. It archives none until there are twice as many.
	recentEntries = 256
)

// idIndex finds the archive that has an id's last entry. It is built when an id is first looked for.
type idIndex struct {
	// read has, for each archive in the index, the hashes of its ids.
	read map[string][]uint64
	// archives has the newest archive with each hash. Of two ids with one hash the older is found by a search of all.
	archives map[uint64]*string
}

func (l *Log) archiveKey(name string) string {
	return path.Join(l.config.Dir, archivesDir, path.Base(name))
}

func (l *Log) expired(t time.Time) bool { return l.config.Env.Now().Sub(t) > IDRetention }

func archiveTime(name string) time.Time {
	var seconds int64
	_, _ = fmt.Sscanf(name, "%d-", &seconds) // A name that is not Tarn's has the time 0.
	return time.Unix(seconds, 0)
}

func (l *Log) readArchive(ctx context.Context, name string) (entries []Entry, err error) {
	err = archiveFormat.ReadJSON(ctx, l.config.Store, l.archiveKey(name), &entries)
	if errors.Is(err, fs.ErrNotExist) {
		err = errs.Corruptf("%s is missing", l.config.Store.Location(l.archiveKey(name)))
	}
	if errors.Is(err, errs.ErrCorrupt) {
		err = errs.Newf(ErrDamaged, "the ids of namespace %s's transactions cannot be read: %w. Run tarn recover on a table", l.config.Namespace, err)
	}
	return entries, err
}

// liveArchives leaves out those that have expired, and may have been deleted.
func (l *Log) liveArchives() []string {
	first := slices.IndexFunc(l.state.Archives, func(name string) bool { return !l.expired(archiveTime(name)) })
	if first < 0 {
		return nil
	}
	return l.state.Archives[first:]
}

// archive moves the older entries out of the state, and drops what has expired.
func (l *Log) archive(ctx context.Context) error {
	s := l.state
	s.Archives = l.liveArchives()
	maps.DeleteFunc(s.Dropped, func(_ string, at time.Time) bool { return l.expired(at) })
	if len(s.Recent) < 2*recentEntries {
		return nil
	}
	n := len(s.Recent) - recentEntries
	named := slices.DeleteFunc(slices.Clone(s.Recent[:n]), func(e Entry) bool { return !e.Named || l.expired(e.Time) })
	if len(named) > 0 {
		name := fmt.Sprintf("%012d-%016x", l.config.Env.Now().Unix()+1, l.config.Env.Uint64())
		if err := archiveFormat.WriteJSON(ctx, l.config.Store, l.archiveKey(name), named); err != nil {
			return err
		}
		s.Archives = append(s.Archives, name)
	}
	s.Recent = s.Recent[n:]
	s.complete()
	return nil
}

// sweepArchives goes by time alone, so it also removes those that a crash kept out of the state.
func (l *Log) sweepArchives(ctx context.Context) error {
	const clockSkew = time.Hour
	entries, err := l.config.Store.List(ctx, path.Join(l.config.Dir, archivesDir))
	for i := 0; err == nil && i < len(entries) && l.expired(archiveTime(entries[i].Name).Add(clockSkew)); i++ {
		err = l.config.Store.Delete(ctx, l.archiveKey(entries[i].Name))
	}
	return err
}

// index brings the index up to the state's archives.
func (l *Log) index(ctx context.Context) error {
	x, live := &l.ids, l.liveArchives()
	if x.read == nil {
		x.read, x.archives = map[string][]uint64{}, map[uint64]*string{}
	}
	unread := len(live)
	for unread > 0 && x.read[live[unread-1]] == nil {
		unread--
	}
	names := slices.Clone(live[unread:])
	hashes := make([][]uint64, len(names))
	err := parallel.Calls(len(names), true, func(i int) error {
		entries, err := l.readArchive(ctx, names[i])
		for _, e := range entries {
			hashes[i] = append(hashes[i], xxh3.HashString(e.ID))
		}
		return err
	})
	if err != nil || len(names) == 0 {
		return err
	}
	for i, name := range names {
		x.read[name] = hashes[i]
		for _, hash := range hashes[i] {
			x.archives[hash] = &names[i]
		}
	}
	for name, hashes := range x.read {
		if name < live[0] && l.expired(archiveTime(name)) {
			x.drop(name, hashes)
		}
	}
	return nil
}

func (x *idIndex) drop(name string, hashes []uint64) {
	for _, hash := range hashes {
		if newest := x.archives[hash]; newest != nil && *newest == name {
			delete(x.archives, hash)
		}
	}
	delete(x.read, name)
}

// find returns the last named entry of an id, or the zero value. A commit to tables that have all been dropped does not count.
func (l *Log) find(ctx context.Context, id string) (Entry, error) {
	e, err := l.findStored(ctx, id)
	if err != nil || l.expired(e.Time) {
		return Entry{}, err
	}
	if len(e.Tables) > 0 && !slices.ContainsFunc(e.Tables, func(t TableResult) bool { return l.state.Dropped[t.UUID].IsZero() }) {
		return Entry{Settled: e.Settled}, nil
	}
	return e, nil
}

func (l *Log) findStored(ctx context.Context, id string) (Entry, error) {
	if i, recent := l.state.named[id]; recent {
		return l.state.Recent[i], nil
	} else if err := l.index(ctx); err != nil {
		return Entry{}, err
	}
	newest, live := l.ids.archives[xxh3.HashString(id)], l.liveArchives()
	if newest == nil {
		return Entry{}, nil
	}
	for _, name := range slices.Backward(live[:slices.Index(live, *newest)+1]) {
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
	return Entry{}, nil
}

// Find returns what the log has on an id. It settles nothing, and on a node that has been replaced it may miss an entry.
func (l *Log) Find(ctx context.Context, id string) (e Entry, err error) {
	err = l.withTurn(ctx, func() (err error) {
		e, err = l.find(ctx, id)
		return err
	})
	return e, err
}

// Settle returns an id's outcome, which no attempt that has begun can change (R19).
func (l *Log) Settle(ctx context.Context, id string) (e Entry, err error) {
	err = l.write(ctx, func(ctx context.Context) (_ *record, err error) {
		if e, err = l.find(ctx, id); err != nil || e.Committed {
			return nil, err
		}
		e = Entry{ID: id, Time: l.config.Env.Now().UTC(), Named: true, Settled: e.Settled + 1}
		return &record{Abort: &e}, nil
	})
	return e, err
}

// checkIDs refuses a second commit of an id, and an attempt that began before the id was last settled.
func (l *Log) checkIDs(ctx context.Context, entries []Entry) error {
	for i, e := range entries {
		if _, recent := l.state.named[e.ID]; !e.Named || e.Fresh && !recent {
			continue
		}
		earlier, err := l.find(ctx, e.ID)
		switch {
		case err != nil:
			return err
		case earlier.Committed || slices.ContainsFunc(entries[:i], func(other Entry) bool { return other.ID == e.ID }):
			return ErrCommitted
		case earlier.Settled > e.Settled:
			return errs.Newf(errs.ErrRetry, "transaction %s has been settled as aborted since this attempt began", e.ID)
		}
	}
	return nil
}

// NoteAbort lets people see that a transaction has failed.
func (l *Log) NoteAbort(e Entry) {
	l.used.Store(true)
	e.Time, e.Committed, e.Named, e.Digest = l.config.Env.Now().UTC(), false, false, ""
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unrecorded = append(l.unrecorded[max(len(l.unrecorded)-recentEntries, 0):], e)
}

// Recent returns the newest entries that name a table, at most limit of them and the oldest first, and those that are running.
func (l *Log) Recent(ctx context.Context, uuid string, limit int) (ended, running []Entry, err error) {
	const mostArchives = 64
	ofTable := func(entries []Entry) []Entry {
		return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool {
			return !slices.ContainsFunc(e.Tables, func(t TableResult) bool { return t.UUID == uuid })
		})
	}
	var archives []string
	err = l.read(ctx, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		ended, archives = ofTable(slices.Concat(l.state.Recent, l.unrecorded)), slices.Clone(l.liveArchives())
		for _, a := range l.running {
			running = append(running, ofTable(a.entries)...)
		}
		return nil
	})
	for n := len(archives) - 1; err == nil && n >= max(len(archives)-mostArchives, 0) && len(ended) < limit; n-- {
		var entries []Entry
		entries, err = l.readArchive(ctx, archives[n])
		ended = append(ofTable(entries), ended...)
	}
	running = slices.DeleteFunc(running, func(r Entry) bool {
		return slices.ContainsFunc(ended, func(e Entry) bool { return e.Committed && e.ID == r.ID })
	})
	return ended[max(len(ended)-limit, 0):], running, err
}
