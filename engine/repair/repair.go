// Package repair finds what is wrong with a table, and mends it.
package repair

import (
	"context"
	"slices"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/maintain"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

// Subject is a table that is to be verified or repaired.
type Subject struct {
	*table.Term
	Maintainer *maintain.Maintainer
	Method     Method
	// Exclusive is set if nothing else can use the table, so that its files may be moved.
	Exclusive bool
	// Stale is why the record of the readable snapshot must be written again, or nil.
	Stale error
}

// Target is a table that may not open.
type Target struct {
	Name   catalog.Name
	Shared *table.Shared
	// Commits is its namespace's. The table may need it to open, so it is examined first.
	Commits *commitlog.Log
	Method  Method
	// Open runs do on the table. With exclusive, it closes the table for everyone else first.
	Open func(ctx context.Context, exclusive bool, do func(context.Context, Subject) error) error
}

// Method is Offline or Online.
type Method interface {
	// ClosesTables reports whether it can use, and may ask for, an exclusive table. Only those open despite damage.
	ClosesTables() bool
	commitLogFiles(shared *table.Shared, namespace string) commitlog.Files
	// hasShares reports whether the changelog of a table that is not open is seen to name a commit log.
	hasShares(ctx context.Context, shared *table.Shared, d *catalog.Definition) (bool, error)
	diagnoseTablet(ctx context.Context, s *session, d *diagnosis, readable *snapshot.Readable, bucket int) error
	// plan lists the steps in order. It changes nothing.
	plan(ctx context.Context, s *session, d *diagnosis) ([]step, error)
}

// session is one pass over a table.
type session struct {
	Subject
	// resumed is set on the later passes of a recovery.
	resumed bool
	outside snapshot.OutsidePolicy
	// rebuilt has the buckets whose KV this or an earlier pass has set aside.
	rebuilt map[int]bool
}

// step is one part of a plan.
type step struct {
	text   string
	losses []string
	// exclusive is set if it needs the table closed. After final, the table must be opened and examined again.
	exclusive, final bool
	apply            func(context.Context) error
}

// Recover mends a table. It can be interrupted, and run again. If it must move
// the table's files it closes the table, and handles of it then fail with ErrClosed.
func Recover(ctx context.Context, target Target, options api.RecoverOptions) (api.RecoverResult, error) {
	if options.Adopt && options.Revert {
		return api.RecoverResult{}, errs.Invalidf("another engine's change can be adopted or reverted, not both")
	}
	r := &recovery{RecoverOptions: options, rebuilt: map[int]bool{}}
	// Each pass mends one layer of damage, which may have hidden the next.
	const mostPasses = 12
	for range mostPasses {
		exclusive := r.needsExclusive
		r.again, r.needsExclusive = false, false
		damaged, err := r.passOverCommits(ctx, target)
		if err == nil && !damaged {
			err = target.Open(ctx, exclusive, r.pass)
		}
		if err != nil || !r.again {
			return r.RecoverResult, err
		}
	}
	return r.RecoverResult, errs.Corruptf("the table is still damaged after %d passes. Run tarn verify", mostPasses)
}

type recovery struct {
	api.RecoverOptions
	api.RecoverResult
	// begun is set once a step has run, and resumed once one has on the table itself.
	again, needsExclusive, begun, resumed bool
	rebuilt                               map[int]bool
}

func appendNew(list []string, texts ...string) []string {
	for _, text := range texts {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

func (r *recovery) pass(ctx context.Context, subject Subject) error {
	s := &session{Subject: subject, resumed: r.resumed, rebuilt: r.rebuilt}
	if r.Adopt {
		s.outside = snapshot.Accept
	} else if r.Revert {
		s.outside = snapshot.Revert
	}
	d, err := s.diagnose(ctx, r.Progress)
	if err != nil {
		return err
	}
	steps, err := s.Method.plan(ctx, s, d)
	steps = append(steps, s.planStream(d)...)
	if err == nil && !s.Exclusive && !r.DryRun && slices.ContainsFunc(steps, func(m step) bool { return m.exclusive }) {
		r.again, r.needsExclusive = true, true
		if r.AcceptLoss || !slices.ContainsFunc(steps, func(m step) bool { return len(m.losses) > 0 }) {
			return nil
		}
		r.again = false
	}
	switch {
	case !r.admit(d.findings, steps) || err != nil:
		return err
	case len(steps) == 0 && d.stopped:
		return s.Snapshot.Adopter.Blocked(ctx, s.Term)
	case len(steps) == 0 && len(d.findings) > 0:
		return errs.Corruptf("%s. Tarn cannot mend that: restore the file from a backup", d.findings[0].Text)
	}
	r.resumed = true
	return r.apply(ctx, steps)
}

// admit adds a plan to the result, and reports whether it may be carried out. Consent covers only the losses of the first plan.
func (r *recovery) admit(findings table.Findings, steps []step) bool {
	for _, f := range findings {
		r.Problems = appendNew(r.Problems, f.Text)
	}
	accepted := len(r.Losses)
	for _, m := range steps {
		r.Steps, r.Losses = appendNew(r.Steps, m.text), appendNew(r.Losses, m.losses...)
	}
	return !r.DryRun && (len(r.Losses) == accepted || !r.begun && r.AcceptLoss)
}

func (r *recovery) apply(ctx context.Context, steps []step) error {
	r.Done, r.again, r.begun = len(steps) == 0, len(steps) > 0, true
	for _, m := range steps {
		report(r.Progress, m.text)
		if err := m.apply(ctx); err != nil || m.final {
			return err
		}
	}
	return nil
}
