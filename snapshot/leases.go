package snapshot

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
)

// Leases knows which snapshot is readable, and which others readers hold and so must stay pinned (R7, R12).
// Every node keeps one for each open table.
type Leases struct {
	storage *Storage
	// expiring is locked while a gc decides on snapshots and expires them. Leasing any but the readable one read-locks it.
	expiring sync.RWMutex

	mu       sync.Mutex
	readable *Readable
	epoch    uint64
	// fresh has the snapshots that are read together with the changelog, and lakeOnly the past ones that are read without it.
	fresh, lakeOnly map[ids.SnapshotID]*lease
	// inherited has the pins of an earlier process or leader. It is nil until a head has been seen.
	inherited []ids.SnapshotID
	// opened is the snapshot that was readable at the start. It and inherited stay pinned until keepPinsUntil.
	opened        ids.SnapshotID
	keepPinsUntil time.Time
}

type lease struct {
	snapshot *Readable
	holders  int
}

// start sets the readable snapshot of a table that nothing uses yet.
func (l *Leases) start(readable *Readable) {
	l.readable, l.epoch, l.opened = readable, readable.epoch+1, readable.ID
}

// Readable returns the published snapshot.
func (l *Leases) Readable() *Readable {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.readable
}

// Lease returns the published snapshot, which stays pinned until release is called, once.
func (l *Leases) Lease() (snapshot *Readable, release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.readable, l.hold(l.fresh, l.readable.ID, l.readable)
}

// Retake leases a snapshot that was leased before a restart, or that a pin holds.
func (l *Leases) Retake(ctx context.Context, id ids.SnapshotID) (release func(), err error) {
	l.expiring.RLock()
	defer l.expiring.RUnlock()
	snapshot, err := l.Leased(ctx, id)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hold(l.fresh, snapshot.ID, snapshot), nil
}

// LeaseRetained keeps any snapshot of the lake table for a lake-only read. It is ErrNotFound if the table lacks it.
func (l *Leases) LeaseRetained(ctx context.Context, id ids.SnapshotID) (release func(), err error) {
	l.expiring.RLock()
	defer l.expiring.RUnlock()
	retained, err := l.storage.Lake.Snapshots(ctx)
	if err != nil {
		return nil, err
	} else if !slices.ContainsFunc(retained, func(s lake.Snapshot) bool { return s.ID == id }) {
		return nil, errs.Newf(errs.ErrNotFound, "the table has no snapshot %d", id)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hold(l.lakeOnly, id, nil), nil
}

// hold adds a holder to a snapshot's lease in one of the two sets. The caller holds mu.
func (l *Leases) hold(set map[ids.SnapshotID]*lease, id ids.SnapshotID, snapshot *Readable) (release func()) {
	if set[id] == nil {
		set[id] = &lease{snapshot: snapshot}
	}
	set[id].holders++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		set[id].holders--
		if set[id].holders == 0 {
			delete(set, id)
		}
	}
}

// Leased returns a snapshot that a reader was given, perhaps before a switch or a restart (R7).
func (l *Leases) Leased(ctx context.Context, id ids.SnapshotID) (*Readable, error) {
	snapshot, err := l.committed(ctx, id)
	if err == nil && snapshot.manifest.Round > l.Readable().manifest.Round {
		return nil, errs.Newf(errs.ErrRetry, "snapshot %d is not readable yet. Start the read again", id)
	}
	return snapshot, err
}

// committed returns any retained snapshot of Tarn's.
func (l *Leases) committed(ctx context.Context, id ids.SnapshotID) (*Readable, error) {
	l.mu.Lock()
	published, held := l.readable, l.fresh[id]
	l.mu.Unlock()
	switch {
	case id == published.ID:
		return published, nil
	case held != nil:
		return held.snapshot, nil
	case id == ids.NoSnapshot:
		return l.storage.empty(), nil
	}
	retained, err := l.storage.Lake.Snapshots(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range retained {
		if s.ID == id && s.Properties[ManifestProperty] != "" {
			return l.storage.loadCommitted(ctx, s)
		}
	}
	return nil, errs.Newf(errs.ErrRetry, "the table has no snapshot %d of Tarn's. Start again from the readable one", id)
}

// RowIDs returns the RowId at each position of a snapshot's data file.
func (l *Leases) RowIDs(ctx context.Context, id ids.SnapshotID, path string) ([]ids.RowID, error) {
	snapshot, err := l.committed(ctx, id)
	if err != nil {
		return nil, err
	}
	return l.storage.rowIDsOf(ctx, snapshot, path)
}

// latest returns the head, and Tarn's last snapshot before it, which is kept until release is called.
func (l *Leases) latest(ctx context.Context) (head lake.Head, from *Readable, release func(), err error) {
	from, release = l.Lease()
	if head, err = l.storage.Lake.Head(ctx); err == nil && !unfinished(head, from) {
		return head, from, release, nil
	}
	release()
	if err == nil {
		l.expiring.RLock()
		defer l.expiring.RUnlock()
		head, err = l.storage.Lake.Head(ctx)
	}
	if err == nil {
		from, err = l.storage.loadCommitted(ctx, head.Tarn)
	}
	if err != nil {
		return head, nil, nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return head, from, l.hold(l.fresh, from.ID, from), nil
}

// leaseAfterGC is Lease, once no gc is between listing the table's files and committing its expiry.
func (l *Leases) leaseAfterGC() (snapshot *Readable, release func()) {
	l.expiring.RLock()
	defer l.expiring.RUnlock()
	return l.Lease()
}

// exclusively runs expire while no snapshot but the readable one can gain a lease.
func (l *Leases) exclusively(expire func() error) error {
	l.expiring.Lock()
	defer l.expiring.Unlock()
	return expire()
}

// inherit keeps what an earlier leader had pinned, until its leases have run out.
func (l *Leases) inherit(until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opened, l.inherited, l.keepPinsUntil = l.readable.ID, nil, until
}

// usage is the snapshots that readers may be using at one moment.
type usage struct {
	readable *Readable
	// pinned are those that pins hold. Like the fresh ones, they are read together with the changelog.
	fresh, lakeOnly, pinned []ids.SnapshotID
}

// inUse looks at the leases first, since a new pin gives up its lease once it is stored.
func (l *Leases) inUse(ctx context.Context, head lake.Head) (usage, error) {
	u := l.leased(head)
	held, err := l.storage.pinnedSnapshots(ctx)
	u.pinned = slices.Compact(slices.Sorted(maps.Values(held)))
	return u, err
}

func (l *Leases) leased(head lake.Head) usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := usage{readable: l.readable, fresh: append(slices.Collect(maps.Keys(l.fresh)), l.readable.ID), lakeOnly: slices.Collect(maps.Keys(l.lakeOnly))}
	if l.inherited == nil {
		l.inherited = append(slices.Clone(head.Pins), l.opened)
	}
	if l.storage.Env.Now().Before(l.keepPinsUntil) {
		u.fresh = append(u.fresh, l.inherited...)
	}
	return u
}

// pins lists the snapshots that a commit must tag against other engines' expiry (R12).
func (u usage) pins() []ids.SnapshotID {
	pins := slices.Concat(u.fresh, u.lakeOnly, u.pinned)
	slices.Sort(pins)
	return slices.DeleteFunc(slices.Compact(pins), func(id ids.SnapshotID) bool { return id == ids.NoSnapshot })
}

// Seed returns a tablet's share of the readable snapshot, which stays leased until the seed is released.
func (l *Leases) Seed(bucket int) tablet.Seed {
	snapshot, release := l.Lease()
	share, settings := snapshot.manifest.Tablets[bucket], l.storage.Settings()
	return tablet.Seed{
		Tiered: share.Tiered, Writers: share.Writers, Release: release,
		Tombstones: func(ctx context.Context, visit func(tablet.TombstoneRecord) error) error {
			return l.storage.readTombstones(ctx, share.Tombstones, settings, visit)
		},
		Rows: func(ctx context.Context, visit func([][]byte, []ids.RowID) error) error {
			if snapshot.Lost != nil {
				return snapshot.Lost
			}
			return l.storage.readBucket(ctx, snapshot, bucket, settings.Codec, nil, visit)
		},
	}
}
