package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/snapshot/retention"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// GC removes what retention no longer keeps, and says of everything whether it went, or why it stays.
func (t *Table) GC(ctx context.Context, options api.GCOptions) (_ api.GCResult, err error) {
	if options.OlderThan != nil && *options.OlderThan < 0 {
		return api.GCResult{}, errs.Invalidf("the age %s is negative", *options.OlderThan)
	}
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return api.GCResult{}, err
	}
	defer leave(&err)
	run := t.collect
	if options.DryRun {
		run = t.survey
	}
	plan, err := run(ctx, t.policy(options.OlderThan, false))
	for i, object := range plan.Objects {
		plan.Objects[i].Name = t.store.Location(object.Name)
	}
	return gcResult(plan.All()), err
}

func gcResult(decisions []retention.Decision) (result api.GCResult) {
	byRule := map[retention.Rule][]api.StoredItem{}
	for _, d := range decisions {
		byRule[d.Keep] = append(byRule[d.Keep], api.StoredItem{Kind: d.Kind, Name: d.Name, Bytes: d.Bytes})
	}
	result.Removed = byRule[""]
	delete(byRule, "")
	for _, rule := range slices.SortedFunc(maps.Keys(byRule), retention.Compare) {
		result.Kept = append(result.Kept, api.KeptItems{Rule: string(rule), Meaning: reasons[rule].meaning, Items: byRule[rule]})
	}
	return result
}

// lateCommits is how long a request may wait in someone else's catalog. No commit of Tarn's can fence it off there.
const lateCommits = 15 * time.Minute

func (t *Table) policy(olderThan *time.Duration, thrifty bool) retention.Policy {
	v, now := t.version.Load(), t.engine.config.Env.Now()
	o := v.Options
	policy := retention.Policy{
		Now: now, Snapshot: o.SnapshotRetention, Changelog: o.ChangelogRetention, Grace: o.GCGrace, ForeignGrace: o.GCForeignGrace,
		SetAside: -1, Thrifty: thrifty,
	}
	if olderThan != nil {
		policy = retention.Policy{Now: now, Snapshot: *olderThan, Changelog: *olderThan, Grace: *olderThan, SetAside: *olderThan}
	}
	if v.Catalog != nil {
		policy.Late = lateCommits
	}
	return policy
}

// erases reports whether a gc was asked to keep nothing for any time. It then leaves no trace of what has been deleted.
func erases(policy retention.Policy) bool { return policy.SetAside == 0 }

// localStock is what a gc found outside the lake.
type localStock struct {
	*Table
	erasing  bool
	segments [][]changelog.Segment
}

func (s *localStock) fill(ctx context.Context, into *retention.Inventory, leased []ids.Offset) (err error) {
	if into.Aside, err = s.listAside(ctx); err != nil {
		return err
	}
	s.segments, into.Logs = make([][]changelog.Segment, len(leased)), make([]retention.Log, len(leased))
	return s.term().EachBucket(ctx, func(ctx context.Context, bucket int) error {
		log := retention.Log{Tiered: s.rounds.Leases.Readable().Bases[bucket].Tiered, Leased: leased[bucket]}
		held, err := ask(ctx, s.Table, bucket, takeStock{s.erasing})
		if log.Floor, log.RebuildBytes = held.Floor, held.RowBytes; held.Read < held.Floor {
			log.Leased = min(log.Leased, held.Read)
		}
		for _, segment := range held.Segments {
			object := retention.Object{Key: segment.Path, Bytes: segment.Bytes, Modified: segment.Last}
			log.Segments = append(log.Segments, retention.Segment{Object: object, End: segment.End})
		}
		s.segments[bucket], into.Logs[bucket] = held.Segments, log
		return err
	})
}

type takeStock struct{ Erasing bool }

// tabletStock is what a tablet has, as its methods Floor, StateBytes and Segments say.
type tabletStock struct {
	Floor, Read         ids.Offset
	TreeBytes, RowBytes int64
	Segments            []changelog.Segment
}

func (q takeStock) answer(_ context.Context, at site) (s tabletStock, _ error) {
	s.Floor, s.Read = at.target.Floor()
	s.TreeBytes, s.RowBytes = at.target.StateBytes()
	s.Segments = at.target.Segments(q.Erasing)
	return s, nil
}

func (t *Table) survey(ctx context.Context, policy retention.Policy) (retention.Plan, error) {
	plan, err := t.rounds.Collector.Survey(ctx, t.term(), policy, (&localStock{Table: t, erasing: erases(policy)}).fill)
	if err != nil {
		return plan, err
	}
	staged, err := t.live.Load().Bytes(ctx)
	plan.Staged = t.stagedVerdicts(staged)
	return plan, err
}

func (t *Table) stagedVerdicts(bytes int64) []retention.Decision {
	if bytes == 0 {
		return nil
	}
	return []retention.Decision{{Kind: retention.StagedKind, Name: t.live.Load().Location(), Bytes: bytes, Keep: retention.Leased}}
}

func (t *Table) collect(ctx context.Context, policy retention.Policy) (retention.Plan, error) {
	t.collecting.Lock()
	defer t.collecting.Unlock()
	if err := t.checkOwnLake(ctx); err != nil {
		return retention.Plan{}, err
	}
	// Staged snapshots hold leases, so they go first.
	staged, err := t.collectStaged(ctx, policy.SetAside >= 0)
	if err != nil {
		return retention.Plan{}, err
	}
	if err := t.cleanIndexes(ctx); err != nil {
		return retention.Plan{}, err
	}
	local := &localStock{Table: t, erasing: erases(policy)}
	plan, err := t.rounds.Collector.Collect(ctx, t.term(), policy, local.fill)
	if err != nil {
		return retention.Plan{}, err
	}
	plan.Staged = t.stagedVerdicts(staged)
	for bucket := 0; bucket < len(t.tablets) && err == nil; bucket++ {
		err = t.expireLog(ctx, policy, bucket, local.segments[bucket], plan.Logs[bucket])
	}
	for _, aside := range plan.Aside {
		if aside.Keep == "" {
			err = errors.Join(err, t.removeAside(ctx, aside.Name))
		}
	}
	return plan, err
}

// cleanIndexes finishes any cleanup of removed files' entries that a crash cut short (R11).
func (t *Table) cleanIndexes(ctx context.Context) error {
	readable, release := t.rounds.Leases.Lease()
	defer release()
	return t.term().EachBucket(ctx, func(ctx context.Context, bucket int) error {
		return t.bucket(bucket).Advance(ctx, snapshot.Switch, readable)
	})
}

// expireLog corrects the verdicts for files that stay after all.
func (t *Table) expireLog(ctx context.Context, policy retention.Policy, bucket int, segments []changelog.Segment, verdicts []retention.Decision) error {
	n := slices.IndexFunc(verdicts, func(v retention.Decision) bool { return v.Keep != "" })
	if n < 0 {
		n = len(verdicts)
	}
	q := expireLog{Policy: policy, Any: n > 0}
	if q.Any {
		q.Last = segments[n-1]
	}
	removed, err := ask(ctx, t, bucket, q)
	for i := 0; i < n && !removed; i++ {
		verdicts[i].Keep = retention.Leased
	}
	return err
}

// expireLog frees the KV, and then the checkpoint, from the files up to Last, if Any, and says whether it removed them.
type expireLog struct {
	Policy retention.Policy
	Any    bool
	Last   changelog.Segment
}

func (q expireLog) answer(ctx context.Context, at site) (removed bool, err error) {
	target, policy := at.target, q.Policy
	if at.clustered() {
		// The KV is built from this node's readable snapshot, which must be no older than the coordinator's.
		err = errors.Join(target.Confirm(ctx), at.refresh(ctx))
	}
	if err == nil {
		err = at.raiseFloors(ctx, at.bucket, target, q.Last.End, erases(policy))
	}
	if err == nil && q.Any {
		removed, err = target.Expire(ctx, q.Last)
	}
	if err == nil {
		err = target.Sweep(ctx)
	}
	if err != nil {
		return removed, err
	}
	// A file expires as a whole, so one that is written slowly must be ended by time.
	began, err := target.NewestFileBegan(ctx)
	if err != nil || began.IsZero() || policy.Now.Sub(began) < policy.Changelog/4 {
		return removed, err
	}
	return removed, target.Roll()
}

// raiseFloors with erasing always makes both anew: they may hold dropped columns and expired tombstones.
func (t *Table) raiseFloors(ctx context.Context, bucket int, target *tablet.Tablet, least ids.Offset, erasing bool) error {
	if floor, _ := target.Floor(); floor < least || erasing {
		if err := target.Rebuild(ctx); err != nil {
			return err
		}
	}
	saved, err := t.checkpoints(bucket).Read(ctx)
	if errors.Is(err, errs.ErrCorrupt) || saved != nil && (saved.Floor < least || erasing) {
		_, err = target.Checkpoint(ctx)
	} else if err == nil && saved == nil {
		err = t.checkpoints(bucket).Drop(ctx) // A first one may have been cut short.
	}
	return err
}
