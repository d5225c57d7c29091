package tablet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/kv"
)

// MaxBatchBytes limits the rows of one batch, and also the rows that it replaces.
const MaxBatchBytes = 256 << 20

// ErrTooLarge refuses a batch past MaxBatchBytes.
var ErrTooLarge = errs.Invalidf("the batch, or the stored rows of its keys, would take more than %d MB. Use smaller batches", MaxBatchBytes>>20)

// ErrOvertaken means that an earlier try, which its caller had given up, has been applied meanwhile.
var ErrOvertaken = errs.Newf(errs.ErrRetry, "an earlier try of the write has arrived late. Try again")

// Write is a batch of changes, which a tablet applies in order, all or none (R2).
type Write struct {
	Codec  *row.Codec
	Engine merge.Engine
	// Rows are in the codec's newest schema.
	Rows [][]byte
	// Deletes marks the rows that are deletes. Nil marks none.
	Deletes []bool
	// Expected, if not nil, has a RowId for each row, which is applied only if that is still its key's.
	Expected []ids.RowID
	// Renew, if set, is asked whether to log a row that equals the stored one, so that it gets a new RowId.
	Renew func() bool
	// Writer, if set, makes the write a no-op unless Sequence is above that writer's last (R3).
	Writer   string
	Sequence uint64
	// Follows, if not nil, makes the write fail with ErrOvertaken if the writer's last sequence is above it.
	Follows *uint64
	// Check, if set, may refuse the write when its turn comes.
	Check func() error
	// Position is stored with Sequence, for the writer to read back.
	Position []byte
	// Divisible asks for ErrTooLarge early, from a caller that will then send half as many rows.
	Divisible bool
	// TombstoneRetention is how long the engine is shown a tombstone.
	TombstoneRetention time.Duration

	emptied bool
}

// queuedWrite is a write on its way. Whoever commits it sets counts and err, then closes done.
type queuedWrite struct {
	Write
	keys   keySet
	counts Counts
	err    error
	done   chan struct{}
}

// writeQueue lets concurrent writers share a sync: whoever gets the turn
// commits all the writes that wait, while the next ones queue up.
type writeQueue struct {
	mu      sync.Mutex
	waiting []*queuedWrite
	turn    chan struct{}
	// broken, guarded by turn, is why the changelog and the KV may be out of step.
	broken error
	// began, guarded by turn, is when the last group that was synced began.
	began time.Time
}

// groupRows bounds the overlay of a group. A larger write ends its group.
const groupRows = 8192

// gather waits for more writes until an interval has passed since the last sync, unless there are enough.
func (q *writeQueue) gather(interval time.Duration) {
	q.mu.Lock()
	rows := 0
	for _, w := range q.waiting {
		rows += len(w.Rows)
	}
	worthwhile := len(q.waiting) > 0 && rows < groupRows
	q.mu.Unlock()
	if worthwhile {
		time.Sleep(interval - time.Since(q.began))
	}
}

func (q *writeQueue) take() []*queuedWrite {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for rows := 0; n < len(q.waiting) && rows < groupRows; n++ {
		rows += len(q.waiting[n].Rows)
	}
	group := q.waiting[:n:n]
	q.waiting = append([]*queuedWrite(nil), q.waiting[n:]...)
	return group
}

// Write returns once w is durable and visible (R1). Once queued it is not cancelled.
func (t *Tablet) Write(ctx context.Context, w Write) (Counts, error) {
	if err := ctx.Err(); err != nil {
		return Counts{}, err
	}
	size := 0
	for _, r := range w.Rows {
		size += len(r)
	}
	if size > MaxBatchBytes {
		return Counts{}, ErrTooLarge
	}
	queued := &queuedWrite{Write: w, keys: newKeySet(keysOf(w.Codec, w.Rows), len(w.Rows)), done: make(chan struct{})}
	q := &t.queue
	q.mu.Lock()
	q.waiting = append(q.waiting, queued)
	q.mu.Unlock()
	for {
		select {
		case <-queued.done:
			return queued.counts, queued.err
		case q.turn <- struct{}{}:
			if !queued.isDone() {
				t.commitNext()
			}
			<-q.turn
		}
	}
}

func (w *queuedWrite) isDone() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

func (t *Tablet) commitNext() {
	if interval := t.config.FlushInterval; interval > 0 {
		t.queue.gather(interval)
	}
	t.commitGroup(t.queue.take())
}

// group is the writes that share a sync. Until then the KV must not show them,
// so each write finds those before it in the overlay.
type group struct {
	update   *kv.Update
	entries  map[string]kv.Entry
	appended bool
	// syncing is set if the sync has begun, beside the making of a large update.
	syncing chan error
}

func (t *Tablet) commitGroup(writes []*queuedWrite) {
	began := time.Now()
	t.mend()
	g := &group{update: t.state.kv.NewUpdate(), entries: map[string]kv.Entry{}}
	for i, w := range writes {
		if t.queue.broken == nil {
			w.counts, w.err = t.stage(g, w, i < len(writes)-1)
		}
	}
	if t.queue.broken == nil && g.appended {
		t.queue.began = began
		t.breakOn(t.publish(g))
	} else if t.queue.broken == nil {
		// A write that changes nothing is a read.
		t.breakOn(t.log.Confirm(context.Background()))
	}
	for _, w := range writes {
		if t.queue.broken != nil {
			w.counts, w.err = Counts{}, t.queue.broken
		}
		close(w.done)
	}
}

func (t *Tablet) breakOn(err error) {
	if err != nil {
		t.queue.broken = fmt.Errorf("%w. The write is not acknowledged, and may or may not be stored", err)
	}
}

// mend drops what a failure left unsynced, and gives the KV what it left synced. It needs the turn.
func (t *Tablet) mend() {
	if t.queue.broken == nil {
		return
	}
	t.queue.broken = nil
	if t.breakOn(t.log.Abandon()); t.queue.broken != nil {
		return
	}
	t.breakOn(t.advance(func() error { return t.replay(context.Background(), t.state) }))
}

// withTurn runs do while no write does.
func (t *Tablet) withTurn(do func() error) error {
	t.queue.turn <- struct{}{}
	defer func() { <-t.queue.turn }()
	if t.mend(); t.queue.broken != nil {
		return t.queue.broken
	}
	t.queue.broken = do()
	return t.queue.broken
}

// settle decides a write that has failed, so that the KV has all that the changelog has.
func (t *Tablet) settle() error { return t.withTurn(func() error { return nil }) }

// stage merges a write and appends its records. followed says that the group has a later write.
func (t *Tablet) stage(g *group, w *queuedWrite, followed bool) (Counts, error) {
	if w.Check != nil {
		if err := w.Check(); err != nil {
			return Counts{}, err
		}
	}
	if w.Writer != "" {
		last, err := t.state.kv.LastWrite(w.Writer)
		if err != nil {
			return Counts{}, err
		}
		if applied := max(last.Sequence, g.update.Sequence(w.Writer)); w.Follows != nil && applied > *w.Follows {
			return Counts{}, ErrOvertaken
		} else if w.Sequence <= applied {
			return Counts{Replayed: int64(len(w.Rows))}, nil
		}
	}
	entries, err := w.keys.find(t.state.kv)
	if err != nil {
		return Counts{}, err
	}
	if len(g.entries) > 0 {
		for i, key := range w.keys.sorted {
			if entry, staged := g.entries[string(key)]; staged {
				entries[w.keys.slotOfKey[i]] = entry
			}
		}
	}
	stored, err := t.fetch(t.state, w.Codec, entries, w.TombstoneRetention)
	if err != nil {
		return Counts{}, err
	}
	defer stored.Release()
	p, err := planWrite(w, t.log.End(), entries, stored)
	if err != nil || p.batch.Blank() {
		return p.counts, err
	}

	if err := errors.Join(t.log.Room(p.bytes), t.state.kv.Ready()); err != nil {
		return Counts{}, err
	}
	p.batch.Time = t.config.Env.Now()
	if t.breakOn(t.log.Append(&p.batch)); t.queue.broken != nil {
		return Counts{}, t.queue.broken
	}
	if g.appended = true; w.emptied {
		g.update.Clear()
	}
	if !followed && len(w.Rows) >= groupRows {
		g.syncing = make(chan error, 1)
		go func() { g.syncing <- t.log.Sync() }()
	}
	g.update.Expect(len(w.keys.sorted), w.keys.bytes)
	for key, entry := range p.changedEntries(w.keys) {
		if g.update.Set(key, entry); followed {
			g.entries[string(key)] = entry
		}
	}
	if w.Writer != "" {
		g.update.SetLastWrite(w.Writer, kv.LastWriteOf(&p.batch))
	}
	return p.counts, nil
}

func (t *Tablet) publish(g *group) error {
	var err error
	if g.syncing != nil {
		err = <-g.syncing
	} else {
		err = t.log.Sync()
	}
	if err != nil {
		return err
	}
	return t.advance(func() error {
		g.update.Commit(t.log.End())
		return nil
	})
}

// advance makes the changelog's end visible, as one step with updating the KV.
func (t *Tablet) advance(updateKV func() error) error {
	t.visibleMu.Lock()
	defer t.visibleMu.Unlock()
	if err := updateKV(); err != nil {
		return err
	}
	if t.visible = t.log.End(); t.moved != nil {
		close(t.moved)
		t.moved = nil
	}
	return nil
}

// Counts says what became of a write's rows.
type Counts = api.WriteResult
