package commitlog

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/tablet"
)

// Attempt is one try at some transactions, from before it takes a tablet until it has told them its outcome.
type Attempt struct {
	// ID is random, and Log is the id of the commit log.
	ID, Log uint64
	// entries describe its transactions, for people.
	entries []Entry
	session session
}

// Begin starts an attempt, which the caller ends.
func (l *Log) Begin(ctx context.Context, entries []Entry) (*Attempt, error) {
	l.used.Store(true)
	current := l.session.Load()
	for ; current == nil; current = l.session.Load() {
		if err := l.write(ctx, func(context.Context) (*record, error) { return nil, nil }); err != nil {
			return nil, err
		}
	}
	a := &Attempt{ID: l.config.Env.Uint64(), Log: current.log, entries: entries, session: *current}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running[a.ID] = a
	return a, nil
}

// End says that the attempt will not call Commit, or not again. Its outcome is then whatever the log holds.
func (l *Log) End(a *Attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.running, a.ID)
}

func (l *Log) isRunning(attempt uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.running[attempt] != nil
}

var (
	// ErrCommitted refuses an attempt whose id another attempt has committed meanwhile.
	ErrCommitted = errs.Newf(errs.ErrRetry, "another attempt at the transaction has committed")
	// ErrMoved refuses an attempt that another, which begins afterwards, can replace.
	ErrMoved = errs.Newf(errs.ErrRetry, "a tablet, or the namespace's coordinator, moved to another node during the transaction")
)

// Commit stores the record that decides an attempt. Any error but ErrInDoubt means that it has aborted.
func (l *Log) Commit(ctx context.Context, a *Attempt, c *Commit) error {
	c.Attempt = a.ID
	return l.write(ctx, func(ctx context.Context) (*record, error) {
		// Another node may have had the log meanwhile, and told a tablet that the attempt had aborted.
		if a.session != (session{l.state.ID, l.records.Fence()}) {
			return nil, ErrMoved
		}
		for _, part := range c.Parts {
			if t := l.state.Tablets[part.key()]; t != nil && part.Fence < t.Fence {
				return nil, ErrMoved
			}
		}
		return &record{Commit: c}, cmp.Or(l.checkIDs(ctx, c.Entries), l.checkPositions(c.Positions))
	})
}

func (l *Log) checkPositions(positions []api.Position) error {
	for _, p := range positions {
		if p.Expected != nil && !bytes.Equal(*p.Expected, l.state.Positions[p.Source]) {
			return errs.Invalidf("source %.80q is no longer at the position that the transaction expects. Read its position, and go on from there", p.Source)
		}
	}
	return nil
}

// Position returns what the last transaction to name a source stored for it, or nil.
func (l *Log) Position(ctx context.Context, source string) (position []byte, err error) {
	err = l.read(ctx, func() error {
		position = slices.Clone(l.state.Positions[source])
		return nil
	})
	return position, err
}

// Claim returns what the log has for a tablet that is being opened. No attempt that has prepared under a lower fence can commit afterwards.
func (l *Log) Claim(ctx context.Context, t Tablet, fence uint64) (commits tablet.Commits, err error) {
	find := func() error {
		commits = tablet.Commits{Log: l.state.ID}
		if known := l.state.Tablets[t.key()]; known != nil {
			commits.Parts = slices.Clone(known.Parts)
		}
		return nil
	}
	if fence == 0 {
		err = l.read(ctx, find)
	} else {
		err = l.write(ctx, func(context.Context) (*record, error) { return &record{Claim: &claim{t, fence}}, find() })
	}
	return commits, err
}

// outcome is Undecided only for an attempt that was running before the log was read.
func (l *Log) outcome(ctx context.Context, running bool, committed func() bool) (tablet.Outcome, error) {
	outcome := tablet.Aborted
	if running {
		outcome = tablet.Undecided
	}
	err := l.read(ctx, func() error {
		if committed() {
			outcome = tablet.Committed
		}
		return nil
	})
	return outcome, err
}

// BranchOutcome says what has become of an attempt's branch of a tablet. One that is running tells the tablet itself.
func (l *Log) BranchOutcome(ctx context.Context, t Tablet, attempt, branch uint64) (tablet.Outcome, error) {
	if l.isRunning(attempt) {
		return tablet.Undecided, nil
	}
	return l.outcome(ctx, false, func() bool {
		known := l.state.Tablets[t.key()]
		return known != nil && slices.ContainsFunc(known.Parts, func(p tablet.Part) bool { return p.Branch == branch })
	})
}

// ProposalOutcome says what has become of the definition that an attempt has proposed for a table.
func (l *Log) ProposalOutcome(ctx context.Context, uuid string, attempt uint64) (tablet.Outcome, error) {
	missing := false
	outcome, err := l.outcome(ctx, l.isRunning(attempt), func() bool {
		missing = l.state.ID == 0 // An attempt proposes only once its log exists.
		return l.state.Proposals[uuid] == attempt
	})
	if missing {
		return tablet.Undecided, l.errMissing()
	}
	return outcome, err
}
