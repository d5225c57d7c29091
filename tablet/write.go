package tablet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// MaxBatchBytes limits the rows of one batch, and also the rows that it replaces.
const MaxBatchBytes = 256 << 20

// ErrTooLarge refuses a batch past MaxBatchBytes.
var ErrTooLarge = errs.Invalidf("the batch, or the stored rows of its keys, would take more than %d MB. Use smaller batches", MaxBatchBytes>>20)

// ErrOvertaken means that another write has been applied under the writer's id since the caller looked.
var ErrOvertaken = errs.Newf(errs.ErrRetry, "another write from the same source has come first. Try again")

// Write is a batch of changes, which a tablet applies in order, all or none (R2).
type Write struct {
	Codec  *row.Codec
	Engine merge.Engine
	// Rows are in the codec's newest schema.
	Rows [][]byte
	// Deletes marks the rows that are deletes. Nil marks none.
	Deletes []bool
	// Expected, if not nil, has a RowId for each row. A row is applied only if its key had that RowId when the transaction came, and still has a row.
	Expected []ids.RowID
	// Renew, if set, is asked whether to log a row that equals the stored one, so that it gets a new RowId.
	Renew func() bool
	// Writer, if set, makes the write a no-op unless Sequence is above that writer's last (R3).
	Writer   string
	Sequence uint64
	// Follows, if not nil, makes the write fail with ErrOvertaken if the writer's last sequence is above it.
	Follows *uint64
	// Refresh, if set, may change the write when its turn comes, to a codec that knows every row stored by then.
	Refresh func(*Write)
	// Position is stored with Sequence, for the writer to read back.
	Position []byte
	// TombstoneRetention is how long the engine is shown a tombstone.
	TombstoneRetention time.Duration

	// The rest is only for a Step. ID is the transaction's.
	ID string
	// Divisible lets a write that has no Writer become several batches, so that it is never too large.
	Divisible bool
	// Truncates makes a write of no rows delete every row, and forget every tombstone.
	Truncates bool
}

func (w *Write) refresh() {
	if w.Refresh != nil {
		w.Refresh(w)
	}
}

func (w Write) halves() [2]Write {
	first, second, n := w, w, len(w.Rows)/2
	first.Rows, second.Rows = w.Rows[:n], w.Rows[n:]
	if w.Deletes != nil {
		first.Deletes, second.Deletes = w.Deletes[:n], w.Deletes[n:]
	}
	if w.Expected != nil {
		first.Expected, second.Expected = w.Expected[:n], w.Expected[n:]
	}
	return [2]Write{first, second}
}

// queuedWrite is a write on its way. Whoever commits it sets counts and err, then closes done.
type queuedWrite struct {
	Write
	keys   keySet
	counts Counts
	err    error
	done   chan struct{}
}

// writeQueue does group commit: whoever gets the turn commits the writes that
// wait, with one sync, while the next ones queue up.
type writeQueue struct {
	mu      sync.Mutex
	waiting []*queuedWrite
	// turn is the lock on appending and on updating the KV. It is a channel, so
	// that a writer can stop waiting for it once another has committed its write. A branch keeps it from step to step.
	turn chan struct{}
	// failure, guarded by turn, is why the changelog and the KV may be out of step.
	failure error
	// began, guarded by turn, is when the last group that was synced began.
	began time.Time
}

// groupRows bounds the overlay of a group: the write that reaches this many rows is the last in it.
const groupRows = 8192

// nextGroup returns how many of the waiting writes fit in a group, and whether they fill it. The caller holds mu.
func (q *writeQueue) nextGroup() (n int, full bool) {
	rows := 0
	for ; n < len(q.waiting) && rows < groupRows; n++ {
		rows += len(q.waiting[n].Rows)
	}
	return n, rows >= groupRows
}

// take removes the next group from the queue. Unless the group is full, it first
// waits for more writes until interval has passed since the last sync.
func (q *writeQueue) take(interval time.Duration) []*queuedWrite {
	q.mu.Lock()
	defer q.mu.Unlock()
	n, full := q.nextGroup()
	if interval > 0 && n > 0 && !full {
		q.mu.Unlock()
		time.Sleep(interval - time.Since(q.began))
		q.mu.Lock()
		n, _ = q.nextGroup()
	}
	group := q.waiting[:n:n]
	q.waiting = append([]*queuedWrite(nil), q.waiting[n:]...)
	return group
}

// withdraw takes a write out of the queue, unless its turn has come.
func (q *writeQueue) withdraw(w *queuedWrite) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, w)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// fail records the result of a step that changes the log, and returns it.
func (q *writeQueue) fail(err error) error {
	q.failure = err
	return err
}

func newQueuedWrite(ctx context.Context, w Write) (*queuedWrite, error) {
	size := 0
	for _, r := range w.Rows {
		size += len(r)
	}
	if size > MaxBatchBytes {
		return nil, ErrTooLarge
	}
	return &queuedWrite{Write: w, keys: newKeySet(w.Rows, w.Codec.AppendKey)}, ctx.Err()
}

// Write is a transaction of one batch. It returns once w is durable and visible (R1). Once its turn has come it is not cancelled.
func (t *Tablet) Write(ctx context.Context, w Write) (Counts, error) {
	queued, err := newQueuedWrite(ctx, w)
	if err != nil {
		return Counts{}, err
	}
	queued.done = make(chan struct{})
	q := &t.queue
	q.mu.Lock()
	q.waiting = append(q.waiting, queued)
	q.mu.Unlock()
	for !isClosed(queued.done) {
		hasTurn, err := t.wait(ctx, queued.done, q.turn, 0)
		switch {
		case hasTurn:
			if !isClosed(queued.done) { // Else the turn's last holder has committed it.
				t.commitGroup(q.take(t.config.FlushInterval))
			}
			<-q.turn
		case err != nil && q.withdraw(queued):
			return Counts{}, err
		default:
			<-queued.done
		}
	}
	return queued.counts, queued.err
}

// group is the writes that share a sync. The KV must not show them before that
// sync (R1), so each write finds the keys of those before it in the overlay.
type group struct {
	kv       *kv.KV
	update   *kv.Update
	overlay  map[string]kv.Entry
	appended bool
	// syncing is set if the sync has been started early, to run while a large update is built.
	syncing chan error
	// share is set in a branch, and time if the time of its commit is known.
	share *changelog.Share
	time  time.Time
}

// commitGroup appends the writes, syncs once, makes them visible, and answers them. The caller has the turn.
func (t *Tablet) commitGroup(writes []*queuedWrite) {
	q := &t.queue
	began := time.Now()
	_ = t.recoverFromFailure() // It stays in q.failure.
	g := &group{kv: t.current.kv, update: t.current.kv.NewUpdate(), overlay: map[string]kv.Entry{}}
	for i, w := range writes {
		if q.failure == nil {
			w.refresh()
			w.counts, w.err = t.stage(g, w, i < len(writes)-1)
		}
	}
	if q.failure == nil && g.appended {
		q.began = began
		if q.fail(t.sync(g)) == nil {
			t.publish(func() { g.update.Commit(t.log.End()) })
		}
	} else if q.failure == nil {
		// A write that changes nothing has only read, and what it read is current only if this node still owns the log.
		q.failure = t.log.Confirm(context.Background())
	}
	for _, w := range writes {
		if q.failure != nil {
			w.counts, w.err = Counts{}, fmt.Errorf("%w. The write is not acknowledged, and may or may not be stored", q.failure)
		}
		close(w.done)
	}
}

// recoverFromFailure drops the batches that a failure left unsynced or pending, and replays
// into the KV those that it left committed. The caller has the turn.
func (t *Tablet) recoverFromFailure() error {
	q := &t.queue
	if q.failure == nil || q.fail(t.log.Abandon()) != nil {
		return q.failure
	}
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	t.awaitHolds()
	if q.fail(t.replay(context.Background(), t.current)) == nil {
		t.showEnd()
	}
	return q.failure
}

// withTurn runs do while no write runs, and while the KV has all that the changelog has.
func (t *Tablet) withTurn(ctx context.Context, do func() error) error {
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-t.queue.turn }()
	if err := t.recoverFromFailure(); err != nil {
		return err
	}
	return t.queue.fail(do())
}

// stage merges a write and appends its records. followed says that the group has a later write.
func (t *Tablet) stage(g *group, w *queuedWrite, followed bool) (Counts, error) {
	if w.Writer != "" {
		last, err := g.kv.LastWrite(w.Writer)
		if err != nil {
			return Counts{}, err
		}
		applied := max(last.Sequence, g.update.Sequence(w.Writer))
		if w.Follows != nil && applied > *w.Follows {
			return Counts{}, ErrOvertaken
		} else if w.Sequence <= applied {
			return Counts{Replayed: int64(len(w.Rows))}, nil
		}
	}
	entries, err := w.keys.find(g.kv)
	if err != nil {
		return Counts{}, err
	}
	if len(g.overlay) > 0 {
		for i, key := range w.keys.sorted {
			if entry, staged := g.overlay[string(key)]; staged {
				entries[w.keys.slotOfKey[i]] = entry
			}
		}
	}
	if g.share != nil && w.Expected != nil {
		if err := t.followOwnWrites(w, entries); err != nil {
			return Counts{}, err
		}
	}
	stored, err := t.fetch(t.current, w.Codec, entries, w.TombstoneRetention)
	if err != nil {
		return Counts{}, err
	}
	defer stored.Release()
	p, err := planWrite(w, t.log.End(), entries, stored)
	if err != nil || p.batch.Blank() {
		return p.counts, err
	}
	if err := errors.Join(t.log.Room(p.bytes), g.kv.Ready()); err != nil {
		return Counts{}, err
	}
	p.batch.Time, p.batch.Share = g.time, g.share
	if g.time.IsZero() {
		p.batch.Time = t.config.Env.Now()
	}
	if err := t.queue.fail(t.log.Append(&p.batch)); err != nil {
		return Counts{}, err
	}
	g.appended = true
	if w.Truncates {
		g.update.Clear()
	}
	if !followed && len(w.Rows) >= groupRows {
		g.syncing = make(chan error, 1)
		go func() { g.syncing <- t.log.Sync() }()
	}
	g.update.Expect(len(w.keys.sorted), w.keys.bytes)
	for key, entry := range p.changedEntries(w.keys) {
		g.update.Set(key, entry)
		if followed {
			g.overlay[string(key)] = entry
		}
	}
	if w.Writer != "" {
		g.update.SetLastWrite(w.Writer, kv.LastWriteOf(&p.batch))
	}
	return p.counts, nil
}

func (t *Tablet) sync(g *group) error {
	if g.syncing != nil {
		return <-g.syncing
	}
	return t.log.Sync()
}

// publish makes the changelog's end visible, as one step with updating the KV.
func (t *Tablet) publish(updateKV func()) {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	t.awaitHolds()
	updateKV()
	t.showEnd()
}

// showEnd is called under visibleMu.
func (t *Tablet) showEnd() {
	t.visible = t.log.End()
	if t.moved != nil {
		close(t.moved)
		t.moved = nil
	}
}

// Counts says what became of a write's rows.
type Counts = api.WriteResult
