package commitlog

import (
	"context"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// IDRetention is how long a transaction's id is remembered (R19).
const IDRetention = 48 * time.Hour

func (l *Log) expired(t time.Time) bool { return l.config.Env.Now().Sub(t) > IDRetention }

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
	}
	return l.findArchived(ctx, id)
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
	err = l.read(ctx, func() (err error) {
		l.mu.Lock()
		ended = ofTable(slices.Concat(l.state.Recent, l.unrecorded))
		for _, a := range l.running {
			running = append(running, ofTable(a.entries)...)
		}
		l.mu.Unlock()
		if len(ended) < limit {
			archives, err = l.newestArchives(ctx, mostArchives)
		}
		return err
	})
	for n := len(archives) - 1; err == nil && n >= 0 && len(ended) < limit; n-- {
		var entries []Entry
		entries, err = l.readArchive(ctx, archives[n])
		ended = append(ofTable(entries), ended...)
	}
	running = slices.DeleteFunc(running, func(r Entry) bool {
		return slices.ContainsFunc(ended, func(e Entry) bool { return e.Committed && e.ID == r.ID })
	})
	return ended[max(len(ended)-limit, 0):], running, err
}
