package tablet

import (
	"context"
	"slices"
	"sync"
)

const logID = 77

// commitLog stands in for a namespace's. It loses nothing in a crash.
type commitLog struct {
	mu      sync.Mutex
	parts   []Part
	running map[uint64]bool
	// id is logID unless it is set. failure is the answer to every question about an outcome.
	id      uint64
	failure error
}

func (l *commitLog) change(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *commitLog) claim(context.Context, uint64) (Commits, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Commits{Log: max(l.id, logID), Parts: slices.Clone(l.parts)}, nil
}

func (l *commitLog) outcome(_ context.Context, attempt, branch uint64) (Outcome, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.running[attempt]:
		return Undecided, l.failure
	case slices.ContainsFunc(l.parts, func(p Part) bool { return p.Branch == branch }):
		return Committed, l.failure
	}
	return Aborted, l.failure
}

// attempt is a coordinator's side of a transaction.
type attempt struct {
	f     *fixture
	id    uint64
	steps int
	// mostUnsynced is as in Step.
	mostUnsynced int64
	part         Part
	counts       []Counts
}

func (f *fixture) attempt() *attempt {
	a := &attempt{f: f, id: f.random(), mostUnsynced: 1 << 20}
	f.commits.change(func() {
		if f.commits.running == nil {
			f.commits.running = map[uint64]bool{}
		}
		f.commits.running[a.id] = true
	})
	return a
}

func (a *attempt) try(last bool, writes ...Write) error {
	step := Step{Attempt: a.id, Log: logID, Number: a.steps, Writes: writes, MostUnsynced: a.mostUnsynced}
	if last {
		step.Commits = a.f.now()
	}
	a.steps++
	staged, err := a.f.Stage(ctx, step)
	a.part, a.counts = staged.Part, append(a.counts, staged.Counts...)
	return err
}

func (a *attempt) stage(writes ...Write) *attempt {
	check(a.try(false, writes...))
	return a
}

func (a *attempt) prepare(writes ...Write) *attempt {
	check(a.try(true, writes...))
	return a
}

// record stores the commit, and does not tell the tablet.
func (a *attempt) record() *attempt {
	a.f.commits.change(func() { a.f.commits.parts = append(a.f.commits.parts, a.part) })
	return a
}

// leave is the end of the coordinator.
func (a *attempt) leave() {
	a.f.commits.change(func() { delete(a.f.commits.running, a.id) })
}

func (a *attempt) finish(outcome Outcome) {
	a.leave()
	a.f.Finish(a.id, a.part.Branch, outcome)
}

func (a *attempt) commit() []Counts {
	a.record().finish(Committed)
	return a.counts
}

// transact commits a small transaction.
func (f *fixture) transact(writes ...Write) []Counts { return f.attempt().prepare(writes...).commit() }

func (f *fixture) truncation() Write { return Write{Codec: codec, Truncates: true} }

// checkpointCommits is what a commit log does to forget its parts.
func (f *fixture) checkpointCommits() {
	check(f.Seal(ctx))
	f.commits.change(func() { f.commits.parts = nil })
}
