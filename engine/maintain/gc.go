package maintain

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/snapshot/retention"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// GC removes what retention no longer keeps, and says of everything whether it went, or why it stays.
func (m *Maintainer) GC(ctx context.Context, options api.GCOptions) (_ api.GCResult, err error) {
	if options.OlderThan != nil && *options.OlderThan < 0 {
		return api.GCResult{}, errs.Invalidf("the age %s is negative", *options.OlderThan)
	}
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return api.GCResult{}, err
	}
	defer leave(&err)
	run := m.Collect
	if options.DryRun {
		run = m.Survey
	}
	plan, err := run(ctx, term, m.Policy(options.OlderThan, false))
	for i, object := range plan.Objects {
		plan.Objects[i].Name = m.table.Store.Location(object.Name)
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
		result.Kept = append(result.Kept, api.KeptItems{Rule: string(rule), Meaning: rule.Meaning(), Items: byRule[rule]})
	}
	return result
}

// lateCommits is how long a request may wait in someone else's catalog. No commit of Tarn's can fence it off there.
const lateCommits = 15 * time.Minute

// Policy returns the table's retention, or one of olderThan for everything.
func (m *Maintainer) Policy(olderThan *time.Duration, thrifty bool) retention.Policy {
	v, now := m.table.Version(), m.table.Shared.Env.Now()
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

// commitsSince is how recent a checkpoint of the commit log must be, for its rows to go well before the changelog's.
func commitsSince(policy retention.Policy) time.Time {
	if erases(policy) {
		return time.Time{}
	}
	return policy.Now.Add(-policy.Changelog / 4)
}

// localFiles is what a gc found outside the lake.
type localFiles struct {
	term     *table.Term
	erasing  bool
	segments [][]changelog.Segment
}

func (s *localFiles) fill(ctx context.Context, into *retention.Inventory, leased []ids.Offset) (err error) {
	if into.Aside, err = listAside(ctx, s.term.Table); err != nil {
		return err
	}
	s.segments, into.Logs = make([][]changelog.Segment, len(leased)), make([]retention.Log, len(leased))
	return s.term.EachBucket(ctx, func(ctx context.Context, bucket int) error {
		log := retention.Log{Tiered: s.term.TieredOffset(bucket), Leased: leased[bucket]}
		held, err := s.term.At(bucket).ListFiles(ctx, s.erasing)
		log.Floor, log.RebuildBytes = held.Floor, held.RowBytes
		if held.Read < held.Floor {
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

// Survey returns what Collect would do.
func (m *Maintainer) Survey(ctx context.Context, term *table.Term, policy retention.Policy) (retention.Plan, error) {
	plan, err := m.table.Snapshot.Collector.Survey(ctx, term, policy, (&localFiles{term: term, erasing: erases(policy)}).fill)
	if err != nil {
		return plan, err
	}
	plan.Staged, err = term.Stager.Usage(ctx)
	return plan, err
}

// Collect removes what a policy does not keep.
func (m *Maintainer) Collect(ctx context.Context, term *table.Term, policy retention.Policy) (retention.Plan, error) {
	defer m.HoldCollection()()
	if err := m.checkOwnLake(ctx); err != nil {
		return retention.Plan{}, err
	}
	// Staged snapshots hold leases, so they go first. If an age was given, later loads reuse
	// none of the files that stay, so an erased row has left them once their leases end.
	if err := term.Stager.Collect(ctx, policy.SetAside >= 0); err != nil {
		return retention.Plan{}, err
	}
	staged, err := term.Stager.Usage(ctx)
	if err != nil {
		return retention.Plan{}, err
	}
	if err := m.cleanIndexes(ctx, term); err != nil {
		return retention.Plan{}, err
	} else if err := term.TrimCommits(ctx, commitsSince(policy)); err != nil {
		return retention.Plan{}, err
	}
	local := &localFiles{term: term, erasing: erases(policy)}
	plan, err := m.table.Snapshot.Collector.Collect(ctx, term, policy, local.fill)
	if err != nil {
		return retention.Plan{}, err
	}
	plan.Staged = staged
	for bucket := 0; bucket < m.table.Buckets() && err == nil; bucket++ {
		err = expireLog(ctx, term.At(bucket), policy, local.segments[bucket], plan.Logs[bucket])
	}
	for _, aside := range plan.Aside {
		if aside.Keep == "" {
			err = errors.Join(err, removeAside(ctx, m.table, aside.Name))
		}
	}
	return plan, cmp.Or(err, removeLoadNotes(ctx, m.table))
}

// removeLoadNotes removes the empty files by which earlier releases resumed their loads.
func removeLoadNotes(ctx context.Context, t *table.Table) error {
	logs, dir := t.Shared.Logs, t.Shared.LogsDirOf(t.Definition())
	entries, err := logs.List(ctx, dir)
	for _, entry := range entries {
		if entry.IsDir && slices.Contains([]string{"loads", "loads-taken", "loads-retried"}, entry.Name) {
			err = errors.Join(err, logs.DeleteAll(ctx, path.Join(dir, entry.Name)))
		}
	}
	return err
}

// cleanIndexes finishes any cleanup of removed files' entries that a crash cut short (R11).
func (m *Maintainer) cleanIndexes(ctx context.Context, term *table.Term) error {
	readable, release := m.table.Snapshot.Leases.Lease()
	defer release()
	return term.EachBucket(ctx, func(ctx context.Context, bucket int) error {
		return term.At(bucket).Advance(ctx, snapshot.Switch, readable)
	})
}

// expireLog removes the changelog files that decisions let go, and corrects those of files that stay after all.
func expireLog(ctx context.Context, target table.Tablet, policy retention.Policy, segments []changelog.Segment, decisions []retention.Decision) error {
	n := slices.IndexFunc(decisions, func(d retention.Decision) bool { return d.Keep != "" })
	if n < 0 {
		n = len(decisions)
	}
	expiry := table.LogExpiry{Erasing: erases(policy), RollBefore: policy.Now.Add(-policy.Changelog / 4)}
	if n > 0 {
		expiry.Last = &segments[n-1]
	}
	removed, err := target.ExpireLog(ctx, expiry)
	for i := 0; i < n && !removed; i++ {
		decisions[i].Keep = retention.Leased
	}
	return err
}
