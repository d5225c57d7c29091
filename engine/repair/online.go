package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

// Online is the method for a table that other nodes have open too. What a node derives is made
// again by having it take its tablet over again, and the rest is mended through rounds.
type Online struct {
	// Reopen has a bucket's owner do that. With restartAt, the changelog then starts again at that offset.
	Reopen func(ctx context.Context, term *table.Term, bucket int, restartAt *ids.Offset) error
	// RestartCommitLog is commitlog.StoredFiles' Restart, for a namespace.
	RestartCommitLog func(ctx context.Context, shared *table.Shared, namespace string, at ids.Offset) error
}

func (o Online) commitLogFiles(shared *table.Shared, namespace string) commitlog.Files {
	return commitlog.StoredFiles{Restart: func(ctx context.Context, at ids.Offset) error { return o.RestartCommitLog(ctx, shared, namespace, at) }}
}

// hasShares cannot look, since only its owner reads a stored changelog.
func (Online) hasShares(context.Context, *table.Shared, *catalog.Definition) (bool, error) {
	return false, nil
}

func (Online) ClosesTables() bool { return false }

func (Online) diagnoseTablet(ctx context.Context, s *session, d *diagnosis, readable *snapshot.Readable, bucket int) error {
	b := &d.buckets[bucket]
	err := s.examine(ctx, d, readable, bucket)
	b.lostLog = errors.Is(err, table.ErrLogDamaged)
	if b.lostLog {
		_, err = d.findings.Note("changelog", err)
		return err
	}
	b.noKV, err = d.findings.Note("kv", err)
	return err
}

func (o Online) plan(ctx context.Context, s *session, d *diagnosis) (steps []step, err error) {
	add := func(text string, apply func(context.Context) error, losses ...string) {
		steps = append(steps, step{text: text, losses: losses, apply: apply})
	}
	for bucket, b := range d.buckets {
		if d.moved != nil || d.unlisted || b.noKV || b.Tombstones != nil || len(b.SSTs) > 0 && !b.Restorable {
			return nil, errs.Corruptf("%s. A cluster cannot mend that. Restore the file from a backup, or take the lake out of the cluster, as docs/cluster.md says", d.findings[0].Text)
		}
		if b.checkpoint {
			add(fmt.Sprintf("Set the checkpoint of bucket %d aside", bucket), func(ctx context.Context) error { return s.setCheckpointAside(ctx, bucket) })
		}
		switch {
		case len(b.SSTs) > 0:
			steps = append(steps, s.restoreSSTs(bucket, b.SSTs))
		case b.lostLog:
			add(fmt.Sprintf("Start the changelog of bucket %d again, from the last snapshot", bucket), func(ctx context.Context) error { return o.restartLog(ctx, s, bucket) },
				fmt.Sprintf("Bucket %d loses whatever was written from offset %d on", bucket, s.TieredOffset(bucket)), lostWholeness)
		case b.LogDamaged:
			add(fmt.Sprintf("Tier the table, and let the changelog of bucket %d expire up to there", bucket), func(ctx context.Context) error { return s.expireDamagedLog(ctx, bucket) })
		case (b.KV || b.Index) && len(b.Files) == 0:
			add(fmt.Sprintf("Build the KV and the index of bucket %d again", bucket), func(ctx context.Context) error { return o.Reopen(ctx, s.Term, bucket, nil) })
		}
	}
	if d.stopped && s.outside != snapshot.Adopt {
		outside, err := s.planOutside(ctx)
		return append(steps, outside...), err
	} else if slices.ContainsFunc(d.buckets, func(b bucketDiagnosis) bool { return len(b.Files) > 0 }) {
		steps = append(steps, s.repairFiles(d))
	}
	return steps, nil
}

func (o Online) restartLog(ctx context.Context, s *session, bucket int) error {
	if err := s.Snapshot.Leases.PublishLast(ctx, s.Term); err != nil {
		return err
	}
	// The lost offsets will be used again, and a new version voids every node's cache of them.
	if err := s.Redefine(ctx, func(*catalog.Definition) error { return nil }); err != nil {
		return err
	}
	// The commit log's parts name places in the old changelog.
	if err := s.Commits.Abandon(ctx, s.InLog(bucket)); err != nil {
		return err
	}
	return o.Reopen(ctx, s.Term, bucket, new(s.TieredOffset(bucket)))
}

func (s *session) expireDamagedLog(ctx context.Context, bucket int) error {
	if err := s.At(bucket).Roll(ctx); err != nil {
		return err
	} else if _, err := s.Maintainer.Round(ctx, s.Term, true); err != nil {
		return err
	}
	policy := s.Maintainer.Policy(nil, false)
	policy.Changelog = 0
	_, err := s.Maintainer.Collect(ctx, s.Term, policy)
	return err
}
