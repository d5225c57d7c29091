package snapshot

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot/retention"
)

// Collector removes the snapshots and files that nothing keeps.
type Collector struct {
	storage   *Storage
	leases    *Leases
	compactor *Compactor
	rounds    *Rounds
}

// listing is a table's snapshots and objects at one moment.
type listing struct {
	retention.Inventory
	history lake.History
	pins    []ids.SnapshotID
	// leased has, for each bucket, the least offset that a snapshot in use starts from.
	leased []ids.Offset
	// pinned has the same for the snapshots of pins.
	pinned []ids.Offset
}

// Local adds what a table has outside the lake, given the least offset of each tablet that a snapshot in use needs.
type Local func(ctx context.Context, into *retention.Inventory, leased []ids.Offset) error

// Survey returns what Collect would decide now.
func (c *Collector) Survey(ctx context.Context, term Term, policy retention.Policy, local Local) (retention.Plan, error) {
	_, plan, err := c.decide(ctx, term, policy, local)
	return plan, err
}

// Collect removes the snapshots and objects that nothing keeps. It leaves what is local to its caller.
func (c *Collector) Collect(ctx context.Context, term Term, policy retention.Policy, local Local) (plan retention.Plan, err error) {
	unlock, err := c.rounds.running.lock(ctx)
	if err != nil {
		return plan, err
	}
	defer unlock()
	// What an older readable snapshot needs is about to go, so a crash must not bring that one back.
	if err := c.storage.Store.Settle(ctx, c.storage.Dir); err != nil {
		return plan, err
	}
	var s *listing
	decideAndExpire := func() (err error) {
		if s, plan, err = c.decide(ctx, term, policy, local); err != nil {
			return err
		}
		return c.expire(ctx, term, s, policy, &plan)
	}
	if err := retryConflicts(func() error { return c.leases.exclusively(decideAndExpire) }); err != nil {
		return plan, err
	}
	removed := false
	// Metadata files go oldest first, so that no reader takes one for the newest.
	age := map[string]int{}
	for i, key := range append(slices.Clip(s.Superseded), s.history.Replaced) {
		age[key] = i + 1
	}
	for _, object := range slices.SortedStableFunc(slices.Values(plan.Objects), func(a, b retention.Decision) int { return age[a.Name] - age[b.Name] }) {
		if object.Keep == "" {
			if err := c.storage.Store.Delete(ctx, object.Name); err != nil {
				return plan, err
			}
			removed = true
		}
	}
	for i := 0; removed && i < len(s.history.Dirs) && err == nil; i++ {
		err = c.storage.Store.Prune(ctx, s.history.Dirs[i])
	}
	return plan, err
}

// expire commits before any file goes, even with nothing to expire: an earlier
// commit whose answer was lost can then no longer land and name that file.
func (c *Collector) expire(ctx context.Context, term Term, s *listing, policy retention.Policy, plan *retention.Plan) error {
	expiry := lake.Expiry{Base: s.history.Head, Pins: s.pins}
	needed := slices.ContainsFunc(expiry.Base.Pins, func(id ids.SnapshotID) bool { return !slices.Contains(s.pins, id) })
	for i, decision := range plan.Snapshots {
		if decision.Keep == "" {
			expiry.Snapshots, needed = append(expiry.Snapshots, s.Snapshots[i].ID), true
		}
	}
	superseded := map[string]bool{}
	for _, key := range s.Superseded {
		superseded[key] = true
	}
	for _, decision := range plan.Objects {
		if decision.Keep == "" && superseded[decision.Name] {
			expiry.Metadata = append(expiry.Metadata, decision.Name)
		} else if decision.Keep == "" {
			needed = true
		}
	}
	if !needed || s.Hold == retention.Unreadable {
		return nil
	}
	// The metadata file that this commit supersedes would otherwise wait for the next gc.
	if key := s.history.Replaced; policy.Snapshot == 0 && s.Hold == "" {
		if i := slices.IndexFunc(plan.Objects, func(v retention.Decision) bool { return v.Name == key }); i >= 0 {
			expiry.Metadata, plan.Objects[i].Keep = append(expiry.Metadata, key), ""
		}
	}
	return c.storage.Lake.Expire(ctx, term.Confirm, expiry)
}

func (c *Collector) decide(ctx context.Context, term Term, policy retention.Policy, local Local) (*listing, retention.Plan, error) {
	s, err := c.list(ctx)
	// The files of a successor's unfinished round would look like garbage.
	if err == nil {
		err = term.Confirm(ctx)
	}
	if err == nil {
		err = local(ctx, &s.Inventory, s.leased)
	}
	if err != nil {
		return nil, retention.Plan{}, err
	}
	for bucket := range s.Logs {
		s.Logs[bucket].Pinned = &s.pinned[bucket]
	}
	return s, retention.Decide(s.Inventory, policy), nil
}

func (c *Collector) list(ctx context.Context) (s *listing, err error) {
	s = &listing{Inventory: retention.Inventory{Busy: c.compactor.Running()}}
	if s.history, err = c.storage.Lake.History(ctx); err != nil {
		return nil, err
	}
	head := s.history.Head
	s.Needed, s.Superseded = s.history.Needed, s.history.Superseded
	if s.history.Frozen {
		s.Hold = retention.Frozen
	}
	if err := c.listObjects(ctx, s); err != nil {
		return nil, err
	}
	used, err := c.leases.inUse(ctx, head)
	if err != nil {
		return nil, err
	}
	readable := used.readable
	for _, base := range readable.Bases {
		s.leased, s.pinned = append(s.leased, base.Tiered), append(s.pinned, base.Tiered)
	}
	if slices.Contains(used.pinned, ids.NoSnapshot) {
		clear(s.pinned)
	}
	if slices.Contains(used.fresh, ids.NoSnapshot) {
		clear(s.leased)
	}
	if readable.ID != ids.NoSnapshot && !slices.ContainsFunc(s.history.Snapshots, func(r lake.Retained) bool { return r.ID == readable.ID }) {
		s.Hold = retention.Unreadable
	}
	afterReadable := readable.ID == ids.NoSnapshot
	for i, r := range s.history.Snapshots {
		snapshot := retention.Snapshot{ID: r.ID, Replaced: replacedAt(s.history.Snapshots, i), Keys: r.Keys, Incomplete: r.Unreadable != nil}
		lakeOnly := slices.Contains(used.lakeOnly, r.ID)
		fresh := slices.Contains(used.fresh, r.ID) || afterReadable && r.ID == head.Tarn.ID
		pinned := slices.Contains(used.pinned, r.ID)
		switch {
		case r.ID == readable.ID:
			snapshot.Pin, afterReadable = retention.Readable, true
		case r.ID == head.Current.ID:
			snapshot.Pin = retention.Current
		case afterReadable || r.ID == head.Tarn.ID:
			snapshot.Pin = retention.Pending
		case pinned:
			snapshot.Pin = retention.Pinned
		case fresh || lakeOnly:
			snapshot.Pin = retention.Leased
		case len(r.Refs) > 0:
			snapshot.Pin = retention.Tagged
		}
		if name := r.Properties[ManifestProperty]; name != "" {
			snapshot.Keys = append(slices.Clip(snapshot.Keys), c.storage.manifestKey(name))
			if err := c.addOwn(ctx, s, &snapshot, r.Snapshot, fresh, pinned, lakeOnly); err != nil {
				return nil, err
			}
		}
		s.Snapshots = append(s.Snapshots, snapshot)
	}
	// The tag of Tarn's newest commit pins that one.
	s.pins = slices.DeleteFunc(used.pins(), func(id ids.SnapshotID) bool { return id == head.Tarn.ID })
	return s, nil
}

// addOwn adds what Tarn needs to read from a snapshot: fresh or pinned with the changelog, or lakeOnly without.
func (c *Collector) addOwn(ctx context.Context, s *listing, into *retention.Snapshot, committed lake.Snapshot, fresh, pinned, lakeOnly bool) error {
	if !fresh && !pinned && !lakeOnly {
		return nil
	}
	snapshot, err := c.storage.loadCommitted(ctx, committed)
	if errors.Is(err, errs.ErrCorrupt) {
		s.Hold = retention.Unreadable
		clear(s.leased)
		return nil
	} else if err != nil {
		return err
	}
	for bucket, t := range snapshot.manifest.Tablets {
		for _, file := range t.Files {
			into.WhilePinned = append(into.WhilePinned, c.storage.SSTs().Key(file.ID))
		}
		for _, file := range t.Tombstones {
			into.WhilePinned = append(into.WhilePinned, c.storage.tombstonesKey(file.Name))
		}
		if fresh {
			s.leased[bucket] = min(s.leased[bucket], t.Tiered)
		}
		if pinned {
			s.pinned[bucket] = min(s.pinned[bucket], t.Tiered)
		}
	}
	return nil
}

// replacedAt returns when the snapshot after the one at place i was made.
func replacedAt(snapshots []lake.Retained, i int) time.Time {
	later := snapshots[min(i+1, len(snapshots)-1):]
	child := slices.IndexFunc(later, func(s lake.Retained) bool { return s.Parent == snapshots[i].ID && len(s.Refs) == 0 })
	return later[max(child, 0)].Time
}

// listObjects looks only in the table's own folders, so nothing outside them is ever removed.
func (c *Collector) listObjects(ctx context.Context, s *listing) error {
	type folder struct{ dir, kind string }
	folders := []folder{
		{c.storage.SSTs().Dir, retention.RowPosKind}, {path.Join(c.storage.Dir, roundsDir), retention.RoundKind}, {path.Join(c.storage.Dir, tombstonesDir), retention.TombstonesKind},
	}
	for _, dir := range s.history.Dirs {
		folders = append(folders, folder{dir: dir})
	}
	for _, f := range folders {
		err := c.storage.Store.Walk(ctx, f.dir, func(key string, e store.Entry) error {
			object := retention.Object{Key: key, Kind: f.kind, Bytes: e.Bytes, Modified: e.Modified}
			if f.kind == "" {
				object.Kind, object.Foreign = c.storage.Lake.KindOf(key), !lake.WrittenByTarn(key)
			}
			s.Objects = append(s.Objects, object)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ExpireChangelogs expires the snapshots up to last. A stream that has yet to read
// them then fails, where one that found a snapshot without its changelog would miss changes.
func (c *Collector) ExpireChangelogs(ctx context.Context, term Term, last ids.SnapshotID) error {
	unlock, err := c.rounds.running.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return c.leases.exclusively(func() error {
		err := retryConflicts(func() error {
			head, err := c.storage.Lake.Head(ctx)
			if err != nil {
				return err
			}
			used, err := c.leases.inUse(ctx, head)
			if err != nil {
				return err
			}
			return c.storage.Lake.Expire(ctx, term.Confirm, lake.Expiry{Base: head, Pins: used.pins()})
		})
		if err != nil {
			return err
		}
		return c.storage.Lake.(lake.Streamed).ExpireThrough(ctx, last)
	})
}
