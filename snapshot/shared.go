package snapshot

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// Every node of a cluster has a Coordinator for a table, so that it knows the readable
// snapshot. Only the one that leads runs rounds, compactions and gc.

// Cluster is how a leading coordinator works with other nodes.
type Cluster interface {
	// WriteCut has a tablet's owner call Coordinator.WriteCut.
	WriteCut(ctx context.Context, bucket int, cut dv.Masks, schemaID int) ([]WrittenFile, error)
	// Confirm returns nil only if no other coordinator had taken over when it was called.
	Confirm(ctx context.Context) error
	// Announce makes a snapshot the readable one for every node. It only ever moves forward.
	Announce(ctx context.Context, id ids.SnapshotID, manifest string) error
}

// Follow returns a coordinator that takes the table for empty until it learns of a snapshot. It does no I/O.
func Follow(config Config) *Coordinator {
	c := newCoordinator(config)
	c.readable = c.empty()
	return c
}

// Later reports whether a round manifest, by its name, is of a later round than another.
func Later(manifest, than string) bool { return roundIn(manifest) > roundIn(than) }

// Learn takes a published snapshot as the readable one, unless that is no older, and hears of an epoch.
func (c *Coordinator) Learn(ctx context.Context, id ids.SnapshotID, manifest string, epoch uint64) error {
	c.mu.Lock()
	c.epoch = max(c.epoch, epoch)
	c.mu.Unlock()
	if !Later(manifest, c.Readable().name) {
		return nil
	}
	published, err := c.load(ctx, pointer{Snapshot: id, Manifest: manifest})
	if err == nil {
		c.moveTo(published)
	}
	return err
}

// LearnLast takes Tarn's last commit as the readable snapshot, for when the registry may be behind.
func (c *Coordinator) LearnLast(ctx context.Context) error {
	head, err := c.Lake.Head(ctx)
	if err != nil {
		return err
	}
	return c.Learn(ctx, head.Tarn.ID, head.Tarn.Properties[ManifestProperty], 0)
}

// Remind announces the readable snapshot again, if the manifest that the registry names is older.
func (c *Coordinator) Remind(ctx context.Context, announced string) error {
	if r := c.Readable(); Later(r.name, announced) {
		return c.Cluster.Announce(ctx, r.ID, r.name)
	}
	return nil
}

func (c *Coordinator) moveTo(published *Readable) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if published.manifest.Round > c.readable.manifest.Round {
		c.readable = published
	}
}

// Lead makes this the coordinator that runs rounds. The caller has made sure that no earlier one can
// begin a commit, and this makes one that has begun fail. Earlier leases last until keepPinsUntil (R7).
func (c *Coordinator) Lead(ctx context.Context, keepPinsUntil time.Time) error {
	done, err := c.turn.take(ctx)
	if err != nil {
		return err
	}
	defer done()
	var head lake.Head
	err = retryConflicts(func() (err error) {
		if head, err = c.Lake.Head(ctx); err != nil {
			return err
		}
		return c.Lake.Expire(ctx, lake.Expiry{Base: head, Pins: head.Pins, Fence: true})
	})
	// No commit can land on such a table either, and it needs a coordinator to be mended.
	if err != nil && !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrStopped) {
		return err
	}
	c.mu.Lock()
	c.opened, c.inherited, c.keepPinsUntil = c.readable.ID, nil, keepPinsUntil
	c.mu.Unlock()
	// The lake is believed, since the registry may be old or empty. Tablets catch up when they are next read.
	if err := c.Learn(ctx, head.Tarn.ID, head.Tarn.Properties[ManifestProperty], 0); err != nil {
		return err
	}
	return c.publish(ctx, c.Readable())
}

// PublishLast makes Tarn's last commit readable without asking any tablet, for when one cannot answer.
func (c *Coordinator) PublishLast(ctx context.Context) error {
	_, last, release, err := c.latest(ctx)
	if err != nil {
		return err
	}
	defer release()
	return c.publish(ctx, last)
}

// Inherits reports whether leases that an earlier process gave out may still be running.
func (c *Coordinator) Inherits() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Env.Now().Before(c.keepPinsUntil)
}

// WriteCut writes the live rows below one tablet's cut, for a round on any node.
func (c *Coordinator) WriteCut(ctx context.Context, bucket int, cut dv.Masks, settings Settings) ([]WrittenFile, error) {
	r := &round{Coordinator: c, settings: settings, cuts: make([]dv.Masks, c.Layout.Buckets)}
	r.cuts[bucket] = cut
	return r.writeNewFiles(ctx)
}

// writeAtOwners is writeNewFiles, with each tablet's files written where its rows are.
func (r *round) writeAtOwners(ctx context.Context) ([]WrittenFile, error) {
	if r.Cluster == nil {
		return r.writeNewFiles(ctx)
	}
	written := make([][]WrittenFile, len(r.cuts))
	err := r.EachBucket(ctx, func(ctx context.Context, bucket int) (err error) {
		if cut := r.cuts[bucket]; cut.TailRows > cut.Log.Count() {
			cut.Lake = nil
			written[bucket], err = r.Cluster.WriteCut(ctx, bucket, cut, r.settings.Codec.Schema.ID)
		}
		return err
	})
	return slices.Concat(written...), err
}

// EachBucket visits the buckets until one fails: in order, or in a cluster several at once.
func (c *Coordinator) EachBucket(ctx context.Context, visit func(ctx context.Context, bucket int) error) error {
	if c.Cluster == nil {
		for bucket := range c.Layout.Buckets {
			if err := visit(ctx, bucket); err != nil {
				return err
			}
		}
		return nil
	}
	const bucketsAtOnce = 16
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(bucketsAtOnce)
	for bucket := range c.Layout.Buckets {
		visits.Go(func() error { return visit(ctx, bucket) })
	}
	return visits.Wait()
}
