package commitlog

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// A pin is a file with its read point, and then a record. The state keeps only what a gc must know: which snapshots each pin holds.

var pinFormat = checksummed.Format{Kind: "pin", Version: 1}

const pinsDir = "pins"

// PinnedTable is a table at a pin.
type PinnedTable struct {
	Table    string         `json:"table"`
	Snapshot ids.SnapshotID `json:"snapshot"`
	Schema   int            `json:"schema"`
	// Ends has an offset for each bucket.
	Ends []ids.Offset `json:"ends"`
}

// PinnedTables is a pin's file. Its keys are UUIDs.
type PinnedTables map[string]PinnedTable

func (l *Log) pinKey(name string) string { return path.Join(l.config.Dir, pinsDir, path.Base(name)) }

// Pin stores the read point that find returns. Its caller keeps the snapshots leased until Pin has returned.
func (l *Log) Pin(ctx context.Context, term time.Duration, find func() (PinnedTables, error)) (id api.PinID, _ error) {
	l.used.Store(true)
	defer l.CheckpointSoon()
	var began session
	var forgotten uint64
	err := l.write(ctx, func(context.Context) (*record, error) {
		began, forgotten = session{l.state.ID, l.records.Fence()}, l.forgotten
		return nil, l.checkRoomForPin()
	})
	if err != nil {
		return id, err
	}
	tables, err := find()
	if err != nil {
		return id, err
	}
	id = api.PinID{Namespace: l.config.Namespace, ExpiresMillis: l.config.Env.Now().Add(term).UnixMilli(), Random: l.config.Env.Uint64()}
	r := &pinRecord{ID: id, Snapshots: map[string]ids.SnapshotID{}}
	for uuid, t := range tables {
		r.Snapshots[uuid] = t.Snapshot
	}
	if err := pinFormat.WriteJSON(ctx, l.config.Store, l.pinKey(id.String()), tables); err != nil {
		return id, err
	}
	err = l.write(ctx, func(context.Context) (*record, error) {
		// The gc of a node that has had the log meanwhile knew nothing of the leases.
		if began != (session{l.state.ID, l.records.Fence()}) || forgotten != l.forgotten {
			return nil, errs.Newf(errs.ErrRetry, "the namespace's coordinator moved, or a table was dropped or recovered, while the pin was taken. Try again")
		}
		return &record{Pin: r}, l.checkRoomForPin()
	})
	if err != nil {
		// Nobody is told the id, so it does not matter whether the record was stored.
		_ = l.config.Store.Delete(ctx, l.pinKey(id.String())) // Or it goes when its term ends.
	}
	if errors.Is(err, ErrInDoubt) {
		err = errs.Newf(errs.ErrRetry, "the pin could not be stored: %s", err.Error())
	}
	return id, err
}

func (l *Log) checkRoomForPin() error {
	now, live := l.config.Env.Now(), 0
	for _, p := range l.state.Pins.Held {
		if !pinExpired(p.ID, now) {
			live++
		}
	}
	if live >= api.MostPins {
		return errs.Invalidf("namespace %s has %d pins, which is the most that it can hold. Release one with tarn unpin, or wait until one expires", l.config.Namespace, live)
	}
	return nil
}

// UnknownPin is the error for a pin that no log has.
func UnknownPin(id api.PinID) error {
	return errs.Invalidf("there is no pin %s here, or it has been released. Take a new one with tarn pin", id)
}

func (l *Log) checkTerm(id api.PinID) error {
	if pinExpired(id, l.config.Env.Now()) {
		return errs.Invalidf("pin %s expired at %s. Take a new one with tarn pin", id, id.Expires().Format(time.RFC3339))
	}
	return nil
}

// Unpin ends a pin. One that has expired needs no ending.
func (l *Log) Unpin(ctx context.Context, id api.PinID) error {
	if pinExpired(id, l.config.Env.Now()) {
		return nil
	}
	check := func() error {
		if l.state.Pins.index(id) < 0 {
			return UnknownPin(id)
		}
		return nil
	}
	// Reading first means that a mistyped id starts no log.
	err := l.read(ctx, check)
	if err == nil {
		l.used.Store(true)
		err = l.write(ctx, func(context.Context) (*record, error) { return &record{Unpin: &id}, check() })
	}
	if errors.Is(err, ErrInDoubt) {
		return errs.Newf(errs.ErrRetry, "pin %s may not have been released: %s. Release it again", id, err.Error())
	} else if errs.Ignore(err, errs.ErrInvalid) != nil {
		return err
	}
	// An earlier call may have stored the record and failed here.
	return cmp.Or(l.config.Store.Delete(ctx, l.pinKey(id.String())), err)
}

// PinnedTables returns the tables that a pin was taken of, some of which it may have lost. Any node may call it.
func (l *Log) PinnedTables(ctx context.Context, id api.PinID) (tables PinnedTables, _ error) {
	if err := l.checkTerm(id); err != nil {
		return nil, err
	}
	err := pinFormat.ReadJSON(ctx, l.config.Store, l.pinKey(id.String()), &tables)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, UnknownPin(id)
	} else if errors.Is(err, errs.ErrCorrupt) {
		return nil, errs.Corruptf("pin %s cannot be read: %s. Take a new one with tarn pin", id, err.Error())
	}
	return tables, err
}

// pinCache has the files of the pins that were read last. They never change.
type pinCache struct {
	mu     sync.Mutex
	tables map[api.PinID]PinnedTables
}

func (l *Log) cachedPin(ctx context.Context, id api.PinID) (PinnedTables, error) {
	const mostCached = 64
	c := &l.pinFiles
	c.mu.Lock()
	tables := c.tables[id]
	c.mu.Unlock()
	if tables != nil {
		return tables, nil
	}
	tables, err := l.PinnedTables(ctx, id)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tables == nil || len(c.tables) == mostCached {
		c.tables = map[api.PinID]PinnedTables{}
	}
	c.tables[id] = tables
	return tables, nil
}

// TableAt returns where a pin has a table. name is for messages.
func (l *Log) TableAt(ctx context.Context, id api.PinID, name, uuid string) (none PinnedTable, _ error) {
	if err := l.checkTerm(id); err != nil {
		return none, err
	}
	kept := false
	err := l.read(ctx, func() error {
		pins := &l.state.Pins
		i := pins.index(id)
		if i < 0 {
			return UnknownPin(id)
		}
		number := pins.Held[i].Number
		kept = slices.ContainsFunc(pins.Runs[uuid], func(run pinRun) bool { return run.First <= number && number <= run.Last })
		return nil
	})
	if err != nil {
		return none, err
	}
	tables, err := l.cachedPin(ctx, id)
	switch t, pinned := tables[uuid]; {
	case err != nil:
		return none, err
	case !pinned:
		return none, errs.Newf(errs.ErrNotFound, "table %s was made after pin %s was taken. Take a new pin to read it", name, id)
	case !kept:
		return none, errs.Invalidf("table %s has been recovered since pin %s was taken, so the pin has lost it. Take a new pin to read it", name, id)
	default:
		return t, nil
	}
}

// PinnedSnapshots returns the snapshot that each unexpired pin holds of a table.
func (l *Log) PinnedSnapshots(ctx context.Context, uuid string) (map[api.PinID]ids.SnapshotID, error) {
	held := map[api.PinID]ids.SnapshotID{}
	err := l.read(ctx, func() error {
		now := l.config.Env.Now()
		for _, run := range l.state.Pins.Runs[uuid] {
			for _, p := range l.state.Pins.in(run) {
				if !pinExpired(p.ID, now) {
					held[p.ID] = run.Snapshot
				}
			}
		}
		return nil
	})
	return held, err
}

// sweepPins goes by time alone, so it also removes the files that a crash kept out of the state.
func (l *Log) sweepPins(ctx context.Context) error {
	entries, err := l.config.Store.List(ctx, path.Join(l.config.Dir, pinsDir))
	for _, entry := range entries {
		if id, foreign := api.ParsePinID(entry.Name); foreign == nil && pinExpired(id, l.config.Env.Now()) {
			err = cmp.Or(err, l.config.Store.Delete(ctx, l.pinKey(entry.Name)))
		}
	}
	return err
}
