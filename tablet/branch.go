package tablet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Step is some of a transaction's writes to one tablet. The first step gives the transaction the write turn, until Finish.
type Step struct {
	// Attempt names one try at a transaction, and Log the commit log that decides it.
	Attempt, Log uint64
	// Number counts the attempt's earlier steps on this tablet.
	Number int
	Writes []Write
	// Commits, in the last step, is the time of the commit. That step leaves the tablet prepared.
	Commits time.Time
	// MostUnsynced is how many bytes the step may leave to the commit record, rather than sync.
	MostUnsynced int64
}

// Staged is the result of a step.
type Staged struct {
	// Counts has those of each write.
	Counts []Counts
	// Part is set by the last step.
	Part Part
}

// Part is what a commit record holds of one tablet.
type Part struct {
	Branch uint64 `json:"branch"`
	// Fence tells the tablet's owners apart. A later owner's is higher.
	Fence uint64     `json:"fence,omitempty"`
	End   ids.Offset `json:"end"`
	// Unsynced is what the changelog may lose in a crash. It is redone from the record.
	Unsynced changelog.Piece `json:"unsynced,omitzero"`
}

// Outcome is what has become of an attempt.
type Outcome int

// The outcomes.
const (
	Undecided Outcome = iota
	Committed
	Aborted
)

// branch is an attempt's share of the tablet. Nobody else sees its writes until it has committed (R17).
type branch struct {
	attempt uint64
	share   changelog.Share
	// finished is closed at the outcome, and orphaned once only the commit log can tell that.
	finished, orphaned chan struct{}
	// prepared and keys are guarded by visibleMu. keys is nil unless it has every key that was written.
	prepared bool
	keys     []keySet
	// files is what Segments gave before a branch of several steps, without and with blank files, so that nobody waits to see them.
	files map[bool][]changelog.Segment

	// mu is held during a step, and guards the rest.
	mu    sync.Mutex
	kv    kv.Branch
	steps int
	piece changelog.Piece
}

var errNoBranch = errs.Newf(errs.ErrRetry, "the tablet has given up on the transaction, or has moved to another node")

func (t *Tablet) openBranch() *branch {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	return t.branch
}

// lockBranch returns nil unless the attempt has the turn.
func (t *Tablet) lockBranch(attempt uint64) *branch {
	b := t.openBranch()
	if b == nil || b.attempt != attempt {
		return nil
	}
	b.mu.Lock()
	if t.openBranch() != b {
		b.mu.Unlock()
		return nil
	}
	return b
}

// Stage runs a step. If that fails, the tablet has aborted its share of the attempt.
func (t *Tablet) Stage(ctx context.Context, step Step) (_ Staged, err error) {
	var b *branch
	if step.Number == 0 {
		b, err = t.begin(ctx, step)
	} else if b = t.lockBranch(step.Attempt); b == nil {
		err = errNoBranch
	}
	if err != nil {
		return Staged{}, err
	}
	defer b.mu.Unlock()
	if b.steps != step.Number {
		return Staged{}, errNoBranch
	}
	b.steps++
	staged, err := t.runStep(ctx, b, step)
	if err != nil {
		t.end(b, Aborted)
	}
	return staged, err
}

// begin returns a branch that is locked.
func (t *Tablet) begin(ctx context.Context, step Step) (*branch, error) {
	if _, err := t.wait(ctx, nil, t.queue.turn, step.Attempt); err != nil {
		return nil, err
	}
	if err := t.recoverFromFailure(); err != nil {
		<-t.queue.turn
		return nil, err
	}
	b := &branch{
		attempt: step.Attempt, share: changelog.Share{Branch: t.config.Env.Uint64(), Log: step.Log},
		finished: make(chan struct{}), orphaned: make(chan struct{}), kv: t.current.kv.Branch(),
	}
	if step.Commits.IsZero() {
		b.files = map[bool][]changelog.Segment{false: t.segments(false), true: t.segments(true)}
	}
	b.mu.Lock()
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	t.branch = b
	return b, nil
}

func (t *Tablet) runStep(ctx context.Context, b *branch, step Step) (staged Staged, err error) {
	defer errs.CatchPanic(&err) // The turn must be given back.
	s := &stepper{Tablet: t, branch: b, Step: step}
	staged.Counts = make([]Counts, len(step.Writes))
	for i, w := range step.Writes {
		w.refresh()
		if w.Truncates {
			staged.Counts[i], err = s.truncate(ctx, w)
		} else {
			staged.Counts[i], err = s.write(ctx, w)
		}
		if err != nil {
			return Staged{}, err
		}
	}
	if !step.Commits.IsZero() {
		staged.Part, err = s.prepare()
	}
	return staged, err
}

// stepper runs one step.
type stepper struct {
	*Tablet
	Step
	branch *branch
	keys   []keySet
}

// write applies w in halves, if it is too large and may be divided.
func (s *stepper) write(ctx context.Context, w Write) (Counts, error) {
	counts, err := s.writeWhole(ctx, w)
	if !errors.Is(err, ErrTooLarge) || !w.Divisible || len(w.Rows) < 2 {
		return counts, err
	}
	for _, half := range w.halves() {
		more, err := s.write(ctx, half)
		if err != nil {
			return Counts{}, err
		}
		counts.Add(more)
	}
	return counts, nil
}

func (s *stepper) writeWhole(ctx context.Context, w Write) (Counts, error) {
	queued, err := newQueuedWrite(ctx, w)
	if err != nil {
		return Counts{}, err
	}
	share := s.branch.share
	share.ID, share.Timed = w.ID, !s.Commits.IsZero()
	g := &group{kv: s.branch.kv.KV, update: s.branch.kv.NewUpdate(), share: &share, time: s.Commits}
	counts, err := s.stage(g, queued, false)
	if err == nil && g.appended && (g.syncing != nil || s.log.Unsynced() > s.MostUnsynced) {
		err = s.queue.fail(s.sync(g))
	}
	if err != nil || !g.appended {
		return counts, err
	}
	g.update.Commit(s.log.End())
	if s.Number == 0 && share.Timed {
		s.keys = append(s.keys, queued.keys)
	}
	return counts, nil
}

// followOwnWrites has w expect the rows that its branch has put in place of those that it expected. entries are the branch's.
func (t *Tablet) followOwnWrites(w *queuedWrite, entries []kv.Entry) error {
	start := t.Visible()
	if !slices.ContainsFunc(entries, func(e kv.Entry) bool { return e.Live() && ids.Offset(e.RowID) >= start }) {
		return nil
	}
	before, err := w.keys.find(t.current.kv)
	if err != nil {
		return err
	}
	w.Expected = slices.Clone(w.Expected) // Another attempt may send the write again.
	for i, slot := range w.keys.slotOfRow {
		if before[slot].Live() && before[slot].RowID == w.Expected[i] {
			w.Expected[i] = entries[slot].RowID
		}
	}
	return nil
}

// truncate gives each row a -D, so that masks and readers of the changelog need no case for it. It also forgets every tombstone.
func (s *stepper) truncate(ctx context.Context, w Write) (total Counts, _ error) {
	gen := s.acquire()
	cursor := &Cursor{tablet: s.Tablet, generation: gen, codec: w.Codec, keys: s.branch.kv.Prefix(nil), before: Now}
	defer cursor.Close()
	w.Truncates, w.Divisible = false, true
	w.Engine = func(merge.Stored, merge.Change) (merge.Decision, error) {
		return merge.Decision{Action: merge.Delete}, nil
	}
	err := cursor.Each(func(rows [][]byte) error {
		w.Rows = rows
		counts, err := s.write(ctx, w)
		total.Add(counts)
		return err
	})
	if err == nil {
		_, err = s.write(ctx, Write{Codec: w.Codec, ID: w.ID, Truncates: true})
	}
	return total, err
}

// prepare leaves nothing that could fail for after the commit.
func (s *stepper) prepare() (_ Part, err error) {
	b := s.branch
	if s.Number > 0 && s.log.Pending() {
		last := b.share
		last.Timed = true
		if err := s.queue.fail(s.log.Append(&changelog.Batch{Base: s.log.End(), Time: s.Commits, Share: &last})); err != nil {
			return Part{}, err
		}
	}
	if s.log.Pending() && s.log.Unsynced() > s.MostUnsynced {
		err = s.queue.fail(s.log.Sync())
	}
	if err == nil {
		b.piece, err = s.log.Piece()
	}
	if err := cmp.Or(err, b.kv.Settle()); err != nil {
		return Part{}, err
	}
	s.visibleMu.Lock()
	defer s.visibleMu.Unlock()
	b.prepared = true
	if !slices.ContainsFunc(s.Writes, func(w Write) bool { return w.Truncates }) {
		b.keys = s.keys
	}
	return Part{Branch: b.share.Branch, Fence: s.log.Fence(), End: s.log.End(), Unsynced: b.piece}, nil
}

// Finish tells the tablet an attempt's outcome. Committed applies only to the branch that the commit record names.
// Undecided says that the caller will not tell, so that whoever needs the tablet asks the commit log.
func (t *Tablet) Finish(attempt, branch uint64, outcome Outcome) {
	b := t.lockBranch(attempt)
	if b == nil {
		return
	}
	defer b.mu.Unlock()
	switch {
	case outcome == Undecided && !isClosed(b.orphaned):
		close(b.orphaned)
	case outcome == Committed && branch == b.share.Branch, outcome == Aborted:
		t.end(b, outcome)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// end gives the turn back. The caller has locked the branch.
func (t *Tablet) end(b *branch, outcome Outcome) {
	if outcome == Committed {
		t.log.Commit(b.piece)
		t.publish(func() {
			b.kv.Merge()
			t.branch = nil
		})
	} else {
		b.kv.Discard()
		if t.queue.failure == nil {
			t.queue.failure = t.log.Rollback()
		}
		t.visibleMu.Lock()
		t.branch = nil
		t.visibleMu.Unlock()
		_ = t.recoverFromFailure() // Else the next write does.
	}
	close(b.finished)
	<-t.queue.turn
}

// LookupStaged is Lookup for an attempt that has the turn, and so sees its own writes.
func (t *Tablet) LookupStaged(attempt uint64, codec *row.Codec, asked [][]byte, retention time.Duration) (Found, error) {
	b := t.lockBranch(attempt)
	if b == nil {
		return Found{}, errNoBranch
	}
	defer b.mu.Unlock()
	entries, err := findAll(b.kv.KV, asked)
	if err != nil {
		return Found{}, err
	}
	return t.fetch(t.current, codec, entries, retention)
}
