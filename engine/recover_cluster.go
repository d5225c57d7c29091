package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// In a cluster a table is never closed for a recovery. What a node derives is made
// again by taking its tablet over again, and the rest is mended through rounds.

// diagnoseHeld is diagnoseTablet for a tablet that any node may hold.
func (p *patient) diagnoseHeld(ctx context.Context, d *diagnosis, readable *snapshot.Readable, bucket int) error {
	b := &d.buckets[bucket]
	err := p.examine(ctx, d, readable, bucket)
	if b.lostLog = errors.Is(err, errLogDamaged); b.lostLog {
		_, err = d.note("changelog", err)
		return err
	}
	b.noKV, err = d.note("kv", err)
	return err
}

// prescribeInCluster lists the remedies in order. It changes nothing.
func (p *patient) prescribeInCluster(ctx context.Context, d *diagnosis) (remedies []remedy, err error) {
	add := func(text string, apply func(context.Context) error, losses ...string) {
		remedies = append(remedies, remedy{text: text, losses: losses, apply: apply})
	}
	for bucket, b := range d.buckets {
		if d.moved != nil || d.unlisted || b.noKV || b.Tombstones != nil || len(b.SSTs) > 0 && !b.Restorable {
			return nil, errs.Corruptf("%s. A cluster cannot mend that. Restore the file from a backup, or take the lake out of the cluster, as docs/cluster.md says", d.findings[0].Text)
		}
		if b.checkpoint {
			add(fmt.Sprintf("Set the checkpoint of bucket %d aside", bucket), func(ctx context.Context) error { return p.setCheckpointAside(ctx, bucket) })
		}
		switch {
		case len(b.SSTs) > 0:
			add(fmt.Sprintf("Write the damaged RowPos SSTs of bucket %d again, from the index", bucket), func(ctx context.Context) error { return p.restoreSSTs(ctx, bucket, b.SSTs) })
		case b.lostLog:
			add(fmt.Sprintf("Start the changelog of bucket %d again, from the last snapshot", bucket), func(ctx context.Context) error { return p.restartStoredLog(ctx, bucket) },
				fmt.Sprintf("Bucket %d loses whatever was written from offset %d on", bucket, p.rounds.Leases.Readable().Bases[bucket].Tiered))
		case b.LogDamaged:
			add(fmt.Sprintf("Tier the table, and let the changelog of bucket %d expire up to there", bucket), func(ctx context.Context) error { return p.expireDamagedLog(ctx, bucket) })
		case (b.KV || b.Index) && len(b.Files) == 0:
			add(fmt.Sprintf("Build the KV and the index of bucket %d again", bucket), func(ctx context.Context) error { return tell(ctx, p.Table, bucket, reopenTablet{}) })
		}
	}
	if d.stopped && p.stance != snapshot.Adopt {
		stance, err := p.prescribeStance(ctx)
		return append(remedies, stance...), err
	} else if slices.ContainsFunc(d.buckets, func(b bucketDiagnosis) bool { return len(b.Files) > 0 }) {
		add(repairText, func(ctx context.Context) error { return p.repairFiles(ctx, d) })
	}
	return remedies, nil
}

// reopenTablet ends a holding. With Restart, the changelog then starts again at an offset.
type reopenTablet struct {
	Restart bool
	At      ids.Offset
}

func (reopenTablet) needsNoTablet() {}

func (q reopenTablet) onceOnly() bool { return q.Restart }

func (q reopenTablet) answer(ctx context.Context, at site) (_ nothing, err error) {
	defer at.letGo(at.bucket)
	if q.Restart {
		fsys, dir := at.engine.config.FS, at.cacheDir(at.bucket)
		err = errors.Join(changelog.Restart(ctx, at.logPlace(at.bucket), fsys, dir, q.At), disk.RemoveAll(fsys, dir))
	}
	return nothing{}, err
}

func (p *patient) restartStoredLog(ctx context.Context, bucket int) error {
	if err := p.rounds.Leases.PublishLast(ctx, p.term()); err != nil {
		return err
	}
	// The lost offsets will be used again, and a new version voids every node's cache of them.
	if err := p.Redefine(ctx, func(*catalog.Definition) error { return nil }); err != nil {
		return err
	}
	return tell(ctx, p.Table, bucket, reopenTablet{true, p.rounds.Leases.Readable().Bases[bucket].Tiered})
}

func (p *patient) expireDamagedLog(ctx context.Context, bucket int) error {
	if err := tell(ctx, p.Table, bucket, rollLog{}); err != nil {
		return err
	} else if _, err := p.round(ctx, true); err != nil {
		return err
	}
	policy := p.policy(nil, false)
	policy.Changelog = 0
	_, err := p.collect(ctx, policy)
	return err
}
